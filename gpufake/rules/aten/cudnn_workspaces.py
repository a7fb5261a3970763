"""Estimates of cuDNN's workspaces, which lean high. Only a GPU knows which plan cuDNN picks.

Each is what the usual algorithm has to keep. ci/estimates_check.py compares them with a GPU's.
"""

from __future__ import annotations

from math import prod
from typing import Final

from gpufake.meta.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call

#: Tensor cores take channels in runs of this many bytes.
CHANNEL_BYTES: Final = 16
#: Winograd's algorithm makes 4 x 4 results from 6 x 6 transformed values.
_TILE, _TRANSFORMED_TILE = 4, 36


def for_convolution(
    call: Call,
    x: TensorMeta,
    weight: TensorMeta,
    output: TensorMeta,
    *,
    groups: int,
    is_planar: bool,
    has_unit_steps: bool,
) -> int:
    """The three passes work on the same three tensors, so they keep the same."""
    if weight.shape[1] == 1 < groups or x.is_empty:  # Depthwise kernels read in place.
        return 0
    if _has_tensor_cores(call, x.dtype):
        return _channels_last_copies(x, weight, output, is_planar)
    if x.dtype.itemsize <= FLOAT32.itemsize and weight.shape[2:] == (3, 3) and has_unit_steps:
        return _winograd_transforms(x, weight, output)
    return 0  # An implicit matrix product gathers its operand as it goes.


def for_weight_gradient(weight: TensorMeta) -> int:
    """Blocks share the sum over positions, and add their parts up in float32."""
    return int(weight.size * max(weight.dtype.itemsize, FLOAT32.itemsize))


def for_recurrent(tokens: int, directions: int, gates: int, width: int, flat: TensorMeta) -> int:
    """One layer's gates, input and output at every step, and the weights rearranged."""
    return int(tokens * directions * (gates + 2 * width) * flat.dtype.itemsize + flat.nbytes)


def _has_tensor_cores(call: Call, dtype: DType) -> bool:
    if dtype is FLOAT16:
        return call.capability >= (7, 0)
    is_eligible = dtype is BFLOAT16 or (dtype is FLOAT32 and call.allows_tf32)
    return is_eligible and call.capability >= (8, 0)


def _channels_last_copies(
    x: TensorMeta, weight: TensorMeta, output: TensorMeta, is_planar: bool
) -> int:
    """Tensor cores need channels last, in whole runs. A tensor that is not so is copied."""
    run = CHANNEL_BYTES // x.dtype.itemsize

    def padded(channels: int) -> int:
        return -(-channels // run) * run

    # Narrow groups are merged into whole runs, and not padded one by one.
    sizes = [
        (each.size, each.size // each.shape[1] * padded(each.shape[1])) for each in (x, output)
    ]
    filters = padded(weight.shape[0]) * padded(weight.shape[1]) * prod(weight.shape[2:])
    sizes.append((weight.size, filters))
    return int(x.dtype.itemsize * sum(new for old, new in sizes if is_planar or new != old))


def _winograd_transforms(x: TensorMeta, weight: TensorMeta, output: TensorMeta) -> int:
    axes = zip(x.shape[2:], output.shape[2:], strict=True)
    tiles = x.shape[0] * prod(-(-max(sizes) // _TILE) for sizes in axes)
    values = tiles * (x.shape[1] + output.shape[1]) + prod(weight.shape[:2])
    return int(values * _TRANSFORMED_TILE * FLOAT32.itemsize)
