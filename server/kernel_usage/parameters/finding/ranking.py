"""Ranks a project's units by how well their text bears out a kernel's name.

    name:  kernel_gemm<Gridwise<_Float16, 256, 128>>      so  Type=_Float16 BlockSize=256 M=128
    row:   DeviceGemm<F16, 256, 64>                       so  Type=_Float16 BlockSize=256 M=64

A row's template is often not in the name, but passes its arguments on under the same names. So both
sides are turned into values by name: this row bears out two of them, and contradicts one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import NamedTuple

from kernel_usage.kernels.cpp_names import Term
from kernel_usage.kernels.printed_names import PrintedName
from kernel_usage.model.declarations import TemplateParameter
from kernel_usage.model.protocol import UnitFiles
from kernel_usage.parameters.finding.aligning import aligned, kind_of, plain
from kernel_usage.parameters.finding.climbing import climb
from kernel_usage.parameters.finding.definitions import File, Project, is_of_ck_itself
from kernel_usage.parameters.finding.expanding import Expander, Value
from kernel_usage.parse.cpp.type_strings import forms_in, settings_by

_COST_OF_A_CONTRADICTION = 3
_DEEPEST = 8
_WORTH_OF_THE_TITLE = 8  # a unit that names the kernel itself
_FEWER_MENTIONS = 10  # a unit that names so many fewer of the templates than another is not read
_ALWAYS_READ = 100
_NEAR_INCLUDES = 2
_NOT_SHIPPED = re.compile(r"(?:^|/)(?:tests?|profiler|client_example)/")
_WORD = re.compile(r"\w+")


class Likely(NamedTuple):
    """`places` are `file:line` of the rows or aliases that agree best."""

    unit: UnitFiles
    score: int
    hints: int  # they only break ties
    places: Sequence[str]


class _Reading(NamedTuple):
    """What an instance says of the name, together with those that it is made of."""

    facts: Mapping[str, bool]  # whether each value that both have is the same
    places: tuple[tuple[File, int], ...] = ()
    weight: int = 0  # the values that are borne out at those very places
    foreign_types: frozenset[str] = frozenset()  # those given there that the name does not have

    @property
    def score(self) -> int:
        agreeing = sum(self.facts.values())
        return agreeing - _COST_OF_A_CONTRADICTION * (len(self.facts) - agreeing)


class Search:
    """The search for one name. Several searches may share an expander."""

    def __init__(self, name: PrintedName, project: Project, expander: Expander) -> None:
        self._name, self._project, self._expander = name, project, expander
        self._terms = [] if name.is_type_string else [*_terms_in(name.tree)]
        self._templates = {term.text for term in self._terms if term.arguments} | {name.title}
        self._leaves = {plain(term) for term in self._terms}
        self._definers = cache(self._files_defining)
        self._mentioned_in = cache(lambda file: {t for t in self._templates if _has(file, t)})
        self._readings: dict[Value, _Reading] = {}

    @cached_property
    def settings(self) -> dict[str, str]:
        """The settings of a type string of ckProfiler."""
        found = (settings_by(_forms_of(file), self._name.text) for file in self._printers)
        return max(filter(None, found), key=len, default={})

    @property
    def is_of_the_project(self) -> bool:
        """Whether it defines the kernel, or the class that a kernel of an older name runs."""
        if self._name.is_type_string:
            return bool(self._printers)
        namespace = self._name.namespace
        opening = re.compile(rf"\bnamespace\s+{namespace}\b")
        if namespace and not any(opening.search(f.text) for f in self._project.files.values()):
            return False
        if any(
            self._name.tree.text in self._project.files[one].kernel_words for one in self._homes
        ):
            return True
        return bool(namespace and self._definers(self._name.title))

    @cached_property
    def is_of_another_version(self) -> bool:
        """Whether a template has more parameters here, or fewer, so that no unit has the name."""

        def fits(parameters: Sequence[TemplateParameter], count: int) -> bool:
            return len(parameters) == count or any(one.is_pack for one in parameters)

        declared = ((self._declared(t), len(t.arguments)) for t in self._terms if t.arguments)
        return any(some and not any(fits(one, count) for one in some) for some, count in declared)

    def likeliest_first(self) -> list[Likely]:
        """Ranks those units that include the most of the name's templates."""
        in_reach = self._units_in_reach()
        mentions = {unit.name: self._mentions(unit) for unit in in_reach}
        units = sorted(in_reach, key=lambda unit: -mentions[unit.name])
        least = max(mentions.values(), default=0) - _FEWER_MENTIONS
        read = {
            u.name: u for n, u in enumerate(units) if n < _ALWAYS_READ or mentions[u.name] >= least
        }
        likely = cache(lambda name: self._likely(read[name], mentions[name]))
        found = map(likely, climb([*read], lambda name: likely(name)[1:3]))
        return sorted(
            found,
            key=lambda one: (-one.score, -one.hints, *_plainness(one.unit.name)),
        )

    @property
    def _homes(self) -> set[str]:
        return self._definers(self._name.tree.text)

    @cached_property
    def _printers(self) -> list[File]:
        start = f'"{self._name.text.partition("<")[0].strip()}'
        files = (file for file in self._project.files.values() if start in file.text)
        return [f for f in files if settings_by(_forms_of(f), self._name.text) is not None]

    def _files_defining(self, word: str) -> set[str]:
        files = self._project.files.values()
        return {f.name for f in files if word in f.text and word in f.defined_words}

    def _units_in_reach(self) -> list[UnitFiles]:
        homes = [{file.name for file in self._printers}] if not self._terms else []
        homes += filter(None, map(self._definers, self._templates if self._terms else ()))
        seeing = [self._project.includers_of(files) for files in homes]
        counts = [
            sum(not files.isdisjoint(unit.files) for files in seeing)
            for unit in self._project.units
        ]
        most = max(counts, default=0)
        return [
            u for u, count in zip(self._project.units, counts, strict=True) if count == most > 0
        ]

    def _mentions(self, unit: UnitFiles) -> int:
        """How many of the name's templates its own files mention, or the nearest non-CK headers."""
        names = level = [*unit.files]
        for _ in range(_NEAR_INCLUDES):
            level = [one for one in self._project.includes_of(*level) if not is_of_ck_itself(one)]
            names = names + level
        found = set().union(*(self._mentioned_in(self._project.files[one]) for one in names))
        is_its_own = any(
            self._name.title in self._mentioned_in(self._project.files[one]) for one in unit.files
        )
        return len(found) + _WORTH_OF_THE_TITLE * is_its_own

    def _likely(self, unit: UnitFiles, mentions: int) -> Likely:
        reading = self._combined(self._expander.instances_in(unit.files), 0)
        own_words = {
            w for name in unit.files for w in _WORD.findall(self._project.files[name].text)
        }
        numbers = re.findall(r"\d+(?:x\d+)*", unit.name.rpartition("/")[2])
        hints = sum(1 if number in self._leaves else -1 for number in numbers)
        hints += 4 * len(own_words & self._enumerators) - len(reading.foreign_types)
        places = [f"{file.name}:{file.source.line_at(at)}" for file, at in reading.places]
        score = reading.score + mentions
        return Likely(unit, score, hints if self._terms else 0, [*dict.fromkeys(places)])

    @cached_property
    def _enumerators(self) -> set[str]:
        casts = [re.fullmatch(r"\((\w+)\)(\d+)", term.text) for term in self._terms]
        return {
            word
            for kind, number in {cast.groups() for cast in casts if cast}
            for file in self._definers(kind)
            for word, value in self._project.files[file].enumerators.get(kind, {}).items()
            if value == number
        }

    @cached_property
    def _wanted(self) -> dict[tuple[str | None, str], set[str]]:
        """The values by template and parameter; under None, by parameter alone."""
        wanted: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        wanted.update(((None, name.lower()), {value}) for name, value in self.settings.items())
        for term in (term for term in self._terms if term.arguments):
            for position, argument in enumerate(term.arguments):
                wanted[term.text, str(position)].add(plain(argument))
            for name, argument in self._named_arguments(term):
                wanted[term.text, name].add(plain(argument))
                wanted[None, name].add(plain(argument))
        return dict(wanted)

    def _named_arguments(self, term: Term) -> Iterator[tuple[str, Term]]:
        """In another version, the template may have had more parameters, or fewer."""
        lists = self._declared(term)
        parameters = min(lists, key=lambda one: abs(len(one) - len(term.arguments)), default=())
        if any(one.is_pack for one in parameters):
            return
        for i, j in aligned(term.arguments, parameters, _suits):
            if i is not None and j is not None and (name := parameters[j].name):
                yield name.lower(), term.arguments[i]

    def _declared(self, term: Term) -> list[Sequence[TemplateParameter]]:
        files = (self._project.files[name] for name in sorted(self._definers(term.text)))
        namesakes = (one for file in files for one in file.definitions.get(term.text, ()))
        return [one.parameters for one in namesakes if one.parameters and one.pattern is None]

    def _read(self, value: Value, depth: int) -> _Reading:
        if value not in self._readings:
            self._readings[value] = _Reading({})  # so that a recursive template ends
            own = dict(self._own_facts(value))
            parts = [one for one in value.arguments if one and one.written_at]
            inner = self._combined([*parts, *self._expander.instances_behind(value)], depth + 1)
            numbers = sum(one is not None and one.number() is not None for one in value.arguments)
            weight = sum(own.values()) if numbers > 1 else 0  # else it is no row
            places = (value.written_at,) if value.written_at and weight else ()
            types = (one.names for one in value.arguments if one and one.definition)
            foreign = frozenset(min(names) for names in types if self._leaves.isdisjoint(names))
            here = _Reading(own, places, weight, foreign)
            self._readings[value] = _together([here, inner])
        return self._readings[value]

    def _own_facts(self, value: Value) -> Iterator[tuple[str, bool]]:
        (template, *_), definition = value.names, value.definition
        owner = template if template in self._templates and self._terms else None
        parameters = (definition.parameters if definition else None) or ()
        if definition and definition.pattern is not None:  # its own parameters are other ones
            parameters = [TemplateParameter(str(n), "any") for n in range(len(value.arguments))]
        for parameter, argument in zip(parameters, value.arguments, strict=False):
            name = (parameter.name or "").lower()
            if argument and (wanted := self._wanted.get((owner, name))):
                agrees = not wanted.isdisjoint(argument.names) or any(
                    fnmatchcase(one, glob)
                    for glob in wanted
                    if "*" in glob
                    for one in argument.names
                )
                yield f"{owner}.{name}", agrees
            elif argument and parameter.kind == "type" and self._leaves & argument.names:
                yield min(argument.names), True  # the kernel has that type under another name

    def _combined(self, values: Sequence[Value], depth: int) -> _Reading:
        """Instances of one template are rows, of which the best counts. The others add up."""
        rivals: dict[frozenset[str], list[_Reading]] = defaultdict(list)
        for value in values if depth < _DEEPEST else ():
            rivals[value.names].append(self._read(value, depth))
        best = []
        for readings in rivals.values():
            top = max(one.score for one in readings)
            first, *equals = (one for one in readings if one.score == top)
            places = (place for one in (first, *equals) for place in one.places)
            best.append(first._replace(places=(*dict.fromkeys(places),)))
        return _together(best)


def _together(readings: Sequence[_Reading]) -> _Reading:
    """A contradiction counts only if nothing bears the value out: an alias may go unused."""
    facts: dict[str, bool] = {}
    for reading in readings:
        facts |= {name: agrees or facts.get(name, False) for name, agrees in reading.facts.items()}
    weightiest = max(readings, key=lambda one: one.weight, default=_Reading({}))
    return weightiest._replace(facts=facts)


def _plainness(unit: str) -> tuple[bool, int]:
    """Of units that make the same kernel, the library's is preferred to a test's or a variant's."""
    return bool(_NOT_SHIPPED.search(unit)), len(unit)


def _terms_in(term: Term) -> Iterator[Term]:
    pending, seen = [term], Counter[str]()
    for one in pending:
        text = str(one)
        seen[text] += 1
        if seen[text] == 1:
            pending += one.arguments
            yield one


def _suits(argument: Term, parameter: TemplateParameter) -> int:
    kind = kind_of(argument)
    return 2 if kind == parameter.kind else int(parameter.kind == "any" and kind != "type")


def _has(file: File, word: str) -> bool:
    return word in file.text and re.search(rf"\b{re.escape(word)}\b", file.text) is not None


def _forms_of(file: File) -> Iterator[str]:
    every = (one for some in file.definitions.values() for one in some)
    return forms_in(file.text, {p.name or "" for one in every for p in one.parameters or ()})
