"""Compiles a target into a run, without reporting on it."""

from functools import partial

from kernel_usage.building.options import BuildOptions
from kernel_usage.runs.caller import Caller
from kernel_usage.runs.taking_up import keep_call
from kernel_usage.runs.waiting import run_job
from kernel_usage.tools.shared import arguments as arg
from kernel_usage.tools.shared.build_answer import BuildAnswer, build_answer
from kernel_usage.tools.shared.builds import BuildRequest, Mode, build_target
from kernel_usage.tools.shared.declaring import Group, tool
from kernel_usage.tools.shared.several_gpus import for_each_gpu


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
    target: arg.Target,
    options: BuildOptions,
    compiling: arg.CompileOptions,
    mode: Mode = "device",
    detach: arg.Detach = False,
    wait_seconds: arg.WaitSeconds = arg.WAIT_SECONDS,
) -> BuildAnswer:
    """Step by step: compile a target outside the checkout, for a run_id to report on. Needs no
    inject_flag."""
    request = BuildRequest.checked(target, options, compiling, mode)
    work = partial(for_each_gpu, request=request, build=build_target)
    run = request.new_run("build")
    run.arguments.choices = compiling.choices(mode)
    keep_call(run, caller.arguments)
    return build_answer(caller, run_job(caller, run, work, wait_seconds, detach))
