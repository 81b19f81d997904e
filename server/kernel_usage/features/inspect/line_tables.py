"""Compiles units of a run again, with line tables."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernel_usage.building.kernel_compiler import KernelCompiler, kernel_compiler
from kernel_usage.building.setup import setup_of
from kernel_usage.features.inspect.source_text import LineTexts
from kernel_usage.kernels.kernel_code import FunctionCode, code_in
from kernel_usage.model.errors import UsageError
from kernel_usage.model.kernel import FIGURES, Kernel
from kernel_usage.model.protocol import Activity, Variant
from kernel_usage.model.symbols import stable_symbol
from kernel_usage.runs.jobs import Job
from kernel_usage.runs.run import Run

# Without the second flag, code that has lost its line would seem to have that of its neighbour.
_LINE_TABLES = ["-gline-tables-only", "-mllvm", "-use-unknown-locations=Enable"]
# A cached compile also serves a baseline or a second checkout, so it must name no folder of one.
_ANY_CHECKOUT = "/.checkout/"


@dataclass(frozen=True)
class Recompiled:
    """Some units with line tables. `sources` can be read only while the project is open."""

    variant: Variant
    sources: LineTexts

    def counterpart(self, kernel: Kernel) -> Kernel:
        """What has become of a kernel of the run, under the same label."""
        symbol = stable_symbol(kernel.kernel)
        namesakes = [one for one in self.variant.kernels if stable_symbol(one.kernel) == symbol]
        if not namesakes:
            failure = self.variant.failure
            cause = failure.message if failure else "the checkout has changed. Run analyze again."
            raise UsageError(f"Compiling {kernel.unit} again did not give this kernel: {cause}")
        again = max(namesakes, key=lambda one: one.unit == kernel.unit)
        again.label, again.declarations = kernel.label, kernel.declarations
        again.workgroup = kernel.workgroup
        if kernel.code and again.code and kernel.code["digest"] == again.code["digest"]:
            again.code["measured_ways"] = kernel.code.get("measured_ways", {})
        return again

    def code_of(self, kernel: Kernel) -> list[FunctionCode]:
        """The functions of a kernel that was compiled here. Paths are relative to the checkout."""
        functions = code_in(
            self.variant.assembly, kernel, lambda path: path.removeprefix(_ANY_CHECKOUT)
        )
        if not functions:
            raise UsageError(f"Compiling {kernel.unit} again gave no assembly for this kernel.")
        return functions


def can_recompile(origin: Run | None, kernel: Kernel) -> bool:
    """Whether the kernel is from a unit that a run has compiled."""
    return bool(origin and origin.arguments.spec and kernel.unit)


@contextlib.contextmanager
def recompiled(
    job: Job, origin: Run, kernels: list[Kernel], revision: str | None = None
) -> Iterator[Recompiled]:
    """The kernels' units, compiled as the run did, or as they were in `revision`."""
    setup = setup_of(origin, kernels[0].arch)
    side = replace(setup.side, revision=revision, edits={}) if revision else setup.side
    setup = setup.to_match(origin) if revision else setup
    with kernel_compiler(job, setup, side, kernels) as compiler:
        yield with_line_tables(job, compiler)


def with_line_tables(job: Job, compiler: KernelCompiler) -> Recompiled:
    """The compiler's kernels, on its open side."""
    job.on_event(Activity("compiling with line tables"))
    opened = compiler.at(compiler.side)
    folder = f"-fdebug-prefix-map={opened.order.root.rstrip('/')}/={_ANY_CHECKOUT}"
    _, variant = compiler.reproduce([*_LINE_TABLES, folder])
    job.on_event(Activity("tracing instructions"))
    return Recompiled(variant, LineTexts(opened.read))


def moved_figures(kernel: Kernel, again: Kernel) -> str | None:
    """Such as "vgprs 60 to 64", if the compile with line tables gave other figures."""
    moved = [
        f"{name} {getattr(kernel, name)} to {getattr(again, name)}"
        for name in FIGURES["amd"]
        if getattr(kernel, name) not in (None, getattr(again, name))
    ]
    return ", ".join(moved) or None
