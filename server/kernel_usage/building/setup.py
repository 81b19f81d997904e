"""Checks a `BuildSpec` once, before anything starts, and finds its checkout and its machine."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from kernel_usage.building.checkout import (
    Checkout,
    check_buildable_path,
    find_checkout,
    project_holding,
)
from kernel_usage.building.checks import check_cmake_options, check_extra_flags
from kernel_usage.building.listed_projects import database_checkout, is_database, lone_file_checkout
from kernel_usage.building.revisions import edits_digest
from kernel_usage.building.targets import locate_target, name_in_checkout
from kernel_usage.machines.cluster.address import ClusterAddress, check_cluster
from kernel_usage.machines.place import Place, choose_place, given_arch
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import check_archs
from kernel_usage.model.shards import Shard, parse_shard
from kernel_usage.model.spec import BuildSpec, Side
from kernel_usage.model.workgroups import parse_workgroup
from kernel_usage.parse.logs.build_output import SOURCE_SUFFIXES
from kernel_usage.runs.run import Run, RunArguments
from kernel_usage.state.folders import host_path


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A checked spec, which means the same in any folder, and what it leads to."""

    spec: BuildSpec
    checkout: Checkout
    place: Place
    sides: Sequence[Side]  # the checkout with the spec's compiler and flags, for each GPU
    shard: Shard | None = None
    cluster: ClusterAddress | None = None

    @property
    def side(self) -> Side:
        """The side for the first of the GPUs that were asked for."""
        return self.sides[0]

    @property
    def lasting_target(self) -> str | None:
        """The target as an argument that means the same in any folder."""
        name = self.spec.target
        return os.path.normpath(self.checkout.root / name) if "/" in name else name or None

    def new_run(self, tool: str, side: Side | None = None) -> Run:
        """A run that knows how to compile one of its units again."""
        arguments = RunArguments(spec=self.spec, side=replace(side or self.side, cuts={}))
        target = self.spec.target or None
        return Run(tool=tool, target=target, arguments=arguments, shard=self.shard)

    def to_match(self, run: Run) -> Self:
        """For the other side of a run. CK has other kernels where the tests had to be left out."""
        options = self.spec.cmake_options or []
        options = sorted({*options, "BUILD_TESTING=OFF"} if run.tests_off else {*options})
        return replace(self, spec=replace(self.spec, cmake_options=options), shard=run.shard)

    def checked_compiler(self, compiler: str | None) -> str | None:
        """A path on this machine is made absolute."""
        if compiler and "/" in compiler and self.place.machine.container is None:
            compiler = str(host_path(compiler))
        check_buildable_path("" if self.checkout.file else compiler or "")
        return compiler

    def checked_flags(self, texts: Sequence[str]) -> list[str]:
        """Without CMake, the user's -I starts from the current folder, as for the compiler."""
        flags = check_extra_flags(texts)
        for index, flag in enumerate(flags if self.checkout.file else []):
            if flag.startswith("-I") and flag[2:] and host_path(flag[2:]).is_dir():
                flags[index] = self.in_place(f"-I{host_path(flag[2:]).resolve()}")
        return flags

    def in_place(self, text: str) -> str:
        """A path or a flag, with the checkout's folder as the machine of the build sees it."""
        root = re.escape(str(self.checkout.root))
        return re.sub(
            rf"(^|^-[A-Za-z]+|[=@,]){root}(?=/|$)", lambda m: m[1] + self.place.root, text
        )


def check_spec(spec: BuildSpec, target: str | None = None, takes_gpus: bool = False) -> Setup:
    """Refuses what cannot be built. No target is every one. With `takes_gpus`, `arch` is a list."""
    located, spec = locate_target(target, spec)
    archs = _checked_archs(spec.arch, takes_gpus)
    shard = None if spec.shard is None else parse_shard(spec.shard)
    cmake_options = check_cmake_options(spec.cmake_options or [])
    check_extra_flags(spec.extra_flags or [])
    if spec.workgroup is not None:
        parse_workgroup(spec.workgroup)
    if spec.mode == "full":
        _refuse_in_full_mode(spec)
    if shard and archs[1:]:
        raise UsageError("`shard` needs one `arch`. Make the shards of each GPU by themselves.")
    setup = _found(spec, Side())
    checkout, container = setup.checkout, setup.place.machine.container
    if checkout.file and spec.mode == "full":
        raise UsageError("`mode` full needs a CMake project. Leave `mode` out.")
    compiler = setup.checked_compiler(spec.compiler)
    flags = setup.checked_flags(spec.extra_flags or [])
    chosen: list[str | None] = [*archs] or [checkout.listed_arch]
    has_file = spec.cluster and host_path(spec.cluster).is_file()
    lasting = replace(
        spec,
        repo=str(checkout.file or checkout.root),
        container=container,
        local=container is None,
        compiler=compiler,
        any_project=checkout.kind == "cmake",
        cmake_options=cmake_options,
        extra_flags=[shlex.join(flags)] if flags else None,
        cluster=str(host_path(spec.cluster)) if has_file else spec.cluster,
        target=name_in_checkout(located, checkout.root) if isinstance(located, Path) else located,
    )
    return replace(
        setup,
        spec=lasting,
        sides=[Side(compiler=compiler, arch=arch, flags=flags) for arch in chosen],
        shard=shard and replace(shard, edits=edits_digest(checkout.root)),
        cluster=check_cluster(spec.cluster, spec.unencrypted) if spec.cluster else None,
    )


def setup_of(run: Run, arch: str | None) -> Setup:
    """To compile units of a run again, where it did. `arch` picks one of several GPUs."""
    spec, side = run.arguments.spec, run.arguments.side
    assert spec is not None
    has_one_arch = run.arch and "," not in run.arch
    spec = replace(spec, cluster=None, no_cache=False, mode="device")
    return _found(spec, replace(side, arch=run.arch if has_one_arch else arch))


def _checked_archs(given: str | None, takes_gpus: bool) -> Sequence[str]:
    """None stands for the machine's own."""
    found = None if given is not None and takes_gpus else given_arch(given)
    archs = [found.arch] if found else check_archs(given) if given is not None else []
    if any(arch.startswith("sm_") for arch in archs):
        raise UsageError(
            "Builds are for AMD GPUs. For NVIDIA, give report a `ptxas -v` log, a cubin or PTX."
        )
    return archs


def _refuse_in_full_mode(spec: BuildSpec) -> None:
    if spec.extra_flags or spec.unit_timeout:
        raise UsageError(
            "`extra_flags` and `unit_timeout` need `mode` device: a full build runs the "
            "project's own commands as they are."
        )
    if spec.shard:
        raise UsageError("`shard` needs `mode` device: a part of a target cannot be linked.")
    if spec.cluster:
        raise UsageError("`cluster` needs `mode` device: a full build is Ninja's own.")


def _found(spec: BuildSpec, side: Side) -> Setup:
    checkout = _find_project(spec)
    place = choose_place(checkout.root, spec.container, spec.local)
    for path in () if checkout.file else (place.root, place.machine.store or ""):
        check_buildable_path(path)
    return Setup(spec=spec, checkout=checkout, place=place, sides=[side])


def _find_project(spec: BuildSpec) -> Checkout:
    """`repo` may also be a compilation database, or a source that lies in no project."""
    given = host_path(spec.repo)
    path = given.parent.resolve() / given.name
    if is_database(path):
        return database_checkout(path)
    is_source = path.name.endswith(SOURCE_SUFFIXES) and path.is_file()
    if is_source and not project_holding(path.parent, spec.any_project):
        return lone_file_checkout(path)
    return find_checkout(spec.repo, spec.any_project)
