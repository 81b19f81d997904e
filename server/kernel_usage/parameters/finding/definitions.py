"""Where the project's files define a name: as an alias, a constant, a class or a function."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from kernel_usage.model.declarations import TemplateParameter
from kernel_usage.model.protocol import ProjectText
from kernel_usage.parse.cpp.declarations import declared_enumerations, template_parameters
from kernel_usage.parse.cpp.source import SourceText

_DEFINING = [
    re.compile(pattern)
    for pattern in (
        r"using\s+(\w+)\s*=",
        r"struct\s+(\w+)",
        r"class\s+(\w+)",
        r"enum\s+(\w+)",
        r"constexpr\s[\w:\s]*?(\w+)\s*=",
        r">\s*(?:\w+\s+){1,3}(\w+)\s*\(",  # a function template
    )
]
_KERNEL_HEAD = re.compile(r"__global__[^{;]{0,600}")
_CALL = re.compile(r"(\w+)\s*\(")
_START = re.compile(r"\b(?:(template)\s*<|using\s|constexpr\s|struct\s|class\s)")
_VALUE = re.compile(r"\s*(?:using|(?:static\s+|inline\s+)*constexpr\s[\w:\s]*?)\s*\b(\w+)\s*=")
_CLASS = re.compile(r"\s*(?:struct|class)\s+(\w+)\s*(<)?[^;{]*\{")
_FUNCTION = re.compile(r"(?:[^;{}()=]|__\w+\([^;{}]*?\)\s)*?\b(?!__)(\w+)\s*\([^;{}]*\)[^;{}]*\{")
_BRACE = re.compile("[{}]")
_OF_CK_ITSELF = re.compile(r"(?<!library/)\binclude/ck(?:_tile)?/")


@cache
def is_of_ck_itself(file_name: str) -> bool:
    """Whether it is one of CK's own headers, and not an instance list or an example."""
    return _OF_CK_ITSELF.search(file_name) is not None


@dataclass(eq=False)
class Definition:
    """`start` and `end` are those of an alias's or a constant's text, or of the body."""

    name: str
    file: "File"
    start: int
    has_body: bool
    parameters: Sequence[TemplateParameter] | None = None  # if it is a template
    pattern: Sequence[tuple[int, int]] | None = None  # the arguments of a specialisation
    members: dict[str, list["Definition"]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def end(self) -> int:
        code = self.file.source.code
        if not self.has_body:
            return code.find(";", self.start)
        depth = 1
        for brace in _BRACE.finditer(code, self.start):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                return brace.start()
        return len(code)


class File:
    """A source or a header. It is parsed only when a name leads into it."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text

    @cached_property
    def source(self) -> SourceText:
        return SourceText(self.text)

    @cached_property
    def defined_words(self) -> frozenset[str]:
        """The names that it may define, at a small part of the cost of `definitions`."""
        words = (word for pattern in _DEFINING for word in pattern.findall(self.text))
        return self.kernel_words.union(words)

    @cached_property
    def kernel_words(self) -> frozenset[str]:
        """The names of its kernels, and of some attributes before them."""
        return frozenset(_CALL.findall(" ".join(_KERNEL_HEAD.findall(self.text))))

    @cached_property
    def definitions(self) -> dict[str, list[Definition]]:
        """The definitions outside all classes and templates. Each has its members."""
        found: dict[str, list[Definition]] = defaultdict(list)
        around: list[Definition] = []
        for one in self._every_definition():
            around = [outer for outer in around if outer.end > one.start]
            (around[-1].members if around else found)[one.name].append(one)
            around += [one] if one.has_body else []
        return found

    @cached_property
    def enumerators(self) -> dict[str, dict[str, str]]:
        """For each enumeration, the number of each of its names."""
        declared = declared_enumerations(self.source, self.defined_words)
        return {name: {w: n for n, w in one.names.items()} for name, one in declared}

    def _every_definition(self) -> Iterator[Definition]:
        code, position = self.source.code, 0
        while start := _START.search(code, position):
            position, head, parameters = start.end(), start.start(), None
            if start[1]:
                items, head = self.source.list_at(position - 1) or ([], position)
                position, parameters = head, template_parameters(items)
            if found := _VALUE.match(code, head):
                yield Definition(found[1], self, found.end(), False, parameters)
            elif found := _CLASS.match(code, head):
                pattern = (self.source.spans_at(found.start(2)) or ([], 0))[0] if found[2] else None
                yield Definition(found[1], self, found.end(), True, parameters, pattern)
            elif parameters and (found := _FUNCTION.match(code, head)):
                yield Definition(found[1], self, found.end(), True, parameters)
            position = found.end() if found else position


class Project:
    """A project's files, and which of them each one includes."""

    def __init__(self, text: ProjectText) -> None:
        self.units, self._includes = text.units, text.includes
        self.files = {name: File(name, content) for name, content in text.texts.items()}
        self.headers_behind = cache(self._headers_behind)
        self.definer_of = cache(self._definer_of)
        self._includers: dict[str, list[str]] = defaultdict(list)
        for name, headers in text.includes.items():
            for header in headers:
                self._includers[header].append(name)

    def includes_of(self, *names: str) -> tuple[str, ...]:
        return tuple(header for name in names for header in self._includes[name])

    def includers_of(self, names: Iterable[str]) -> set[str]:
        """These files, and all that lead to one of them."""
        found = {*names}
        while fresh := {one for name in found for one in self._includers[name]} - found:
            found |= fresh
        return found

    def _headers_behind(self, includes: tuple[str, ...]) -> dict[str, File]:
        """The nearest first."""
        names, found = [*includes], dict[str, File]()
        for name in names:
            if name not in found:
                found[name] = self.files[name]
                names += self._includes[name]
        return found

    def _definer_of(self, word: str, includes: tuple[str, ...]) -> File | None:
        """The nearest header that defines it. Namespaces are not told apart."""
        likely = (f for f in self.headers_behind(includes).values() if word in f.defined_words)
        return next((f for f in likely if word in f.definitions or word in f.enumerators), None)
