"""Checks what users give a build, so that it stays text in CMake and in the shell."""

import re
import shlex
from collections.abc import Sequence

from kernel_usage.model.errors import UsageError

_LOADS_OR_WRITES = re.compile(r"-+(f(pass-)?plugin|load|B|o$|config|gcc-|ccc-|Xclang)|@")
_TARGET = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")
_OPTION = re.compile(r"(?:-D ?)?([A-Za-z_][A-Za-z0-9_]*)(?::[A-Z]+)?=(.*)", re.DOTALL)
# CMake pastes values such as compiler flags into shell commands as they are.
_PLAIN_VALUE = re.compile(r"[\w .,:=+/@%~-]*")
_PLAIN_LIST = re.compile(r"[\w.:+/-]+(;[\w.:+/-]+)+")
_GLOB_OR_ANCHORED = re.compile(r"[\w .,:=+/@%~*?^\[\]-]*\$?")
# These options of CK's reach only CMake's own `if(MATCHES)`, never a command.
_TAKES_A_REGULAR_EXPRESSION = re.compile(r"CK_PROFILER_\w+_FILTER")
_REGULAR_EXPRESSION = re.compile(r"(?:[\w.+*?^|()\[\]-]|\$(?=[|)]|$))*")
_BECOMES_A_COMMAND = re.compile("FLAGS|COMPILER|COMMAND")
_HAVE_OWN_ARGUMENT = {
    "GPU_TARGETS": "arch",
    "GPU_ARCHS": "arch",
    "CMAKE_HIP_ARCHITECTURES": "arch",
    "CMAKE_CXX_COMPILER": "compiler",
    "CMAKE_HIP_COMPILER": "compiler",
}


def check_target(target: str, may_be_glob: bool = False) -> str:
    """Refuses what cannot be the name of a CMake target."""
    if not _TARGET.fullmatch(re.sub("[*?]", "_", target) if may_be_glob else target):
        raise UsageError(
            f"{target!r} is not a CMake target name: those have letters, digits, _, ., + and -. "
            "list_targets shows them."
        )
    return target


def check_cmake_options(options: Sequence[str]) -> list[str]:
    """As sorted NAME=VALUE, so that the same options always find the same build tree."""
    values = {}
    for option in options:
        parts = _OPTION.fullmatch(option)
        if not parts:
            raise UsageError(f"The CMake option {option!r} is not of the form NAME=VALUE.")
        name, value = parts.groups()
        if name in _HAVE_OWN_ARGUMENT:
            raise UsageError(f"Give {name} as `{_HAVE_OWN_ARGUMENT[name]}`, not as a CMake option.")
        if not _stays_text(name, value):
            raise UsageError(
                f"The value of {name} has characters that could run as shell or CMake code. Use "
                "letters, digits, spaces and _.,:=+/@%~-, a list such as fp16;bf16, or in a filter "
                "*?^ and a last $."
            )
        values[name] = value
    return [f"{name}={value}" for name, value in sorted(values.items())]


def check_extra_flags(texts: Sequence[str]) -> list[str]:
    """The words of the user's flags. A text may hold several, as '-mllvm -option' does."""
    return [word for text in texts for word in check_flags(split_flags(text), text)]


def _stays_text(name: str, value: str) -> bool:
    if _BECOMES_A_COMMAND.search(name):
        return bool(_PLAIN_VALUE.fullmatch(value))
    forms = [_GLOB_OR_ANCHORED, _PLAIN_LIST]
    if _TAKES_A_REGULAR_EXPRESSION.fullmatch(name):
        forms.append(_REGULAR_EXPRESSION)
    return any(form.fullmatch(value) for form in forms)


def split_flags(text: str) -> list[str]:
    """Splits as a shell would."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{text!r} cannot be split into flags: {error}.") from None
    if not words:
        raise UsageError("A candidate or a flag is empty. Give such as '-DNAME=1'.")
    return words


def check_flags(words: list[str], text: str) -> list[str]:
    """Refuses a flag that would make the compiler load a program or write a file."""
    for before, word in zip(["", *words], words, strict=False):
        if _LOADS_OR_WRITES.match(word) or not (word.startswith("-") or before in ("-D", "-U")):
            raise UsageError(
                f"{word!r} in {text!r} is not a code generation flag. "
                "Give such as '-mllvm -amdgpu-sched-strategy=max-ilp' or '-DNAME=1'."
            )
    return words
