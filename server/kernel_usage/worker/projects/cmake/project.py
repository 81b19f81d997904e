"""A CMake project as a `Project`."""

from __future__ import annotations

import os
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Sequence

from kernel_usage.files import write_atomically
from kernel_usage.model.compiling import Roots, Unit
from kernel_usage.model.errors import MissingTarget, UsageError, did_you_mean
from kernel_usage.model.patterns import is_glob, matches
from kernel_usage.model.protocol import (
    CompilingStarted,
    Emit,
    FlagSite,
    Gap,
    Note,
    TargetList,
    TargetSize,
    TestsTurnedOff,
)
from kernel_usage.parse.flag_lines import add_lines
from kernel_usage.worker.build_progress import BuildProgress
from kernel_usage.worker.capacity import default_jobs
from kernel_usage.worker.changes.left_out import has_kernels
from kernel_usage.worker.failures import last_words
from kernel_usage.worker.processes import require_program, run
from kernel_usage.worker.projects.cmake.configuration import Configuration
from kernel_usage.worker.projects.cmake.full_build import FullBuild
from kernel_usage.worker.projects.cmake.generators import GeneratorRun, needed_generators
from kernel_usage.worker.projects.cmake.index import DamagedIndex, Details, Target, split_command
from kernel_usage.worker.projects.cmake.missing_target import (
    NO_GOOGLETEST_REMEDY,
    MissingTargetHints,
)
from kernel_usage.worker.projects.cmake.options import Options
from kernel_usage.worker.projects.cmake.other_gpus import targets_for_other_gpus
from kernel_usage.worker.projects.cmake.outline import LIST_FILE, ROOT, is_within
from kernel_usage.worker.projects.cmake.resolving import Resolver
from kernel_usage.worker.projects.cmake.sources import (
    folders_naming,
    nearest_folder,
    with_borrowed_command,
)
from kernel_usage.worker.projects.project import LeftOut, OtherSteps, Program, ProjectSettings
from kernel_usage.worker.projects.rules import ProjectRules
from kernel_usage.worker.projects.scratch_files import borrowing_unit
from kernel_usage.worker.snapshot import Snapshot
from kernel_usage.worker.watching.inputs import CONTENT, States

_NAMED = 5
_PROGRAM_KINDS = ("EXECUTABLE", "SHARED_LIBRARY", "MODULE_LIBRARY")
_GPU_CODE_MARKS = (b".hip_fatbin", b"__CLANG_OFFLOAD_BUNDLE__", b".llvm.offloading")
# The shared libraries of the system and of ROCm are not part of what the user builds.
_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/opt/rocm")


class CMakeProject:
    """A `Project` and a `BuildSystem`. See those for what each method does."""

    def __init__(self, settings: ProjectSettings, rules: ProjectRules, emit: Emit) -> None:
        self._settings, self.rules, self._emit = settings, rules, emit
        self._resolver = Resolver(settings, rules, emit)
        self._configuration: Configuration
        self._targets: list[str] = []
        self._has_all_units = True  # and not just those of one source
        self._details: dict[str, Details] = {}  # of the target and its libraries
        self._used_by_generators: States = {}
        self._left_out: list[LeftOut] = []

    @property
    def roots(self) -> Roots:
        """The roots of the configuration that holds the open target."""
        return self._configuration.roots

    def list_targets(self, pattern: str | None) -> TargetList:
        """Says so if it left out folders that could hide a match."""
        self._configuration = self._resolver.for_pattern(pattern)
        index, scope = self._configuration.index, self._configuration.scope
        self._warn_of_missing_googletest(scope.blocked)
        is_whole = scope.folders is None
        if unseen := self._resolver.configurer.planner.folders_with_unseen_names(scope):
            self._emit(
                Note(
                    f"Only the folders whose CMake files suggest {pattern!r} were configured. "
                    f"Names that a script makes up in {', '.join(unseen)} are not listed; "
                    "'*' lists all."
                )
            )
        for note in self._narrowing_notes(pattern):
            self._emit(Note(note))
        sizes = (TargetSize(name, index.unit_count(name)) for name in sorted(index.targets))
        with_gpu_code = [size for size in sizes if size.units]
        matching = [size for size in with_gpu_code if matches(pattern or "", size.name)]
        elsewhere = targets_for_other_gpus(
            pattern or "",
            self._settings.arch,
            self._configuration,
            self._resolver.configurer,
            self.rules,
        )
        names = (size.name for size in with_gpu_code)
        hint = "" if matching or elsewhere else did_you_mean(pattern or "", names)
        return TargetList(matching, len(with_gpu_code) if is_whole else None, hint, elsewhere)

    def open_target(self, name: str) -> list[Unit]:
        """Raises a BuildError that says why, if there is no such target."""
        self._has_all_units = "/" not in name
        if not name:
            return self._open_every_target()
        if not self._has_all_units:
            return self._open_source(os.path.normpath(name))
        self._targets = self._matching_targets(name) if is_glob(name) else [self._one_target(name)]
        units = self._read_units()
        if self._configuration.index.missing_folders(self._targets):
            gap = f"A part of {name} needs GoogleTest, whose download failed."
            self._emit(Gap(f"{gap} {NO_GOOGLETEST_REMEDY}"))
        if not units and not self._prebuilt_files():
            raise UsageError(
                f"{name} and the libraries that it links have no HIP sources. "
                "list_targets shows the targets that have."
            )
        return units

    def unreached_options(self, units: Sequence[Unit]) -> list[str]:
        """CMAKE_CXX_FLAGS is the one option that people expect to reach more than it does."""
        flags = self._resolver.configurer.options.get("CMAKE_CXX_FLAGS", "").split()
        portable = set(map(self.roots.portable, flags))
        missed = sum(not portable.issubset(unit.command) for unit in units) if flags else 0
        warning = f"CMAKE_CXX_FLAGS misses {missed} units of LANGUAGE HIP: set CMAKE_HIP_FLAGS too."
        return [warning] if missed else []

    def generate_sources(self, units: Sequence[Unit]) -> Snapshot:
        """Runs only the generators of these units' targets, and of those only what they need."""
        chosen = {self.roots.local(unit.source) for unit in units}
        compiles = [compile for own in self._details.values() for compile in own.compiles]
        all_sources = {os.path.join(self.roots.build, compile.source) for compile in compiles}
        targets = {unit.target for unit in units} if len(units) < len(compiles) else self._details
        generators = (one for target in targets for one in self._details[target].generators)
        generating = GeneratorRun(self._configuration, self._settings.options, self._emit)
        has_run = generating.run(needed_generators(generators, unwanted=all_sources - chosen))
        self._used_by_generators.update(generating.paths_used)
        if has_run:  # a generator may write into the checkout, which is no edit during the build
            return Snapshot(self._settings.root, self._settings.store)
        return self._resolver.configurer.snapshot

    def other_steps(self) -> OtherSteps:
        """The folders left out are the costly ones, and the tests if GoogleTest is missing."""
        used = [*self._configuration.basis.inputs.paths.items(), *self._used_by_generators.items()]
        return OtherSteps(
            paths_used=[path for path, _ in used],
            files_read=[path for path, state in used if state.depth == CONTENT],
            left_out=self._left_out,
            programs=self._programs(),
            prebuilt_files=self._prebuilt_files(),
            host_units=self._configuration.index.host_units(self._details)
            if self._has_all_units
            else (),
            libraries=[
                word
                for name in self._targets[:1]
                if (link := self._details[name].link)
                for word in link.libraries
            ],
        )

    def _programs(self) -> list[Program]:
        """The target itself if it is one, and the shared libraries or programs that it brings."""
        programs = []
        for target in self._built() if self._has_all_units else ():
            link = self._details[target.name].link
            if link and target.kind in _PROGRAM_KINDS:
                path = os.path.join(self.roots.build, link.output)
                compiler = [self._settings.toolchain.compiler.path]
                command = [*map(self.roots.portable, split_command(link.command))] or compiler
                programs.append(
                    Program(
                        target.name,
                        path,
                        self._linked_into(target),
                        command,
                        target.kind == "EXECUTABLE",
                    )
                )
        return programs

    def _prebuilt_files(self) -> list[str]:
        """Imported libraries, and objects that a custom command makes."""
        links = [one.link for one in self._details.values() if one.link and self._has_all_units]
        paths = {os.path.join(self.roots.build, path) for link in links for path in link.prebuilt}
        return sorted(filter(_may_hold_users_kernels, paths))

    def build_fully(
        self, units: Sequence[Unit], is_whole: bool, progress: BuildProgress, jobs: int | None
    ) -> None:
        """Ninja decides by the files' times what to compile."""
        kept = self._configuration.kept_objects
        if kept.are_waiting and self._settings.use_cache:
            self.generate_sources(units)
            kept.take_back()
        kept.mark_as_built()
        jobs = jobs or default_jobs()
        self._emit(CompilingStarted(jobs))
        goals = self._targets if is_whole and self._has_all_units else [u.object for u in units]
        if not all(goals):
            raise UsageError(
                "The project's own build does not compile that file. Leave `mode` out."
            )
        FullBuild(self._settings, self.roots, units, progress, self._emit).run(goals, jobs)

    def flag_sites(self, with_earlier: bool) -> list[FlagSite]:
        """A full build follows, so this first mends a build folder that Ninja cannot load."""
        query = [require_program("ninja"), "-t", "query", self._targets[0]]
        loaded = run(query, self.roots.build)
        if loaded.status:
            self._configure_again(f"it was broken ({last_words(loaded)[:160]})")
        targets = {target.name: target for target in self._built() if target.unit_count}
        if with_earlier:
            known = self._configuration.index.targets.values()
            targets.update((one.name, one) for one in known if one.flagged_by == "edit")
        return [self._flag_site(target) for target in targets.values()]

    def configure_again(self, edit_in_place: bool) -> None:
        """Keeps to the folders of the present configuration."""
        for site in self.flag_sites(with_earlier=False) if edit_in_place else []:
            if not site.flagged_by:
                path = Path(self._settings.root, site.cmake_file)
                edited = add_lines(path.read_bytes(), "edit-baseline", [site.target], site.line)
                write_atomically(path, edited)
        self._configure_again(None)

    def _narrowing_notes(self, pattern: str | None) -> list[str]:
        """What a list of targets lacks although its folders were within the scope."""
        configuration, configurer = self._configuration, self._resolver.configurer
        settings = ", ".join(sorted(configuration.scope.narrowing))
        notes = [f"Only the targets for {settings} were configured."] if settings else []
        for folder in self.rules.costly_folders({}):
            is_closed = configuration.scope.admits(folder) and folder not in configuration.entered
            if (
                is_closed
                and folder in configurer.outline.folders
                and self._may_have(folder, pattern)
            ):
                reasons = " ".join(self._missing(folder).why_not_entered(folder))
                notes.append(f"The targets in {folder} are not listed. {reasons}")
        files = configurer.snapshot.stamps
        for folder, remedy in (
            Options(configuration, configurer.outline).switched_off_folders().items()
        ):
            is_news = folder not in self.rules.costly_folders({}) and self._may_have(
                folder, pattern
            )
            if is_news and has_kernels(f"{self._settings.root}/{folder}", files):
                notes.append(f"The targets in {folder} are not listed. {remedy}")
        return notes

    def _may_have(self, top: str, pattern: str | None) -> bool:
        if not pattern or not pattern.strip("*?"):
            return True
        suggested = self._resolver.configurer.planner.folders_for_pattern(pattern)
        return any(is_within(folder, top) for folder in suggested)

    def _one_target(self, name: str) -> str:
        self._configuration = self._resolver.for_target(name)
        if name not in self._configuration.index.targets:
            raise MissingTarget(self._missing(name).explain())
        return name

    def _matching_targets(self, pattern: str) -> list[str]:
        listed = self.list_targets(pattern)
        tests = self._folders_without_googletest()
        self._left_out = [one for one in tests if self._may_have(one.folder, pattern)]
        if others := listed.elsewhere:
            names = ", ".join(one.name for one in others[:_NAMED])
            if len(others) > _NAMED:
                names += ", ..."
            self._emit(Note(f"Left out, as only for other GPUs: {names}. {others[0].reason}."))
        if not listed.matching:
            start = f"No target with GPU code matches {pattern!r} for {self._settings.arch}."
            message = f"{start}{listed.hint} list_targets shows them all."
            raise MissingTarget(message)
        return [target.name for target in listed.matching]

    def _open_every_target(self) -> list[Unit]:
        costly = self.rules.costly_folders(self._resolver.configurer.options)
        root = self._settings.root
        left_out = {one: how for one, how in costly.items() if os.path.isdir(f"{root}/{one}")}
        self._configuration = self._resolver.for_all_but(list(left_out))
        outline = self._resolver.configurer.outline
        remedies = {**Options(self._configuration, outline).switched_off_folders(), **left_out}
        tests = self._folders_without_googletest()
        others = (one for one in remedies if not any(is_within(one, t.folder) for t in tests))
        self._left_out = tests + [
            LeftOut(folder, remedies[folder], is_switched_off=folder not in left_out)
            for folder in others
        ]
        index = self._configuration.index
        self._targets = [
            one.name
            for one in index.targets.values()
            if one.unit_count or (one.kind in _PROGRAM_KINDS and index.unit_count(one.name))
            if not any(is_within(one.folder, folder) for folder in left_out)
        ]
        return self._read_units()

    def _folders_without_googletest(self) -> list[LeftOut]:
        scope, entered = self._configuration.scope, self._configuration.entered
        folders = set(scope.blocked)
        if scope.tests_off:
            missed = self._resolver.configurer.outline.folders.keys() - entered
            folders.update({folder for folder in missed if scope.admits(folder)} or {ROOT})
        remedy = f"GoogleTest could not be downloaded. {NO_GOOGLETEST_REMEDY}"
        return [LeftOut(folder, remedy) for folder in sorted(folders)]

    def _open_source(self, source: str) -> list[Unit]:
        """One unit for each target that compiles it."""
        is_scratch = source.startswith("../")
        self._configuration = self._resolver.for_source("scratch.hip" if is_scratch else source)
        targets = self._configuration.index.targets.values()
        self._targets = [target.name for target in targets if target.unit_count]
        others = self._read_units()
        units = [unit for unit in others if unit.source == f"<checkout>/{source}"]
        if is_scratch and others:
            units = [borrowing_unit(source, self.roots, others, self._emit)]
        units = units or [self._unit_of_stray_source(source, others)]
        self._targets = sorted({unit.target for unit in units})
        self._read_details()
        return units

    def _unit_of_stray_source(self, source: str, others: list[Unit]) -> Unit:
        outline = self._resolver.configurer.outline
        naming = folders_naming(outline, source)
        if naming or not others or not source.endswith(".hip"):
            why = self._missing(source).explain_source(naming or [nearest_folder(outline, source)])
            raise MissingTarget(why)
        unit, lender = with_borrowed_command(source, others)
        self._emit(Note(f"No target compiles {source}, so it has the flags of {lender.name}."))
        return unit

    def _missing(self, name: str) -> MissingTargetHints:
        configurer, arch = self._resolver.configurer, self._settings.arch
        return MissingTargetHints(name, arch, self._configuration, configurer, self.rules)

    def _read_units(self) -> list[Unit]:
        try:
            self._read_details()
        except DamagedIndex:
            self._configure_again("its index was damaged")
        self._warn_of_missing_googletest(frozenset())
        return self._configuration.index.units(self._details)

    def _configure_again(self, reason: str | None) -> None:
        self._configuration = self._resolver.again(self._configuration, reason)
        self._read_details()

    def _read_details(self) -> None:
        self._details = self._configuration.index.details(one.name for one in self._built())

    def _built(self) -> list[Target]:
        built = map(self._configuration.index.built_with, self._targets)
        return list({target.name: target for targets in built for target in targets}.values())

    def _linked_into(self, program: Target) -> frozenset[str]:
        """A shared library has a device link of its own, so the walk stops at one."""
        targets, parts = self._configuration.index.targets, [program]
        for part in parts:
            for other in map(targets.__getitem__, part.dependencies):
                if other.kind not in (*_PROGRAM_KINDS, "UTILITY") and other not in parts:
                    parts.append(other)
        return frozenset(part.name for part in parts)

    def _flag_site(self, target: Target) -> FlagSite:
        creators = self._resolver.configurer.planner.creators(target.name)
        lines = [fact.command.line for folder, fact in creators if folder == target.folder]
        cmake_file = os.path.normpath(os.path.join(target.folder, LIST_FILE))
        return FlagSite(target.name, cmake_file, min(lines, default=0), target.flagged_by)

    def _warn_of_missing_googletest(self, missed_folders: frozenset[str]) -> None:
        if missed_folders:
            what = f"the targets in {', '.join(sorted(missed_folders))} are left out"
        elif self._configuration.scope.tests_off:
            self._emit(TestsTurnedOff())
            what = (
                "the tree is configured with BUILD_TESTING=OFF. Test targets are missing, and in "
                "current CK this changes which FMHA kernels are generated"
            )
        else:
            return
        self._emit(Note(f"GoogleTest could not be downloaded, so {what}. {NO_GOOGLETEST_REMEDY}"))


def _may_hold_users_kernels(path: str) -> bool:
    if path.startswith(_SYSTEM_FOLDERS) and not path.endswith((".a", ".o")):
        return False
    try:
        with open(path, "rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            return any(content.find(mark) >= 0 for mark in _GPU_CODE_MARKS)
    except FileNotFoundError:
        return True  # whoever reads it will report that it is missing
    except (OSError, ValueError):
        return False
