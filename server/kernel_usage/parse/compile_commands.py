"""Reads a compilation database: the compile_commands.json that CMake, Bear and others write."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from typing import Any, Iterator, Sequence

from kernel_usage.model.compiling import ListedCommand
from kernel_usage.parse.logs.build_output import SOURCE_SUFFIXES

FORCING_FLAGS = ("-include", "--include", "-imacros")
INCLUDE_FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_SHELL_OPERATORS = ("&&", "||", ";", "|", ">", "2>", "2>&1")
# These return what the compiler made earlier, and not the list of the files that it read.
CACHING_LAUNCHERS = ("ccache", "sccache", "buildcache", "distcc", "icecc")
_LAUNCHERS = (*CACHING_LAUNCHERS, "env")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# These would write into the user's build folder.
_OUTPUT_FLAGS = ("-o", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics")
_JOINED_OUTPUT = re.compile(r"-o(?!bj|ffload)|-M[FTQJ]|-Wp,-MM?D|-MP$|-ftime-trace")


def parse_database(data: bytes, folder: str) -> list[ListedCommand]:
    """The compiles of C and C++ sources. Raises ValueError if it is no compilation database."""
    entries = json.loads(data)
    if not isinstance(entries, list):
        raise ValueError("it is not a list")
    commands = [_parse_entry(entry, number, folder) for number, entry in enumerate(entries, 1)]
    # `ninja -t compdb` lists the links too.
    links = [one for one in commands if one.outputs and one.source.endswith(".o")]
    linked_into: dict[str, list[str]] = defaultdict(list)
    for link in links:
        for word in (link.source, *link.words):
            linked_into[os.path.normpath(os.path.join(link.folder, word))] += link.outputs

    def with_links(command: ListedCommand) -> ListedCommand:
        paths = (os.path.normpath(os.path.join(command.folder, one)) for one in command.outputs)
        return replace(
            command, outputs=[*command.outputs, *(n for p in paths for n in linked_into[p])]
        )

    return [with_links(one) for one in commands if one.source.endswith(SOURCE_SUFFIXES)]


def _parse_entry(entry: Any, number: int, folder: str) -> ListedCommand:
    fields = entry if isinstance(entry, dict) else {}
    words = fields.get("arguments")
    if words is None and isinstance(fields.get("command"), str):
        words = shlex.split(fields["command"])
    texts = [fields.get("file"), fields.get("directory", "")]
    if not isinstance(words, list) or not all(_is_text(one) for one in (*texts, *words)):
        raise ValueError(f"entry {number} needs a 'file', and a 'command' or 'arguments'")
    folder = os.path.normpath(os.path.join(folder, fields.get("directory", "")))
    if words[:1] == ["cd"] and words[2:3] == ["&&"]:
        folder, words = os.path.normpath(os.path.join(folder, words[1])), words[3:]
    source = os.path.normpath(os.path.join(folder, fields["file"]))
    outputs = [fields["output"]] if _is_text(fields.get("output")) else []
    return ListedCommand(source, folder, _compile_words(words, source, folder), outputs)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _compile_words(command: Sequence[str], source: str, folder: str) -> list[str]:
    """From the compiler on, without the source and the outputs, and with absolute include paths."""
    words = takewhile(lambda word: word not in _SHELL_OPERATORS, command)
    kept: list[str] = []
    for word in words:
        flag = next((flag for flag in INCLUDE_FOLDER_FLAGS if word.startswith(flag)), None)
        if not kept:
            if not _ASSIGNMENT.match(word) and os.path.basename(word) not in _LAUNCHERS:
                kept.append(os.path.join(folder, word) if "/" in word else word)
        elif kept[-1] in ("-Xclang", "-mllvm"):
            kept.append(word)
        elif word in _OUTPUT_FLAGS:
            next(words, None)
        elif flag:
            path = word[len(flag) :] or next(words, "")
            kept.append(flag + _simplified(os.path.join(folder, path)))
        elif word != "--" and not _JOINED_OUTPUT.match(word):
            is_source = word[:1] != "-" and os.path.normpath(os.path.join(folder, word)) == source
            kept += [] if is_source else [word]
    return kept


def _simplified(path: str) -> str:
    """Without `..`, unless that follows a link and so leads elsewhere than the text suggests."""
    short = os.path.normpath(path)
    return short if ".." not in path or os.path.realpath(path) == os.path.realpath(short) else path


def values_of(flags: Sequence[str], words: Sequence[str]) -> Iterator[str]:
    """What follows each of these flags in a command, in its own word or in the next."""
    for word, following in zip(words, [*words[1:], ""]):
        yield from (word[len(flag) :] or following for flag in flags if word.startswith(flag))
