"""A kernel's name as a profiler prints it, and whether that is the name of a given kernel.

    _Z4fillIDF16_EvPT_.kd        void fill<half>(half*) [clone .kd]        void fill<_Flo...

All three may be the same kernel. Demanglers differ in spaces and in their words for some types, and
tables cut long names short.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from kernel_usage.kernels.cpp_names import Term, as_in_cpp, parse_name, qualified_name, title
from kernel_usage.kernels.demangler import demangle
from kernel_usage.model.symbols import stable_symbol, without_descriptor_suffix, without_unit_suffix

_ELLIPSIS = re.compile(r"\s*(?:\.\.\.|…)$")
_SPACE_OR_SUFFIX = re.compile(r"\s+|(?<=\d)[ul]+\b")
_NAMESPACE = re.compile(r"(?:void )?(\w+)::")
_TYPE_STRING = re.compile(r"Device\w+ ?<")
_DEEPEST_CUT = 16  # open lists in a symbol that is cut short
_MOST_DROPPED = 80  # characters at its end, which may be a part of a word


@dataclass(frozen=True)
class PrintedName:
    """`given` is the text as the user has it."""

    given: str

    @cached_property
    def text(self) -> str:
        """The name without what profilers add, such as `.kd`."""
        text = _ELLIPSIS.sub("", " ".join(self.given.split()).strip("\"'"))
        return without_unit_suffix(without_descriptor_suffix(text))

    @cached_property
    def is_cut_short(self) -> bool:
        if self.text.startswith("_Z"):
            return demangle(self.text) == self.text
        has_ellipsis = bool(_ELLIPSIS.search(self.given.strip().strip("\"'")))
        head, bracket, _ = self.text.partition(">(")
        function = f"{head}>" if bracket else head
        return function.count("<") > function.count(">") or (has_ellipsis and "<" not in function)

    @cached_property
    def demangled(self) -> str:
        """The C++ name. Of a symbol that is cut short, it has as much as can be read."""
        if not self.text.startswith("_Z"):
            return self.text
        return _start_of_name(self.text) if self.is_cut_short else demangle(self.text)

    @cached_property
    def tree(self) -> Term:
        """Without the last argument of a name that is cut short, which may be a part of one."""
        name = as_in_cpp(self.demangled)
        is_open = self.is_cut_short and "," in name
        return parse_name(name.rpartition(",")[0] if is_open else name)

    @property
    def is_bare(self) -> bool:
        """Whether it has no template arguments."""
        return not self.tree.arguments

    @property
    def is_type_string(self) -> bool:
        """Whether it is ckProfiler's name for an instance. No kernel of CK has such a name."""
        return bool(_TYPE_STRING.match(self.text))

    @property
    def title(self) -> str:
        """Its function, or the class that CK Tile's entry runs."""
        return title(self.demangled)

    @property
    def namespace(self) -> str | None:
        """The outermost namespace of its function."""
        found = _NAMESPACE.match(self.demangled)
        return found and found[1]

    def fits(self, symbol: str) -> bool:
        """Whether it names that kernel, or is the start of its name. It may lack the signature."""
        symbol = without_unit_suffix(symbol)
        if self.text.startswith("_Z") and symbol.startswith("_Z"):
            own, other = stable_symbol(self.text), stable_symbol(symbol)
            return other.startswith(own) if self.is_cut_short else own == other
        name, own = demangle(symbol), self.demangled
        if "::" not in own.partition("<")[0].partition("(")[0]:
            name = re.sub(r"^(void )?(\w+::|\(anonymous namespace\)::)+", "", name)
        if self.is_cut_short:
            return _spelt(name).startswith(_spelt(own))
        if not {"<", "("}.intersection(own):
            return _spelt(qualified_name(name).partition("<")[0]) == _spelt(own)
        # Overloads of a template differ in their template arguments too.
        if "<" in own.partition("(")[0] or not own.endswith(")"):
            return _spelt(_without_signature(name)) == _spelt(_without_signature(own))
        return _spelt(name) == _spelt(own)


def _without_signature(name: str) -> str:
    """The signature may be cut short."""
    return name.partition(">(")[0] + ">" if ">(" in name else qualified_name(name)


def _spelt(name: str) -> str:
    return _SPACE_OR_SUFFIX.sub("", as_in_cpp(name).removeprefix("void "))


def _start_of_name(symbol: str) -> str:
    """Closes the lists that are open in the symbol, so that it demangles, and opens them again."""
    for end in range(len(symbol), max(len(symbol) - _MOST_DROPPED, 0), -1):
        for depth in range(_DEEPEST_CUT) if not symbol[end - 1].isdigit() else ():
            whole = f"{symbol[:end]}{'E' * depth}vv"
            if (name := demangle(whole)) != whole:
                return qualified_name(name).rstrip("> ")
    return symbol
