"""Finds the declarations that name parameters, for a source that has not kept its own."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernel_usage.building.checkout import checkout_holding
from kernel_usage.files import digest_of
from kernel_usage.kernels.mangled_names import NamesInSymbols
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.runs.run import Run
from kernel_usage.state.folders import cache_folder

_MOST_SOURCES_TRIED = 20


def named_as_run(evidence: Evidence, run: Run) -> Evidence:
    """A run that has not come to its end has no declarations yet, so it borrows its checkout's."""
    spec = run.arguments.spec
    if evidence.declarations is None and spec and spec.repo and not run.arguments.side.revision:
        root = Path(spec.repo)
        evidence.declarations = _declarations_of_checkout(root, evidence.kernels, run.started)
    return evidence


def declarations_of_file(path: Path, kernels: Sequence[Kernel]) -> Declarations | None:
    """Takes them from the checkout that holds its kernels' sources, or else the file itself."""
    sources = dict.fromkeys(kernel.source for kernel in kernels[:_MOST_SOURCES_TRIED])
    files = [source.partition(":")[0] for source in sources if source]
    places = [Path(file) for file in files if os.path.isabs(file) and os.path.isfile(file)]
    root = next(filter(None, map(checkout_holding, [*places, path])), None)
    return _declarations_of_checkout(root, kernels, path.stat().st_mtime) if root else None


def declarations_in(folder: Path, kernels: Sequence[Kernel]) -> Declarations | None:
    """The user has named the checkout, so its files count even if they are newer than the log."""
    if not folder.is_dir():
        raise UsageError(f"`repo` is no folder: {folder}. Give the checkout that was built.")
    root = checkout_holding(folder / "CMakeLists.txt") or folder
    return _declarations_of_checkout(root, kernels, math.inf)


def _declarations_of_checkout(
    root: Path, kernels: Iterable[Kernel], built_at: float
) -> Declarations | None:
    """For kernels that were built earlier. A template that was edited since gives no names."""
    from kernel_usage.parse.cpp import declaration_search as searching

    found = NamesInSymbols()
    for kernel in kernels:
        found.add(kernel.kernel)
    if not found.functions:
        return None
    files = list(searching.source_files(str(root)))

    def answer(search: searching.DeclarationSearch) -> Declarations:
        declarations = search.find(files, found.names, found.functions)
        for name, paths in search.files_of.items():
            if any(search.modified_at(path) > built_at for path in paths):
                declarations.templates.pop(name, None)
                declarations.enumerations.pop(name, None)
        return declarations

    question = digest_of([sorted(found.names), sorted(found.functions), files, built_at])
    memory = cache_folder() / "declarations" / f"{digest_of(str(root))}.json"
    return searching.remembered(memory, question, answer)
