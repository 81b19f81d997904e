"""Reads a build folder, a folder of assembly files, or a JIT's dump or cache.

Every file that may hold kernels is accounted for: it is read, or it repeats kernels that were
read, or it is named as unread, which makes the evidence incomplete.

Assembly is preferred to objects, and objects to what was linked from them. If two forms of a kernel
have different figures, one may be out of date: both are listed if the less preferred file is the
newer one, and otherwise it is left out with a warning. Objects in different folders are different
builds. Hidden folders and links to folders are not entered.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.model.gpus import chip
from kernel_usage.model.kernel import FIGURES, Evidence, Kernel
from kernel_usage.readers.by_content import read_code_file
from kernel_usage.readers.folder_files import (
    Form,
    form_of,
    is_named_as_code,
    list_folder,
)
from kernel_usage.readers.ir import Module, read_module
from kernel_usage.readers.request import NoKernelsError, NotLinkedError, OtherArchError, ReadOptions
from kernel_usage.readers.triton import add_launch_figures

_MOST_NAMES_SHOWN = 3


def files_in(folder: Path) -> list[Path]:
    """The files in and below the folder that may hold kernels, sorted."""
    return list_folder(folder).files


def read_folder(folder: Path, options: ReadOptions) -> Evidence:
    """Each kernel of the folder once, from the form that says most about it."""
    listing = list_folder(folder)
    reader = _FolderReader(folder.resolve(), options)
    reader.evidence.gaps += map(explain_os_error, listing.errors)
    if listing.hidden_folders:
        reader.evidence.notes.append(
            f"Hidden folders are not searched: {_some_of(listing.hidden_folders)}."
        )
    # JSON is in the listing only because Triton's lies beside its kernels.
    code = [path for path in listing.files if path.suffix != ".json"]
    reader.read_code([path for path in code if form_of(path) is not Form.IR])
    if ir_files := [path for path in code if form_of(path) is Form.IR]:
        with Worker(options.machine) as worker:
            reader.read_ir(ir_files, worker)
    return reader.finish()


def final_modules(
    paths: list[Path],
    worker: Worker,
    compiler: str | None,
    on_error: Callable[[Path, Exception], None] | None = None,
) -> Iterator[tuple[Path, Module]]:
    """Of the stages of a dump that have the same kernels, the last. Stages sort by their names.

    A file that cannot be loaded goes to `on_error`, if that is given.
    """
    seen: set[tuple[Path, str]] = set()
    for path in sorted(paths, key=_natural_order, reverse=True):
        try:
            module = Module.load(path, worker, compiler)
        except (UsageError, OSError) as error:
            if on_error is None:
                raise
            on_error(path, error)
            continue
        kernels = {(path.parent, symbol) for symbol in module.attributes()}
        if kernels - seen:
            seen |= kernels
            yield path, module


@dataclass(frozen=True)
class _Found:
    """A kernel, and the file that it was read from."""

    kernel: Kernel
    path: Path
    form: Form
    written: float
    notes: list[str]  # what the file's reader said, which matters only if the kernel is kept

    @property
    def rank(self) -> tuple[bool, Form]:
        """Lower says more. A disassembly and unlinked NVIDIA code have no final figures."""
        kernel = self.kernel
        has_figures = kernel.effective_vgprs is not None or kernel.registers is not None
        return not has_figures or "registers" in kernel.approximate, self.form


class _FolderReader:
    def __init__(self, folder: Path, options: ReadOptions) -> None:
        self._folder, self._options = folder, options
        self._kept: list[_Found] = []
        self._has_linked_kernels = False
        self._unlinked: list[str] = []
        self._outdated: dict[str, None] = {}  # a set that keeps its order
        self._passed_over: list[str] = []  # reasons worth giving if nothing at all is found
        self.evidence = Evidence()

    def read_code(self, paths: list[Path]) -> None:
        """Reads the binaries and listings, and keeps each kernel's best form."""
        found = []
        for path in paths:
            found += self._read(path, partial(_read_code, path, self._options))
        self._has_linked_kernels = any(one.form in (Form.LINKED, Form.UNKNOWN) for one in found)

        by_symbol: dict[str, list[_Found]] = {}
        for one in sorted(found, key=lambda one: one.rank):
            namesakes = by_symbol.setdefault(one.kernel.kernel, [])
            if self._is_new(one, [other for other in namesakes if _is_better_form(other, one)]):
                namesakes.append(one)
                self._kept.append(one)

    def read_ir(self, paths: list[Path], worker: Worker) -> None:
        """Replays the IR whose kernels have no code beside it, or all IR if a compiler is given."""
        options = self._options
        built = {(one.path.parent, one.kernel.kernel): one.kernel for one in self._kept}
        for path, module in final_modules(paths, worker, options.compiler, self._name_as_unread):
            attributes = module.attributes()
            own = [built[path.parent, name] for name in attributes if (path.parent, name) in built]
            if len(own) == len(attributes) and not options.compiler:
                for kernel in own:
                    kernel.attributes = attributes[kernel.kernel]
                self.evidence.notes.append(
                    "The figures are from the folder's own code. To replay its IR, give `compiler`."
                )
                continue
            arch = options.arch or (own[0].arch if own else None)
            replay = partial(_replay, path, module, worker, replace(options, arch=arch))
            if replayed := self._read(path, replay):
                replaced = set(map(id, own))
                self._kept = [
                    one for one in self._kept if id(one.kernel) not in replaced
                ] + replayed

    def finish(self) -> Evidence:
        """The kernels that were kept, with a word on each file that was not."""
        evidence = self.evidence
        evidence.kernels = [one.kernel for one in self._kept]
        evidence.notes[:0] = [note for one in self._kept for note in one.notes]
        if self._unlinked:
            said = evidence.notes if self._has_linked_kernels else evidence.gaps
            said.append(
                f"Kernels of -fgpu-rdc objects count only once linked: {_some_of(self._unlinked)}."
            )
        if self._outdated:
            evidence.notes.append(
                "Left out as outdated, being older than another form of the same kernels and "
                f"having other figures: {_some_of(list(self._outdated))}."
            )
        if not evidence.kernels:
            reasons = [*evidence.gaps, *self._passed_over, "Give a build folder or a dump."]
            raise UsageError(f"No binary, assembly or IR in it has GPU kernels. {reasons[0]}")
        if len({kernel.vendor for kernel in evidence.kernels}) > 1:
            raise UsageError("It has AMD and NVIDIA kernels. Give `arch` to pick one kind.")
        evidence.notes = list(dict.fromkeys(evidence.notes))
        return evidence

    def _read(self, path: Path, read: Callable[[], Evidence]) -> list[_Found]:
        name = self._name(path)
        try:
            evidence = read()
            written = path.stat().st_mtime
        except NotLinkedError:
            self._unlinked.append(name)
        except OtherArchError as error:
            self._passed_over.append(f"{name}: {error}")
        except NoKernelsError:
            pass
        except (UsageError, OSError) as error:
            self._name_as_unread(path, error)
        else:
            self.evidence.gaps += [f"{name}: {gap}" for gap in evidence.gaps]
            for kernel in evidence.kernels:
                kernel.unit = kernel.unit or name
            form = form_of(path)
            return [
                _Found(kernel, path, form, written, evidence.notes) for kernel in evidence.kernels
            ]
        return []

    def _is_new(self, found: _Found, better_forms: list[_Found]) -> bool:
        """Whether this is a kernel of its own, and not just another form of one that is kept."""
        if any(_agree(found.kernel, better.kernel) for better in better_forms):
            return False
        # An object in another folder is another build of the kernel, as in a JIT's cache.
        same_build = [
            better
            for better in better_forms
            if found.form is Form.LINKED or better.path.parent == found.path.parent
        ]
        name = self._name(found.path)
        if any(better.written >= found.written for better in same_build):
            self._outdated[name] = None
            return False
        if same_build:
            self.evidence.notes.append(f"{name} is newer and has other figures: both are listed.")
        return True

    def _name_as_unread(self, path: Path, error: Exception) -> None:
        why = error.strerror if isinstance(error, OSError) else error
        self.evidence.gaps.append(f"{self._name(path)}: {why}")

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._folder)


def _read_code(path: Path, options: ReadOptions) -> Evidence:
    evidence = read_code_file(path, options, search_all=form_of(path) is not Form.UNKNOWN)
    if evidence is None and is_named_as_code(path):
        raise UsageError("Its content is not what its name says. Build or copy it again.")
    return evidence or Evidence()


def _replay(path: Path, module: Module, worker: Worker, options: ReadOptions) -> Evidence:
    evidence = read_module(module, worker, options)
    add_launch_figures(path, evidence)
    return evidence


def _is_better_form(one: _Found, other: _Found) -> bool:
    """Two kernels in the same form are never one: they come from different units."""
    archs = one.kernel.arch, other.kernel.arch
    # A cubin or a disassembly may leave out the features, or the whole architecture.
    is_same_gpu = archs[0] == archs[1] or None in archs or archs[1] == chip(archs[0] or "")
    return one.rank < other.rank and is_same_gpu


def _agree(one: Kernel, other: Kernel) -> bool:
    """Whether no figure that both know exactly differs."""
    inexact = {"vgprs", *one.approximate, *other.approximate, *one.derived, *other.derived}
    pairs = ((getattr(one, n), getattr(other, n)) for n in FIGURES[one.vendor] if n not in inexact)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _some_of(names: list[str]) -> str:
    left_out = len(names) - _MOST_NAMES_SHOWN
    shown = ", ".join(names[:_MOST_NAMES_SHOWN])
    return f"{shown} and {left_out:,} more" if left_out > 0 else shown


def _natural_order(path: Path) -> str:
    """Sorts 9_module.ll before 10_module.ll."""
    return re.sub(r"\d+", lambda digits: digits.group().zfill(8), str(path))
