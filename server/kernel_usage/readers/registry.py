"""The table of readers. To read a new kind of file, write one function and add one row here.

The function takes an `InputFile` and the `ReadOptions`. It returns `Evidence`, or None if the
file is not its kind after all. It raises a `UsageError` if the file is its kind but unusable.
Its module is imported only when a file shows one of the row's signs, so a row costs no start-up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from kernel_usage.model.kernel import Evidence
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import ReadOptions

SQLITE_MAGIC = b"SQLite format 3\0"
ReadFunction = Callable[[InputFile, ReadOptions], Evidence | None]


@dataclass(frozen=True, kw_only=True)
class Reader:
    """One kind of file: how to suspect it cheaply, and the function that reads it."""

    reads: str  # for the message that lists what can be read
    function: str  # "module:name", of a module in this package
    magics: tuple[bytes, ...] = ()  # what the file starts with
    start_signs: tuple[str, ...] = ()  # lower-case text in its first 16 KiB
    signs: tuple[str, ...] = ()  # lower-case text anywhere in it
    is_code: bool = False  # it is a form of the kernel itself, so a folder is searched for it
    applies_arch_itself: bool = False  # otherwise `ReadOptions.narrow` is called on its evidence

    def __post_init__(self) -> None:
        if any(sign != sign.lower() for sign in (*self.start_signs, *self.signs)):
            raise ValueError(f"Write the signs of {self.function} in lower case.")

    def load(self) -> ReadFunction:
        """Imports the function."""
        module, _, name = self.function.partition(":")
        function: ReadFunction = getattr(import_module(f"kernel_usage.readers.{module}"), name)
        return function


# Those with a magic are asked first, then those with start signs, each kind in this order.
READERS = (
    Reader(
        reads="AMD and NVIDIA binaries",
        function="binary:read_binary",
        magics=(b"\x7fELF", b"!<arch>\n", b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"),
        is_code=True,
    ),
    Reader(
        reads="AMD and NVIDIA binaries",
        function="cuda_tools:read_fat_binary",
        magics=(b"\x50\xed\x55\xba",),
        is_code=True,
    ),
    Reader(reads="LLVM IR", function="ir:read_bitcode", magics=(b"BC\xc0\xde",), is_code=True),
    Reader(
        reads="PyTorch's traces",
        function="json_traces:read_torch_trace",
        start_signs=('"traceevents"', '"deviceproperties"', '"schemaversion"', '"metadata"'),
    ),
    Reader(
        reads="rocprof's CSV, JSON and database",
        function="json_traces:read_rocprof_json",
        start_signs=('"rocprofiler-sdk-tool"',),
    ),
    Reader(
        reads="saved JSON and CSV reports",
        function="saved_report:read_json_report",
        start_signs=("{",),
    ),
    Reader(
        reads="rocprof's CSV, JSON and database",
        function="rocpd:read_rocpd",
        magics=(SQLITE_MAGIC,),
    ),
    Reader(
        reads="Nsight Compute's CSV",
        function="nsight:read_nsight_csv",
        start_signs=("metric name", "launch__"),
    ),
    Reader(
        reads="rocprof's CSV, JSON and database",
        function="rocprof:read_rocprof_csv",
        start_signs=("kernelname", "kernel_name", "kernel name"),
    ),
    Reader(
        reads="rocprof's CSV, JSON and database",
        function="rocprof:read_kernel_statistics",
        start_signs=("totaldurationns",),
    ),
    Reader(
        reads="Radeon GPU Analyzer's statistics",
        function="rga:read_rga_statistics",
        start_signs=("used_vgprs", "used vgprs"),
    ),
    Reader(
        reads="saved JSON and CSV reports",
        function="saved_csv:read_csv_report",
        start_signs=("spill", "scratch"),
    ),
    Reader(
        reads="build logs with resource remarks or ptxas -v",
        function="build_log:read_log",
        signs=("function name: ", "compiling entry function", "nvlink info", "are spilled to"),
        applies_arch_itself=True,
    ),
    Reader(
        reads="AMD assembly and disassembly",
        function="amd_assembly:read_assembly",
        signs=(
            ".amdgcn_target",
            ".amdhsa_kernel",
            ".amdgpu_hsa_kernel",
            "amdhsa.kernels:",
            "; kernel info:",
            "s_endpgm",
        ),
        is_code=True,
    ),
    Reader(
        reads="cuobjdump's and nvdisasm's output",
        function="cuda_tools:read_dump",
        signs=("resource usage:", " reg:", "code for sm_", ".elftype", "ef_cuda_sm"),
        is_code=True,
    ),
    Reader(reads="PTX", function="cuda_tools:read_ptx", signs=(".target",), is_code=True),
    Reader(
        reads="LLVM IR",
        function="ir:read_ir_text",
        signs=("; moduleid", "target triple", "define "),
    ),
    Reader(
        reads="OpenMP kernel traces",
        function="openmp_trace:read_openmp_trace",
        signs=("constwgsize:", "#sgprs/vgprs:"),
    ),
)
