"""How many blocks of a kernel a multiprocessor holds at once."""

from __future__ import annotations

from dataclasses import dataclass

from gpufake.machine.profiles import GpuProfile

_WARP = 32
_MOST_THREADS = 1024
_REGISTERS = 65536
#: A warp's registers come in units of this many, all from one part of the multiprocessor.
_REGISTER_UNIT = 256
_PARTS = 4
#: The compute capabilities whose multiprocessors hold fewer than 32 blocks.
_RESIDENT_BLOCKS = {
    **dict.fromkeys([(7, 5), (8, 6), (8, 7)], 16),
    **dict.fromkeys([(8, 9), (10, 1), (11, 0), (12, 0), (12, 1)], 24),
}
#: The KiB that shared memory can take from the L1 cache, besides all that the GPU allows.
_CARVEOUTS = (0, 8, 16, 32, 64, 100, 132, 164, 196)


@dataclass(frozen=True)
class Needs:
    """What a kernel takes. Zero sets no limit."""

    registers: int = 0
    barriers: int = 0
    #: Static and dynamic together.
    shared_bytes: int = 0
    #: The percentage of shared memory that it prefers, or -1.
    carveout: int = -1


def resident_blocks(profile: GpuProfile) -> int:
    return _RESIDENT_BLOCKS.get(profile.compute_capability, 32)


def reserved_shared_bytes(profile: GpuProfile) -> int:
    """What the driver takes in each block."""
    return 1024 if profile.compute_capability >= (8, 0) else 0


def most_threads(registers: int) -> int:
    """In one block."""
    return min(_resident_warps(registers, _PARTS) * _WARP, _MOST_THREADS)


def active_blocks(profile: GpuProfile, needs: Needs, threads: int) -> int:
    if threads > most_threads(needs.registers):
        return 0
    capability, warps = profile.compute_capability, -(-threads // _WARP)
    counts = [
        resident_blocks(profile),
        profile.max_threads_per_multiprocessor // _WARP // warps,
        _resident_warps(needs.registers, 2 if capability == (6, 0) else _PARTS) // warps,
    ]
    if needs.barriers and capability >= (9, 0):
        for_each_block = 2 if capability in ((9, 0), (10, 0)) else 1
        counts.append(for_each_block * resident_blocks(profile) // needs.barriers)
    unit = 128 if capability >= (8, 0) else 256
    if shared := _rounded_up(needs.shared_bytes + reserved_shared_bytes(profile), unit):
        counts.append(_shared_capacity(profile, needs.carveout, shared) // shared)
    return min(counts)


def best_block(profile: GpuProfile, needs: Needs, limit: int) -> tuple[int, int]:
    """The fewest blocks that fill the GPU, and the largest block that keeps most threads on it."""
    sizes = [min(size, limit) for size in range(_rounded_up(limit, _WARP), 0, -_WARP)]
    size = max(sizes, key=lambda threads: threads * active_blocks(profile, needs, threads))
    blocks = active_blocks(profile, needs, size)
    return blocks * profile.multiprocessors, size if blocks else 0


def _resident_warps(registers: int, parts: int) -> int:
    return _REGISTERS // parts // _rounded_up(max(registers, 1) * _WARP, _REGISTER_UNIT) * parts


def _shared_capacity(profile: GpuProfile, carveout: int, for_one_block: int) -> int:
    most, capability = profile.shared_memory_per_multiprocessor, profile.compute_capability
    if carveout < 0 or capability < (7, 0):
        return most
    wanted = max(most * carveout // 100, for_one_block, (32 << 10) * (capability == (7, 5)))
    return min([most, *(kib << 10 for kib in _CARVEOUTS if kib << 10 >= wanted)])


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
