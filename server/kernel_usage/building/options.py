"""The arguments that say where and how a project is built, as given and after checking."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from kernel_usage.building.checkout import Checkout, check_buildable_path, find_checkout
from kernel_usage.building.settings import check_cmake_options
from kernel_usage.machines.place import FoundArch, Place, choose_place, given_arch
from kernel_usage.model.errors import UsageError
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

    def as_options(self) -> BuildOptions:
        """What comes to the same build tree again, from any folder, but for the GPU."""
        container = self.place.machine.container
        return BuildOptions(
            repo=str(self.checkout.root),
            container=container,
            local=container is None,
            compiler=self.compiler,
            any_project=not self.checkout.is_ck,
            cmake_options=self.cmake_options,
        )

    def with_tests_off(self) -> Self:
        """For the baseline of a build that had to turn tests off, which changes CK's kernels."""
        return replace(self, cmake_options=sorted([*self.cmake_options, "BUILD_TESTING=OFF"]))


def check_setup(options: BuildOptions, use_cache: bool = True) -> Setup:
    """Finds the checkout and the machine, and refuses what cannot be built."""
    arch = given_arch(options.arch)
    cmake_options = check_cmake_options(options.cmake_options or [])
    if arch and arch.arch.startswith("sm_"):
        raise UsageError(
            "Builds are for AMD GPUs. For NVIDIA, give report a `ptxas -v` log, a cubin or PTX."
        )
    checkout = find_checkout(options.repo, options.any_project)
    place = choose_place(checkout.root, options.container, options.local)
    compiler = options.compiler
    if compiler and "/" in compiler and place.machine.container is None:
        compiler = str(host_path(compiler))
    for path in (place.root, place.machine.store or "", compiler or ""):
        check_buildable_path(path)
    return Setup(
        checkout=checkout,
        place=place,
        arch=arch,
        compiler=compiler,
        cmake_options=cmake_options,
        use_cache=use_cache,
    )
