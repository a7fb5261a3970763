"""The work of cuFFT's transforms, and the work area that a plan holds."""

from __future__ import annotations

from collections.abc import Iterable
from math import ceil, log2, prod

from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Effort, Work
from gpufake.symbolic.sizes import Shape, Size, estimate

#: The longest transform that is taken to run in shared memory, in one kernel.
ONE_KERNEL_BYTES = 128 << 10
#: A longer one is split into factors of up to this many bits, with a kernel for each.
_BITS_IN_PASS = 11
#: cuFFT has kernels for prime factors up to this, and uses Bluestein's algorithm past it.
_LARGEST_RADIX = 127
#: Stands for a symbolic length of which nothing is known.
_TYPICAL_LENGTH = 1 << 16
#: Limits on lengths that need no work area. Each lies between two lengths that were measured.
_LONGEST_IN_ONE_KERNEL = 16384
_LONGEST_BLUESTEIN_IN_ONE_KERNEL = 4096
_LONGEST_STRIDED_DOUBLE = 512
_SHORT_REAL = 260


def transform_effort(signal: TensorMeta, spectrum: TensorMeta, axes: Iterable[int]) -> Effort:
    """In either direction. The `signal` is the real side, if there is one."""
    per_point, kernels, sweeps = 0.0, 0, 0
    for axis in axes:
        length = max(estimate(signal.shape[axis]) or _TYPICAL_LENGTH, 1)
        # Bluestein's algorithm is a convolution: two transforms of at least twice the length.
        transforms, run = (1, length) if is_smooth(length) else (2, padded_length(2 * length - 1))
        per_point += 5 * log2(run) * transforms * run / length
        if run * spectrum.dtype.itemsize <= ONE_KERNEL_BYTES:
            kernels, sweeps = kernels + 1, sweeps + 1
        else:
            passes = transforms * ceil(log2(run) / _BITS_IN_PASS)
            kernels, sweeps = kernels + passes, sweeps + round(passes * run / length)
    return Effort(
        round(per_point / 2 if signal.dtype.kind == "f" else per_point) * signal.size,
        signal.nbytes + (2 * max(sweeps, 1) - 1) * spectrum.nbytes,
        Work("fft", (kernels,)),
    )


def is_smooth(length: int, largest_factor: int = _LARGEST_RADIX) -> bool:
    for factor in range(2, largest_factor + 1):
        while length % factor == 0:
            length //= factor
    return length == 1


def padded_length(least: int) -> int:
    """The next length whose only prime factors are 2, 3 and 5."""
    powers = range(least.bit_length())
    odd_parts = (int(3**threes * 5**fives) for threes in powers for fives in powers)
    return min(odd << ((least - 1) // odd).bit_length() for odd in odd_parts)


def work_area_bytes(lengths: Shape, batch: Size, complex_itemsize: int, *, is_real: bool) -> Size:
    """An estimate, fitted to an H100: cuFFT's figure varies with its version and the GPU."""
    points = prod(lengths)
    known = [length for length in lengths if type(length) is int]
    if len(known) < len(lengths):
        return batch * (points // 2 if is_real else points) * complex_itemsize
    *outer, last = known
    rows = prod(outer)
    if is_real:
        row, need = last // 2 + 1, _real_work(last, complex_itemsize, is_alone=not outer)
    else:
        row, need = last, _complex_work(last)
    need *= rows
    for length in outer:
        work = _complex_work(length)
        if complex_itemsize == 16 and length > _LONGEST_STRIDED_DOUBLE and is_smooth(length):
            work = length
        need = max(need, work * (rows // length) * row)
    return batch * need * complex_itemsize


def _complex_work(length: int) -> int:
    """Complex elements for one transform: a second buffer, or Bluestein's two padded ones."""
    if is_smooth(length):
        return length if length > _LONGEST_IN_ONE_KERNEL else 0
    return 2 * padded_length(2 * length - 1) if length > _LONGEST_BLUESTEIN_IN_ONE_KERNEL else 0


def _real_work(length: int, complex_itemsize: int, *, is_alone: bool) -> int:
    """With no kernel of its own, real data is transformed as complex: in pairs if it can be."""
    if length <= _SHORT_REAL and is_smooth(length):
        return 0
    if length * complex_itemsize <= ONE_KERNEL_BYTES and is_smooth(length, 5):
        return 0
    packed = length if length % 2 else length // 2
    staging = packed if is_alone or not length % 2 else 2 * packed
    return staging if is_smooth(packed) else staging + _complex_work(packed)
