"""Blocks per SM on NVIDIA GPUs, as CUDA's occupancy calculator gives them."""

from math import ceil

from kernel_usage.model.gpus import NvidiaGpu, round_up
from kernel_usage.model.words import plural

WARP = 32
MOST_REGISTERS = 255
MOST_THREADS = 1024
_PARTITIONS = 4
_REGISTERS_PER_PARTITION = 16384
_REGISTER_GRANULE = 256


def warps_in_block(block_size: int) -> int:
    """A warp that is only partly used still takes a whole slot."""
    return ceil(block_size / WARP)


def block_limits(gpu: NvidiaGpu, registers: int, shared: int, block_size: int) -> dict[str, int]:
    """The blocks per SM that each resource would allow by itself."""
    warps = warps_in_block(block_size)
    found = {"blocks": gpu.max_blocks, "warps": gpu.max_warps // warps}
    if registers:
        per_warp = round_up(registers * WARP, _REGISTER_GRANULE)
        found["registers"] = _PARTITIONS * (_REGISTERS_PER_PARTITION // per_warp) // warps
    if per_block := round_up(shared + gpu.shared_reserved_per_block, gpu.shared_granule):
        found["shared_memory"] = gpu.shared_memory // per_block
    return found


def blocks_per_sm(gpu: NvidiaGpu, registers: int, shared: int, block_size: int) -> int:
    """The blocks that one SM holds at a time."""
    return min(block_limits(gpu, registers, shared, block_size).values())


def best_block_size(gpu: NvidiaGpu, registers: int, shared: int) -> int:
    """The largest of the sizes that keep the most threads resident."""
    sizes = range(MOST_THREADS, 0, -WARP)
    return max(sizes, key=lambda size: size * blocks_per_sm(gpu, registers, shared, size))


def way_to_next_block(gpu: NvidiaGpu, registers: int, shared: int, block_size: int) -> str | None:
    """What must go for one more block on an SM; None if the SM is full of warps already."""
    found = block_limits(gpu, registers, shared, block_size)
    wanted = min(found.values()) + 1
    if min(found["blocks"], found["warps"]) < wanted:
        is_full = (wanted - 1) * warps_in_block(block_size) == gpu.max_warps
        return None if is_full else "change the block size"
    fewer = next(
        n for n in range(registers + 1) if _fits(gpu, registers - n, 0, block_size, wanted)
    )
    share = gpu.shared_memory // wanted // gpu.shared_granule * gpu.shared_granule
    less = max(0, shared - (share - gpu.shared_reserved_per_block))
    cuts = [f"{plural(fewer, 'register')} fewer"] if fewer else []
    cuts += [f"{less:,} B less shared memory"] if less else []
    reached = blocks_per_sm(gpu, registers - fewer, shared - less, block_size)
    return f"{' and '.join(cuts)} gives {plural(reached, 'block')}"


def _fits(gpu: NvidiaGpu, registers: int, shared: int, block_size: int, blocks: int) -> bool:
    return blocks_per_sm(gpu, registers, shared, block_size) >= blocks
