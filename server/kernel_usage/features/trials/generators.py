"""Turns an edit of a generated file into a patch to its generator, and finds out what that does.

A generator may have rules that drop a tile without a word. So each likely line is patched, the
sources are generated again, and the unit that takes the place of the kernel's own is compiled.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property, partial, reduce
from itertools import islice

from kernel_usage.building.generating import AiterGenerated, CMakeGenerated, Generated
from kernel_usage.building.kernel_compiler import Compiled, KernelCompiler
from kernel_usage.features.trials.answer import GeneratedUnits
from kernel_usage.features.trials.edits import Originals
from kernel_usage.model.declarations import merged
from kernel_usage.model.errors import BuildError
from kernel_usage.model.protocol import Activity, ListUnits, ReadGenerators, Variant
from kernel_usage.model.spec import GENERATED, Edits, is_generated
from kernel_usage.parameters.generator_lines import Edited
from kernel_usage.parameters.locating import Rewrite, applied
from kernel_usage.runs.jobs import Job

_LINES_TRIED, _LINES_TRIED_IN_AITER = 3, 16  # CMake takes a configure for each, AITER a second
_LEAST_LIKENESS = 0.8  # of the name of a unit that appears to that of one which vanishes


class CannotMake(Exception):
    """Says why the generator cannot make the cure."""


@dataclass(frozen=True)
class Made:
    """`units` has the new name of each of the kernels' own."""

    edits: Edits  # of the checkout
    units: dict[str, str]
    before: Generated
    after: Generated
    line: str | None = None  # None if the generator makes such a unit already

    def compile(self) -> list[Compiled]:
        return self.after.compile(self.units)

    @property
    def has_own_units(self) -> bool:
        """Whether `compile` gives them their new names."""
        return isinstance(self.after, CMakeGenerated)

    def as_counterparts(self, compiled: Sequence[Compiled]) -> Compiled:
        """What `compile` has given, as if it were of the old units."""
        return joined([*map(_under_name, self.units, compiled)])

    def counts(self) -> GeneratedUnits:
        changed, appeared, vanished = map(len, self._others)
        is_known = None not in self.after.units.values()
        return GeneratedUnits(
            changed=changed if is_known else None, appear=appeared, vanish=vanished
        )

    @property
    def other_count(self) -> int | None:
        """How many other units the patch reaches. One that is only renamed counts once."""
        counts = self.counts()
        return (
            None if counts.changed is None else counts.changed + max(counts.appear, counts.vanish)
        )

    def in_words(self) -> str:
        names = ", ".join(os.path.basename(unit) for unit in self.units.values())
        if self.line is None:
            return f"The generator makes this kernel already, as {names}, so it needs no patch."
        counts = self.counts()
        changed = "an unknown number" if counts.changed is None else f"{counts.changed:,}"
        return (
            f"With the patch to {self.line}, the generator makes this kernel. Of the target's "
            f"other units, {changed} change, {counts.appear:,} appear and {counts.vanish:,} vanish."
        )

    def sample(self, size: int) -> Iterator[tuple[str, Compiled, Compiled]]:
        """Some of the other units from all over, each before and after, under its old name."""
        changed, appeared, vanished = self._others
        olds = sorted([*changed, *(vanished if appeared else ())])
        units = {
            old: new
            for old in (olds[:: max(len(olds) // size, 1)][:size] if size else ())
            if (new := old if old in changed else _successor(old, old, vanished, appeared))
        }
        if units:
            befores = self.before.compile({old: old for old in units})
            afters = map(_under_name, units, self.after.compile(units))
            yield from zip(units, befores, afters, strict=True)

    @cached_property
    def _others(self) -> tuple[list[str], list[str], list[str]]:
        then = {n: d for n, d in self.before.units.items() if n not in self.units}
        now = {n: d for n, d in self.after.units.items() if n not in self.units.values()}
        if self.line is None:
            return [], [], []
        changed = [name for name in now if name in then and then[name] != now[name]]
        return changed, sorted(now.keys() - then.keys()), sorted(then.keys() - now.keys())


class Generators:
    """The generators of the units of one trial."""

    def __init__(self, job: Job, compiler: KernelCompiler, originals: Originals) -> None:
        self._job, self._compiler, self._originals = job, compiler, originals
        self._opened = compiler.at(replace(compiler.side, edits={}))
        self._generated: dict[str, Generated] = {}  # so that none is configured twice

    def likeliest(self, edits: Edits) -> str:
        """The file that most likely writes the generated ones among these."""
        return next(iter(self._texts_for(edits)), "the project's generator")

    def make(self, edits: Edits) -> Made:
        """`edits` are of generated files, and perhaps of others. Raises CannotMake."""
        own = {name: text for name, text in edits.items() if not is_generated(name)}
        originals = self._compiler.sources_at(replace(self._compiler.side, edits=own))
        texts = {name: text for one in originals.values() for name, text in one.texts.items()}
        names = [name for name in edits if name not in own and name in texts]
        files = [Edited(texts[name], edits[name] or "") for name in names]
        if not files or not all(one.changed for one in files):
            raise CannotMake("only numbers and truth values can be followed into a generator")
        is_aiters = not names[0].startswith(GENERATED)
        target = self._opened.order.spec.target or self._own_target()

        def renamed(name: str) -> str:
            return next((new for one in files if (new := one.renamed(name)) != name), name)

        def generate(edits: Edits, target: str) -> Generated:
            return self._generate(edits, target, is_aiters)

        try:
            before, guesses = generate(own, target), {unit: renamed(unit) for unit in originals}
            as_it_is = generate(own, renamed(target))
            if all(new != old and new in as_it_is.units for old, new in guesses.items()):
                return Made(own, guesses, before, as_it_is)
            generators = self._texts_for(edits)
            generators |= {name: text or "" for name, text in own.items() if name in generators}
            most = _LINES_TRIED_IN_AITER if is_aiters else _LINES_TRIED
            for rewrites in islice(_attempts(files, generators), most):
                span = rewrites[0].span
                line = f"{span.file}:{generators[span.file].count(chr(10), 0, span.start) + 1}"
                self._job.on_event(Activity("patching the generator", os.path.basename(line)))
                patched = own | applied(rewrites, generators)
                after = generate(patched, renamed(target))
                if units := _counterparts(guesses, before, after, line):
                    return Made(patched, units, before, after, line)
        except BuildError as error:
            self._job.stop_if_cancelled()
            raise CannotMake(f"it fails: {str(error).rstrip('.')}") from None
        raise CannotMake("no line of it was found that gives this kernel that value")

    def _generate(self, edits: Edits, target: str, is_aiters: bool) -> Generated:
        key, kind = repr([edits, target]), AiterGenerated if is_aiters else CMakeGenerated
        if key not in self._generated:
            side = replace(self._compiler.side, edits=edits)
            self._generated[key] = kind(self._job, self._opened, side, target)
        return self._generated[key]

    def _texts_for(self, edits: Edits) -> dict[str, str]:
        text = "".join(text or "" for name, text in edits.items() if is_generated(name))
        opened = self._compiler.at(self._compiler.side)
        found = opened.worker.call(ReadGenerators(opened.order, text))
        return {name: self._originals.text_of(name) or now for name, now in found.items()}

    def _own_target(self) -> str:
        opened = self._compiler.at(self._compiler.side)
        return opened.worker.call(ListUnits(opened.order)).keys[0].partition("\t")[0]


def joined(parts: Sequence[Compiled]) -> Compiled:
    """Several units of one side, as if they had been compiled together."""
    variants = [part.variant for part in parts]
    variant = Variant(
        kernels=[kernel for one in variants for kernel in one.kernels],
        failure=next((one.failure for one in variants if one.failure), None),
        assembly="".join(one.assembly for one in variants),
        failed_units={unit: why for one in variants for unit, why in one.failed_units.items()},
    )
    known = [part.declarations for part in parts if part.declarations]
    return Compiled(variant, reduce(merged, known) if known else None, parts[0].side)


def _under_name(unit: str, compiled: Compiled) -> Compiled:
    """As if its kernels were those of that unit, so that they pair with that unit's."""
    kernels = [replace(one, unit=unit) for one in compiled.kernels]
    failed = dict.fromkeys([unit], compiled.variant.failure) if compiled.variant.failure else {}
    return replace(
        compiled, variant=replace(compiled.variant, kernels=kernels, failed_units=failed)
    )


def _attempts(files: Sequence[Edited], generators: Mapping[str, str]) -> Iterator[list[Rewrite]]:
    """The likeliest place of each changed value, and then the next likeliest."""
    places = [one.places_in(generators, at) for one in files for at in one.changed]
    for rewrites in zip(*places, strict=False):
        yield [*{one.span: one for one in rewrites}.values()]


def _counterparts(
    guesses: Mapping[str, str], before: Generated, after: Generated, line: str
) -> dict[str, str] | None:
    """None if the patch has left one of the units as it was, and so is of the wrong line."""
    found, appeared = {}, sorted(after.units.keys() - before.units.keys())
    vanished = sorted(before.units.keys() - after.units.keys())
    for old, guess in guesses.items():
        digest = after.units.get(old)
        is_as_before = digest is not None and digest == before.units.get(old)
        if is_as_before or (after.target != before.target and not after.units):
            return None
        new = old if old in after.units else _successor(old, guess, vanished, appeared)
        if new is None:
            raise CannotMake(
                f"with that value at {line}, it no longer writes {os.path.basename(old)}, nor "
                "another unit in its place. One of its rules drops such a kernel"
            )
        found[old] = new
    return found


def _successor(
    old: str, guess: str, vanished: Sequence[str], appeared: Sequence[str]
) -> str | None:
    """The new unit that is most like `guess`, unless it takes the place of another old one.

    A rule may drop just the kernel with dropout. Its sibling without is then very like it.
    """
    best = max(appeared, key=partial(_likeness, guess), default=None)
    if best is None or SequenceMatcher(None, guess, best).ratio() < _LEAST_LIKENESS:
        return None
    is_anothers = any(_likeness(other, best) > _likeness(old, best) for other in vanished)
    return None if is_anothers else best


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.split("_"), other.split("_")).ratio()
