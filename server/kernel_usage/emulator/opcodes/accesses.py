"""Loads, stores and atomics: the guides' SMEM, DS, MUBUF, FLAT, GLOBAL and SCRATCH.

Each family has its own way to an address. What is then moved, and how it lies in the registers, is
the same for all.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kernel_usage.emulator.faults import Site, Unsupported
from kernel_usage.emulator.formats import (
    F16,
    I32,
    I64,
    TYPES,
    U8,
    U16,
    U32,
    Array,
    from_bfloat,
    to_bfloat,
)
from kernel_usage.emulator.opcodes.arithmetic import greatest, least
from kernel_usage.emulator.operands import Context, Reader, bits_reader, scalar_column, vector_rows
from kernel_usage.emulator.ports import Piece, Ports
from kernel_usage.emulator.waves import LANES, M0, Waves
from kernel_usage.isa.accesses import size_of
from kernel_usage.isa.hazards.counters import LDS, SCALAR, VECTOR
from kernel_usage.isa.operands import Operand, Operation

Run = Callable[[Waves, Ports], None]
Locate = Callable[[Waves, Ports, int], list[Piece]]  # for an access of so many bytes
Change = Callable[[Array, Array], Array]

_LANE = np.arange(LANES)
_CACHE_HINTS = ("glc", "slc", "scc", "sc0", "sc1", "nt", "nv")
_IS_SIGNED = re.compile(r"_(sbyte|sshort|i8|i16)")
_PLAIN = re.compile(
    r"(load|store|read|write)(_lds|2|2st64)?_([us]?(byte|short)|dword(x[234])?|[biu]\d+)(_d16(_hi)?)?"
)
_ADDS_THE_LANE = 1 << 23  # in a descriptor's last word. The one that leads to scratch has it.
# From what was there and the operand to what is there next. Each works on the type after its name.
_ATOMICS: dict[str, Callable[..., Array]] = {
    "add": np.add, "sub": np.subtract, "rsub": lambda old, a: a - old,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "min": lambda old, a: least(old, a) if old.dtype.kind == "f" else np.minimum(old, a),
    "max": lambda old, a: greatest(old, a) if old.dtype.kind == "f" else np.maximum(old, a),
    "inc": lambda old, a: np.where(old >= a, 0, old + 1),
    "dec": lambda old, a: np.where((old == 0) | (old > a), a, old - 1),
    "swap": lambda old, a: a, "wrxchg": lambda old, a: a,
    "cmpswap": lambda old, a: np.where(old == a[:, 1:], a[:, :1], old),
    "cmpst": lambda old, a: np.where(old == a[:, :1], a[:, 1:], old),
}  # fmt: skip
_ATOMIC_NAME = re.compile(
    r"(?:atomic_)?(?:pk_)?([su](?=m))?([a-z]+)(?:_rtn)?(?:_x2|_(b?f|[biu])(\d+))?"
)


def bind_access(operation: Operation, site: Site, context: Context) -> Run:
    """`operation` has no modifiers among its operands."""
    name, operands = operation
    family, _, action = name.partition("_")
    context.take_flag(*_CACHE_HINTS)
    if family == "s":
        return _scalar_load(name, operands, site, context)
    if family == "ds":
        return _of_lds(name, operands, site, context)
    size = size_of(name)
    if site.fills_lds:
        context.take_flag("lds")
        places = operands[-3:] if family == "buffer" else operands[-2:]
        offset = context.take_number("offset")
        return _into_lds(_locator(family, places, offset, site, context), offset, size, site)
    is_load = action.startswith("load")
    # Only a buffer instruction has its data first, and returns an atomic's result there.
    if is_load or family == "buffer":
        result, data, places = operands[0], operands[0], operands[1:]
    else:
        result, (address, data, *rest) = operands[0], operands[site.is_load :]
        places = (address, *rest)
    locate = _locator(family, places, context.take_number("offset"), site, context)
    counter = None if family == "flat" else VECTOR
    if action.startswith("atomic"):
        return _atomic(locate, action, size, [data], result, counter, site)
    if not _PLAIN.fullmatch(action):
        raise Unsupported("that opcode")
    if is_load:
        return _load([locate], size, _into_registers(name, result, size), counter, site)
    return _store([(locate, _from_registers(name, data, size))], size, counter, site)


def _issue(ports: Ports, site: Site, counter: str | None, pieces: Sequence[Piece]) -> None:
    """A flat access is sure to be counted only where it turns out to lead."""
    is_in_lds = any(piece.pattern for piece in pieces)
    ports.waits.issue(site, counter or (LDS if is_in_lds else VECTOR))


def _load(
    locators: Sequence[Locate],
    size: int,
    deliver: Callable[[Waves, Array], None],
    counter: str | None,
    site: Site,
) -> Run:
    def run(w: Waves, ports: Ports) -> None:
        located = [locate(w, ports, size) for locate in locators]
        _issue(ports, site, counter, located[0])
        values = [ports.load(site, pieces, (len(w.numbers), LANES, size)) for pieces in located]
        deliver(w, np.concatenate(values, axis=-1) if values[1:] else values[0])

    return run


def _store(
    parts: Sequence[tuple[Locate, Reader]], size: int, counter: str | None, site: Site
) -> Run:
    def run(w: Waves, ports: Ports) -> None:
        located = [locate(w, ports, size) for locate, _ in parts]
        _issue(ports, site, counter, located[0])
        for pieces, (_, read) in zip(located, parts, strict=True):
            ports.store(site, pieces, read(w))

    return run


def _atomic(
    locate: Locate,
    action: str,
    size: int,
    data: Sequence[Operand],
    result: Operand,
    counter: str | None,
    site: Site,
) -> Run:
    change = _change_of(action, size)
    readers = [_from_registers("", one, 4 * one.registers[0].size) for one in data]
    deliver = _into_registers("", result, size) if site.is_load else None

    def run(w: Waves, ports: Ports) -> None:
        pieces = locate(w, ports, size)
        _issue(ports, site, counter, pieces)
        operands = np.concatenate([read(w) for read in readers], axis=-1)
        found = ports.update(site, pieces, change, operands)
        if deliver:
            deliver(w, found[..., :size])

    return run


def _change_of(action: str, size: int) -> Change:
    found = _ATOMIC_NAME.fullmatch(action)
    if found is None or found[2] not in _ATOMICS:
        raise Unsupported("that opcode")
    function, letters = _ATOMICS[found[2]], found[3] or {"s": "i"}.get(found[1], "u")
    if letters == "bf":

        def on_bfloats(old: Array, operand: Array) -> Array:
            halves = (from_bfloat(one.view(U16).astype(U32)) for one in (old, operand))
            return to_bfloat(function(*halves)).astype(U16).view(U8)

        return on_bfloats
    dtype = F16 if found[4] == "16" else TYPES[f"{letters}{8 * size}"].dtype
    return lambda old, operand: (
        function(old.view(dtype), operand.view(dtype)).astype(dtype).view(U8)
    )


def _into_registers(name: str, operand: Operand, size: int) -> Callable[[Waves, Array], None]:
    first = vector_rows(operand).start
    narrow = f"{'i' if _IS_SIGNED.search(name) else 'u'}{min(size, 2)}"

    def whole(w: Waves, values: Array) -> None:
        words = values.view(U32).transpose(2, 0, 1)
        w.write(slice(first, first + len(words)), words, w.lanes)

    def extended(w: Waves, values: Array) -> None:
        word: Array = values.view(narrow)[..., 0].astype(I32).view(U32)
        # With ECC, as all these GPUs have, a load into one half clears the other.
        if "_d16" in name:
            word = word << 16 if name.endswith("_hi") else word & 0xFFFF
        w.write(first, word, w.lanes)

    return whole if size >= 4 else extended


def _from_registers(name: str, operand: Operand, size: int) -> Reader:
    first, start = vector_rows(operand).start, 2 * name.endswith("_hi")
    rows = slice(first, first + -(-size // 4))
    return lambda w: np.stack([*w.v[rows, w.on]], axis=-1).view(U8)[..., start : start + size]


def _into_lds(locate: Locate, offset: int, size: int, site: Site) -> Run:
    """The lanes fill a row from M0 on. One that is past its buffer's end writes zeros."""
    if size < 4:
        raise Unsupported("a narrow load into LDS")
    row = (_LANE * (16 if size == 12 else size) + offset).astype(U32)

    def run(w: Waves, ports: Ports) -> None:
        ports.waits.issue(site, VECTOR)
        values = ports.load(site, locate(w, ports, size), (len(w.numbers), LANES, size))
        addresses = (w.s[w.on, M0 : M0 + 1] & 0x3_FFFF) + row
        ports.store(site, ports.in_lds(site, addresses, w.lanes, size), values)

    return run


def _scalar_load(name: str, operands: Sequence[Operand], site: Site, context: Context) -> Run:
    if not re.fullmatch(r"s_load_dword(x\d+)?", name):
        raise Unsupported("that opcode")
    result, base, offset = operands
    first, count = scalar_column(result), result.registers[0].size
    read_base = bits_reader(base, TYPES["u64"], context)
    read_offset = bits_reader(offset, TYPES["u32" if offset.registers else "u64"], context)
    more = context.take_number("offset")

    def run(w: Waves, ports: Ports) -> None:
        ports.waits.issue(site, SCALAR)
        addresses = (read_base(w) + read_offset(w)).view(I64) + more & ~3
        values = ports.load(
            site, ports.in_memory(site, addresses, None, 4 * count), (len(addresses), 1, 4 * count)
        )
        w.s[w.on, first : first + count] = values.view(U32)[:, 0]

    return run


def _of_lds(name: str, operands: Sequence[Operand], site: Site, context: Context) -> Run:
    action, size = name.removeprefix("ds_"), size_of(name)
    result, (address, *data) = operands[0], operands[site.is_load :]
    read = bits_reader(address, TYPES["u32"], context)

    def locate(offset: int, w: Waves, ports: Ports, size: int) -> list[Piece]:
        return ports.in_lds(site, read(w) + U32(offset), w.lanes, size)

    offsets = [context.take_number("offset")]
    if action.startswith(("read2", "write2")):
        unit = size * (64 if "st64" in action else 1)
        offsets = [context.take_number(f"offset{n}") * unit for n in (0, 1)]
    locators = [partial(locate, offset) for offset in offsets]
    if found := re.fullmatch(r"read_b64_tr_b(8|16)", action):
        deliver = _into_registers(name, result, size)
        item = int(found[1]) // 8
        return _load(
            locators, size, lambda w, values: deliver(w, _transposed(values, item)), LDS, site
        )
    if not _PLAIN.fullmatch(action):
        return _atomic(locators[0], action, size, data, result, LDS, site)
    if action.startswith("read"):
        return _load(locators, size, _into_registers(name, result, size), LDS, site)
    readers = [_from_registers(name, one, size) for one in data]
    return _store([*zip(locators, readers, strict=True)], size, LDS, site)


def _transposed(values: Array, item: int) -> Array:
    """Each 16 lanes have read a matrix of 16 columns, row by row. Each lane gets one column."""
    matrices = values.view(f"u{item}").reshape(len(values), 4, -1, 16)
    return np.ascontiguousarray(matrices.swapaxes(2, 3)).view(U8).reshape(values.shape)


def _locator(
    family: str, places: Sequence[Operand], offset: int, site: Site, context: Context
) -> Locate:
    if family == "buffer":
        return _in_a_buffer(places, offset, site, context)
    if family == "scratch":
        lane_part, wave_part = (bits_reader(one, TYPES["u32"], context) for one in places)
        added = U32(offset & 0xFFFF_FFFF)
        return lambda w, ports, size: ports.in_scratch(
            site, lane_part(w) + wave_part(w) + added, w.lanes, size
        )
    has_base = bool(places[1:] and places[1].registers)
    own = bits_reader(places[0], TYPES["u32" if has_base else "u64"], context)
    base = bits_reader(places[1], TYPES["u64"], context) if has_base else None

    def locate(w: Waves, ports: Ports, size: int) -> list[Piece]:
        addresses = (base(w).view(I64) + offset) + own(w) if base else own(w).view(I64) + offset
        return (ports.anywhere if family == "flat" else ports.in_memory)(
            site, addresses, w.lanes, size
        )

    return locate


def _in_a_buffer(places: Sequence[Operand], offset: int, site: Site, context: Context) -> Locate:
    """A dword past the buffer's end reads as 0 and is not stored. CK relies on that.

    The scalar offset counts in that check, as was measured on gfx950: ROCm/rocm-systems 10928.
    """
    address, descriptor, scalar = places
    has_offset = context.take_flag("offen")
    own = bits_reader(address if has_offset else Operand("0", ()), TYPES["u32"], context)
    shared, first = bits_reader(scalar, TYPES["u32"], context), scalar_column(descriptor)

    def locate(w: Waves, ports: Ports, size: int) -> list[Piece]:
        words, offsets = w.s[w.on, first : first + 4], own(w) + U32(offset)
        if words[0, 3] & _ADDS_THE_LANE:  # the scalar offset is that of the whole wave
            return ports.in_scratch(site, offsets + shared(w) // LANES, w.lanes, size)
        if words[:, 1].max() >> 31:
            raise Unsupported("a swizzled buffer")
        base = (w.pairs[w.on, first // 2 : first // 2 + 1] & (1 << 48) - 1).view(I64) + shared(w)
        room = words[:, 2:3].astype(I64) - shared(w)
        offsets = np.broadcast_to(offsets, (len(words), LANES)).astype(I64)
        addresses, fits = base + offsets, offsets <= room - size
        if fits.all():
            return ports.in_memory(site, addresses, w.lanes, size)
        step = size
        if size > 4 and "atomic" not in site.place.text and (~fits & (offsets < room)).any():
            step = 4
        pieces = []
        for start in range(0, size, step):
            lanes = offsets <= room - start - step
            lanes = lanes if w.lanes is None else lanes & w.lanes
            found = ports.in_memory(site, addresses + start, lanes, step)
            pieces += [piece._replace(start=start) for piece in found]
        return pieces

    return locate
