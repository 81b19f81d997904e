"""What a run of `analyze` or `build` does: a plan, a build, or a build and its baseline."""

from dataclasses import dataclass, replace
from typing import Any, Self

from kernel_usage.building.options import BuildOptions
from kernel_usage.building.revisions import resolve_revision
from kernel_usage.model.errors import UsageError
from kernel_usage.model.protocol import ChooseUnits, Reach
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run
from kernel_usage.tools.shared.arguments import CompileOptions
from kernel_usage.tools.shared.builds import BuildRequest, build_target, build_with_baseline
from kernel_usage.tools.shared.changes import Changed, both_sides, narrow_to_change
from kernel_usage.tools.shared.plans import plan_build
from kernel_usage.tools.shared.several_gpus import ask_each_gpu, for_each_gpu


@dataclass(frozen=True, kw_only=True)
class BuildWork:
    """The checked arguments of one call."""

    request: BuildRequest
    choices: list[str]
    commit: str | None  # to compare with
    is_of_change: bool
    is_dry: bool

    @classmethod
    def checked(
        cls,
        target: str | None,
        options: BuildOptions,
        compiling: CompileOptions,
        mode: str,
        against: str | None,
        changed: bool,
        dry_run: bool,
    ) -> Self:
        """Refuses bad arguments before a run is made for them."""
        if target is None and not changed:
            raise UsageError(
                "Give a `target`, or set `changed` to compare all that your edits reach."
            )
        if mode == "full" and (changed or dry_run):
            raise UsageError("`changed` and `dry_run` need `mode` device. Leave `mode` out.")
        request = BuildRequest.checked(target, options, compiling, mode)
        revision = "HEAD" if changed and against is None else against
        root = request.setup.checkout.root
        return cls(
            request=request,
            choices=[*["--changed"] * changed, *compiling.choices(mode)],
            commit=None if revision is None else resolve_revision(root, revision),
            is_of_change=changed,
            is_dry=dry_run,
        )

    def new_run(self, tool: str) -> Run:
        """The run that `perform` will fill in."""
        run = self.request.new_run(tool)
        run.arguments.choices, run.arguments.is_dry = self.choices, self.is_dry
        run.arguments.is_of_change = self.is_of_change
        return run

    def perform(self, job: Job, with_reports: bool) -> dict[str, Any]:
        """Returns the fields that it adds to the run's answer."""
        if self.is_dry:
            return plan_build(job, self.request, self.commit, self.is_of_change)
        reached, found = self._find_reached(job) if self.is_of_change else ({}, None)

        def build(job: Job, request: BuildRequest) -> dict[str, Any]:
            if found:
                arch = (
                    request.setup.arch.arch
                    if self.request.archs[1:] and request.setup.arch
                    else None
                )
                nothing = ChooseUnits(request.units.target, reach=Reach([], [], 0))
                request = replace(request, units=reached.get(arch, nothing))
            if self.commit:
                return build_with_baseline(job, request, self.commit)
            return build_target(job, request, with_reports)

        result = {"changed": found.as_data()} if found else {}
        if found and not found.units_reached:
            return result
        return result | for_each_gpu(job, self.request, build)

    def _find_reached(self, job: Job) -> tuple[dict[str | None, ChooseUnits], Changed]:
        def find(request: BuildRequest) -> tuple[ChooseUnits, Changed]:
            assert self.commit is not None
            with both_sides(job, request, self.commit) as sides:
                return narrow_to_change(job, sides, request, self.commit)

        found = ask_each_gpu(job, self.request, find)
        total = Changed.total([changed for _, changed in found.values()])
        return {arch: units for arch, (units, _) in found.items()}, total
