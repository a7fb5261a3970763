"""The partial sums and the copies that the kernels of batch norm and layer norm take."""

from __future__ import annotations

from itertools import pairwise

from gpufake.meta.dtypes import BFLOAT16
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, dense
from gpufake.rules.aten.checks import MAX_INT32
from gpufake.rules.aten.layout import is_contiguous, like
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.aten.reduction_buffers import column_sums, partial_results

_WARP, _BLOCK_THREADS = 32, 512
#: Batch norm gives each thread so many rows, and shares them among so few to so many blocks.
_ROWS_FOR_THREAD, _FEWEST_BLOCKS, _MOST_BLOCKS = 16, 8, 128
#: Above this many rows, layer norm shares them among at most this many blocks.
_MOST_UNSHARED_ROWS, _MOST_SHARING_BLOCKS = 65_536, 32_768
#: A running mean, a sum of squares, and the count twice over.
_WELFORD_VALUES = 4


def has_channels_last_kernel(x: TensorMeta) -> bool:
    if x.c_contiguous and x.strides[1] == x.dtype.itemsize:
        return True
    return is_contiguous(x, "channels_last") or is_contiguous(x, "channels_last_3d")


def has_small_offsets(*operands: TensorMeta) -> bool:
    return all(max(x.size, x.extent[1] // x.dtype.itemsize) < MAX_INT32 for x in operands)


def batch_moments(call: Call, x: TensorMeta) -> tuple[int, ...]:
    """Layouts that have no kernel of their own go to `var_mean`."""
    if has_small_offsets(x):
        if x.c_contiguous and x.strides[1] != x.dtype.itemsize:
            return ()
        if has_channels_last_kernel(x):
            return _channel_sums(x, _WELFORD_VALUES)
    others, wide = (0, *range(2, x.ndim)), opmath_type(x.dtype)
    source = like(x, wide) if x.dtype is BFLOAT16 else x  # Only float16 is widened as it is read.
    sums = partial_results(call, source, others, _WELFORD_VALUES * wide.itemsize)
    return sums if source is x else (source.nbytes, *sums)


def batch_gradient_sums(grad: TensorMeta, x: TensorMeta) -> tuple[int, ...]:
    if has_channels_last_kernel(x) and has_channels_last_kernel(grad) and has_small_offsets(grad):
        return _channel_sums(x, 2)
    return flattened_copies(x, grad)


def flattened_copies(*operands: TensorMeta) -> tuple[int, ...]:
    return tuple(each.nbytes for each in operands if not _flattens_as_view(each))


def _flattens_as_view(x: TensorMeta) -> bool:
    """Into (batch, channels, all the rest)."""
    axes = [axis for axis in zip(x.shape[2:], x.strides[2:], strict=True) if axis[0] != 1]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))


def _channel_sums(x: TensorMeta, values: int) -> tuple[int, ...]:
    if x.is_empty:
        return ()
    channels = x.shape[1]
    threads = -(-(x.size // channels) // _ROWS_FOR_THREAD)
    height = min(_power_within(threads), _BLOCK_THREADS // min(_power_within(channels), _WARP))
    blocks = min(-(-threads // height), _MOST_BLOCKS)
    if blocks < _FEWEST_BLOCKS:
        return ()
    width = min(_power_within(channels), _BLOCK_THREADS // height)
    return values * channels * blocks * opmath_type(x.dtype).itemsize, 4 * -(-channels // width)


def _power_within(number: int) -> int:
    return 1 << number.bit_length() - 1


def layer_parameter_sums(call: Call, x: TensorMeta, width: int, count: int) -> tuple[int, ...]:
    """Very many short rows are summed in groups, and then the groups are."""
    if not (count and width) or width // _WARP >= call.multiprocessors // 2:
        return ()
    if (rows := x.size // width) <= _MOST_UNSHARED_ROWS:
        return ()
    groups = min(-(-rows // _WARP), _MOST_SHARING_BLOCKS // -(-width // _WARP))
    sums = dense((groups, width), x.dtype)
    return *[sums.nbytes] * count, *column_sums(call, sums)
