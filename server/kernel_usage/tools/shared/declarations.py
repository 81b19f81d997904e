"""Gets the declarations that name a source's parameters: from its build, or from a checkout."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernel_usage.analysis.unit_labels import label_units
from kernel_usage.building.checkout import checkout_holding
from kernel_usage.files import digest_of
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.compiling import CompileSettings
from kernel_usage.model.declarations import Declarations
from kernel_usage.model.kernel import Evidence, Kernel
from kernel_usage.model.protocol import FindDeclarations, ListUnits
from kernel_usage.parse.mangled_names import NamesInSymbols
from kernel_usage.runs.run import Run
from kernel_usage.state.folders import cache_folder

_MOST_SOURCES_TRIED = 20


def keep_declarations(run: Run, worker: Worker, settings: CompileSettings, is_full: bool) -> None:
    """Stores them in the run, so that it keeps its names whatever becomes of the checkout."""
    kernels = run.evidence().kernels
    run.save_declarations(declarations_of_build(run, worker, kernels, settings, is_full))


def declarations_of_build(
    run: Run,
    worker: Worker,
    kernels: Sequence[Kernel],
    settings: CompileSettings,
    is_full: bool = False,
) -> Declarations:
    """From the files that the worker's compiler read for these kernels."""
    found, declarations = NamesInSymbols(), Declarations()
    telling = [kernel.unit or "" for kernel in kernels if found.add(kernel.kernel)]
    if found.functions:
        names, functions = sorted(found.names), sorted(found.functions)
        request = FindDeclarations(names, functions, telling, settings, is_full)
        declarations = Declarations.from_data(worker.call(request)) or declarations
    if kernels:  # among all the target's units, so that a label is the same in every run
        labels = label_units(worker.call(ListUnits()))
        units = {kernel.unit for kernel in kernels}
        declarations.unit_labels = {unit: text for unit, text in labels.items() if unit in units}
    return declarations


def named_as_run(evidence: Evidence, run: Run) -> Evidence:
    """A run that has not come to its end has no declarations yet, so it borrows its checkout's."""
    setup = run.arguments.setup
    if evidence.declarations is None and setup and run.arguments.commit is None:
        root = Path(setup["repo"])
        evidence.declarations = _declarations_of_checkout(root, evidence.kernels, run.started)
    return evidence


def declarations_of_file(path: Path, kernels: Sequence[Kernel]) -> Declarations | None:
    """Those of the checkout that a log or a binary came from: where its kernels lie, or it does."""
    sources = dict.fromkeys(kernel.source for kernel in kernels[:_MOST_SOURCES_TRIED])
    files = [source.partition(":")[0] for source in sources if source]
    places = [Path(file) for file in files if os.path.isabs(file) and os.path.isfile(file)]
    root = next(filter(None, map(checkout_holding, [*places, path])), None)
    return _declarations_of_checkout(root, kernels, path.stat().st_mtime) if root else None


def _declarations_of_checkout(
    root: Path, kernels: Iterable[Kernel], built_at: float
) -> Declarations | None:
    """For kernels that were built earlier. A template that was edited since gives no names."""
    from kernel_usage.parse import declaration_search as searching  # most reports never need it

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
