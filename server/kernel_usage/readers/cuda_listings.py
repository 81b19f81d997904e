"""Finds the kernels in PTX, and in what cuobjdump and nvdisasm print: SASS and resource usage."""

import re
from collections.abc import Iterator
from math import prod

from kernel_usage.files import digest_of
from kernel_usage.isa.instructions import Instruction, summarise
from kernel_usage.model.code import NO_CODE, UNKNOWN_DATA
from kernel_usage.model.kernel import Kernel
from kernel_usage.readers.cuda_instructions import ptx_instructions, sass_instructions
from kernel_usage.readers.ptxas_log import take_linked_shared_memory

_ARCH = re.compile(r"(?:^arch = |code for |\.target[ \t]+)(sm_\d{2,3}[af]?)\b", re.MULTILINE)
_FATBIN_PART = re.compile(r"^Fatbin \w+ code:", re.MULTILINE)
_PTX_MODULE = re.compile(
    r"^[ \t]*\.version \d.*\n(?:[ \t]*(?://.*)?\n)*[ \t]*\.target[ \t]+sm_\d\d", re.MULTILINE
)
_PTX_MODULE_END = re.compile(r"^(?:Fatbin \w+ code:|member .*:$)", re.MULTILINE)
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_PTX_BLOCK_SIZE = re.compile(r"\.(?:max|req)ntid (\d{1,4}(?:, *\d{1,4}){0,2})")
_PTX_REGISTERS = re.compile(r"\.reg\s[^;<\n]{0,200}<(\d{1,9})>")
_SASS_FUNCTION = re.compile(r'Function : (\S+)|\.other\s+([^\s,]+),@"STO_CUDA_ENTRY')
_SASS_SECTION = re.compile(r"\.section\s+\.text\.")
_RESOURCES = re.compile(
    r"Function (?P<symbol>\S+):\s+REG:(?P<registers>\d{1,9}) STACK:(?P<stack>\d{1,15}|[A-Z]+) "
    r"SHARED:(?P<shared>\d{1,15})(?P<rest>.*)"
)
_PTX_TABLE = re.compile(r"\.(?:const|global)\b[^;={(]*?([\w$]+)(?:\[\d*\])*\s*=([^;]*);")
_READS_A_TABLE = re.compile(r"\bc\[0x[1-9]")  # bank 0 has the kernel's arguments


def ptx_modules(text: str) -> list[str]:
    """Each module of PTX in the text. `cuobjdump -ptx` prints several, with headers between."""
    starts = [module.start() for module in _PTX_MODULE.finditer(text)]
    modules = [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]
    return [_PTX_MODULE_END.split(module, maxsplit=1)[0] for module in modules]


def parse_ptx(module: str) -> list[Kernel]:
    """A module's kernels. PTX registers are virtual, so they go with the code, not the figures."""
    arch = _ARCH.search(module)
    kernels = []
    for symbol, directives, body in _ptx_entries(module):
        kernel = Kernel(symbol, arch=arch[1] if arch else None, vendor="nvidia")
        if dimensions := _PTX_BLOCK_SIZE.search(directives):
            kernel.workgroup_size = prod(map(int, dimensions[1].split(",")))
        kernel.code = {
            **summarise(ptx_instructions(body)),
            "form": "ptx",
            "virtual_registers": sum(map(int, _PTX_REGISTERS.findall(body))),
        }
        if tables := [values for name, values in _PTX_TABLE.findall(module) if name in body]:
            kernel.code["data"] = digest_of(tables)
        kernels.append(kernel)
    return kernels


def parse_cuda_dump(text: str, assumed_arch: str | None, is_linked: bool = True) -> list[Kernel]:
    """The kernels in a dump. One's resource line and its SASS become one record."""
    kernels = []
    for part in _FATBIN_PART.split(text):
        named = _ARCH.search(part)
        kernels += _kernels_of_cubin(part, named[1] if named else assumed_arch, is_linked)
    return kernels


def cuda_instructions(text: str, kernel: Kernel) -> list[Instruction]:
    """The kernel's instructions in a listing; none if that no longer has this very code."""
    bodies = [body for symbol, _, body in _ptx_entries(text) if symbol == kernel.kernel]
    candidates = [ptx_instructions(body) for body in bodies]
    bodies = [body for symbol, body in _sass_functions(text) if symbol == kernel.kernel]
    candidates += [sass_instructions(body) for body in bodies]
    digest = (kernel.code or NO_CODE).get("digest")
    return next((one for one in candidates if summarise(one)["digest"] == digest), [])


def _kernels_of_cubin(text: str, arch: str | None, is_linked: bool) -> list[Kernel]:
    # With -G or -rdc, device functions are listed just like kernels.
    code = {symbol: sass_instructions(body) for symbol, body in _sass_functions(text)}
    device_functions = {symbol for symbol in code if _only_returns(code[symbol])}
    resources = {line["symbol"]: line for line in _RESOURCES.finditer(text)}
    device_functions |= {symbol for symbol in resources if _lacks_parameters(resources[symbol])}

    kernels = []
    for symbol in {**resources, **code}:
        if symbol in device_functions:
            continue
        kernel = Kernel(symbol, arch=arch, vendor="nvidia")
        if symbol in code:
            kernel.code = {**summarise(code[symbol]), "form": "sass"}
            if any(_READS_A_TABLE.search(one.text) for one in code[symbol]):
                kernel.code["data"] = UNKNOWN_DATA
        if symbol in resources:
            _take_resources(kernel, resources[symbol], is_linked)
        kernels.append(kernel)
    return kernels


def _only_returns(instructions: list[Instruction]) -> bool:
    """A kernel ends in EXIT. It has a RET too only if it holds a subroutine."""
    branches = " ".join(one.text for one in instructions if one.kind == "branches")
    return "RET" in branches and "EXIT" not in branches


def _lacks_parameters(resources: re.Match[str]) -> bool:
    """Every kernel has the constant bank 0, for its parameters. A shortened line may hide it."""
    return "TEXTURE:" in resources["rest"] and "CONSTANT[0]" not in resources["rest"]


def _take_resources(kernel: Kernel, resources: re.Match[str], is_linked: bool) -> None:
    kernel.registers, shared = int(resources["registers"]), int(resources["shared"])
    stack = int(resources["stack"]) if resources["stack"].isdigit() else None
    # Before the link, the stack always reads 0. In a pasted dump, only the code can betray that.
    uses_stack = kernel.code is not None and "local" in kernel.code["mix"]
    if not is_linked or (stack == 0 and uses_stack):
        kernel.shared_memory = shared
        kernel.approximate = ("registers", "shared_memory")  # callees may add to both
        return
    take_linked_shared_memory(kernel, shared)
    kernel.stack_frame, kernel.dynamic_stack = stack, stack is None
    if stack == 0:
        kernel.spill_stores = kernel.spill_loads = 0  # they would need a stack


def _ptx_entries(text: str) -> Iterator[tuple[str, str, str]]:
    """Each kernel's symbol, the directives before its body, and its body."""
    _, *parts = _PTX_ENTRY.split(text)
    for symbol, rest in zip(parts[::2], parts[1::2], strict=True):
        directives, opening, after = rest.partition("{")
        is_declaration = directives.rstrip().endswith(";") or not opening
        if not is_declaration:
            yield symbol, directives, _up_to_closing_brace(after)


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for token in re.finditer(r"//.*|[{}]", text):
        depth += {"{": 1, "}": -1}.get(token.group(), 0)
        if depth == 0:
            return text[: token.start()]
    return text


def _sass_functions(text: str) -> Iterator[tuple[str, str]]:
    starts = list(_SASS_FUNCTION.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    for start, end in zip(starts, ends, strict=False):
        # nvdisasm marks only the kernels, so a device function shows as just another section.
        body = _SASS_SECTION.split(text[start.end() : end], maxsplit=1)[0]
        yield start[1] or start[2], body
