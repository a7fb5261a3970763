"""The launches that CUDA's driver refuses for their size."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Final, NamedTuple

from gpufake.machine.kernels.modules import MAX_THREADS, Function, Usage
from gpufake.machine.kernels.occupancy import most_threads
from gpufake.symbolic.sizes import Size, expect

#: What a block may have, unless the program has raised the kernel's limit.
DEFAULT_SHARED_BYTES: Final = 48 << 10
INVALID_VALUE: Final = 1
OUT_OF_RESOURCES: Final = 701
LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)


class Refusal(NamedTuple):
    status: int
    reason: str


def most_threads_of(function: Function | None, usage: Usage | None) -> int:
    declared = (function and function.kernel.max_threads) or MAX_THREADS
    return min(declared, most_threads(usage.registers)) if usage else declared


def refusal(
    function: Function | None,
    grid: Sequence[Size],
    block: Sequence[Size],
    shared_bytes: Size,
    *,
    usage: Usage | None,
    most_shared_bytes: int | None = None,
) -> Refusal | None:
    """`most_shared_bytes` is the limit that the program has set, if it has."""
    for name, sizes, largest in ("grid", grid, LARGEST_GRID), ("block", block, _LARGEST_BLOCK):
        if not all(
            expect(size > 0) and expect(size <= most)
            for size, most in zip(sizes, largest, strict=False)
        ):
            return Refusal(INVALID_VALUE, f"The {name} {tuple(sizes)} must be within {largest}.")
    threads = prod(block)
    if not expect(threads <= (most := most_threads_of(function, None))):
        return Refusal(INVALID_VALUE, f"A block of {threads} threads is over the limit of {most}.")
    if most_shared_bytes is None:
        most_shared_bytes = DEFAULT_SHARED_BYTES - (function.kernel.shared_bytes if function else 0)
    if not (expect(shared_bytes >= 0) and expect(shared_bytes <= most_shared_bytes)):
        asked = f"{shared_bytes} bytes of dynamic shared memory"
        return Refusal(INVALID_VALUE, f"{asked} are over the limit of {most_shared_bytes}.")
    if not expect(threads <= (most := most_threads_of(function, usage))):
        return Refusal(OUT_OF_RESOURCES, f"The kernel's registers allow {most} threads a block.")
    return None
