"""Reads the PTX or SASS of one NVIDIA function into instructions."""

import re
from functools import lru_cache
from typing import NamedTuple

from kernel_usage.isa.control_flow import Jump, build_control_flow
from kernel_usage.isa.instructions import Instruction, LabelNumbers
from kernel_usage.model.symbols import UNSTABLE

# Both are written so that text without semicolons is not searched again from each line.
_PTX_STATEMENT = re.compile(r"^[ \t]*(?:\{[ \t]*)?([$\w]+:|[@a-z][^;]*(?:;|\Z))", re.MULTILINE)
_SASS_STATEMENT = re.compile(
    r"^(\.L_\w+:)|/\*([0-9a-f]{4,16})\*/[ \t]+([@A-Z][^;\n]{0,400});", re.MULTILINE
)
_LABEL = re.compile(r"\$L__\w+|\bL?BB\d+_\d+|\.L_\w+")
_PREDICATE = re.compile(r"@\S+ ")
# In each form, the first pattern that matches the start of a mnemonic gives its kind.
_KINDS = {
    "ptx": {
        "tensor_core": r"(wg|w)?mma\.(?!load|store|fence|commit|wait)|tcgen05\.mma",
        "shared": r"(ld|st|atom|red)\S*\.shared|(ld|st)matrix",
        "local": r"(ld|st)\S*\.local",
        "other": r"(ld|st)\.(param|const)",
        "global": r"(ld|ldu|st|atom|red|tex)\.|cp\.async\.(?!commit|wait)",
        "fma": r"fma\.",
        "barriers": r"bar\.|barrier\.|mbarrier\.",
        "branches": r"(bra|brx|call|ret|exit)\b",
    },
    "sass": {
        "tensor_core": r"(UTC)?[HIDBQO]G?MMA",
        "global": r"(LDG|STG|LDGSTS|ATOMG|REDG?|LD|ST|UTMALDG|UTMASTG)\b",
        "shared": r"(LDS|STS|LDSM|STSM|ATOMS)\b",
        "local": r"(LDL|STL)\b",
        "fma": r"[FDH]FMA",
        "barriers": r"(BAR|SYNCS)\b",
        "branches": r"(BRA|BRX|JMP|CALL|RET|EXIT)\b",
    },
}


class _Statement(NamedTuple):
    text: str
    name: str | None  # what a branch calls it: a label's name, or a SASS instruction's address


def ptx_instructions(body: str) -> list[Instruction]:
    """The instructions between the braces of a PTX function."""
    statements = []
    for written in _PTX_STATEMENT.findall(re.sub(r"//.*", "", body)):
        text = " ".join(written.rstrip(";").split())
        statements.append(_Statement(text, text[:-1] if text.endswith(":") else None))
    return _instructions(statements, "ptx")


def sass_instructions(body: str) -> list[Instruction]:
    """The instructions of a function as cuobjdump or nvdisasm prints it, without the padding."""
    statements = []
    for label, address, text in _SASS_STATEMENT.findall(body):
        if label:
            statements.append(_Statement(label, label[:-1]))
        elif text.rstrip() != "NOP":
            statements.append(_Statement(" ".join(text.split()), hex(int(address, 16))))
    return _instructions(statements, "sass")


def _instructions(statements: list[_Statement], form: str) -> list[Instruction]:
    places = {statement.name: index for index, statement in enumerate(statements)}
    renumber = LabelNumbers()
    instructions, jumps = [], {}
    for index, (text, _) in enumerate(statements):
        predicate = _PREDICATE.match(text)
        mnemonic, _, operands = text[predicate.end() if predicate else 0 :].partition(" ")
        kind = "label" if text.endswith(":") else _kind(mnemonic, form)
        instruction = Instruction(UNSTABLE.sub("", _LABEL.sub(renumber, text)), kind)
        if kind == "local":  # NVIDIA's code does not tell spills from other local memory
            instruction.spill = "stores" if mnemonic[0] in "sS" else "loads"
        elif kind == "tensor_core":
            instruction.matrix_shape = mnemonic
        elif kind == "branches" and (jump := _jump(mnemonic, operands, bool(predicate), places)):
            jumps[index] = jump
        instructions.append(instruction)
    depths = build_control_flow(len(instructions), jumps).loop_depths()
    for instruction, depth in zip(instructions, depths, strict=False):
        instruction.loop_depth = depth
    return instructions


def _jump(
    mnemonic: str, operands: str, is_predicated: bool, places: dict[str | None, int]
) -> Jump | None:
    operation = mnemonic.partition(".")[0].lower()
    if operation == "call":
        return None
    if operation in ("ret", "exit"):
        return Jump(may_go_on=is_predicated)
    if operation == "brx":
        return Jump(may_go_on=is_predicated, is_indirect=True)
    # A condition can also be an operand, as in "BRA.U !UP0, 0x80", or a modifier, as in BRA.DIV.
    *conditions, target = operands.split(",")
    is_conditional = is_predicated or bool(conditions) or ".DIV" in mnemonic or ".CONV" in mnemonic
    return Jump(places.get(target.strip(" `()")), may_go_on=is_conditional)


@lru_cache(maxsize=1 << 12)
def _kind(mnemonic: str, form: str) -> str:
    kinds = (kind for kind, start in _KINDS[form].items() if re.match(start, mnemonic))
    return next(kinds, "other")
