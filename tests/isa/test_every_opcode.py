"""What we take each instruction to read and write, against LLVM's tables for every opcode."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from kernel_usage.isa.amd import read_function
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.instructions import Instruction
from support import need, run

GPUS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]
# The assembler is slow to refuse a line, so it is not given the encodings of other generations.
OTHER_GENERATIONS = {"gfx9": r"_(si|ci|gfx[67]|gfx1\d+)(_|$)", "gfx1": r"_(si|ci|vi|gfx9\w*)$"}
# Where the instruction set manuals say more than the tables. test_effects.py has these cases.
MANUALS_SAY_MORE = {
    "writes": (
        r"\w+_cmpswap"  # it returns only the first half of its operand
        r"|[sv]_movrel|s_subvector_loop"  # the tables list the result among the sources
    ),
    "reads": (
        r"v_pk_(add|mul|fma)_f32"  # op_sel may pick only one register of a pair
        r"|v_pk_fmac|v_cvt_pkaccum|s_bitset"  # they add to their result
        r"|ds_gws_"  # on gfx90a the tables align its one register by making it a pair
        r"|[sv]_movrel"
    ),
    "tied": r"\w+_dpp|v_permlanex?16_(var_)?b32",  # modifiers decide if any lane is kept
    "kept": r"\w+_dpp|s_cmov|\w+_d16|\S+ v\d+\.[lh]",
    "exec": r"s_subvector_loop",
}


class Opcode(NamedTuple):
    name: str
    text: str
    written: set
    read: set
    tied: set
    implicit: str


def in_llvms_spelling(names):
    return {f"{file.lower()}{n}" for file, n in re.findall(r"([VAS])GPR(\d+)", names)}


def registers_in(text):
    runs = re.findall(r"\b([vas])\[?(\d+)(?::(\d+))?", text)
    return {f"{f}{n}" for f, first, last in runs for n in range(int(first), int(last or first) + 1)}


def in_our_spelling(runs):
    runs = [one for one in runs if one.file in ("v", "a", "s")]
    return {f"{one.file}{one.first + n}" for one in runs for n in range(one.size)}


def assembler(arch):
    return [need("llvm-mc-22"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}"]


@pytest.fixture(scope="module")
def lister(tmp_path_factory):
    program = tmp_path_factory.mktemp("opcodes") / "list_opcodes"
    flags = run(need("llvm-config-22"), "--cxxflags", "--ldflags", "--libs").stdout.split()
    run(need("g++"), "-w", Path(__file__).with_name("list_opcodes.cpp"), *flags, "-o", program)
    return program


@pytest.fixture(scope="module", params=GPUS)
def opcodes(request, lister):
    """The GPU, and each opcode that its assembler makes of that opcode's own text."""
    arch, listed = request.param, {}
    for line in run(lister, arch, errors="replace").stdout.splitlines():
        name, text, *registers, implicit = line.split("\t")
        text = " ".join(re.sub(r"/\*.*?\*/", "", text).split())
        if not re.search(OTHER_GENERATIONS[arch[:4]], name):
            listed.setdefault(text, {})[name] = (*registers, implicit)
    texts = list(listed)
    source = "".join(f"line{number}: {text}\n" for number, text in enumerate(texts))
    command = [*assembler(arch), "-show-inst"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    output = subprocess.run(command, input=source, text=True, check=False, **pipes).stdout
    found = []
    for number, name in re.findall(r"line(\d+):\n\t[^<]*<MCInst #\d+ (\w+)", output):
        text = texts[int(number)]
        if name in listed[text]:
            *registers, implicit = listed[text][name]
            written, read, tied = map(in_llvms_spelling, registers)
            # A source that the text does not name is the earlier value of the result.
            if read - registers_in(text):
                read, tied = read & registers_in(text), tied | written
            found.append(Opcode(name, text, written, read, tied, implicit))
    assert len(found) > 2000
    return arch, found


def differences(opcode):
    found = all_differences(opcode)
    return [one for one in found if not re.match(MANUALS_SAY_MORE[one], opcode.text)]


def all_differences(opcode):
    effects = effects_of(Instruction(opcode.text, "vector"))
    reads, writes = in_our_spelling(effects.reads), in_our_spelling(effects.writes)
    kept = in_our_spelling(registers for registers, _ in effects.partial_writes)
    if writes != opcode.written:
        yield "writes"
    if reads - opcode.tied != opcode.read - opcode.tied:
        yield "reads"
    if not opcode.tied <= reads | kept:
        yield "tied"
    if not kept <= opcode.tied:
        yield "kept"
    if ("EXEC" in opcode.implicit) != any(one.file == "exec" for one in effects.writes):
        yield "exec"


def test_reads_and_writes(opcodes):
    wrong = {one.text: found for one in opcodes[1] if (found := differences(one))}
    assert not wrong


def test_each_has_a_kind(opcodes):
    instructions = read_function("\n".join(one.text for one in opcodes[1])).instructions
    assert [one.text for one in instructions if one.kind == "other"] == []


@pytest.mark.parametrize("opcodes", ["gfx1250"], indirect=True)
@pytest.mark.parametrize("mode", [0b00_01_10_11, 0b11_10_01_00])
def test_vgprs_above_255_are_those_that_llvm_objdump_notes(opcodes, mode, tmp_path):
    texts = [one.text for one in opcodes[1] if re.search(r"\bv\[?\d", one.text)]
    source = "\n".join([f"s_set_vgpr_msb {mode}", *texts])
    run(*assembler("gfx1250"), "-filetype=obj", "-o", tmp_path / "all.o", input=source)
    listing = run(need("llvm-objdump-22"), "-d", tmp_path / "all.o").stdout
    lines = re.findall(r"(?m)^\t(\w.*?)\s*// [0-9A-F]{12}:", listing)
    ours = read_function("\n".join(re.sub(r" ?/\*.*?\*/", "", line) for line in lines))
    noted = [re.sub(r"\bv[\d.lh\[\]:]+ /\*(.*?)\*/", r"\1", line) for line in lines]
    assert len(noted) == len(texts) + 1
    assert "v768" in listing
    assert [(a.text, b) for a, b in zip(ours.instructions, noted, strict=True) if a.text != b] == []
