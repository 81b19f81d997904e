"""Works out from the text which templates a unit instantiates, and with what.

    template <int Rows> using rows = tuple<Gemm<F16, Rows * 2>, Gemm<F16, Rows>>;
    void add() { add_all(rows<64>{}); }

gives `tuple<Gemm<_Float16, 128>, Gemm<_Float16, 64>>`, and the place of each `Gemm`. It follows
aliases, constants, members and the project's own function templates, and knows products and `==`.
Whatever else it meets is unknown, which is None. It is a guess, for the compiler to confirm.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from kernel_usage.model.spec import GENERATED
from kernel_usage.parameters.finding.definitions import Definition, File, Project, is_of_ck_itself

_NUMBER = re.compile(r"(-?\d+)[uUlL]*")
_TRUTH = {"true": "1", "false": "0"}
_BUILT_IN = re.compile(r"(?:(?:un)?signed ?|char|short|int|long ?|float|double|bool|void)+")
_OTHER_NAMES = {
    "_Float16": "_Float16", "__bf16": "__bf16", "_BitInt(8)": "_BitInt(8)",
    "unsigned _BitInt(8)": "unsigned _BitInt(8)", "int8_t": "signed char", "int32_t": "int",
    "uint8_t": "unsigned char", "uint16_t": "unsigned short", "ushort": "unsigned short",
    "uint32_t": "unsigned int", "int64_t": "long",
}  # fmt: skip
_WRAPPER = re.compile(r"(?:typename|const)\s+(.*)|static_cast ?<[^()]*> ?\((.*)\)|(.*?) ?\{\}")
_STEP = re.compile(r"\s*(?:::\s*)?(?:template\s+)?([A-Za-z_]\w*)\s*(<)?")
_USE = re.compile(r"(?<![\w:.])(?:\w+::)*\w+\s*<")
_SIGN = re.compile(r"\*|==|[<>()]")
_SEQUENCES = ("Sequence", "sequence")
_FIRST_ARGUMENT = ("remove_cvref_t", "number", "Number", "bool_constant")
_DEEPEST = 24


@dataclass(eq=False)
class Value:
    """A number, a shape, a type, or a template with its arguments."""

    names: frozenset[str]  # an enumerator has two, and so may a type that depends on an #if
    arguments: Sequence["Value | None"] = ()
    definition: Definition | None = None
    written_at: tuple[File, int] | None = None  # if it is a template

    def number(self) -> int | None:
        return next((int(name) for name in self.names if _NUMBER.fullmatch(name)), None)


@dataclass(eq=False)
class _Scope:
    """A file, or the inside of one instance of a definition."""

    file: File
    owner: Definition | None = None
    outer: "_Scope | None" = None
    bound: dict[str, Sequence[Value | None]] = field(default_factory=dict)  # a pack has several
    known: dict[str, Value | None] = field(default_factory=dict)


class Expander:
    """What it has worked out in a header serves all the units, so it keeps that."""

    def __init__(self, project: Project) -> None:
        self._project, self._depth = project, 0
        self._unit_includes: tuple[str, ...] = ()
        self._scopes: dict[File, _Scope] = {}
        self._includes: dict[File, tuple[str, ...]] = {}
        self._instances: dict[tuple[object, ...], _Scope] = {}
        self._leaves: dict[tuple[str, ...], Value] = {}

    def instances_in(self, files: Sequence[str]) -> list[Value]:
        """The outermost templates that a unit's own files use.

        The source's own templates are taken to be used too, with arguments that are unknown.
        """
        self._unit_includes = (*files[1:], *self._project.includes_of(*files))
        found: list[Value] = []
        for file in (self._project.files[name] for name in files):
            templates = [
                one for some in file.definitions.values() for one in some if one.parameters
            ]
            skipped = [(one.start, one.end) for one in templates]
            found += self._uses(self._scope_of(file), 0, len(file.text), skipped)
            for one in templates if not file.name.startswith(GENERATED) else ():
                unknown = [None] * len(one.parameters or ())
                found += self._uses(self._instance(one, unknown), one.start, one.end, [])
        return found

    def instances_behind(self, value: Value) -> list[Value]:
        """The instances that its body uses. CK's own bodies are too large to be worth reading."""
        body = value.definition
        if body is None or not body.parameters or is_of_ck_itself(body.file.name):
            return []
        scope = self._instance(body, value.arguments)
        return [*self._uses(scope, body.start, body.end, [])]

    def _uses(
        self, scope: _Scope, position: int, end: int, skipped: Sequence[tuple[int, int]]
    ) -> Iterator[Value]:
        source = scope.file.source
        while use := _USE.search(source.code, position, end):
            _, position = source.spans_at(use.end() - 1) or ([], use.end())
            if not any(start <= use.start() < stop for start, stop in skipped):
                value = self._value(scope, use.start(), position)
                yield from [value] if value and value.written_at else []

    def _value(self, scope: _Scope, start: int, end: int) -> Value | None:
        text = scope.file.source.code[start:end].strip()
        if text in scope.known:
            return scope.known[text]
        if self._depth > _DEEPEST:
            return None
        self._depth += 1
        value = self._worked_out(scope, scope.file.source.code.index(text, start), text)
        self._depth -= 1
        # Two rows may be written alike, and each has to keep its place.
        if value is None or value.written_at is None or text.isidentifier():
            scope.known[text] = value
        return value

    def _worked_out(self, scope: _Scope, start: int, text: str) -> Value | None:
        if number := _NUMBER.fullmatch(_TRUTH.get(text, text)):
            return self._leaf(number[1])
        plain = text.removeprefix("std::")
        if plain in _OTHER_NAMES or _BUILT_IN.fullmatch(text):
            return self._leaf(_OTHER_NAMES.get(plain, text))
        if wrapped := _WRAPPER.fullmatch(text.replace("\n", " ")):
            inner = wrapped.span(wrapped.lastindex or 0)
            return self._value(scope, start + inner[0], start + inner[1])
        if sign := _outermost_sign(text):
            spans = (start, start + sign.start()), (start + sign.end(), start + len(text))
            numbers = [one.number() for span in spans if (one := self._value(scope, *span))]
            known = [number for number in numbers if number is not None]
            result = prod(known) if sign[0] == "*" else int(len({*known}) == 1)
            return self._leaf(str(result)) if len(known) == 2 else None
        return self._path(scope, start, start + len(text))

    def _path(self, scope: _Scope, position: int, end: int) -> Value | None:
        """Such as `ck::Traits<float>::kSize`. What is not found before a `::` is a namespace."""
        source, is_found = scope.file.source, False
        value: Value | None = None
        numbers: dict[str, str] = {}
        start = position
        while position < end:
            step = _STEP.match(source.code, position, end)
            listed = step and (source.spans_at(step.end() - 1) if step[2] else ([], step.end()))
            if not step or not listed:
                return None
            name, position = step[1], listed[1]
            arguments = self._arguments(scope, listed[0]) if step[2] else None
            if name in numbers:
                return self._leaf(name, numbers[name])
            if is_found:
                value = value and self._member(value, name, arguments)
            elif arguments is not None or position >= end or self._is_bound(scope, name):
                value, is_found = self._named(scope, name, arguments, (scope.file, start)), True
            elif home := self._home_of(scope.file, name):
                numbers = home.enumerators.get(name, {})
                is_found = not numbers
                value = self._named(scope, name, None, None) if is_found else None
        return value

    def _arguments(self, scope: _Scope, spans: Sequence[tuple[int, int]]) -> list[Value | None]:
        values: list[Value | None] = []
        for start, end in spans:
            text = scope.file.source.code[start:end]
            is_pack = text.endswith("...")
            values += scope.bound.get(text[:-3], [None]) if is_pack else []
            values += [] if is_pack else [self._value(scope, start, end)]
        return values

    def _is_bound(self, scope: _Scope | None, name: str) -> bool:
        if scope is None or scope.owner is None:
            return False
        is_own = name.rstrip("_") in scope.bound or name in scope.owner.members
        return is_own or self._is_bound(scope.outer, name)

    def _named(
        self,
        scope: _Scope,
        name: str,
        arguments: list[Value | None] | None,
        place: tuple[File, int] | None,
    ) -> Value | None:
        if arguments and name in (*_SEQUENCES, *_FIRST_ARGUMENT, "conditional_t"):
            return self._built_in(name, arguments)
        while scope.owner and scope.outer:
            if name in scope.owner.members:
                return self._use(scope.owner.members[name], scope, arguments, place)
            if name.rstrip("_") in scope.bound:
                given = next(iter(scope.bound[name.rstrip("_")]), None)
                template = given.definition if given else None
                if arguments is None or template is None:
                    return given if arguments is None else None
                return self._use([template], self._scope_of(template.file), arguments, place)
            scope = scope.outer
        home = self._home_of(scope.file, name)
        if home and name in home.definitions:
            return self._use(home.definitions[name], self._scope_of(home), arguments, place)
        return None if arguments is None else Value(frozenset([name]), arguments, None, place)

    def _built_in(self, name: str, arguments: list[Value | None]) -> Value | None:
        numbers = [one and one.number() for one in arguments]
        if name in _SEQUENCES:
            return None if None in numbers else self._leaf("x".join(map(str, numbers)))
        if name in _FIRST_ARGUMENT:
            return arguments[0]
        is_known = numbers[0] is not None and len(arguments) == 3
        return arguments[1 if numbers[0] else 2] if is_known else None

    def _use(
        self,
        namesakes: Sequence[Definition],
        scope: _Scope,
        arguments: list[Value | None] | None,
        place: tuple[File, int] | None,
    ) -> Value | None:
        first = next((one for one in namesakes if one.pattern is None), namesakes[0])
        if first.has_body:
            written_at = None if arguments is None else place
            return Value(frozenset([first.name]), arguments or (), first, written_at)
        if first.parameters:
            inside = self._instance(first, arguments or (), scope)
            value = self._value(inside, first.start, first.end)
            # An alias that only passes its arguments on is no place of its own.
            is_passed_on = value and value.definition and [*value.arguments] == arguments
            return replace(value, written_at=place) if value and is_passed_on and place else value
        values = [self._value(scope, one.start, one.end) for one in namesakes if not one.has_body]
        if values[1:] and not any(one is None or one.written_at for one in values):
            return self._leaf(*sorted({name for one in values if one for name in one.names}))
        return values[0]

    def _member(self, of: Value, name: str, arguments: list[Value | None] | None) -> Value | None:
        inside = self._inside(of)
        members = inside.owner.members.get(name) if inside and inside.owner else None
        return self._use(members, inside, arguments, None) if inside and members else None

    def _inside(self, value: Value) -> _Scope | None:
        """The body that a class has for these arguments. Only full specialisations are seen."""
        body = value.definition
        if body is None:
            return None
        outer = self._scope_of(body.file)
        for other in body.file.definitions.get(body.name, ()):
            if other.pattern is not None and not other.parameters:
                pairs = zip(self._arguments(outer, other.pattern), value.arguments, strict=False)
                if all(one and given and one.names & given.names for one, given in pairs):
                    return self._instance(other, ())
        return None if body.pattern is not None else self._instance(body, value.arguments)

    def _instance(
        self, owner: Definition, arguments: Sequence[Value | None], outer: _Scope | None = None
    ) -> _Scope:
        key = (owner, outer, *arguments)
        if key not in self._instances:
            scope = self._instances[key] = _Scope(owner.file, owner)
            scope.outer = outer or self._scope_of(owner.file)
            for at, one in enumerate(owner.parameters or ()):
                given = arguments[at:] if one.is_pack else arguments[at : at + 1]
                default = _NUMBER.fullmatch(_TRUTH.get(one.default or "", one.default or ""))
                if not given and not one.is_pack:
                    given = [self._leaf(default[1]) if default else None]
                scope.bound[one.name or ""] = given
        return self._instances[key]

    def _home_of(self, file: File, name: str) -> File | None:
        """Some headers rely on what the unit has included before them."""
        if name in file.definitions or ("enum" in file.text and name in file.enumerators):
            return file
        if file not in self._includes:
            self._includes[file] = self._project.includes_of(file.name)
        own = self._project.definer_of(name, self._includes[file])
        return own or self._project.definer_of(name, self._unit_includes)

    def _scope_of(self, file: File) -> _Scope:
        return self._scopes.get(file) or self._scopes.setdefault(file, _Scope(file))

    def _leaf(self, *names: str) -> Value:
        return self._leaves.get(names) or self._leaves.setdefault(names, Value(frozenset(names)))


def _outermost_sign(text: str) -> re.Match[str] | None:
    depth = 0
    for found in _SIGN.finditer(text) if "*" in text or "==" in text else ():
        depth += (found[0] in "<(") - (found[0] in ">)")
        if depth == 0 and found[0] in ("*", "=="):
            return found
    return None
