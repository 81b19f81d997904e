"""Finds the text that gives a kernel's template parameter its value, to write another there.

    Shape<Config::M_Tile>          struct Small { M_Tile = 64; }    struct Wide { M_Tile = 64; }

It follows names back to a number. Where several places remain, as here, the compiler is asked which
one the kernel depends on. A wrong place shows in the trial itself: the symbol keeps its value.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.declarations import TemplateParameter
from kernel_usage.model.errors import UsageError, did_you_mean
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import Edits
from kernel_usage.parameters.names import (
    SHAPE,
    parameters_of,
    path_ends,
    short_names,
    values_named,
)
from kernel_usage.parameters.unit_sources import Span, UnitSources, Use

_NUMBER = re.compile(r"\(?(-?\d+)[uUlL]*\)?")
_WRAPPED_NUMBER = re.compile(r"[\w:]+ ?< ?(-?\d+) ?> ?(\{\})?")  # such as number<2>{}
_NAME = re.compile(r"(?:typename )?(?:\w*(?:<[^;]*>)? ?:: ?)*([A-Za-z_]\w*)")
_TEMPLATE = re.compile(r"\b(\w+)\s*<")
_POSITION = re.compile(r"(.*)\[(\d+)\]")
_AS_NUMBER = {"true": "1", "false": "0"}
_FACTOR = re.compile(r"(?:^|([*/]))\s*([\w:]+(?:\([^()]*\))?)\s*")
_DEEPEST = 12


class Rewrite(NamedTuple):
    """New text for a stretch of a file."""

    span: Span
    text: str


class _Wanted(NamedTuple):
    old: str
    new: str
    element: int | None = None  # of a shape
    is_factor: bool = False  # of a product, which is scaled from `old` to `new`


# Whether the kernel's symbol is gone with these edits; None if they do not compile.
Probe = Callable[[Edits], bool | None]
_Argument = tuple[Use, Sequence[TemplateParameter], int]  # a use, and one place among its arguments


class Locator:
    """For one kernel. `own_rows` are the keys of its rows, if it is from an instance list."""

    def __init__(
        self,
        kernel: Kernel,
        sources: UnitSources,
        own_rows: Collection[tuple[str, ...]],
        probe: Probe,
    ) -> None:
        self._probe = probe
        self._homes_in_use: set[tuple[str, str | int]] = set()
        self._kernel, self._sources, self._own_rows = kernel, sources, own_rows
        self._parameters = parameters_of(kernel)
        self._found_behind: dict[tuple[Span, _Wanted], list[Rewrite]] = {}

    def rewrites(self, name: str, value: str) -> list[Rewrite]:
        """What makes the parameter have that value. Raises a UsageError if that is not certain."""
        path, old = value_named(self._kernel, name)
        outer, element = self._shape_around(path)
        if SHAPE.fullmatch(old):
            if not SHAPE.fullmatch(value) or value.count("x") != old.count("x"):
                raise UsageError(f"{name} is {old}. Give a shape like that, or set {name}[0].")
            pairs = enumerate(zip(old.split("x"), value.split("x"), strict=True))
            wanted = [_Wanted(then, now, at) for at, (then, now) in pairs]
        else:
            wanted = [_Wanted(old, value, element)]
        differing = (one for one in wanted if not is_same_value(one.old, one.new))
        return [rewrite for one in differing for rewrite in self._one_value(name, outer, one)]

    def _shape_around(self, path: str) -> tuple[str, int | None]:
        """The path of the shape that this is one number of, and which; or else the path itself."""
        position, outer = _POSITION.fullmatch(path), path.rpartition(".")[0]
        if position and SHAPE.fullmatch(self._parameters.get(position[1], "")):
            return position[1], int(position[2])
        if SHAPE.fullmatch(self._parameters.get(outer, "")):
            return outer, [one for one in self._parameters if one.startswith(f"{outer}.")].index(
                path
            )
        return path, None

    def _one_value(self, name: str, path: str, wanted: _Wanted) -> list[Rewrite]:
        found: list[tuple[tuple[object, ...], list[Rewrite]]] = []
        arguments = [*self._arguments_for(path_ends(path)[0])]
        if in_own_row := self._in_own_row(arguments, wanted, 0):
            return in_own_row
        for use, parameters, index in arguments:
            if rewrites := self._at_argument(use, parameters, index, wanted, False, 0):
                is_own_row = all(map(self._is_in_own_row, rewrites))
                is_near = use.whole.file == self._sources.source
                found.append(((is_own_row, self._agreement(use, parameters), is_near), rewrites))
        best = max((rank for rank, _ in found), default=None)
        rewrites = list(dict.fromkeys(one for rank, some in found if rank == best for one in some))
        if not rewrites:
            raise UsageError(
                f"No text was found that gives {name} its value {wanted.old} in "
                f"{self._kernel.label}. It may be computed: set its parts, or use `replace`."
            )
        if not rewrites[1:] or (best and best[0]):
            return rewrites
        known = [one for one in rewrites if self._home_of(one.span) in self._homes_in_use]
        chosen = known[0] if known else self._in_use_among(rewrites)
        self._homes_in_use.add(self._home_of(chosen.span))
        return [chosen]

    def _home_of(self, span: Span) -> tuple[str, str | int]:
        """Its class, or else its statement. A kernel's other values are likely to be there too."""
        source = self._sources.parsed(span.file)
        scope = "?" if source.is_outside_bodies(span.start) else source.scope_at(span.start)
        return span.file, source.code.rfind(";", 0, span.start) if scope == "?" else scope

    def _in_use_among(self, rewrites: Sequence[Rewrite]) -> Rewrite:
        """By bisection. A half that does not compile is in use, though perhaps by other kernels."""
        while rewrites[1:]:
            middle = len(rewrites) // 2
            first, rest = rewrites[:middle], rewrites[middle:]
            is_in_first = self._probe(applied(first, self._sources.texts))
            if is_in_first is None:
                is_in_first = not self._probe(applied(rest, self._sources.texts))
            rewrites = first if is_in_first else rest
        return rewrites[0]

    def _in_own_row(self, arguments: list[_Argument], wanted: _Wanted, depth: int) -> list[Rewrite]:
        own = (one for one in arguments if self._sources.key_of(one[0]) in self._own_rows)
        found = (r for one in own for r in self._at_argument(*one, wanted, True, depth))
        return list(dict.fromkeys(found))

    def _is_in_own_row(self, rewrite: Rewrite) -> bool:
        sources, span = self._sources, rewrite.span
        around = (r for r in sources.rows_in(span.file) if r.whole.start < span.start < r.whole.end)
        return any(sources.key_of(row) in self._own_rows for row in around)

    def _arguments_for(self, step: str) -> Iterator[_Argument]:
        """Each use of a template that has such a parameter, and the parameter's place in it."""
        sources = self._sources
        if position := _POSITION.fullmatch(step):
            yield from ((use, (), int(position[2])) for use in sources.uses_of(position[1]))
            return
        declared = self._kernel.declarations.templates if self._kernel.declarations else {}
        templates = [(name, one.parameters) for name, some in declared.items() for one in some]
        templates += sources.templates_with(step, sources.files_with(step))
        places = {
            (name, index): parameters
            for name, parameters in templates
            for index, parameter in enumerate(parameters)
            if parameter.name == step
        }
        for (name, index), parameters in places.items():
            yield from ((use, parameters, index) for use in sources.uses_of(name))

    def _at_argument(
        self,
        use: Use,
        parameters: Sequence[TemplateParameter],
        index: int,
        wanted: _Wanted,
        is_own_row: bool,
        depth: int,
    ) -> list[Rewrite]:
        if index >= len(use.arguments):  # it has its default, so the list is made longer
            *between, own = [one.default for one in parameters[len(use.arguments) : index + 1]] or [
                None
            ]
            text = own and _rewritten(own, wanted)
            if not text or None in between:
                return []
            end = use.arguments[-1]._replace(start=use.arguments[-1].end)
            return [Rewrite(end, "".join(f", {one}" for one in (*between, text)))]
        argument = use.arguments[index]
        rewrites = self._at(argument, wanted, depth)
        if is_own_row and wanted.is_factor:
            return [one for one in rewrites if one.span == argument]
        if is_own_row and wanted.element is None:  # the other rows share its constants
            is_spelt_out = rewrites and not wanted.new.isdecimal()
            own = next((one.text for one in rewrites if one.span == argument or is_spelt_out), None)
            return [Rewrite(argument, own or wanted.new)]
        is_a_type = index < len(parameters) and parameters[index].kind == "type" and not depth
        if (
            is_a_type
            and not rewrites
            and wanted.element is None
            and not self._is_passed_on(argument)
        ):
            return [Rewrite(argument, wanted.new)]
        return rewrites

    def _at(self, span: Span, wanted: _Wanted, depth: int) -> list[Rewrite]:
        """The rewrites that give the wanted value: in this text, or in what it names."""
        sources, text = self._sources, self._sources.text_of(span)
        name = _NAME.fullmatch(text)
        if wanted.element is not None and not name:
            found = _TEMPLATE.search(sources.parsed(span.file).code, span.start, span.end)
            use = found and sources.use_at(span.file, found)
            numbers = use.arguments[wanted.element :] if use else ()
            return self._at(numbers[0], wanted._replace(element=None), depth) if numbers else []
        if rewritten := _rewritten(text, wanted):
            return [Rewrite(span, rewritten)]
        if depth == _DEEPEST:
            return []
        if name is None:
            return self._in_factors(span, wanted, depth + 1)
        if (span, wanted) not in self._found_behind:
            self._found_behind[span, wanted] = []  # so that a circle of names ends
            self._found_behind[span, wanted] = self._behind(name[1], span, wanted, depth + 1)
        return self._found_behind[span, wanted]

    def _in_factors(self, span: Span, wanted: _Wanted, depth: int) -> list[Rewrite]:
        """Rewrites one factor of such as `Repeat * Threads`, or `128 / sizeof(T)`."""
        code = self._sources.parsed(span.file).without_comments[span.start : span.end]
        factors = [*_FACTOR.finditer(code)]
        is_a_product = factors[1:] and "".join(one[0] for one in factors) == code
        if not is_a_product or not (wanted.old + wanted.new).isdecimal() or not int(wanted.old):
            return []
        spans = (
            Span(span.file, span.start + one.start(2), span.start + one.end(2))
            for one in factors
            if one[1] != "/"
        )
        return [r for one in spans for r in self._at(one, wanted._replace(is_factor=True), depth)]

    def _behind(self, name: str, span: Span, wanted: _Wanted, depth: int) -> list[Rewrite]:
        sources = self._sources
        defined = [
            (one, self._at(one, wanted, depth))
            for one in sources.definitions_of(name)
            if one != span
        ]
        defined = [(one, rewrites) for one, rewrites in defined if rewrites]
        is_qualified = sources.text_of(span) != name
        before = [r for one, r in defined if one.file == span.file and one.start < span.start]
        if before and not is_qualified:
            return before[-1]
        if not is_qualified and self._is_passed_on(span):
            name = name.rstrip("_")
            uses = [
                (use, parameters, [one.name for one in parameters].index(name))
                for template, parameters in sources.templates_with(name, [span.file])
                for use in sources.uses_of(template)
                if span not in use.arguments
            ]
            if in_own_row := self._in_own_row(uses, wanted, depth):
                return in_own_row
            passed = [
                (self._agreement(*use[:2]), self._at_argument(*use, wanted, False, depth))
                for use in uses
            ]
            best = max((score for score, some in passed if some), default=None)
            return [one for score, some in passed if score == best for one in some]
        # Of the classes that have such a member, the unit's own source names the one in use.
        scopes = [(sources.parsed(one.file).scope_at(one.start), r) for one, r in defined]
        words = set(
            re.findall(r"\w+", sources.parsed(sources.source).code + demangle(self._kernel.kernel))
        )
        named = [rewrites for scope, rewrites in scopes if scope in words]
        return [one for rewrites in named or [r for _, r in scopes] for one in rewrites]

    def _is_passed_on(self, span: Span) -> bool:
        """Whether the text is the name of a template's parameter."""
        name = self._sources.text_of(span).rstrip("_")
        return any(self._sources.templates_with(name, [span.file]))

    def _agreement(self, use: Use, parameters: Sequence[TemplateParameter]) -> int:
        """How many of its other numbers the kernel has too, less those that it has otherwise."""
        score = 0
        for parameter, argument in zip(parameters, use.arguments, strict=False):
            written = plain_value(self._sources.text_of(argument))
            own = values_named(self._parameters, parameter.name).values() if parameter.name else ()
            if written and own:
                score += 1 if any(is_same_value(written, one) for one in own) else -len(parameters)
        return score


def value_named(kernel: Kernel, name: str) -> tuple[str, str]:
    """The deepest path of that name, and its value. Refuses a name that is unknown or ambiguous."""
    parameters = parameters_of(kernel)
    found = values_named(parameters, name)
    if not found:
        known = {end for path in parameters for end in path_ends(path)[:2]}
        raise UsageError(
            f"{kernel.label} has no parameter {name}.{did_you_mean(name, known)} inspect_kernel "
            "lists its parameters."
        )
    if len(set(found.values())) > 1:
        choices = ", ".join(short_names(found, fewest_steps=1))
        raise UsageError(f"{name} has several values in {kernel.label}. Write one of: {choices}.")
    return max(found.items(), key=lambda item: item[0].count("."))


def plain_value(text: str) -> str | None:
    """A number, a truth value or a shape as parameters are shown, if the text spells one out."""
    if number := _NUMBER.fullmatch(text):
        return number[1]
    numbers = re.fullmatch(r"[\w:]+ ?< ?(-?\d+(?: ?, ?-?\d+)+) ?>", text)
    return re.sub(" ?, ?", "x", numbers[1]) if numbers else text if text in _AS_NUMBER else None


def is_same_value(first: str, second: str) -> bool:
    """Lists write 1 for true, and an enumerator may come with its type."""
    one, other = (_AS_NUMBER.get(text, text).rpartition("::")[2] for text in (first, second))
    return one == other


def applied(rewrites: Iterable[Rewrite], texts: Mapping[str, str]) -> Edits:
    """The files that the rewrites change."""
    edits: dict[str, str] = {}
    previous = None
    for span, text in sorted(set(rewrites), reverse=True):
        if previous == span:
            raise UsageError(f"Two settings need other text at one place of {span.file}. Give one.")
        whole, previous = edits.get(span.file, texts[span.file]), span
        edits[span.file] = whole[: span.start] + text + whole[span.end :]
    return dict(edits)


def _rewritten(text: str, wanted: _Wanted) -> str | None:
    """None unless the text spells out the old value."""
    if wanted.element is not None:
        return None
    number = _NUMBER.fullmatch(text) or _WRAPPED_NUMBER.fullmatch(text)
    if wanted.is_factor:
        scaled, rest = (
            divmod(int(number[1]) * int(wanted.new), int(wanted.old)) if number else (0, 0)
        )
        return (
            text.replace(number[1], str(scaled), 1) if number and scaled > 0 and not rest else None
        )
    if number and is_same_value(number[1], wanted.old):
        return (
            text[: number.start(1)] + _AS_NUMBER.get(wanted.new, wanted.new) + text[number.end(1) :]
        )
    if not number and _NAME.fullmatch(text) and is_same_value(text, wanted.old):
        scope = "" if "::" in wanted.new else "".join(text.rpartition("::")[:2])
        return scope + wanted.new
    return None
