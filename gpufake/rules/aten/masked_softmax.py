"""The softmax of `nn.MultiheadAttention`'s fast path, which leaves out masked elements."""

from __future__ import annotations

from gpufake.meta.dtypes import BOOL
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense, wrap_axis
from gpufake.rules.aten.checks import require, require_kernel
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.promotion import opmath_type

_BY_POSITIONS, _BY_PADDING, _WHOLE = range(3)
_MAX_FUSED_ELEMENTS, _MAX_FUSED_BYTES = 1024, 4096


def _is_fused(x: TensorMeta, dim: int | None) -> bool:
    """One warp takes a short row of the last axis. Otherwise PyTorch fills, and calls softmax."""
    axis = wrap_axis(-1 if dim is None else dim, x.ndim)
    longest = min(_MAX_FUSED_ELEMENTS, _MAX_FUSED_BYTES // x.dtype.itemsize)
    return not x.ndim or (axis == x.ndim - 1 and x.shape[axis] <= longest)


def _check(x: TensorMeta, mask: TensorMeta, *other_shapes: tuple[int, ...]) -> None:
    require(mask.dtype is BOOL, "Mask should be a boolean tensor")
    require(
        mask.shape in (x.shape, *other_shapes),
        f"Mask shape should match input. mask: {list(mask.shape)} input: {list(x.shape)}",
    )
    require_kernel("masked_softmax", x)


@aten_rule("_masked_softmax")
def masked_softmax(
    call: Call, x: TensorMeta, mask: TensorMeta, dim: int | None, kind: int | None
) -> Result:
    require(kind is not None, "Mask Type should be defined")
    require(kind in (_BY_POSITIONS, _BY_PADDING, _WHOLE), "Mask Type should be 0, 1 or 2")
    is_expanded = False
    shapes: list[tuple[int, ...]] = []
    if x.ndim == 4 and kind == _BY_PADDING:
        shapes = [(x.shape[0], x.shape[3])]
    elif x.ndim == 4 and kind == _BY_POSITIONS and x.shape[2] == x.shape[3]:
        is_expanded, shapes = mask.size != x.size, [x.shape[2:]]
    _check(x, mask, *shapes)
    result = Result((like(x),), 6 * x.size, opmath_type(x.dtype))
    if _is_fused(x, dim) and mask.c_contiguous and not is_expanded:
        return result
    return result._replace(
        outputs=(dense(x.shape, x.dtype),),
        scratch=(x.nbytes,) * 2,
        traffic=6 * x.nbytes + mask.nbytes,
    )


@aten_rule("_masked_softmax_backward")
def masked_softmax_backward(
    call: Call, grad: TensorMeta, output: TensorMeta, mask: TensorMeta, dim: int | None
) -> Result:
    _check(grad, mask)
    steps = 1 if _is_fused(grad, dim) else 3
    scratch = contiguous_copies(grad, output, mask) + (grad.nbytes,) * steps
    return Result((like(grad),), 5 * grad.size, opmath_type(grad.dtype), scratch=scratch)
