"""The arguments that say where and how a project is built, as given and after checking."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Self

from kernel_usage.building.checkout import (
    Checkout,
    check_buildable_path,
    find_checkout,
    project_holding,
)
from kernel_usage.building.listed_projects import database_checkout, is_database, lone_file_checkout
from kernel_usage.building.settings import check_cmake_options
from kernel_usage.machines.cluster.address import ClusterAddress
from kernel_usage.machines.place import FoundArch, Place, choose_place, given_arch
from kernel_usage.model.errors import UsageError
from kernel_usage.model.gpus import check_archs
from kernel_usage.parse.build_output import SOURCE_SUFFIXES
from kernel_usage.state.folders import host_path

# The texts are the help of both faces.
Repo = Annotated[str | None, "A folder in the checkout; default: the current one"]
AnyProject = Annotated[bool, "Admit a HIP CMake project that is not CK"]
Container = Annotated[str | None, "Docker container to use"]
Local = Annotated[bool, "Use this machine, no container"]
Compiler = Annotated[str | None, "Path of clang++, or pypi"]
Arch = Annotated[str | None, "GPU, such as gfx942"]


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """What every tool that configures a project takes, as the user gave it."""

    repo: Repo = None
    container: Container = None
    local: Local = False
    compiler: Compiler = None
    arch: Arch = None
    any_project: AnyProject = False
    cmake_options: Annotated[list[str] | None, "NAME=VALUE for CMake"] = None


@dataclass(frozen=True, kw_only=True)
class Setup:
    """`BuildOptions` that have been checked, before anything starts."""

    checkout: Checkout
    place: Place
    arch: FoundArch | None  # None if the machine has to be asked
    compiler: str | None
    cmake_options: list[str]
    use_cache: bool = True
    cluster: ClusterAddress | None = None

    def as_options(self) -> BuildOptions:
        """What comes to the same build tree again, from any folder, but for the GPU."""
        container = self.place.machine.container
        return BuildOptions(
            repo=str(self.checkout.file or self.checkout.root),
            container=container,
            local=container is None,
            compiler=self.compiler,
            any_project=self.checkout.kind == "cmake",
            cmake_options=self.cmake_options,
        )

    def in_place(self, text: str) -> str:
        """A path or a flag, with the checkout's folder as the machine of the build sees it."""
        root = re.escape(str(self.checkout.root))
        return re.sub(
            rf"(^|^-[A-Za-z]+|[=@,]){root}(?=/|$)", lambda m: m[1] + self.place.root, text
        )

    def with_tests_off(self) -> Self:
        """For the baseline of a build that had to turn tests off, which changes CK's kernels."""
        return replace(self, cmake_options=sorted([*self.cmake_options, "BUILD_TESTING=OFF"]))


def for_first_gpu(options: BuildOptions) -> tuple[BuildOptions, list[str]]:
    """For the tools that take a list as `arch`: the options with its first GPU, and the list."""
    archs = [] if options.arch is None else check_archs(options.arch)
    _refuse_nvidia(archs)
    return replace(options, arch=archs[0]) if archs else options, archs


def _refuse_nvidia(archs: list[str]) -> None:
    if any(arch.startswith("sm_") for arch in archs):
        raise UsageError(
            "Builds are for AMD GPUs. For NVIDIA, give report a `ptxas -v` log, a cubin or PTX."
        )


def check_setup(options: BuildOptions, use_cache: bool = True) -> Setup:
    """Finds the checkout and the machine, and refuses what cannot be built."""
    arch = given_arch(options.arch)
    cmake_options = check_cmake_options(options.cmake_options or [])
    _refuse_nvidia([arch.arch] if arch else [])
    checkout = _find_project(options)
    place = choose_place(checkout.root, options.container, options.local)
    compiler = options.compiler
    if compiler and "/" in compiler and place.machine.container is None:
        compiler = str(host_path(compiler))
    for path in () if checkout.file else (place.root, place.machine.store or "", compiler or ""):
        check_buildable_path(path)
    return Setup(
        checkout=checkout,
        place=place,
        arch=arch,
        compiler=compiler,
        cmake_options=cmake_options,
        use_cache=use_cache,
    )


def _find_project(options: BuildOptions) -> Checkout:
    """`repo` may also be a compilation database, or a source that lies in no project."""
    given = host_path(options.repo)
    path = given.parent.resolve() / given.name
    if is_database(path):
        return database_checkout(path)
    is_source = path.name.endswith(SOURCE_SUFFIXES) and path.is_file()
    if is_source and not project_holding(path.parent, options.any_project):
        return lone_file_checkout(path)
    return find_checkout(options.repo, options.any_project)
