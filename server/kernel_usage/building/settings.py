"""Checks what users give a build, so that it stays text in CMake and in the shell."""

import re
from collections.abc import Sequence

from kernel_usage.model.errors import UsageError

_TARGET = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")
_OPTION = re.compile(r"(?:-D ?)?([A-Za-z_][A-Za-z0-9_]*)(?::[A-Z]+)?=(.*)", re.DOTALL)
# CMake pastes values such as compiler flags into shell commands as they are.
_PLAIN_VALUE = re.compile(r"[\w .,:=+/@%~-]*")
_PLAIN_LIST = re.compile(r"[\w.:+/-]+(;[\w.:+/-]+)+")
_HAVE_OWN_ARGUMENT = {
    "GPU_TARGETS": "arch",
    "GPU_ARCHS": "arch",
    "CMAKE_HIP_ARCHITECTURES": "arch",
    "CMAKE_CXX_COMPILER": "compiler",
    "CMAKE_HIP_COMPILER": "compiler",
}


def check_target(target: str) -> str:
    if not _TARGET.fullmatch(target):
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
        is_list = _PLAIN_LIST.fullmatch(value) and not re.search("FLAGS|COMPILER|COMMAND", name)
        if not is_list and not _PLAIN_VALUE.fullmatch(value):
            raise UsageError(
                f"The value of {name} has characters that could run as shell or CMake code. Use "
                "letters, digits, spaces and _.,:=+/@%~-, or a list such as fp16;bf16."
            )
        values[name] = value
    return [f"{name}={value}" for name, value in sorted(values.items())]
