"""One configured tree on one machine, and the steps of building in it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernel_usage.building.checkout import Checkout, check_buildable_path, find_checkout
from kernel_usage.building.settings import check_cmake_options
from kernel_usage.edits.flag_edit import apply_edit, lines_of, revert_edits
from kernel_usage.edits.guardian import guarded_owner
from kernel_usage.edits.journal import Edit, EditedFile, open_edits
from kernel_usage.machines.place import FoundArch, Place, choose_place, given_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import Kernel
from kernel_usage.state.folders import host_path
from kernel_usage.state.owner import this_owner


@dataclass(frozen=True)
class Setup:
    """A build's arguments, checked before anything starts."""

    checkout: Checkout
    place: Place
    arch: FoundArch | None
    compiler: str | None
    options: list[str]

    def as_arguments(self) -> dict[str, Any]:
        """What `check_setup` needs, but for `arch`, to come to the same tree again."""
        container = self.place.machine.container
        return {
            "repo": str(self.checkout.root),
            "container": container,
            "local": container is None,
            "compiler": self.compiler,
            "cmake_options": self.options,
            "any_project": not self.checkout.is_ck,
        }


def check_setup(
    repo: str | None,
    container: str | None,
    local: bool,
    compiler: str | None,
    arch: str | None,
    cmake_options: Sequence[str] | None,
    any_project: bool,
) -> Setup:
    found, options = given_arch(arch), check_cmake_options(cmake_options or [])
    if found and found.arch.startswith("sm_"):
        raise UsageError(
            "Builds are for AMD GPUs. For NVIDIA, give report a `ptxas -v` log, a cubin or PTX."
        )
    checkout = find_checkout(repo, any_project)
    place = choose_place(checkout.root, container, local)
    if compiler and "/" in compiler and place.machine.container is None:
        compiler = str(host_path(compiler))
    for path in (place.root, place.machine.store or "", compiler or ""):
        check_buildable_path(path)
    return Setup(checkout, place, found, compiler, options)


@dataclass(frozen=True)
class Variant:
    """The chosen units, compiled with some extra flags."""

    kernels: list[Kernel]
    error: str | None
    seconds: float = 0.0
    assembly: str | None = None


class Session:
    def __init__(self, worker: Worker, setup: Setup, arch: str, root: str | None = None) -> None:
        """`root` is another copy of the project, such as a baseline."""
        self.worker, self.setup, self.arch = worker, setup, arch
        self._copy, self.target = root, ""
        worker.call(
            "open_tree",
            root=root or setup.place.root,
            arch=arch,
            compiler=setup.compiler,
            options=setup.options,
            is_ck=setup.checkout.is_ck,
        )

    def choose(self, target: str, only: Sequence[str] = (), sample: int | None = None) -> list[str]:
        self.target = target
        return list(self.worker.call("choose", target=target, only=list(only), sample=sample))

    def compile_variants(
        self,
        flag_lists: list[list[str]],
        jobs: int | None = None,
        unit: str | None = None,
        with_assembly: bool = False,
    ) -> list[Variant]:
        """Compiles the chosen units, or just `unit`, once for each list."""
        results = self.worker.call(
            "compile_variants", variants=flag_lists, jobs=jobs, unit=unit, assembly=with_assembly
        )
        return [Variant(**{**r, "kernels": [Kernel(**k) for k in r["kernels"]]}) for r in results]

    def flag_sites(self) -> list[dict[str, Any]]:
        return list(self.worker.call("flag_sites"))

    def inject(self, is_lasting: bool, is_brief: bool = False) -> tuple[Edit | None, bool]:
        """The edit that covers the target, and whether it is new. None if the user's flags do."""
        root = self.setup.checkout.root
        sites = defaultdict(list)
        # Targets flagged earlier keep the flag, or going back to one would configure once more.
        earlier = self.worker.call("flagged_before") if is_brief else []
        for site in {site["name"]: site for site in (*self.flag_sites(), *earlier)}.values():
            if site["flag"] != "user":
                sites[str((root / site["cmake_file"]).resolve())].append(site)
        if not sites:
            return None, False
        wanted = {site["name"] for in_file in sites.values() for site in in_file}
        # Another server's edit may go at any moment, so only ours and lasting ones can serve.
        owners = (None,) if is_lasting else (None, this_owner())
        for edit in open_edits():
            is_usable = edit.root == str(root) and edit.owner in owners and not edit.is_brief
            if is_usable and wanted <= {target for _, _, target in lines_of(edit)}:
                return edit, False
        files = [
            EditedFile(path, [site["name"] for site in here], min(site["line"] for site in here))
            for path, here in sorted(sites.items())
        ]
        edit = Edit(
            str(root), self.target, files, None if is_lasting else guarded_owner(), is_brief
        )
        apply_edit(edit)
        return edit, True

    def configure_with_flag(self) -> None:
        """Leaves the tree with the flag on every unit. An edit of ours lasts only that long."""
        if all(site["flag"] for site in self.flag_sites()):
            return
        if self._copy:
            self.worker.call("configure_again", edit_in_place=True)
            return
        edit, is_new = self.inject(is_lasting=False, is_brief=True)
        try:
            self.worker.call("configure_again")
        finally:
            if edit and is_new:
                revert_edits(lambda other: other.id == edit.id)
        missed = [site["name"] for site in self.flag_sites() if not site["flag"]]
        if missed:
            raise UsageError(
                f"The flag did not reach {', '.join(missed)}: the build does not see the edited "
                "checkout, or resets the target's options. Use `mode` device, which needs no edit."
            )
