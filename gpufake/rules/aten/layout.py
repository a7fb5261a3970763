"""The strides that PyTorch gives to new tensors."""

from __future__ import annotations

from collections.abc import Sequence

from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta
from gpufake.meta.strides import dense_strides, is_dense
from gpufake.rules.aten.base import dense, steps, strided
from gpufake.symbolic.sizes import Shape

CONTIGUOUS = "contiguous_format"
PRESERVE = "preserve_format"
#: The axes of each format, from outermost to innermost.
_ORDERS = {"channels_last": (0, 2, 3, 1), "channels_last_3d": (0, 2, 3, 4, 1)}


def in_format(shape: Shape, dtype: DType, memory_format: str | None) -> TensorMeta:
    """A new tensor in a memory format, which is contiguous if None."""
    if memory_format is None or memory_format == CONTIGUOUS:
        return dense(shape, dtype)
    order = _ORDERS.get(memory_format)
    if order is None:
        raise RuntimeError(f"unsupported memory format {memory_format}")
    if len(order) != len(shape):
        raise RuntimeError(f"required rank {len(order)} tensor to use {memory_format} format")
    return strided(shape, dense_strides(shape, 1, order), dtype)


def is_contiguous(meta: TensorMeta, memory_format: str = CONTIGUOUS) -> bool:
    if memory_format == CONTIGUOUS:
        return meta.c_contiguous
    order = _ORDERS[memory_format]
    return len(order) == meta.ndim and _is_dense_in(meta, order[::-1])


def is_permuted_dense(meta: TensorMeta) -> bool:
    """PyTorch's "non-overlapping and dense": contiguous in some order of its axes."""
    return meta.c_contiguous or _is_dense_in(
        meta, sorted(range(meta.ndim), key=meta.strides.__getitem__)
    )


def _is_dense_in(meta: TensorMeta, innermost_first: Sequence[int]) -> bool:
    sizes = [meta.shape[axis] for axis in innermost_first]
    return is_dense(sizes, [meta.strides[axis] for axis in innermost_first], meta.dtype.itemsize)


def suggested_format(meta: TensorMeta) -> str:
    """`Tensor.suggest_memory_format`: it looks at the strides' order, and allows gaps."""
    for name, order in _ORDERS.items():
        if len(order) == meta.ndim and _is_ordered_like(meta.shape, steps(meta), order):
            return name
    return CONTIGUOUS


def _is_ordered_like(shape: Shape, strides: Shape, order: tuple[int, ...]) -> bool:
    if not strides[1] or 0 in shape:
        return False
    least = strides[1]
    for axis in reversed(order):
        # With one element in each sample, the layout is ambiguous and counts as contiguous.
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def like(
    meta: TensorMeta, dtype: DType | None = None, memory_format: str | None = None
) -> TensorMeta:
    """`torch.empty_like`."""
    dtype = dtype or meta.dtype
    if memory_format not in (None, PRESERVE):
        return in_format(meta.shape, dtype, memory_format)
    if is_permuted_dense(meta):
        return strided(meta.shape, steps(meta), dtype)
    return dense(meta.shape, dtype, _axis_order(meta.shape, [meta.strides]))


def moved(meta: TensorMeta, axis: int, position: int) -> TensorMeta:
    """`Tensor.movedim`."""
    order = [each for each in range(meta.ndim) if each != axis]
    order.insert(position, axis)
    shape, strides = (tuple(each[i] for i in order) for each in (meta.shape, steps(meta)))
    return strided(shape, strides, meta.dtype)


def broadcast(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if shape == result:
            continue
        ndim = max(len(result), len(shape))
        merged, padded = [1] * (ndim - len(result)) + [*result], (1,) * (ndim - len(shape)) + shape
        for axis in reversed(range(ndim)):
            if merged[axis] == 1:
                merged[axis] = padded[axis]
            elif padded[axis] not in (1, merged[axis]):
                raise RuntimeError(
                    f"The size of tensor a ({merged[axis]}) must match the size of tensor b "
                    f"({padded[axis]}) at non-singleton dimension {axis}"
                )
        result = tuple(merged)
    return result


def iterator_output(dtype: DType, *inputs: TensorMeta) -> TensorMeta:
    """What TensorIterator allocates for the broadcast inputs. Earlier inputs decide first."""
    shape = broadcast(*(meta.shape for meta in inputs))
    if all(meta.shape == shape for meta in inputs):
        for memory_format in (CONTIGUOUS, "channels_last"):
            if all(is_contiguous(meta, memory_format) for meta in inputs):
                return in_format(shape, dtype, memory_format)
        if len(set(map(steps, inputs))) == 1 and is_permuted_dense(inputs[0]):
            return strided(shape, steps(inputs[0]), dtype)
    order = _axis_order(shape, [_expanded_strides(meta, shape) for meta in inputs])
    if order == tuple(range(len(shape))):
        return dense(shape, dtype)
    return strided(shape, dense_strides(shape, 1, order), dtype)


def _expanded_strides(meta: TensorMeta, shape: Shape) -> Shape:
    added = len(shape) - meta.ndim
    axes = zip(meta.shape, meta.strides, shape[added:], strict=True)
    return (0,) * added + tuple(stride if size == wanted else 0 for size, stride, wanted in axes)


def _axis_order(shape: Shape, all_strides: Sequence[Shape]) -> tuple[int, ...]:
    """From outermost to innermost. The comparison is partial, so the sorting method matters."""

    def belongs_outside(axis: int, other: int) -> bool | None:
        for strides in all_strides:
            if strides[axis] and strides[other]:
                if strides[axis] != strides[other]:
                    return bool(strides[axis] > strides[other])
                if shape[axis] > shape[other]:
                    return True
        return None

    axes = list(reversed(range(len(shape))))
    for start in range(1, len(axes)):
        moving = start
        for inner in reversed(range(start)):
            verdict = belongs_outside(axes[inner], axes[moving])
            if verdict:
                axes[inner], axes[moving] = axes[moving], axes[inner]
                moving = inner
            elif verdict is not None:
                break
    return tuple(reversed(axes))
