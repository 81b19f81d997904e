"""Binds a rule to an instruction's operands, with the modifiers of its sources and result."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kernel_usage.emulator.faults import Unsupported
from kernel_usage.emulator.formats import I32, I64, TYPES, U32, U64, Array, Type, flushed
from kernel_usage.emulator.opcodes.between_lanes import Shuffle, dpp_of
from kernel_usage.emulator.opcodes.rules import Function, Rule
from kernel_usage.emulator.operands import (
    Context,
    Reader,
    Writer,
    bits_reader,
    bits_writer,
    scalar_writer,
)
from kernel_usage.emulator.waves import EXEC, LANES, SCC, Waves, bits_of, lanes_of
from kernel_usage.isa.effects import reads_its_result
from kernel_usage.isa.operands import Operand, Operation, parse_operations

Compute = Callable[[Waves], None]

_SIGNED = re.compile(r"(?P<neg>-(?=[|a-z])|neg\()?(?P<abs>\||abs\()?(?P<sext>sext\()?(.*?)[|)]*")
_PARTS = {f"BYTE_{n}": (8 * n, 8) for n in range(4)} | {"WORD_0": (0, 16), "WORD_1": (16, 16)}
# Other results of 16 bits clear the upper half. LLVM lists them in zeroesHigh16BitsOfDest.
_KEEPS_THE_OTHER_HALF = re.compile(
    r"v_((mad|fma|div_fixup|min3|max3|med3)_[fiu]16|(add|sub)_i16|cvt_pk_(fp8|bf8)_f32)$"
)
_MAKES_A_BYTE = re.compile(r"v_cvt_sr_(fp8|bf8)_f32$")
_FACTORS = {("mul", "1"): 1, ("mul", "2"): 2, ("mul", "4"): 4, ("div", "1"): 1, ("div", "2"): 0.5}
_EXEC = parse_operations("_ exec")[0].operands[0]
_IMPLICIT = {"scc": parse_operations("_ scc")[0].operands[0], "exec": _EXEC}
_BITS_OF = {"scc": TYPES["u32"], "exec": TYPES["u64"], "mask": TYPES["u64"]}


def bind(rule: Rule, operation: Operation, context: Context) -> Compute:
    """`operation` has a plain mnemonic, and no modifiers among its operands."""
    name, operands = operation
    count = sum(kind not in _IMPLICIT for kind in rule.results)
    results, sources = list(operands[:count]), list(operands[count:])
    if name[0] == "v" and reads_its_result(name):
        sources.append(results[0])
    kinds = rule.sources if rule.is_exact else rule.sources[: len(sources)]
    if len(results) < count or sum(kind not in (*_IMPLICIT, "old") for kind in kinds) != len(
        sources
    ):
        raise Unsupported("that number of operands")
    halves = context.take_bits("op_sel", 0, len(sources) + 1)
    shuffle = dpp_of(context)
    readers = _readers(kinds, sources, results, rule, halves, shuffle, context)
    function = _with_output_modifiers(rule, context)
    writers = [
        _writer(kind, _IMPLICIT.get(kind) or results[place], name, halves[len(sources) :], context)
        for place, kind in enumerate(rule.results)
    ]
    if name.startswith("v_cmpx_"):
        writers.append(_writer("mask", _EXEC, name, [], context))
        function = partial(_twice, function)
    return _computing(function, readers, writers, shuffle)


def _computing(
    function: Function,
    readers: Sequence[Reader],
    writers: Sequence[Writer],
    shuffle: Shuffle | None,
) -> Compute:
    write = writers[0]

    def with_one_result(w: Waves) -> None:
        write(w, function(*[read(w) for read in readers]), w.lanes)

    def with_any_results(w: Waves) -> None:
        lanes = shuffle.written_lanes(w) if shuffle else w.lanes
        results = function(*[read(w) for read in readers])
        for one, values in zip(writers, results if writers[1:] else [results], strict=True):
            one(w, values, lanes)

    return with_any_results if shuffle or writers[1:] else with_one_result


def _twice(function: Function, *sources: Array) -> list[Array]:
    return [function(*sources)] * 2


def _readers(
    kinds: Sequence[str],
    sources: Sequence[Operand],
    results: Sequence[Operand],
    rule: Rule,
    halves: Sequence[int],
    shuffle: Shuffle | None,
    context: Context,
) -> list[Reader]:
    readers, written = [], iter(enumerate(sources))
    for kind in kinds:
        if kind == "old":
            readers.append(typed_reader(results[0], TYPES[rule.results[0]], context))
        elif kind in _IMPLICIT:
            readers.append(bits_reader(_IMPLICIT[kind], _BITS_OF[kind], context))
        elif kind == "mask":
            readers.append(_then(bits_reader(next(written)[1], TYPES["u64"], context), lanes_of))
        else:
            place, operand = next(written)
            part = context.modifiers.pop(f"src{place}_sel", "WORD_1" if halves[place] else "DWORD")
            own_shuffle = None if place else shuffle
            readers.append(typed_reader(operand, TYPES[kind], context, part, own_shuffle))
    return readers


def typed_reader(
    operand: Operand,
    kind: Type,
    context: Context,
    part: str = "DWORD",
    shuffle: Shuffle | None = None,
) -> Reader:
    """For an operand such as `v1`, `-|v1|` or `sext(v1)`, of which it reads one `part`."""
    found = _SIGNED.fullmatch(operand.text)
    assert found is not None
    plain = bits_reader(operand._replace(text=found[4]), kind, context)
    read = partial(shuffle.read, plain) if shuffle else plain
    if part != "DWORD":
        start, bits = _part(part)
        if found["sext"]:
            read = _then(
                read, lambda raw: ((raw << 32 - start - bits).view(I32) >> 32 - bits).view(U32)
            )
        else:
            read = _then(read, lambda raw: raw >> start & (1 << bits) - 1)
    sign = (U64 if kind.bits == 64 else U32)(1 << kind.bits - 1)
    if found["abs"]:
        read = _then(read, lambda raw: raw & ~sign)
    if found["neg"]:
        read = _then(read, lambda raw: raw ^ sign)
    if kind is TYPES["f32"]:
        return lambda w: flushed(kind.from_bits(read(w))) if w.flushes else kind.from_bits(read(w))
    return read if kind in (TYPES["u32"], TYPES["u64"]) else _then(read, kind.from_bits)


def _then(read: Reader, change: Callable[[Array], Array]) -> Reader:
    return lambda w: change(read(w))


def _part(name: str) -> tuple[int, int]:
    if name not in _PARTS:
        raise Unsupported(f"the selection {name}")
    return _PARTS[name]


def _with_output_modifiers(rule: Rule, context: Context) -> Function:
    function, kind = rule.function, TYPES.get(rule.results[0])
    if kind is None or rule.results[1:]:
        return function
    for (name, setting), factor in _FACTORS.items():
        if kind.is_float and context.modifiers.get(name) == setting:
            del context.modifiers[name]
            function = partial(_scaled, function, factor)
    return clamped(function, kind) if context.take_flag("clamp") else function


def _scaled(function: Function, factor: float, *sources: Array) -> Array:
    result: Array = function(*sources) * factor
    return result


def clamped(function: Function, kind: Type) -> Function:
    """A float is kept within 0 and 1, and a whole number within its type."""
    if kind.is_float:
        return lambda *sources: np.fmin(np.fmax(function(*sources), 0), 1)
    if kind.bits == 64:
        raise Unsupported("clamp on 64 bits")
    limits = np.iinfo(np.dtype(kind.dtype).name)
    return lambda *sources: np.clip(
        function(*[source.astype(I64) for source in sources]), limits.min, limits.max
    )


def _writer(
    kind_name: str, operand: Operand, name: str, halves: Sequence[int], context: Context
) -> Writer:
    if kind_name == "mask":
        return partial(_write_mask, bits_writer(operand, 64))
    if kind_name in _IMPLICIT:
        return scalar_writer(SCC, 32) if kind_name == "scc" else scalar_writer(EXEC, 64)
    kind = TYPES[kind_name]
    write = bits_writer(operand, kind.bits)
    part, unused = (
        context.modifiers.pop("dst_sel", "DWORD"),
        context.modifiers.pop("dst_unused", ""),
    )
    if _MAKES_A_BYTE.match(name):
        byte = context.take_number("byte_sel") + sum(bit << n for n, bit in enumerate(halves))
        part, unused = f"BYTE_{byte}", "UNUSED_PRESERVE"
    elif _KEEPS_THE_OTHER_HALF.match(name):
        part, unused = f"WORD_{halves[-1]}", "UNUSED_PRESERVE"
    elif any(halves):
        raise Unsupported("op_sel for its result")
    if part != "DWORD":
        write = into_a_part(write, bits_reader(operand, kind, context), part, unused)
    if kind is TYPES["f32"]:
        return lambda w, values, lanes: write(
            w, kind.to_bits(flushed(values) if w.flushes else values), lanes
        )
    return lambda w, values, lanes: write(w, kind.to_bits(values), lanes)


def into_a_part(write: Writer, read_old: Reader, part: str, unused: str) -> Writer:
    """The other bits are kept, cleared, or above the part filled with its sign."""
    start, bits = _part(part)
    mask = U32((1 << bits) - 1 << start)

    def write_part(w: Waves, values: Array, lanes: Array | None) -> None:
        placed: Array = values << start & mask
        if unused == "UNUSED_SEXT":
            placed = ((values << 32 - bits).view(I32) >> 32 - bits << start).view(U32)
        write(w, placed | read_old(w) & ~mask if unused == "UNUSED_PRESERVE" else placed, lanes)

    return write_part


def _write_mask(write: Writer, w: Waves, truths: Array, lanes: Array | None) -> None:
    """A lane that is switched off gets 0."""
    if lanes is not None:
        truths = truths & lanes
    write(w, bits_of(np.broadcast_to(truths, (len(w.numbers), LANES))), None)
