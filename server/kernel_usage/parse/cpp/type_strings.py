"""The names that ckProfiler prints, which a device operation's GetTypeString puts together.

    str << "DeviceGemm" << "<" << BlockSize << ", " << std::string(ALayout::name)[0] << ">";

That is the form `DeviceGemm<{BlockSize}, {ALayout[0]}>`, and by it `DeviceGemm<256, R>` says that
BlockSize is 256 and that ALayout starts with R.
"""

from __future__ import annotations

import re
from typing import Container, Iterable, Iterator

_FUNCTION = re.compile(r"\bGetTypeString\(\)[^;{]*\{(.*?)\breturn\s+\w+\.str\(\)", re.DOTALL)
_COMMENT = re.compile(r"^\s*//.*", re.MULTILINE)
_OPERAND = re.compile(r'<<\s*(?:"((?:[^"\\]|\\.)*)"|((?:(?!<<)[^;"])+))')
_FIELD = re.compile(r"\{(\w*)(\[0\])?\}")


def forms_in(text: str, parameters: Container[str]) -> Iterator[str]:
    """The forms of a file's operations. A field is named only if it prints a parameter."""
    for function in _FUNCTION.finditer(text):
        operands = _OPERAND.findall(_COMMENT.sub("", function[1]))
        yield "".join(_field(code, parameters) if code else words for words, code in operands)


def settings_by(forms: Iterable[str], printed: str) -> dict[str, str] | None:
    """The values that it gives to parameters, as globs. None if no form has its first word.

    Versions of CK add fields at the end, so it is read for as long as it keeps to the form.
    """
    best: dict[str, str] | None = None
    for form in forms:
        if form.partition("<")[0].strip() == printed.partition("<")[0].strip():
            settings = dict(_read("".join(form.split()), "".join(printed.split())))
            best = max(settings, best or {}, key=len)
    return best


def _field(code: str, parameters: Container[str]) -> str:
    named = [word for word in re.findall(r"\w+", code) if word.rstrip("_") in parameters]
    name = named[0].rstrip("_") if len(named) == 1 and not re.search(r"[-+*/?]", code) else ""
    return f"{{{name}[0]}}" if code.rstrip().endswith("[0]") else f"{{{name}}}"


def _read(form: str, printed: str) -> Iterator[tuple[str, str]]:
    start, *pieces = _FIELD.split(form)
    position = len(start)
    for name, is_letter, after in zip(pieces[::3], pieces[1::3], pieces[2::3]):
        value = r"(\w)" if is_letter else r"(\d+|[^,<>]+?)" if after else r"([^,<>]+)"
        found = re.compile(rf"{value}(?:{re.escape(after)}|>?$)").match(printed, position)
        if found is None:
            return
        position = found.end()
        if name:
            yield name, f"{found[1]}*" if is_letter else found[1]
