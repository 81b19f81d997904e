"""Turns a patch and replacements into new texts of files, and new texts into a patch."""

import difflib
import io
import os
import re
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from kernel_usage.building.revisions import complaint, git, top_of
from kernel_usage.files import read_json, write_atomically, write_json
from kernel_usage.model.errors import UsageError
from kernel_usage.model.spec import GENERATED, Edits, is_generated
from kernel_usage.model.words import plural
from kernel_usage.parse.text import text_pieces
from kernel_usage.runs.run import Run
from kernel_usage.state.folders import host_path

_LARGEST_FILE = 16 << 20
_ORIGINALS = "originals.json"
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class Replacement(TypedDict):
    """`old` must be in the file once, or once on `line`. `file` is relative to the checkout."""

    file: str
    old: str
    new: str
    line: NotRequired[int]


class Editor:
    """Gathers edits to a checkout, and writes none of them there."""

    def __init__(self, root: Path, earlier: Edits) -> None:
        self._root, self.edits = root, dict(earlier)

    def copy(self) -> "Editor":
        """Another editor, which starts with the edits so far."""
        return Editor(self._root, self.edits)

    def replace(self, replacement: Replacement) -> None:
        """An empty `old` makes a new file."""
        name, old, new = self._name_of(replacement["file"]), replacement["old"], replacement["new"]
        text = self._text_of(name)
        if text is None and old:
            raise UsageError(f"There is no file {name} in {self._root}. Give its path from there.")
        if text and "\r\n" in text and "\r" not in old:
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        if not text:
            self.edits[name] = new
            return
        places = (
            [found.start() for found in re.finditer(f"(?={re.escape(old)})", text)] if old else []
        )
        line = replacement.get("line")
        chosen = [at for at in places if line in (None, text.count("\n", 0, at) + 1)]
        if len(chosen) != 1:
            raise UsageError(_why_not_once(name, text, old, places))
        self.edits[name] = text[: chosen[0]] + new + text[chosen[0] + len(old) :]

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
            flags = [f"-p{strip}", *(["--recount", "--ignore-whitespace"] if lenient else [])]
            refusals.append(self._refusal_of(form.removesuffix(b"\n") + b"\n", flags))
            if refusals[-1] is None:
                return
        raise UsageError(f"`patch` does not apply to {self._root}: {refusals[0]} Try `replace`.")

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
        return self.edits[name] if name in self.edits else _on_disk(self._root, name)


class Originals:
    """The checkout's files as a trial first saw them.

    The user may edit one while it runs. A patch against the file as it is then would undo that.
    """

    def __init__(self, root: Path) -> None:
        self.text_of = cache(partial(_on_disk, root))

    def remember(self, edits: Edits) -> dict[str, str | None]:
        return {name: self.text_of(name) for name in edits if not name.startswith(GENERATED)}

    def patch_for(self, edits: Edits) -> str:
        """What `git apply` takes in the checkout's root. It is valid UTF-8 for any files."""
        names = sorted(name for name in edits if not is_generated(name))
        return "".join(_diff_as_text(name, self.text_of(name), edits[name]) for name in names)

    def keep_with(self, run: Run) -> None:
        """Stores those that the run has edited, for `edits_on_the_checkout`."""
        if texts := self.remember(run.arguments.side.edits):
            write_json(run.folder / _ORIGINALS, texts)


def edits_on_the_checkout(run: Run, root: Path) -> Edits:
    """The run's edits, merged with whatever the user has done to those files since."""
    originals, edits = read_json(run.folder / _ORIGINALS) or {}, dict(run.arguments.side.edits)
    for name in [name for name in edits if not name.startswith(GENERATED)]:
        now = _on_disk(root, name)
        then = originals[name] if name in originals else _original_of(run, root, name)
        if now not in (then, edits[name]):
            edits[name] = _merged(then, edits[name], now)
            if edits[name] is None:
                raise UsageError(
                    f"You have edited {name} since {run.id}, in the lines that its edit changes. "
                    "Run analyze again, and try the edit on that run."
                )
        if edits[name] == now:  # the patch has been applied
            del edits[name]
    return edits


def _original_of(run: Run, root: Path, name: str) -> str | None:
    """For a run that has not stored it: the file itself if that is older, or else the commit's."""
    path = root / name
    if path.exists() and path.stat().st_ctime < run.started:
        return _on_disk(root, name)
    shown = git(root, "show", f"{run.revision}:./{name}")
    return None if shown.returncode else os.fsdecode(shown.stdout)


def _merged(original: str | None, one: str | None, other: str | None) -> str | None:
    """None if the two conflict."""
    if original is None or one is None or other is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (("one", one), ("original", original), ("other", other)):
            Path(folder, name).write_bytes(os.fsencode(text))
        done = git(Path(folder), "merge-file", "--stdout", "one", "original", "other")
    return None if done.returncode else os.fsdecode(done.stdout)


def _on_disk(root: Path, name: str) -> str | None:
    path = root / name
    if path.is_file() and path.stat().st_size > _LARGEST_FILE:
        raise UsageError(f"{name} is over {_LARGEST_FILE >> 20} MiB. Give a source file.")
    return os.fsdecode(path.read_bytes()) if path.is_file() else None


def _diff_as_text(name: str, old: str | None, new: str | None) -> str:
    """JSON cannot hold a byte such as Latin-1's. Less context may avoid it, or else base 85."""
    for context in (2, 1):
        if not _UNDECODED_BYTE.search(diff := unified_diff(name, old, new, context)):
            return diff
    with tempfile.TemporaryDirectory() as temporary:
        folder, unconverted = Path(temporary), ("-c", "core.autocrlf=false")
        git(folder, "init", "-q")
        write_atomically(folder / ".git/info/attributes", b"* binary\n")
        trees = []
        for text in (old, new):
            (folder / name).unlink(missing_ok=True)
            if text is not None:
                write_atomically(folder / name, os.fsencode(text))
            git(folder, *unconverted, "add", "--all", "--force")
            trees.append(git(folder, "write-tree").stdout.decode().strip())
        return git(folder, "diff-tree", "--binary", "-p", *trees).stdout.decode()


def unified_diff(name: str, old: str | None, new: str | None, context: int = 2) -> str:
    """The diff of one file. None stands for a file that does not exist."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text or "") for text in (old, new))
    ends = "\t" if " " in name else ""
    names = [
        f"{side}/{name}{ends}" if text is not None else os.devnull
        for side, text in (("a", old), ("b", new))
    ]
    lines = difflib.unified_diff(before, after, names[0], names[1], n=context)
    return "".join(
        one if one.endswith("\n") else f"{one}\n\\ No newline at end of file\n" for one in lines
    )


def _why_not_once(name: str, text: str, old: str, places: list[int]) -> str:
    if not old:
        return f"`old` is empty, and {name} exists. Give the text to replace."
    if places:
        lines = ", ".join(str(text.count("\n", 0, place) + 1) for place in places[:6])
        return (
            f"`old` is in {name} {plural(len(places), 'time')}, as at lines {lines}. Make it "
            "longer, or give the `line` on which it starts."
        )
    wanted = old.strip().partition("\n")[0]
    near = difflib.get_close_matches(wanted, [line.strip() for line in text.splitlines()], n=1)
    hint = f" The nearest line is {near[0][:200]!r}." if near else ""
    return f"`old` is not in {name}: {old[:80]!r}.{hint} Copy it from the file, with its spaces."
