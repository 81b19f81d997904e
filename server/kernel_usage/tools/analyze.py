"""The main tool: compiles a target, and reports on it or compares it with a revision."""

from dataclasses import asdict
from typing import Annotated, Any

from kernel_usage.building.options import BuildOptions
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.taking_up import keep_call
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.build_answer import BuildAnswer, analysis_answer, save_analysis
from kernel_usage.tools.shared.build_work import BuildWork
from kernel_usage.tools.shared.builds import Mode
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.saving import checked_paths


@tool(
    "Compile a target, and report or compare its kernels",
    Group.USUAL,
    rank=1,
    gives_verdict=True,
    stores_kernels=True,
    takes_up_runs=True,
    answer_of_run=analysis_answer,
)
def analyze(
    caller: Caller,
    target: arg.OptionalTarget = None,
    *,
    options: BuildOptions,
    compiling: arg.CompileOptions,
    view: arg.View,
    against: Annotated[str | None, "Git revision to compare with, such as HEAD"] = None,
    changed: arg.Changed = False,
    dry_run: arg.DryRun = False,
    mode: Mode = "device",
    save: arg.Save = None,
    detach: arg.Detach = False,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Start here: compile a CK target and report its kernels' registers, spills, scratch, LDS and
    occupancy, with what to try. With `against`, says if a change made any worse. Only `mode` full
    edits the checkout, while CMake runs. `arch` may list several GPUs, with commas. A run_id as
    `target` takes that run up again."""
    work = BuildWork.checked(target, options, compiling, mode, against, changed, dry_run)
    paths = checked_paths(save)
    run = work.new_run("analyze")
    run.arguments.view = asdict(view)
    resolved = {"target": work.request.lasting_target, "against": work.commit}
    keep_call(run, caller.arguments, **resolved, save=list(map(str, paths)) or None)

    def perform(job: Job) -> dict[str, Any]:
        job.run.result = work.perform(job, with_reports=True)  # which a saved answer needs
        return job.run.result | save_analysis(caller, job, paths)

    return analysis_answer(caller, run_job(caller, run, perform, wait_seconds, detach))
