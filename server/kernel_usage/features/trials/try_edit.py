"""`try_edit`: what an edit would do to some kernels of a run, without touching the checkout."""

import dataclasses
import os
from itertools import product
from typing import Annotated

from kernel_usage.building.setup import setup_of
from kernel_usage.features import arguments as arg
from kernel_usage.features.arguments import SourceOptions
from kernel_usage.features.declaring import Group, Just, tool
from kernel_usage.features.emulate.emulate import words_of
from kernel_usage.features.emulate.known_programs import recipe_for
from kernel_usage.features.inspect.holder_changes import remembered_holders
from kernel_usage.features.report.conditions import Condition
from kernel_usage.features.report.selection import select, select_one
from kernel_usage.features.run_answers import run_answer
from kernel_usage.features.saving import checked_patch_path
from kernel_usage.features.sources import Loaded, load_source
from kernel_usage.features.trials.answer import TrialAnswer
from kernel_usage.features.trials.edit_candidates import Request, parse_settings
from kernel_usage.features.trials.edit_trial import EditTrial
from kernel_usage.features.trials.edits import Editor, Originals, Replacement, edits_on_the_checkout
from kernel_usage.features.trials.grid import MOST_COMBINATIONS
from kernel_usage.features.trials.remedies import CONDITIONS, aim_for, settings_for
from kernel_usage.kernels.overview import NO_KERNELS
from kernel_usage.kernels.stubs import without_stubs
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.model.spec import BuildSpec, Edits
from kernel_usage.parameters.locating import value_named
from kernel_usage.parameters.speed import parse_problem
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.run import Run
from kernel_usage.runs.waiting import run_job


@tool("Try an edit, or remedies, on one kernel", Group.USUAL, positional=2)
def try_edit(
    caller: Caller,
    source: Annotated[str, "Run id"],
    match: Annotated[str | None, "The kernels to try it on"] = None,
    patch: Annotated[list[str] | None, "Each a candidate: a unified diff, or its path"] = None,
    replace: Annotated[list[Replacement] | None, "Each old text must be found once"] = None,
    set: Annotated[list[str] | None, "Each a candidate: 'MPerBlock=128 MXdlPerWave=2'"] = None,
    vary: Annotated[list[str] | None, "Each a parameter's values: 'KPerBlock=32,64'"] = None,
    where: Annotated[str | None, "What to meet, as 'occupancy >= 2'"] = None,
    remedies: Annotated[bool, "Choose cures for its spills, or else faster tiles"] = False,
    confirm: Annotated[bool, "Also compile all else that each patch reaches"] = False,
    check: Annotated[str | None, "Run each: 'auto', 'none', or a program and its args"] = None,
    problem: Annotated[str | None, "Rank for 'M=4096 N=4096 K=4096'"] = None,
    save: Annotated[str | None, "A .patch path, for the best"] = None,
    *,
    spec: Annotated[BuildSpec, Just(("sample", "jobs", "no_batches", "workgroup"))],
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> TrialAnswer:
    """What would this edit or tile do? Compiles just that kernel, leaves the checkout alone, and
    gives figures and a patch; `check` and `confirm` before you apply it. With no edit, tries the
    checkout."""
    if remedies and (set or vary or (patch or [])[1:]):
        raise UsageError(
            "`remedies` chooses the candidates. Give no `set`, `vary` or second `patch`."
        )
    settings = parse_settings(set or [], vary or [])
    if len(settings) * len(patch or ()) > MOST_COMBINATIONS:
        raise UsageError(f"That is more than {MOST_COMBINATIONS} candidates. Give fewer at a time.")
    loaded = load_source(caller, source, SourceOptions(workgroup=spec.workgroup))
    origin, kernels = _kernels_to_try(loaded, match, wants_one=remedies)
    setup = setup_of(origin, kernels[0].arch)
    root = setup.checkout.root
    side = dataclasses.replace(setup.side, edits=edits_on_the_checkout(origin, root))
    edits = _edits_asked_for(Editor(root, side.edits), patch or [], replace or [])
    aim = aim_for(kernels[0], where) if remedies else None
    if aim:
        holders = remembered_holders(origin, kernels[0]) or []
        settings = settings_for(aim, kernels[0], [holder.text or "" for holder in holders[:3]])
        where = where or CONDITIONS[aim]
    for kernel, name in product(kernels, {name for one in settings for name in one}):
        value_named(kernel, name)
    if where:
        Condition(where, kernels).sift()  # a slip should show before anything compiles
    own_spec = dataclasses.replace(
        setup.spec,
        sample=spec.sample,
        jobs=spec.jobs,
        no_batches=spec.no_batches,
        workgroup=spec.workgroup or setup.spec.workgroup,
    )
    trial = EditTrial(
        caller=caller,
        origin=origin,
        setup=dataclasses.replace(setup, spec=own_spec, sides=[side]),
        kernels=kernels,
        request=Request(edits=edits, settings=settings, aim=aim),
        problem=parse_problem(problem) if problem else None,
        save=checked_patch_path(save) if save else None,
        originals=Originals(root),
        where=where,
        confirms=confirm,
        check=_program_to_check(check, kernels, remedies),
    )
    run = run_job(caller, Run(tool="try_edit", target=origin.target), trial.perform, wait_seconds)
    return run_answer(caller, run, TrialAnswer)


def _program_to_check(check: str | None, kernels: list[Kernel], remedies: bool) -> list[str] | None:
    """Empty stands for the one that a recipe knows."""
    is_known = any(map(recipe_for, kernels))
    if check is None or check == "none":
        return [] if check is None and remedies and is_known else None
    words = [] if check == "auto" else words_of([check], "check")
    if not words and not is_known:
        raise UsageError(
            f"No program is known that checks {kernels[0].label}. Give `check` one with its "
            "arguments, as 'my_test 256 256'."
        )
    return words


def _edits_asked_for(
    start: Editor, patches: list[str], replacements: list[Replacement]
) -> dict[str, Edits]:
    """Each patch with all the replacements, by what its candidates are called."""
    found = {}
    for number, patch in enumerate(patches or [None], 1):
        editor = start.copy()
        if patch is not None:
            editor.apply(patch)
        for replacement in replacements:
            editor.replace(replacement)
        name = "the edit" if patches or replacements else ""
        if patch and patches[1:]:
            name = f"patch {number}" + ("" if "\n" in patch else f" ({os.path.basename(patch)})")
        found[name] = editor.edits
    return found


def _kernels_to_try(loaded: Loaded, match: str | None, wants_one: bool) -> tuple[Run, list[Kernel]]:
    run, kernels = loaded.run, loaded.evidence.kernels
    if run is None or run.arguments.spec is None or run.arguments.side.revision:
        raise UsageError(
            "`source` must be the run_id of a build of the checkout. Run analyze first."
        )
    if not kernels:
        raise UsageError(" ".join(loaded.evidence.gaps) or NO_KERNELS)
    exact = [kernel for kernel in kernels if match in (kernel.label, kernel.kernel)]
    kernels = exact or without_stubs(select(kernels, match) if match else kernels)
    if wants_one:
        kernels = [select_one([one for one in kernels if one.vgpr_spill] or kernels, None)]
    if len({kernel.arch for kernel in kernels}) > 1:
        raise UsageError(
            "These kernels are for several GPUs. Give the run of one, from `gpu_runs`."
        )
    if prebuilt := next((one for one in kernels if not one.code), None):
        raise UsageError(
            f"{prebuilt.label} was read from a linked file. Leave it out with `match`."
        )
    return run, kernels
