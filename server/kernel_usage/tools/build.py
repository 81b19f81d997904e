"""Compiles a target into a run, without reporting on it."""

from functools import partial

from kernel_usage.building.options import BuildOptions
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.taking_up import keep_call
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.build_answer import BuildAnswer, build_answer
from kernel_usage.tools.shared.build_work import BuildWork
from kernel_usage.tools.shared.builds import Mode
from kernel_usage.tools.shared.declaring import Group, tool


@tool(
    "Compile a target, for a run to report on",
    Group.STEPS,
    rank=2,
    stores_kernels=True,
    takes_up_runs=True,
    answer_of_run=build_answer,
)
def build(
    caller: Caller,
    target: arg.OptionalTarget = None,
    *,
    options: BuildOptions,
    compiling: arg.CompileOptions,
    changed: arg.Changed = False,
    dry_run: arg.DryRun = False,
    mode: Mode = "device",
    detach: arg.Detach = False,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Step by step: compile a target outside the checkout, for a run_id to report on. Needs no
    inject_flag."""
    work = BuildWork.checked(target, options, compiling, mode, None, changed, dry_run)
    run = work.new_run("build")
    keep_call(run, caller.arguments, target=work.request.lasting_target)
    perform = partial(work.perform, with_reports=False)
    return build_answer(caller, run_job(caller, run, perform, wait_seconds, detach))
