"""Turns the text of one instruction into a function that does it."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from kernel_usage.emulator.faults import Place, Site, Unsupported
from kernel_usage.emulator.formats import TYPES, U64
from kernel_usage.emulator.opcodes.accesses import Run, bind_access
from kernel_usage.emulator.opcodes.alu import Compute, bind
from kernel_usage.emulator.opcodes.arithmetic import by_truth_table
from kernel_usage.emulator.opcodes.between_lanes import bind_between_lanes, indexed_move
from kernel_usage.emulator.opcodes.matrix import bind_matrix
from kernel_usage.emulator.opcodes.packed import bind_mixed, bind_packed
from kernel_usage.emulator.opcodes.rules import Rule
from kernel_usage.emulator.opcodes.scalar import SCALAR
from kernel_usage.emulator.opcodes.vector import vector_rules
from kernel_usage.emulator.operands import Context, bits_reader, bits_writer, scalar_writer
from kernel_usage.emulator.ports import Ports
from kernel_usage.emulator.waves import INDEX, MODE, Waves
from kernel_usage.isa.effects import effects_of
from kernel_usage.isa.hazards.counters import LDS, register_set, step_of
from kernel_usage.isa.instructions import Instruction
from kernel_usage.isa.operands import Operand, Operation, parse_operations

_GENERATION = 9
_ENCODING = re.compile(r"_(e32|e64|sdwa|dpp)$")
_MODIFIER = re.compile(
    r"[a-z]\w*:.*|clamp|row_(half_)?mirror|offen|idxen|lds|gds|tfe|[gs]lc|sc[01c]|n[tv]"
)
# They change when things happen, or what the caches hold, but no value.
_WITHOUT_EFFECT = re.compile(
    r"[sv]_nop|s_(sleep|setprio|wakeup|icache_inv|dcache_\w+|(inc|dec)perflevel|set_gpr_idx_off)$"
    r"|buffer_(wbl2|wbinvl1(_vol)?|inv|invl2)$"
)
_FIELD_OF_MODE = re.compile(r"hwreg\((?:hw_reg_mode|1)(?:, *(\d+), *(\d+))?\)", re.IGNORECASE)


class Step(NamedTuple):
    """One instruction, ready to run."""

    run: Run
    site: Site
    registers: int  # all that it names


def decode(
    instruction: Instruction,
    place: Place,
    arch: str,
    address_of: Callable[[str, bool], int],
    indexing: str | None,
) -> Step | None:
    """None if it does nothing. `indexing` is the mode of an `s_set_gpr_idx_on` that is in force.

    What is not known raises Unsupported only when it is run.
    """
    text = re.sub(r" ?([:+*]) ?", r"\1", place.text)
    if _WITHOUT_EFFECT.match(text.partition(" ")[0]):
        return None
    plain = Instruction(text, instruction.kind)
    effects, step = effects_of(plain), step_of(plain, _GENERATION)
    reads, writes = register_set(effects.reads), register_set(effects.writes)
    access = step.access
    site = Site(
        place, reads, writes, bool(access and access.loads), bool(access and access.fills_lds)
    )
    try:
        if not (instruction.is_understood and step.is_understood):
            raise Unsupported("a macro or a symbol of the assembler")
        if step.waits is not None:
            return Step(partial(_wait, step.waits), site, 0)
        name, operands = parse_operations(text)[0]
        modifiers = dict(
            o.text.partition(":")[::2] for o in operands if _MODIFIER.fullmatch(o.text)
        )
        operands = tuple(one for one in operands if not _MODIFIER.fullmatch(one.text))
        context = Context(arch, place, address_of, modifiers)
        run = _bound(
            Operation(_ENCODING.sub("", name), operands), site, bool(access), indexing, context
        )
        if context.modifiers:
            raise Unsupported(f"the modifier `{min(context.modifiers)}`")
    except Unsupported as reason:
        run = partial(_refuse, f"{reason}, in `{place.text}`")
    except (ValueError, IndexError):
        run = partial(_refuse, f"those operands, in `{place.text}`")
    return Step(run, site, reads | writes)


def _wait(counts: dict[str, int], _: Waves, ports: Ports) -> None:
    ports.waits.wait(counts)


def _refuse(reason: str, *_: object) -> None:
    raise Unsupported(reason)


def _bound(
    operation: Operation, site: Site, is_access: bool, indexing: str | None, context: Context
) -> Run:
    name = operation.mnemonic
    compute = bind_between_lanes(operation, context)
    if compute and name.startswith("ds_"):
        return partial(_through_lds, compute, site)
    if is_access and name not in ("s_memtime", "s_memrealtime"):
        return bind_access(operation, site, context)
    if indexing and name.startswith("v_"):
        compute = _indexed(operation, indexing, context)
    own = compute or _computation(operation, context)
    return lambda w, _: own(w)


def _through_lds(compute: Compute, site: Site, w: Waves, ports: Ports) -> None:
    ports.waits.issue(site, LDS)
    compute(w)


def _indexed(operation: Operation, indexing: str, context: Context) -> Compute:
    if operation.mnemonic != "v_mov_b32" or indexing not in ("SRC0", "DST"):
        raise Unsupported("indexed registers")
    return indexed_move(operation.operands, indexing == "SRC0", context)


def _computation(operation: Operation, context: Context) -> Compute:
    name, operands = operation
    if name.startswith("v_mfma_"):
        return bind_matrix(operation, context)
    if name.startswith("v_pk_"):
        return bind_packed(operation, context)
    if name.startswith("v_fma_mix"):
        return bind_mixed(operation, context)
    if name.startswith(("s_setreg", "s_getreg")):
        return _mode_access(operation, context)
    if name == "s_set_gpr_idx_on":
        read, write = bits_reader(operands[0], TYPES["u32"], context), scalar_writer(INDEX, 32)
        return lambda w: write(w, read(w), None)
    if name in ("s_memtime", "s_memrealtime"):
        return _clock(operands[0])
    rule = (SCALAR if name[0] == "s" else vector_rules(context.arch)).get(name)
    if name in ("v_bitop3_b32", "v_bitop3_b16"):
        function = partial(by_truth_table, context.take_number("bitop3"))
        rule = Rule(function, (name[-3:],), (name[-3:],) * 3, True)
    if rule is None:
        raise Unsupported("that opcode")
    return bind(rule, operation, context)


def _mode_access(operation: Operation, context: Context) -> Compute:
    is_read = operation.mnemonic.startswith("s_getreg")
    register, other = operation.operands[::-1] if is_read else operation.operands
    found = _FIELD_OF_MODE.fullmatch(register.text)
    if found is None:
        raise Unsupported("that hardware register")
    start = int(found[1] or 0)
    mask = np.uint32((1 << int(found[2] or 32)) - 1 << start)
    if is_read:
        write = bits_writer(other, 32)
        return lambda w: write(w, (w.s[w.on, MODE : MODE + 1] & mask) >> start, None)
    read = bits_reader(other, TYPES["u32"], context)

    def set_mode(w: Waves) -> None:
        w.s[w.on, MODE] = w.s[w.on, MODE] & ~mask | read(w)[:, 0] << start & mask
        w.note_mode()

    return set_mode


def _clock(result: Operand) -> Compute:
    """It ticks only when it is read, so that every run of a launch is alike."""
    write = bits_writer(result, 64)

    def tick(w: Waves) -> None:
        w.ticks += 1000
        write(w, np.full((1, 1), w.ticks, U64), None)

    return tick
