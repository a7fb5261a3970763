"""The temporaries of PyTorch's sorts and selections, and of CUB's radix sort beneath them."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call
from gpufake.rules.aten.checks import MAX_INT32, require
from gpufake.rules.aten.layout import is_permuted_dense, like
from gpufake.rules.aten.lines import LONGEST_SORTED_IN_PLACE

INDEX_BYTES = 8
#: A pass of CUB's sort counts 256 digits in each tile. These are its tiles, by the key's bytes.
_TILES = {1: 3456, 2: 5632, 4: 5376, 8: 4608}
_COUNTS_BYTES = 256 * 4
#: Lines this long are sorted one at a time, and this many lines as CUB's segments.
_SORTED_ALONE, _SORTED_AS_SEGMENTS = 1_000_000, 128
#: `topk` spreads lines over several blocks if they are at least this long, for up to so many lines.
_SPREAD_LINES = ((20, 20_000), (40, 10_000), (80, 8000), (199, 5000), (799, 3000), (4000, 800))
_SHORTEST_SPREAD = 400
_THREADS, _BLOCKS_RESIDENT = 256, 6


def radix_sort(count: int, key_bytes: int, value_bytes: int = INDEX_BYTES) -> int:
    """A second buffer for keys and values, unless one pass is enough, and each tile's counts."""
    tile = _TILES[key_bytes] * (1 if value_bytes else 2)
    if count <= tile:
        return 0
    second = count * (key_bytes + value_bytes) * (key_bytes > 1)
    return second + (-(-count // tile) + 2 * key_bytes) * _COUNTS_BYTES


def sort(tensor: TensorMeta, axis: int) -> tuple[int, ...]:
    """What is live at the peak, beside the sorted values and their indices."""
    if tensor.size <= 1:
        return ()
    length, key = tensor.shape[axis], tensor.dtype.itemsize
    require(
        length <= MAX_INT32, "The dimension being sorted can not have more than INT_MAX elements."
    )
    if length <= LONGEST_SORTED_IN_PLACE:
        return (length * INDEX_BYTES,)
    copies: tuple[int, ...] = ()
    if not (is_permuted_dense(tensor) and tensor.strides[axis] == key):
        copies = (tensor.nbytes,)
        if like(tensor).strides[axis] != key:
            copies += tensor.nbytes, tensor.size * INDEX_BYTES
    count = min(tensor.size, MAX_INT32 // length * length)
    indices = count * INDEX_BYTES
    if count == length or length >= _SORTED_ALONE:
        return *copies, length * INDEX_BYTES, radix_sort(length, key)
    if count // length < _SORTED_AS_SEGMENTS:
        # All are sorted as one, with the number of the line beside each index.
        return *copies, indices, indices, count * key, radix_sort(count, key)
    return *copies, indices, count * key + indices


def selection(call: Call, tensor: TensorMeta, length: int) -> tuple[int, ...]:
    """The counts of digits with which the blocks of `topk` narrow down the k-th value."""
    lines = tensor.size // max(length, 1)
    shortest = next((each for most, each in _SPREAD_LINES if lines <= most), _SHORTEST_SPREAD)
    if length < shortest or not lines:
        return ()
    threads = call.multiprocessors * _BLOCKS_RESIDENT * _THREADS
    each = min(max(-(-tensor.size // threads), 4), 64)
    blocks = lines * -(-length // (each * _THREADS))
    return blocks * (_COUNTS_BYTES // 2 + 8), lines * (_COUNTS_BYTES + 16 + tensor.dtype.itemsize)


def fullest(*stages: tuple[int, ...]) -> tuple[int, ...]:
    """Of temporaries that are taken one set after another, the set that makes the peak."""
    return max(stages, key=sum)
