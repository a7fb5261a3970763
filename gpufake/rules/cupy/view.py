"""Views: new layouts over the same bytes."""

from __future__ import annotations

from math import prod

from numpy.exceptions import AxisError

from gpufake.meta.dtypes import DType, real_part
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.meta.strides import dense_condition, dense_strides, firmly, view_strides
from gpufake.rules.cupy.axes import check_rank, normalize_axes
from gpufake.rules.cupy.layout import as_int64
from gpufake.rules.registry import register
from gpufake.rules.shapes import assume_same, broadcast_strides
from gpufake.symbolic.sizes import (
    Shape,
    Size,
    assume_or_false,
    expect,
    guard_or_false,
    known_true,
    sym_max,
    sym_min,
)


@register("cupy.reshape")
def reshape(meta: TensorMeta, *sizes: object) -> tuple[TensorMeta, bool]:
    """The new layout, and whether it is that of a copy in C order rather than a view."""
    shape = _infer_size(tuple(map(as_int64, sizes)), meta.size)
    if assume_same(shape, meta.shape):
        return tensor_meta(shape, meta.strides, meta.dtype), False
    return _restride(meta, shape)


@register("cupy.reshape_without_copy")
def reshape_without_copy(meta: TensorMeta, *sizes: object) -> tuple[TensorMeta, bool]:
    """The same where a copy is an error, so that whether one is needed may not be just assumed."""
    shape = _infer_size(tuple(map(as_int64, sizes)), meta.size)
    _settle_view(meta, shape)
    return reshape(meta, *shape)


def _settle_view(meta: TensorMeta, shape: Shape) -> None:
    itemsize = meta.dtype.itemsize
    if not meta.symbolic or known_true(
        dense_condition(meta.shape[::-1], meta.strides[::-1], itemsize)
    ):
        return
    if not firmly(meta.size == 0):
        view_strides(meta.shape, meta.strides, shape, itemsize, firmly)


@register("cupy.set_shape")
def set_shape(meta: TensorMeta, *sizes: object) -> TensorMeta:
    shape = _infer_size(tuple(map(as_int64, sizes)), meta.size)
    _settle_view(meta, shape)
    result, needs_copy = _restride(meta, shape)
    if needs_copy:
        raise AttributeError(
            "Incompatible shape for in-place modification. "
            "Use `.reshape()` to make a copy with the desired shape."
        )
    return result


def _restride(meta: TensorMeta, shape: Shape) -> tuple[TensorMeta, bool]:
    check_rank(len(shape))
    itemsize = meta.dtype.itemsize
    if meta.is_empty:
        strides: Shape | None = dense_strides(tuple(sym_max(n, 1) for n in shape), itemsize)
    else:
        strides = view_strides(meta.shape, meta.strides, shape, itemsize)
    return tensor_meta(
        shape, strides or dense_strides(shape, itemsize), meta.dtype
    ), strides is None


def _infer_size(shape: Shape, total: Size) -> Shape:
    """Fill in the unknown size, which CuPy lets any negative number stand for."""
    unknown = [axis for axis, size in enumerate(shape) if not expect(size >= 0)]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    if not unknown:
        if expect(prod(shape) == total):
            return shape
    else:
        before, after = shape[: unknown[0]], shape[unknown[0] + 1 :]
        rest = prod(before + after)
        if expect(rest != 0) and expect(total % rest == 0):
            return (*before, total // rest, *after)
    raise ValueError(f"cannot reshape array of size {total} into shape {shape}")


@register("cupy.transpose")
def transpose(meta: TensorMeta, *axes: int) -> TensorMeta:
    """With no axes, it reverses them."""
    if not axes:
        return tensor_meta(meta.shape[::-1], meta.strides[::-1], meta.dtype)
    if len(axes) != meta.ndim:
        raise ValueError("axes don't match array")
    return _select_axes(meta, normalize_axes(axes, meta.ndim))


def _select_axes(meta: TensorMeta, axes: tuple[int, ...]) -> TensorMeta:
    shape = tuple(meta.shape[axis] for axis in axes)
    return tensor_meta(shape, tuple(meta.strides[axis] for axis in axes), meta.dtype)


@register("cupy.squeeze")
def squeeze(meta: TensorMeta, axes: tuple[int, ...] | None) -> TensorMeta:
    if axes is None:
        dropped = tuple(axis for axis, size in enumerate(meta.shape) if size == 1)
    else:
        dropped = normalize_axes(axes, meta.ndim)
        if not all(expect(meta.shape[axis] == 1) for axis in dropped):
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return _select_axes(meta, tuple(axis for axis in range(meta.ndim) if axis not in dropped))


@register("cupy.broadcast_to")
def broadcast_to(meta: TensorMeta, *sizes: object) -> TensorMeta:
    if meta.ndim > len(sizes):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    shape = tuple(map(as_int64, sizes))
    strides = broadcast_strides(meta, shape)
    if strides is None or not all(expect(size >= 0) for size in shape):
        raise ValueError(
            f"operands could not be broadcast together with shape {meta.shape} "
            f"and requested shape {shape}"
        )
    check_rank(len(shape))
    return tensor_meta(shape, strides, meta.dtype)


@register("cupy.view")
def reinterpret(meta: TensorMeta, dtype: DType) -> TensorMeta:
    old, new = meta.dtype.itemsize, dtype.itemsize
    if old == new:
        return tensor_meta(meta.shape, meta.strides, dtype)
    if not meta.ndim:
        raise ValueError(
            "Changing the dtype of a 0d array is only supported if the itemsize is unchanged"
        )
    last, is_packed = meta.shape[-1], meta.strides[-1] == old
    if not (
        known_true(is_packed) or guard_or_false(last == 1) or meta.is_empty or expect(is_packed)
    ):
        expect((last != 1) & (meta.size != 0))
        raise ValueError(
            "To change to a dtype of a different size, the last axis must be contiguous"
        )
    if not expect(last * old % new == 0):
        raise ValueError(
            "When changing to a larger dtype, its size must be a divisor of the total size "
            "in bytes of the last axis of the array."
        )
    return tensor_meta((*meta.shape[:-1], last * old // new), (*meta.strides[:-1], new), dtype)


@register("cupy.complex_part")
def complex_part(meta: TensorMeta) -> TensorMeta:
    return tensor_meta(meta.shape, meta.strides, real_part(meta.dtype))


@register("cupy.diagonal")
def diagonal(meta: TensorMeta, offset: Size, first: int, second: int) -> tuple[TensorMeta, Size]:
    """The layout, and its distance in bytes from the array's first element."""
    ndim = meta.ndim
    if not (-ndim <= first < ndim and -ndim <= second < ndim):
        raise AxisError(f"axis1(={first}) and axis2(={second}) must be within range (ndim={ndim})")
    first, second = first % ndim, second % ndim
    if first == second:
        # CuPy has no check for this, and trips over it in one of two places.
        raise (IndexError if first == ndim - 1 else ValueError)("axis1 and axis2 are the same")
    below, above = sym_max(-offset, 0), sym_max(offset, 0)
    rest = _select_axes(meta, tuple(axis for axis in range(ndim) if axis not in (first, second)))
    length = sym_max(sym_min(meta.shape[first] - below, meta.shape[second] - above), 0)
    stride = meta.strides[first] + meta.strides[second]
    result = tensor_meta((*rest.shape, length), (*rest.strides, stride), meta.dtype)
    return result, 0 if meta.is_empty else below * meta.strides[first] + above * meta.strides[
        second
    ]


@register("cupy.memory_order")
def memory_order(meta: TensorMeta) -> tuple[int, ...]:
    """The axes as order K walks them, outermost first. A broadcast axis keeps its place."""
    axes: list[int] = []
    for axis in reversed(range(meta.ndim)):
        stride, position = abs(meta.strides[axis]), 0
        if not assume_or_false(stride == 0):
            for passed, other in enumerate(axes, 1):
                other_stride = abs(meta.strides[other])
                if assume_or_false(other_stride == 0):
                    continue
                if not assume_or_false(other_stride > stride):
                    break
                position = passed
        axes.insert(position, axis)
    return tuple(axes)
