"""Edits and -mllvm options tried on one kernel, against the recipe for its unit (`--only`)."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import builds
from benchmarks.measure import PRODUCT, measure, show
from support import commit_all

ANY_VERDICT = (0, 1, 2)


def add_arguments(parser):
    builds.add_arguments(parser)
    parser.add_argument("--match", help="the kernel, if the unit has several")
    parser.add_argument("--set", action="append", required=True, help="one for each call")
    parser.add_argument("--check", help="as try-edit takes it; it is timed apart")
    parser.add_argument("--mllvm", action="append", default=[], help="an option, for each call")
    parser.set_defaults(equal_jobs=True)


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        shutil.copytree(arguments.repo, project, ignore=shutil.ignore_patterns(".git"))
        commit_all(project)
        with builds.cold_product(arguments, project) as product:
            cold, answer = product.analyze(arguments.target)
            show(f"analyze, {len(answer['kernels'])} kernels", cold.seconds, cold.peak_bytes)
            ((_, recipe),) = builds.recipe_of(arguments, project, product.container)
            show("recipe", recipe.seconds, recipe.peak_bytes)
            editing = [*PRODUCT, "try-edit", answer["run_id"], "--format=json"]
            editing += [f"--match={arguments.match}"] * bool(arguments.match)
            for settings in arguments.set:
                trying = [*editing, f"--set={settings}"]
                result = measure(trying, product.container, ANY_VERDICT)
                _show_trial(f"try-edit {settings}", result, recipe)
                if arguments.check:  # the trial's compiles are kept, so this adds just the check
                    checking = [*trying, f"--check={arguments.check}"]
                    _show_check(measure(checking, product.container, ANY_VERDICT), result)
            for option in arguments.mllvm:
                candidate = f"--candidate=-mllvm {option}"
                result, _ = product.analyze(arguments.target, candidate, tool="try-flags")
                _show_trial(f"try-flags {option}", result, recipe)


def _show_trial(name, result, recipe):
    (candidate,) = json.loads(result.output)["candidates"]
    if candidate["outcome"] not in ("changed", "identical"):
        sys.exit(f"{name}: {candidate['detail']}")
    ratio = f"{recipe.seconds / result.seconds:.1f} times as fast as the recipe"
    show(name[:44], result.seconds, result.peak_bytes, f"{candidate['outcome']}; {ratio}")


def _show_check(result, trial):
    (candidate,) = json.loads(result.output)["candidates"]
    if candidate["check"] == "inconclusive":
        sys.exit(candidate["check_detail"])
    ratio = f"with it, the trial takes {1 + result.seconds / trial.seconds:.1f} times as long"
    show(f"  its check, {candidate['check']}", result.seconds, result.peak_bytes, ratio)
