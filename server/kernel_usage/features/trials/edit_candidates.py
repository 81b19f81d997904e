"""The candidates of `try_edit`: each with its settings, and the edits that those come to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernel_usage.features.parameters.locating import (
    Locator,
    applied,
    is_same_value,
    plain_value,
    value_named,
)
from kernel_usage.features.parameters.names import SHAPE, parameters_of, values_named
from kernel_usage.features.trials.edits import unified_diff
from kernel_usage.features.trials.few_kernels import FewKernels
from kernel_usage.features.trials.grid import MOST_COMBINATIONS, combinations, parse_axes
from kernel_usage.features.trials.remedies import Settings
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import GENERATED, Edits

_SETTING = re.compile(r"([A-Za-z_][\w.\[\]]*)=([\w:<>,.+-]+)")
AS_IT_IS = "the checkout as it is"


@dataclass(frozen=True)
class EditCandidate:
    """`edits` has all that is laid over the checkout, what the run itself had too."""

    text: str
    settings: Settings
    edits: Edits = field(default_factory=dict)
    generated_patch: str = ""  # its part that is of generated files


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


def candidate_for(
    settings: Settings, common: Edits, kernels: Sequence[Kernel], few: FewKernels, has_edit: bool
) -> EditCandidate:
    """Raises a UsageError if the text of a setting cannot be found."""
    texts: dict[str, str] = {}
    rewrites = []
    for kernel in kernels if settings else ():
        sources = few.sources[kernel.unit or ""].edited(common)
        locator = Locator(kernel, sources, few.rows_of(kernel))
        rewrites += [
            one for name, value in settings.items() for one in locator.rewrites(name, value)
        ]
        texts |= sources.texts
    own = applied(rewrites, texts)
    generated = (name for name in own if name.startswith(GENERATED))
    patch = "".join(unified_diff(n.removeprefix(GENERATED), texts[n], own[n]) for n in generated)
    words = [*["the edit"] * has_edit, *(f"{name}={value}" for name, value in settings.items())]
    return EditCandidate(" ".join(words) or AS_IT_IS, settings, common | own, patch)


def missed_settings(before: Kernel, after: Kernel, settings: Settings) -> Iterator[str]:
    """Those that the kernel's symbol does not show. A type may show under another name."""
    for name, wanted in settings.items():
        path, old = value_named(before, name)
        shown = values_named(parameters_of(after), path.partition(".")[2] or path).values()
        shown = shown or values_named(parameters_of(after), name).values()
        is_a_type = not SHAPE.fullmatch(wanted) and plain_value(wanted) is None
        if not any(is_same_value(one, wanted) or (is_a_type and one != old) for one in shown):
            yield f"{name} is {next(iter(shown), 'gone')} in {before.label}, not {wanted}"
