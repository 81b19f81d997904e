"""The project's own files that one unit reads, and the places in them that use a template."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from kernel_usage.model.declarations import TemplateParameter
from kernel_usage.model.spec import Edits
from kernel_usage.parse.cpp.declarations import every_template
from kernel_usage.parse.cpp.source import SourceText

_ROW_NUMBER = re.compile(r"-?\d+[uUlL]*")
_QUALIFIERS = re.compile(r"(?:(?:\w+\s*)?::\s*)*$")
_USE = re.compile(r"\b(\w+)\s*<")
_FEWEST_NUMBERS_IN_A_ROW = 2


class Span(NamedTuple):
    """A stretch of one file."""

    file: str
    start: int
    end: int


class Use(NamedTuple):
    """A template with its arguments, as in `Traits<true, 64>`."""

    template: str
    whole: Span
    arguments: Sequence[Span]


class UnitSources:
    """`texts` has the files as `Edits` name them, the unit's source first."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts
        self.parsed = cache(lambda name: SourceText(texts[name]))
        self.rows_in = cache(self._rows_in)
        self.uses_of = cache(lambda template: list(self._uses_of(template)))
        self.definitions_of = cache(lambda name: list(self._definitions_of(name)))
        self._templates_in = cache(lambda name: list(every_template(self.parsed(name))))

    def edited(self, edits: Edits) -> "UnitSources":
        """The same files, with the edits that are of any of them."""
        return UnitSources({name: edits.get(name, text) or "" for name, text in self.texts.items()})

    @cached_property
    def source(self) -> str:
        """The name of the unit's own file."""
        return next(iter(self.texts), "")

    def text_of(self, span: Span) -> str:
        """The span's text without comments, and with single spaces."""
        return " ".join(self.parsed(span.file).without_comments[span.start : span.end].split())

    def key_of(self, use: Use) -> tuple[str, ...]:
        """Identifies a row wherever an edit moves it."""
        return use.template, *map(self.text_of, use.arguments)

    def location_of(self, span: Span) -> str:
        """`file:line`."""
        return f"{span.file}:{self.parsed(span.file).line_at(span.start)}"

    def files_with(self, word: str) -> list[str]:
        """The files that may have the word in their code."""
        return [name for name, text in self.texts.items() if word in text]

    def templates_with(
        self, parameter: str, files: Iterable[str]
    ) -> Iterator[tuple[str, Sequence[TemplateParameter]]]:
        for file in files:
            for name, parameters in self._templates_in(file):
                if any(one.name == parameter for one in parameters):
                    yield name, parameters

    def parameters_of(self, template: str) -> Sequence[TemplateParameter]:
        """None at all unless the files agree on them."""
        found = [
            p for f in self.files_with(template) for n, p in self._templates_in(f) if n == template
        ]
        return found[0] if len({tuple(one.name for one in some) for some in found}) == 1 else ()

    def _uses_of(self, template: str) -> Iterator[Use]:
        for file in self.files_with(template):
            for found in re.finditer(rf"\b({template})\s*<", self.parsed(file).code):
                if use := self.use_at(file, found):
                    yield use

    def use_at(self, file: str, found: re.Match[str]) -> Use | None:
        """`found` has a template's name as its first group, and ends with the opening bracket."""
        source = self.parsed(file)
        spans, end = source.spans_at(found.end() - 1) or ([], 0)
        before = source.code[max(0, found.start() - 200) : found.start()]
        qualifiers = _QUALIFIERS.search(before) if before.rstrip().endswith("::") else None
        whole = Span(file, found.start() - (len(qualifiers[0]) if qualifiers else 0), end)
        return Use(found[1], whole, [Span(file, *span) for span in spans]) if spans else None

    def _definitions_of(self, name: str) -> Iterator[Span]:
        """The text that each alias, constant or macro of this name stands for."""
        declared = re.compile(rf"(?:using|const(?:expr)?\s[\w:\s]+?)\s*\b{name}\s*=\s*([^;]*?)\s*;")
        defined = re.compile(rf"#[ \t]*define[ \t]+{name}[ \t]+(\S(?:.*\S)?)")
        for file in self.files_with(name):
            source = self.parsed(file)
            for found in (
                *declared.finditer(source.code),
                *defined.finditer(source.without_comments),
            ):
                yield Span(file, *found.span(1))

    def _rows_in(self, file: str) -> list[Use]:
        """Templates with several numbers among their arguments, outside functions and classes."""
        source, rows, position = self.parsed(file), [], 0
        while found := _USE.search(source.code, position):
            position, use = found.end(), self.use_at(file, found)
            texts = map(self.text_of, use.arguments) if use else ()
            if (
                use
                and sum(bool(_ROW_NUMBER.fullmatch(t)) for t in texts) >= _FEWEST_NUMBERS_IN_A_ROW
            ):
                rows.append(use)
                position = use.whole.end
        return rows
