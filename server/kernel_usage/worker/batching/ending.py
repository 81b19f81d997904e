"""The source that follows the units' own code, where `-include` puts that code first.

The units of CK's `tile_engine` are of this kind. A batch has their source only once, and gives it
the names of its first unit. That serves the others too, if those names cannot reach device code.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import AbstractSet, Sequence

from kernel_usage.worker.batching.declarations import NotIsolated, host_function_of, is_scope
from kernel_usage.worker.batching.tokens import Token, tokens_of

_ACCESS = ("public", "protected", "private")


class Ending:
    """Its text is empty for units that each have a source of their own."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(tokens_of(text))

    def functions_using(self, names: AbstractSet[str]) -> set[str]:
        """Raises NotIsolated if a name stands anywhere but in the body of a host function.

        Such a function can still launch a lambda, so device code must also be searched for it.
        """
        functions = set()
        for name in sorted(names):
            for function in self._functions_around.get(name, ()):
                if function is None:
                    raise NotIsolated(f"has a source that uses `{name}` outside a host function")
                functions.add(function)
        return functions

    @cached_property
    def _functions_around(self) -> dict[str, set[str | None]]:
        """For each word, the host functions in which it stands, and None for any other place."""
        found: dict[str, set[str | None]] = defaultdict(set)
        head: list[Token] = []  # of the declaration that has begun
        function, open_braces = None, 0  # of a body; those of namespaces and classes do not count
        for token in self.tokens:
            if token.kind == "word":
                found[token.text].add(function if open_braces else None)
            if open_braces:
                open_braces += (token.text == "{") - (token.text == "}")
            elif token.text == "{":
                if not is_scope(head):
                    function, open_braces = host_function_of(head), 1
                head = []
            elif _ends_a_head(token, head):
                head = []
            elif token.kind != "directive":
                head.append(token)
        return found


def _ends_a_head(token: Token, head: Sequence[Token]) -> bool:
    is_access_label = token.text == ":" and len(head) == 1 and head[0].text in _ACCESS
    return is_access_label or token.text in (";", "}")
