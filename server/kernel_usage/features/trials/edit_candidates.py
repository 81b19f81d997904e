"""The candidates of `try_edit`: each with its settings, and the edits that those come to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernel_usage.building.kernel_compiler import KernelCompiler
from kernel_usage.features.trials.edits import unified_diff
from kernel_usage.features.trials.grid import MOST_COMBINATIONS, combinations, parse_axes
from kernel_usage.features.trials.remedies import MOST_REMEDIES, Settings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import GENERATED, Edits
from kernel_usage.parameters.locating import (
    Locator,
    applied,
    is_same_value,
    plain_value,
    value_named,
)
from kernel_usage.parameters.names import SHAPE, parameters_of, values_named
from kernel_usage.parameters.unit_sources import UnitSources

_SETTING = re.compile(r"([A-Za-z_][\w.\[\]]*)=([\w:<>,.+-]+)")
NO_REMEDY = (
    "No remedy could be made: the kernel has no parameter for waves or tile size whose text can be "
    "found. See inspect_kernel with `source_lines`, and try an edit with `replace`."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The candidates that a call asks for: each of the edits with each of the settings."""

    edits: dict[str, Edits]  # by what a candidate calls it; they have the run's own edits too
    settings: list[Settings]
    are_remedies: bool = False

    @property
    def is_of_the_checkout(self) -> bool:
        """Whether it has no edit of its own, and asks what the user's have done since the run."""
        return not any(self.edits) and not any(self.settings)


@dataclass(frozen=True)
class EditCandidate:
    """`edits` has all that is laid over the checkout, what the run itself had too."""

    text: str
    settings: Settings
    edits: Edits = field(default_factory=dict)
    generated_patch: str = ""  # its part that is of generated files
    generator: str | None = None  # which writes those

    @property
    def files(self) -> list[str]:
        """Those of the checkout that it edits."""
        return sorted(name for name in self.edits if not name.startswith(GENERATED))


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
    request: Request, kernels: Sequence[Kernel], compiler: KernelCompiler
) -> list[EditCandidate]:
    """Raises a UsageError if the text of a setting cannot be found, unless it is a remedy's."""
    candidates: list[EditCandidate] = []
    for name, edits in request.edits.items():
        side = replace(compiler.side, edits=edits)
        is_edited = any(request.settings) and edits != compiler.side.edits
        sources = compiler.sources_at(side) if is_edited else compiler.sources
        for settings in request.settings:
            try:
                one = _candidate(name, edits, settings, kernels, sources, compiler)
            except UsageError:
                if not request.are_remedies:
                    raise
            else:
                if not request.are_remedies or all(one.edits != o.edits for o in candidates):
                    candidates.append(one)
    if not candidates:
        raise UsageError(NO_REMEDY)
    return candidates[:MOST_REMEDIES] if request.are_remedies else candidates


def _candidate(
    name: str,
    common: Edits,
    settings: Settings,
    kernels: Sequence[Kernel],
    sources: Mapping[str, UnitSources],
    compiler: KernelCompiler,
) -> EditCandidate:
    texts: dict[str, str] = {}
    rewrites = []
    for kernel in kernels if settings else ():
        locator = Locator(kernel, sources[kernel.unit or ""], compiler.rows.of(kernel))
        rewrites += [one for n, value in settings.items() for one in locator.rewrites(n, value)]
        texts |= sources[kernel.unit or ""].texts
    own = applied(rewrites, texts)
    edits = common | own
    changed = (file for file in own if file.startswith(GENERATED))
    patch = "".join(unified_diff(n.removeprefix(GENERATED), texts[n], own[n]) for n in changed)
    generated = "".join(text or "" for file, text in edits.items() if file.startswith(GENERATED))
    generator = (
        (compiler.generator_of(generated) or "the project's generator") if generated else None
    )
    words = filter(None, [name, *(f"{n}={value}" for n, value in settings.items())])
    as_it_is = "the checkout with the run's edit" if edits else "the checkout as it is"
    return EditCandidate(" ".join(words) or as_it_is, settings, edits, patch, generator)


def missed_settings(before: Kernel, after: Kernel, settings: Settings) -> Iterator[str]:
    """Those that the kernel's symbol does not show. A type may show under another name."""
    for name, wanted in settings.items():
        path, old = value_named(before, name)
        shown = values_named(parameters_of(after), path.partition(".")[2] or path).values()
        shown = shown or values_named(parameters_of(after), name).values()
        is_a_type = not SHAPE.fullmatch(wanted) and plain_value(wanted) is None
        if not any(is_same_value(one, wanted) or (is_a_type and one != old) for one in shown):
            yield f"{name} is {next(iter(shown), 'gone')} in {before.label}, not {wanted}"
