"""Reads the assembly of one AMD function into instructions and their control-flow graph."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import lru_cache
from typing import Iterable, NamedTuple

from kernel_usage.isa.amd_spills import (
    clause_members,
    mark_commented_clause,
    mark_spills,
    spill_in_comment,
)
from kernel_usage.isa.control_flow import ControlFlow, Jump, build_control_flow
from kernel_usage.isa.high_vgprs import SETS_HIGH_BITS, renumber_high_vgprs
from kernel_usage.isa.instructions import Instruction, LabelNumbers
from kernel_usage.isa.operands import number_in
from kernel_usage.model.symbols import UNSTABLE

# The first pattern that matches the start of a mnemonic gives its kind.
_KINDS = {
    "matrix": r"v_(mfma|smfmac|wmma|swmmac)(?!_ld_scale)",
    "vector": r"v_",
    "lds": r"l?ds_",
    "scratch": r"scratch_",
    "global": r"(global|flat|t?buffer|image|tensor|cluster)_|exp(ort)?$",
    "barriers": r"s_barrier",
    "waits": r"s_(wait|nop|delay|sleep)",
    "branches": r"s_(c?branch|setpc|swappc|set_pc|swap_pc|call|endpgm)",
    "scalar": r"s_",
}
# SGPRs are spilled into the lanes of a VGPR.
_LANE_MOVES = ("v_writelane_b32", "v_readlane_b32")
# Targets without scratch instructions reach private memory through the descriptor in s[0:3].
_PRIVATE_BUFFER = re.compile(r"buffer_\w+ \S+ off, s\[0:3\], (0|s3[23])\b")

_LOCAL_LABEL = re.compile(r"\.L\w+")
_NAME = re.compile(r"[A-Za-z_.$][\w.$]*")
_NUMBERED_LABEL = re.compile(r"(\d+)([bf])")  # 1b is the last "1:" before, and 1f the next after
_READS_PC = ("s_getpc_b64", "s_get_pc_i64")
_SETS_PC = ("s_setpc_b64", "s_set_pc_i64")
CALLS = ("s_swappc", "s_swap_pc", "s_call")
_ADDS_TO_PC = "s_add_pc_i64"
_LONG_BRANCH_LENGTH = 12  # the most instructions from reading the program counter to setting it
_ENDS = ("s_endpgm", "s_branch", "s_code_end", *_SETS_PC)

_DATA = re.compile(r"\.(long|int|word|short|byte|quad|octa|[248]byte|inst|incbin)$")
_SECTIONS = (".text", ".data", ".rodata", ".bss", ".section", ".pushsection", ".popsection")
# With these, the instructions that run are not the ones that are written.
_EXPANDING = re.compile(r"\.(rept|irpc?|if[a-z]*|macro|include)$")
_REGISTER_RANGE = re.compile(r"\b(v|a|acc|s) ?\[([^\]]*)\]")
_UNUSUAL_RANGE = re.compile(r"\b(?:v|a|acc|s)(?: \[|\[(?!\d+(?::\d+)?\]))")
_LONGEST_QUOTE = 60
_TRAP, _NEAR_THE_END = "s_trap 2", 200


class Marks(NamedTuple):
    """What stands between the instructions. Each index is that of the instruction after it."""

    labels: dict[str, list[int]]  # a label can be defined again if it is a number
    lines: dict[int, tuple[str, str]]  # where a new source line starts: a file's number, and a line
    undefined: dict[int, str]  # LLVM's notes on registers whose content no longer matters
    as_written: dict[int, str]  # the instructions whose labels and symbols were made plain


class Function(NamedTuple):
    """A function's instructions, and the graph whose blocks index them."""

    instructions: list[Instruction]
    flow: ControlFlow
    marks: Marks
    # Why its text does not show all that it does, in words that can follow "because".
    obstacle: str | None = None
    marks_inline_assembly: bool = False  # if not, any instruction may be a person's


def read_function(text: str, vgpr_spill: int | None = None) -> Function:
    """Reads a function from its label on. The text may have `;` comments, but no others.

    `vgpr_spill` is the kernel's figure, which helps to find its spills where the compiler's
    comments are missing.
    """
    reader = _FunctionReader()
    reader.read(text)
    instructions = reader.instructions
    flow = build_control_flow(len(instructions), reader.jumps())
    for block in flow.blocks:
        if block.loop_depth:
            for instruction in instructions[block.start : block.end]:
                instruction.loop_depth = block.loop_depth
    for index, comment in reader.clause_comments.items():
        mark_commented_clause(clause_members(instructions, index), comment)
    # LLVM writes "name: ; @name" exactly when it also comments on spills.
    has_comments = "; @" in text.partition("\n")[0] or "Folded Spill" in text
    mark_spills(instructions, vgpr_spill, has_comments)
    doubt_about_all = reader.directive and f"it uses the assembler's {reader.directive}"
    if SETS_HIGH_BITS in text and not renumber_high_vgprs(instructions, flow):
        doubt_about_all = f"it is not clear what {SETS_HIGH_BITS} sets"
    for instruction in instructions if doubt_about_all else ():
        instruction.is_understood = False
    obstacle = doubt_about_all or reader.obstacle
    is_marked = ";#ASMSTART" in text or "; @" in text.partition("\n")[0]
    return Function(instructions, flow, reader.marks, obstacle, is_marked)


def makes_calls(function: Function, places: Iterable[int] | None = None) -> bool:
    """Whether it calls a function that was not inlined, anywhere or at one of these places."""
    instructions = function.instructions
    chosen = instructions if places is None else [instructions[at] for at in places]
    return any(one.kind == "branches" and one.text.startswith(CALLS) for one in chosen)


def only_traps(function: Function) -> bool:
    """Whether every path from its entry runs into a trap, or into a call that does not return."""
    instructions, blocks = function.instructions, function.flow.blocks
    if not any(one.text.startswith((_TRAP, *CALLS)) for one in instructions[-_NEAR_THE_END:]):
        return False
    reached, seen = [0], {0}
    for block in map(blocks.__getitem__, reached):
        if all(one.text != _TRAP for one in instructions[block.start : block.end]):
            if not block.successors and not instructions[block.end - 1].text.startswith(CALLS):
                return False
            reached += [number for number in block.successors if number not in seen]
            seen.update(block.successors)
    return True


class _Mnemonic(NamedTuple):
    """What a mnemonic says about every instruction that has it."""

    kind: str
    spill: str | None
    matrix_shape: str | None
    may_jump: bool


@lru_cache(maxsize=1 << 12)
def _classify(mnemonic: str) -> _Mnemonic:
    kind = next((kind for kind, start in _KINDS.items() if re.match(start, mnemonic)), "other")
    return _Mnemonic(
        kind,
        spill="lane_moves" if mnemonic in _LANE_MOVES else None,
        matrix_shape=mnemonic[len("v_") :] if kind == "matrix" else None,
        may_jump=kind == "branches" or mnemonic == _ADDS_TO_PC,
    )


class _FunctionReader:
    """Goes through the lines once, and keeps what is needed to resolve the jumps afterwards."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.clause_comments: dict[int, str] = {}
        self.marks = Marks({}, {}, {}, {})
        self._renumber = LabelNumbers()
        self.obstacle: str | None = None
        self.directive: str | None = None  # the first that repeats, hides or adds lines
        self._statements = self._statement = 0
        self._is_in_code = True  # and not in a section of data
        self._can_run = True  # control may reach the next line
        self._labels = self.marks.labels
        self._jump_indices: list[int] = []
        self._as_written = self.marks.as_written
        # Unrolled code repeats most of its lines. These are the ones that tell nothing but this.
        self._plain: dict[str, Instruction] = {}

    def read(self, text: str) -> None:
        for line in text.splitlines():
            if seen := self._plain.get(line):
                again = Instruction(
                    seen.text, seen.kind, 0, seen.spill, seen.matrix_shape, self._statement
                )
                self.instructions.append(again)
                self._can_run = True
                continue
            code, _, comment = line.partition(";")
            words = code.split()
            while words and words[0][-1] == ":":
                self._read_label(words.pop(0))
            if not words:
                if comment.startswith(";#ASM"):
                    self._statements += comment.startswith(";#ASMSTART")
                    self._statement = self._statements if comment.startswith(";#ASMSTART") else 0
                elif comment.startswith(" implicit-def:"):
                    index, notes = len(self.instructions), self.marks.undefined
                    notes[index] = notes.get(index, "") + comment
            elif words[0][0] in ".#":
                self._read_directive(words)
            elif len(words) == 1 or words[1] != "=":
                is_plain = self._read_instruction(words, comment)
                if is_plain and code.lstrip().startswith(words[0] + " "):  # so it has no label
                    self._plain[line] = self.instructions[-1]

    def _read_label(self, label: str) -> None:
        self._labels.setdefault(label[:-1], []).append(len(self.instructions))
        self._can_run = True
        # Other labels come and go with debug information, and must not change the digest.
        if label.startswith(".LBB"):
            self.instructions.append(Instruction(_LOCAL_LABEL.sub(self._renumber, label), "label"))

    def _read_directive(self, words: list[str]) -> None:
        if words[0] == ".loc" and len(words) > 2:
            self.marks.lines[len(self.instructions)] = words[1], words[2]
        elif words[0] in _SECTIONS:
            self._is_in_code = words[0] == ".popsection" or ".text" in " ".join(words[:2])
        elif _EXPANDING.match(words[0]):
            self.directive = self.directive or words[0]
        elif self._is_in_code and self._can_run and _DATA.match(words[0]):
            self.obstacle = self.obstacle or f"it has instructions that are written as {words[0]}"
            self._read_instruction(words, "")

    def _read_instruction(self, words: list[str], comment: str) -> bool:
        """True if all that it tells is in the instruction, which is then the same anywhere."""
        kind, spill, shape, may_jump = _classify(words[0].lower())
        text, index = " ".join(words), len(self.instructions)
        if "." in text or "__" in text:
            self._as_written[index] = text
            text = UNSTABLE.sub("", _LOCAL_LABEL.sub(self._renumber, text))
        if comment and words[0] == "s_clause":
            self.clause_comments[index] = comment
        elif comment:
            spill = spill_in_comment(comment) or spill
        if kind == "global" and (spill or _PRIVATE_BUFFER.match(text)):
            kind = "scratch"
        if may_jump:
            self._jump_indices.append(index)
        one = Instruction(text, kind, 0, spill, shape, self._statement)
        self.instructions.append(one)
        self._can_run = not text.startswith(_ENDS)
        if (
            kind == "other"
            or not words[0].islower()
            or ("[" in text and _UNUSUAL_RANGE.search(text))
        ):
            self._spell_plainly(one)
            return False
        is_marked = index in self._as_written or index in self.clause_comments
        return self._can_run and not may_jump and not is_marked

    def _spell_plainly(self, one: Instruction) -> None:
        """Inline assembly reaches the listing as its author typed it, so any spelling may occur."""
        quoted = one.text[:_LONGEST_QUOTE]
        one.respell(_REGISTER_RANGE.sub(_plain_range, one.text.lower()))
        if one.kind == "other" or _UNUSUAL_RANGE.search(one.text):
            one.is_understood = False
            what = (
                "is a macro, or of no known kind"
                if one.kind == "other"
                else "has symbols for registers"
            )
            self.obstacle = self.obstacle or f"'{quoted}' {what}"

    def jumps(self) -> dict[int, Jump]:
        """Calls are left out, because control comes back to the next instruction."""
        jumps = {}
        for index in self._jump_indices:
            mnemonic, _, operands = self._written(index).partition(" ")
            mnemonic = mnemonic.lower()
            if mnemonic.startswith("s_endpgm"):
                jumps[index] = Jump()
            elif mnemonic.startswith(("s_branch", "s_cbranch", _ADDS_TO_PC)):
                is_conditional = mnemonic.startswith("s_cbranch")
                jumps[index] = Jump(self._target_in(operands, index), may_go_on=is_conditional)
            elif mnemonic in _SETS_PC:
                jumps[index] = Jump(self._long_branch_target(index))
        return jumps

    def _written(self, index: int) -> str:
        return self._as_written.get(index) or self.instructions[index].text

    def _target_in(self, operands: str, index: int) -> int | None:
        """Where the first label among the operands of the instruction at `index` points."""
        numbered = _NUMBERED_LABEL.fullmatch(operands)
        if numbered:
            places = self._labels.get(numbered[1], [])
            position = bisect_right(places, index) - (numbered[2] == "b")
            return places[position] if 0 <= position < len(places) else None
        named = (self._labels[name][0] for name in _NAME.findall(operands) if name in self._labels)
        return next(named, None)

    def _long_branch_target(self, index: int) -> int | None:
        """A branch too far for 16 bits reads the program counter, adds a label's distance, and
        sets it. Without such a label, setting the program counter is a return or a tail call.
        """
        target = None
        for earlier in range(index - 1, max(index - _LONG_BRANCH_LENGTH, 0) - 1, -1):
            mnemonic, _, operands = self._written(earlier).partition(" ")
            if mnemonic in _READS_PC:
                return target if operands == self._written(index).partition(" ")[2] else None
            if mnemonic.startswith(CALLS):
                break
            # An operand with "@" is the address of a function.
            if target is None and mnemonic.startswith("s_add") and "@" not in operands:
                target = self._target_in(operands, earlier)
        return None


def _plain_range(found: re.Match[str]) -> str:
    """`v[4:7]` for `v[ 4 : 4+3 ]`. A range that names a symbol is left as it is."""
    ends = [number_in(end) for end in found[2].split(":")]
    return found[0] if None in ends else f"{found[1]}[{':'.join(map(str, ends))}]"
