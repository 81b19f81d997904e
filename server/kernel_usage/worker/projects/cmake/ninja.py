"""Reads the build.ninja that CMake writes, one statement at a time: it can be gigabytes long."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

_REFERENCE = re.compile(r"\$(?:([$ :])|\{([\w.-]+)\}|([\w-]+))")
_PATH = re.compile(r"(?:[^$ :]+|\$.)+|:")


class Statement(NamedTuple):
    """A `build` statement. Paths are as written: absolute, or relative to the build folder."""

    outputs: list[str]
    rule: str
    inputs: list[str]  # explicit and implicit
    order_only: list[str]
    variables: dict[str, str]  # not yet expanded


class NinjaFile:
    """A build file with those that it includes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rules: dict[str, dict[str, str]] = {}
        self._globals: dict[str, str] = {}

    def statements(self, name: str = "build.ninja") -> Iterator[Statement]:
        """The rules that a statement uses are known by the time that it is yielded."""
        statement = None
        variables = self._globals
        with (self._folder / name).open(encoding="utf-8", errors="surrogateescape") as file:
            for line in file:
                if line.startswith(("#", "\n")):
                    continue
                if line.startswith(" "):
                    _assign(variables, line)
                    continue
                if statement:
                    yield statement
                statement = None
                keyword, _, rest = line.rstrip("\n").partition(" ")
                if keyword == "build":
                    statement = self._statement(rest)
                    variables = statement.variables
                elif keyword in ("rule", "pool"):
                    variables = self._rules[rest] = {}
                elif keyword in ("include", "subninja"):
                    yield from self.statements(self.expand(rest, {}))
                elif keyword != "default":
                    _assign(self._globals, line)
        if statement:
            yield statement

    def command(self, statement: Statement, replaced: Mapping[str, str]) -> str:
        """The statement's shell command, with other values for the variables in `replaced`."""
        rule = self._rules[statement.rule]
        # CMake moves a long command's flags into a file that Ninja writes only while it builds.
        template = rule["command"].replace("@$RSP_FILE", rule.get("rspfile_content", ""))
        return self.expand(template, {**statement.variables, **replaced})

    def expand(self, text: str, variables: Mapping[str, str]) -> str:
        """Resolves the escapes and the references to variables."""

        def resolve(reference: re.Match[str]) -> str:
            name = reference[2] or reference[3]
            if name is None:
                return reference[1]
            return self.expand(variables.get(name, self._globals.get(name, "")), {})

        return _REFERENCE.sub(resolve, text) if "$" in text else text

    def _statement(self, text: str) -> Statement:
        if "$ " in text or "$:" in text:
            words = _PATH.findall(text)
        else:
            words = text.replace(":", " : ", 1).split()
        colon = words.index(":")
        # The outputs after a bar are the same files again, spelt as absolute paths.
        outputs, _ = _split_at("|", words[:colon])
        inputs, order_only = _split_at("||", words[colon + 2 :])
        return Statement(
            self._paths(outputs), words[colon + 1], self._paths(inputs), self._paths(order_only), {}
        )

    def _paths(self, words: list[str]) -> list[str]:
        return [sys.intern(self.expand(word, {})) for word in words if word != "|"]


def _assign(variables: dict[str, str], line: str) -> None:
    name, _, value = line.rstrip("\n").partition("=")
    variables[sys.intern(name.strip())] = value.lstrip()


def _split_at(mark: str, words: list[str]) -> tuple[list[str], list[str]]:
    position = words.index(mark) if mark in words else len(words)
    return words[:position], words[position + 1 :]
