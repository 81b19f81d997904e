"""Turns a patch and replacements into new texts of files, and new texts into a patch."""

import difflib
import io
import os
import re
import tempfile
from itertools import product
from pathlib import Path

from typing_extensions import TypedDict

from kernel_usage.building.revisions import complaint, git, top_of
from kernel_usage.files import write_atomically
from kernel_usage.model.errors import UsageError
from kernel_usage.model.spec import GENERATED, Edits
from kernel_usage.parse.text import text_pieces
from kernel_usage.state.folders import host_path

_LARGEST_FILE = 16 << 20


class Replacement(TypedDict):
    """`old` must be in the file once. `file` is relative to the checkout."""

    file: str
    old: str
    new: str


class Editor:
    """Gathers edits to a checkout, and writes none of them there."""

    def __init__(self, root: Path, earlier: Edits) -> None:
        self._root, self.edits = root, dict(earlier)

    def replace(self, replacement: Replacement) -> None:
        """An empty `old` makes a new file."""
        name, old, new = self._name_of(replacement["file"]), replacement["old"], replacement["new"]
        text = self._text_of(name)
        if text is None and old:
            raise UsageError(f"There is no file {name} in {self._root}. Give its path from there.")
        if text and "\r\n" in text and "\r" not in old:
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        places = (
            [found.start() for found in re.finditer(f"(?={re.escape(old)})", text or "")]
            if old
            else []
        )
        if text and len(places) != 1:
            raise UsageError(_why_not_once(name, text, old, places))
        self.edits[name] = text.replace(old, new) if text else new

    def apply(self, patch: str) -> None:
        """`patch` is a unified diff, or the path of one. Git applies it to copies of its files."""
        if "\n" in patch:
            forms = [os.fsencode(patch)]
        elif os.path.isfile(host_path(patch)):
            forms = [host_path(patch).read_bytes()]
        else:
            raise UsageError(f"`patch` is no diff, and there is no file {patch[:200]!r}.")
        forms.append("".join(text_pieces(io.BytesIO(forms[0]))).encode())  # as Windows saved it
        is_in_git = git(self._root, "rev-parse").returncode == 0
        depth = len(self._root.relative_to(top_of(self._root)).parts) if is_in_git else 0
        refusals = []
        for strip, form, lenient in product(dict.fromkeys((1, 0, 1 + depth)), forms, (False, True)):
            flags = [f"-p{strip}", *["--recount", "--ignore-whitespace"] * lenient]
            refusals.append(self._refusal_of(form.removesuffix(b"\n") + b"\n", flags))
            if refusals[-1] is None:
                return
        raise UsageError(f"`patch` does not apply to {self._root}: {refusals[0]} Try `replace`.")

    def patch_for(self, edits: Edits) -> str:
        """What `git apply` takes in the checkout's root."""
        names = sorted(name for name in edits if not name.startswith(GENERATED))
        return "".join(unified_diff(name, self._on_disk(name), edits[name]) for name in names)

    def _refusal_of(self, patch: bytes, flags: list[str]) -> str | None:
        with tempfile.TemporaryDirectory() as temporary:
            folder, apply = Path(temporary), ["apply", "--unidiff-zero", *flags]
            git(folder, "init", "-q")
            listed = [
                git(folder, *apply, "--numstat", "-z", *way, given=patch) for way in ([], ["-R"])
            ]
            rows = (row for done in listed for row in os.fsdecode(done.stdout).split("\0") if row)
            names = {path: self._name_of(path) for path in (row.split("\t", 2)[-1] for row in rows)}
            for path, name in names.items():
                if (text := self._text_of(name)) is not None:
                    write_atomically(folder / path, os.fsencode(text))
            done = git(
                folder, "-c", "core.autocrlf=false", *apply, "--whitespace=nowarn", given=patch
            )
            if done.returncode or not names:
                return complaint(done)
            for path, name in names.items():
                file = folder / path
                if file.is_symlink():
                    raise UsageError(f"`patch` makes {path} a link. Only files can be tried.")
                self.edits[name] = os.fsdecode(file.read_bytes()) if file.exists() else None
        return None

    def _name_of(self, path: str) -> str:
        real = (self._root / path).resolve()
        if not real.is_relative_to(self._root) or ".git" in real.relative_to(self._root).parts:
            raise UsageError(f"{path} is outside the checkout {self._root}. Give a file in it.")
        if real.is_dir():
            raise UsageError(f"{path} is a folder. Give a file.")
        return str(real.relative_to(self._root))

    def _text_of(self, name: str) -> str | None:
        return self.edits[name] if name in self.edits else self._on_disk(name)

    def _on_disk(self, name: str) -> str | None:
        path = self._root / name
        if path.is_file() and path.stat().st_size > _LARGEST_FILE:
            raise UsageError(f"{name} is over {_LARGEST_FILE >> 20} MiB. Give a source file.")
        return os.fsdecode(path.read_bytes()) if path.is_file() else None


def unified_diff(name: str, old: str | None, new: str | None) -> str:
    """Of one file. None is a file that does not exist."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text or "") for text in (old, new))
    ends = "\t" * (" " in name)
    names = [
        f"{side}/{name}{ends}" if text is not None else os.devnull
        for side, text in (("a", old), ("b", new))
    ]
    lines = difflib.unified_diff(before, after, names[0], names[1], n=2)
    return "".join(
        one if one.endswith("\n") else f"{one}\n\\ No newline at end of file\n" for one in lines
    )


def _why_not_once(name: str, text: str, old: str, places: list[int]) -> str:
    if not old:
        return f"`old` is empty, and {name} exists. Give the text to replace."
    if places:
        lines = ", ".join(str(text.count("\n", 0, place) + 1) for place in places[:6])
        return f"`old` is in {name} {len(places):,} times, as at lines {lines}. Make it longer."
    wanted = old.strip().partition("\n")[0]
    near = difflib.get_close_matches(wanted, [line.strip() for line in text.splitlines()], n=1)
    hint = f" The nearest line is {near[0][:200]!r}." if near else ""
    return f"`old` is not in {name}: {old[:80]!r}.{hint} Copy it from the file, with its spaces."
