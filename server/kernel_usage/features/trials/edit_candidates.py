"""The candidates of `try_edit`: each with its settings, and the edits that those come to."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.features.trials.edits import unified_diff
from kernel_usage.features.trials.grid import MOST_COMBINATIONS, combinations, parse_axes
from kernel_usage.features.trials.remedies import Aim, text_remedies
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import GENERATED, Edits, Side, is_generated
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.parameters.locating import (
    Locator,
    Rewrite,
    applied,
    is_same_value,
    plain_value,
    value_named,
)
from kernel_usage.parameters.names import SHAPE, parameters_of, values_named
from kernel_usage.parameters.remedies import MOST_REMEDIES, Settings
from kernel_usage.parameters.text_remedies import TextRemedy
from kernel_usage.parameters.unit_sources import UnitSources
from kernel_usage.runs.jobs import Job

_SETTING = re.compile(r"([A-Za-z_][\w.\[\]]*)=([\w:<>,.+-]+)")
NO_REMEDY = (
    "No remedy could be made: no parameter, launch bound, loop or LDS array of this kernel was "
    "found that could be changed. See inspect_kernel with `source_lines`, and try an edit with "
    "`replace`."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The candidates that a call asks for: each of the edits with each of the settings."""

    edits: dict[str, Edits]  # by what a candidate calls it; they have the run's own edits too
    settings: list[Settings]
    aim: Aim | None = None  # if they are remedies

    @property
    def is_of_the_checkout(self) -> bool:
        """Whether it has no edit of its own, and asks what the user's have done since the run."""
        return not any(self.edits) and not any(self.settings) and not self.aim


@dataclass(frozen=True)
class EditCandidate:
    """`edits` has all that is laid over the checkout, what the run itself had too."""

    text: str
    settings: Settings
    edits: Edits = field(default_factory=dict)
    generated_patch: str = ""  # its part that is of generated files
    condition: str | None = None  # under which alone it is right

    @property
    def files(self) -> list[str]:
        return sorted(name for name in self.edits if not is_generated(name))

    @property
    def is_of_generated_files(self) -> bool:
        """Whether its generator has yet to be patched."""
        return len(self.files) < len(self.edits)


def parse_settings(sets: Sequence[str], vary: Sequence[str]) -> list[Settings]:
    """Each entry of `set` with each combination of `vary`."""
    axes = parse_axes(vary, names=r"[A-Za-z_][\w.\[\]]*")
    found = []
    for text, values in combinations(sets, axes, spelt="{}={}".format):
        words = [_SETTING.fullmatch(word) for word in re.sub(r"\s*=\s*", "=", text).split()]
        settings = {one[1]: one[2] for one in words if one}
        if not all(words) or (sets and not words):
            raise UsageError(
                f"{text!r} is not a list of settings. Give such as 'MPerBlock=128 MXdlPerWave=2'."
            )
        if len(settings) < len(words):
            raise UsageError(f"{text!r} sets a parameter twice. Give each once.")
        found.append(settings | values)
    if len(found) > MOST_COMBINATIONS:
        raise UsageError(f"That is {len(found):,} candidates, and the most is {MOST_COMBINATIONS}.")
    return found


def candidates_for(
    job: Job, request: Request, kernels: Sequence[Kernel], compiler: KernelCompiler
) -> list[EditCandidate]:
    """Raises a UsageError if the text of a setting cannot be found, unless it is a remedy's."""
    candidates: list[EditCandidate] = []
    for name, edits in request.edits.items():
        maker = _Maker(name, edits, kernels, compiler)
        for settings in request.settings:
            with contextlib.suppress(*[UsageError] if request.aim else []):
                candidates.append(maker.with_settings(settings))
        if request.aim:
            remedies = text_remedies(job, request.aim, kernels[0], compiler, bool(candidates))
            candidates += map(maker.with_remedy, remedies if edits == compiler.side.edits else ())
    if not request.aim:
        return candidates
    distinct = [
        c for n, c in enumerate(candidates) if all(c.edits != o.edits for o in candidates[:n])
    ]
    if not distinct:
        raise UsageError(NO_REMEDY)
    return distinct[:MOST_REMEDIES]


class _Maker:
    """Makes the candidates that have the same `edits` under their settings."""

    def __init__(
        self, name: str, edits: Edits, kernels: Sequence[Kernel], compiler: KernelCompiler
    ) -> None:
        self._name, self._edits, self._kernels, self._compiler = name, edits, kernels, compiler

    def with_settings(self, settings: Settings) -> EditCandidate:
        rewrites = [
            rewrite
            for name, value in settings.items()
            for locator in self._locators
            for rewrite in locator.rewrites(name, value)
        ]
        words = [f"{name}={value}" for name, value in settings.items()]
        return replace(self._candidate(words, rewrites), settings=settings)

    def with_remedy(self, remedy: TextRemedy) -> EditCandidate:
        return replace(self._candidate([remedy.name], remedy.rewrites), condition=remedy.condition)

    def _candidate(self, words: Sequence[str], rewrites: Sequence[Rewrite]) -> EditCandidate:
        sources = self._sources.values() if rewrites else ()
        texts = {name: text for one in sources for name, text in one.texts.items()}
        own = applied(rewrites, texts)
        edits, generated = self._edits | own, filter(is_generated, own)
        patch = "".join(
            unified_diff(n.removeprefix(GENERATED), texts[n], own[n]) for n in generated
        )
        as_it_is = "the checkout with the run's edit" if edits else "the checkout as it is"
        return EditCandidate(
            " ".join(filter(None, [self._name, *words])) or as_it_is, {}, edits, patch
        )

    @cached_property
    def _sources(self) -> Mapping[str, UnitSources]:
        compiler = self._compiler
        is_edited = self._edits != compiler.side.edits
        return compiler.sources_at(self._side_with({})) if is_edited else compiler.sources

    @cached_property
    def _locators(self) -> list[Locator]:
        return [
            Locator(
                k, self._sources[k.unit or ""], self._compiler.rows.of(k), partial(self._is_gone, k)
            )
            for k in self._kernels
        ]

    def _is_gone(self, kernel: Kernel, edits: Edits) -> bool | None:
        symbols = self._compiler.symbols_at(self._side_with(edits))
        return None if symbols is None else stable_symbol(kernel.kernel) not in symbols

    def _side_with(self, edits: Edits) -> Side:
        return replace(self._compiler.side, edits=self._edits | edits)


def missed_settings(before: Kernel, after: Kernel, settings: Settings) -> Iterator[str]:
    """The settings that the kernel's symbol does not show. A type may show under another name."""
    for name, wanted in settings.items():
        path, old = value_named(before, name)
        shown = values_named(parameters_of(after), path.partition(".")[2] or path).values()
        shown = shown or values_named(parameters_of(after), name).values()
        is_a_type = not SHAPE.fullmatch(wanted) and plain_value(wanted) is None
        if not any(is_same_value(one, wanted) or (is_a_type and one != old) for one in shown):
            yield f"{name} is {next(iter(shown), 'gone')} in {before.label}, not {wanted}"
