"""The guides' VOP3P: one rule on both halves of its operands, and products of mixed precision."""

from collections.abc import Sequence

from kernel_usage.emulator.faults import Unsupported
from kernel_usage.emulator.formats import F32, TYPES, U32, Array, Type, flushed
from kernel_usage.emulator.opcodes.alu import Compute, clamped, into_a_part, typed_reader
from kernel_usage.emulator.opcodes.arithmetic import fused
from kernel_usage.emulator.opcodes.vector import vector_rules
from kernel_usage.emulator.operands import Context, Reader, bits_reader, bits_writer, vector_rows
from kernel_usage.emulator.waves import Waves
from kernel_usage.isa.operands import Operand, Operation


def bind_packed(operation: Operation, context: Context) -> Compute:
    """`op_sel` says which half of each source makes the low result, and `op_sel_hi` the high."""
    name, (result, *sources) = operation
    plain_name = name.replace("v_pk_fmac_", "v_fma_").replace("v_pk_", "v_")
    rule = vector_rules(context.arch).get(plain_name)
    if rule is None:
        raise Unsupported("that opcode")
    sources += [result] if "_fmac_" in name else []
    kind, count = TYPES[rule.results[0]], len(sources)
    function = clamped(rule.function, kind) if context.take_flag("clamp") else rule.function
    choices = context.take_bits("op_sel", 0, count), context.take_bits("op_sel_hi", 1, count)
    signs = context.take_bits("neg_lo", 0, count), context.take_bits("neg_hi", 0, count)
    low, high = (
        [_half(*one, kind, context) for one in zip(sources, chosen, negated, strict=False)]
        for chosen, negated in zip(choices, signs, strict=True)
    )
    if name == "v_pk_mov_b32":  # each half of the result has a source of its own
        low, high = low[:1], low[1:]
    row = vector_rows(result).start

    def half_of_result(w: Waves, readers: Sequence[Reader]) -> Array:
        values = function(*[read(w) for read in readers])
        return kind.to_bits(flushed(values) if w.flushes and kind is TYPES["f32"] else values)

    def compute(w: Waves) -> None:
        first, second = half_of_result(w, low), half_of_result(w, high)
        if kind.bits == 16:
            w.write(row, first | second << 16, w.lanes)
        else:
            second = second.copy() if name == "v_pk_mov_b32" else second
            w.write(row, first, w.lanes)
            w.write(row + 1, second, w.lanes)

    return compute


def _half(operand: Operand, is_high: int, is_negated: int, kind: Type, context: Context) -> Reader:
    part = "WORD_1" if is_high and kind.bits == 16 else "DWORD"
    if is_high and kind.bits == 32:
        runs = tuple(run._replace(first=run.first + 1) for run in operand.registers)
        operand = Operand(operand.text if runs else "0", runs)
    read = typed_reader(operand, kind, context, part)
    if is_negated and not kind.is_float:
        raise Unsupported("a negated whole number")
    return (lambda w: -read(w)) if is_negated else read


def bind_mixed(operation: Operation, context: Context) -> Compute:
    """`op_sel_hi` says which sources are F16, and `op_sel` which half of each."""
    name, (result, *sources) = operation
    choices = zip(
        context.take_bits("op_sel_hi", 0, 3), context.take_bits("op_sel", 0, 3), strict=True
    )
    readers = [
        typed_reader(
            one, TYPES["f16" if is_half else "f32"], context, f"WORD_{half}" if is_half else "DWORD"
        )
        for one, (is_half, half) in zip(sources, choices, strict=True)
    ]
    kind, write = TYPES[name[-3:]], bits_writer(result, 32)
    function = clamped(fused, kind) if context.take_flag("clamp") else fused
    if kind.bits == 16:
        part = "WORD_1" if "mixhi" in name else "WORD_0"
        write = into_a_part(write, bits_reader(result, kind, context), part, "UNUSED_PRESERVE")

    def compute(w: Waves) -> None:
        values = function(*[read(w).astype(F32) for read in readers]).astype(F32)
        write(w, kind.to_bits(flushed(values) if w.flushes else values).astype(U32), w.lanes)

    return compute
