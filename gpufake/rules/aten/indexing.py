"""Gathers and scatters: by a list of index tensors, along one axis, and by a mask."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from gpufake.meta.dtypes import BOOL, INT32, INT64
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.aten.base import (
    Call,
    Result,
    aten_rule,
    contiguous_copies,
    dense,
    no_kernel,
    scalar_type,
    wrap_axis,
)
from gpufake.rules.aten.checks import require_on_device
from gpufake.rules.aten.layout import iterator_output, like
from gpufake.rules.aten.sort_buffers import INDEX_BYTES, radix_sort
from gpufake.rules.indexed import indexed_work
from gpufake.rules.plan import PARTIAL, READ, UPDATE, WRITE, Work
from gpufake.rules.shapes import broadcast_shapes, broadcast_strides
from gpufake.symbolic.sizes import Shape, Size

_READS_SOME = (("self", READ | PARTIAL),)
_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


class _Selection(NamedTuple):
    """What a list of integer indices selects."""

    shape: Shape
    #: The indexed tensor and then the indices, seen with that shape.
    operands: list[TensorMeta]
    #: The indices, broadcast against each other.
    indices: list[TensorMeta]
    #: Whether the indexed axes were apart, and so went to the front.
    is_transposed: bool


def _select(source: TensorMeta, indices: tuple[TensorMeta | None, ...]) -> _Selection:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given:
        raise RuntimeError("at least one index must be provided")
    common = broadcast_shapes(index.shape for index in given.values())
    if common is None:
        shapes = ", ".join(str(list(index.shape)) for index in given.values())
        raise IndexError(
            f"shape mismatch: indexing tensors could not be broadcast together with shapes {shapes}"
        )
    if 0 not in common and any(source.shape[axis] == 0 for axis in given):
        raise IndexError("index is out of bounds for dimension with size 0")
    is_transposed = max(given) - min(given) >= len(given)
    kept = [axis for axis in range(source.ndim) if axis not in given]
    start = 0 if is_transposed else min(given)

    def around(values: Shape, middle: Shape) -> Shape:
        outer = [values[axis] for axis in kept]
        return (*outer[:start], *middle, *outer[start:])

    shape = around(source.shape, common)
    expanded = [
        tensor_meta(common, broadcast_strides(index, common) or (), index.dtype)
        for index in given.values()
    ]
    # CUDA's kernel steps through every index alike.
    walk = expanded[0] if len({each.strides for each in expanded}) == 1 else dense(common, INT64)
    # It is reshaped, and an axis of size 1 then takes its stride from the axis after it.
    strides = list(walk.strides)
    for axis in reversed(range(len(common) - 1)):
        if common[axis] == 1:
            strides[axis] = strides[axis + 1] * common[axis + 1]
    operands = [
        tensor_meta(shape, around(source.strides, (0,) * len(common)), source.dtype),
        tensor_meta(shape, around((0,) * source.ndim, tuple(strides)), walk.dtype),
    ]
    return _Selection(shape, operands, expanded, is_transposed)


def _index_copies(indices: list[TensorMeta]) -> tuple[Size, ...]:
    """Indices are widened to int64, and made contiguous unless their strides all agree."""
    wide = [each if each.dtype is INT64 else dense(each.shape, INT64) for each in indices]
    widened = tuple(8 * each.size for each in indices if each.dtype is not INT64)
    return widened + (contiguous_copies(*wide) if len({i.strides for i in wide}) > 1 else ())


def _run(table: TensorMeta, axis: int, index: TensorMeta | None = None) -> int:
    """How many neighbours in memory one index picks. An `index` has an entry for each element."""
    inner = [each for each in range(table.ndim) if table.strides[each] < table.strides[axis]]
    if index is not None:
        inner = [each for each in inner if each < index.ndim and not index.strides[each]]
    return int(prod((index or table).shape[each] for each in inner))


def _innermost(table: TensorMeta, indices: tuple[TensorMeta | None, ...]) -> int:
    """Of the indexed axes, the one with the shortest steps."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    return min(axes, key=table.strides.__getitem__)


def _index_bytes(index: TensorMeta) -> Size:
    return min(index.nbytes, index.extent[1] - index.extent[0])


def _gathered(source: TensorMeta, run: int, output: TensorMeta, *indices: TensorMeta) -> Result:
    traffic = 2 * output.nbytes + sum(map(_index_bytes, indices))
    work = indexed_work("gather", source, output.size, run)
    return Result((output,), traffic=traffic, modes=_READS_SOME, work=work)


def _scattered(
    call: Call, target: TensorMeta, count: Size, index: TensorMeta, *, combines: bool, run: int = 1
) -> Result:
    """`count` elements go into the target, or into a contiguous copy of it."""
    is_in_place = call.form == "in-place"
    traffic = (3 if combines else 2) * count * target.dtype.itemsize + _index_bytes(index)
    return Result(
        (dense(target.shape, target.dtype),),
        flops=count if combines else 0,
        dtype=target.dtype,
        traffic=traffic if is_in_place else traffic + 2 * target.nbytes,
        modes=(("self", (UPDATE if combines else WRITE) | PARTIAL),) if is_in_place else (),
        casts_result=is_in_place,
        work=indexed_work("atomic scatter" if combines else "scatter", target, count, run),
    )


def _check_operands(call: Call, target: TensorMeta, index: TensorMeta, source: Any = None) -> None:
    require_on_device(target, index, source)
    name = call.name.partition(".")[0]
    needs_long = name.startswith(("index_copy", "index_fill", "take", "put"))
    is_unchecked = index.is_empty and name.startswith(("gather", "scatter"))
    if index.dtype is not INT64 and (needs_long or index.dtype is not INT32) and not is_unchecked:
        error = IndexError if name.startswith("index_fill") else RuntimeError
        raise error(
            f"{name}(): Expected dtype {'int64' if needs_long else 'int32 or int64'} for index, "
            f"but got {scalar_type(index.dtype)}"
        )
    if isinstance(source, TensorMeta) and source.dtype is not target.dtype:
        raise RuntimeError(
            f"{name}(): self ({scalar_type(target.dtype)}) and source "
            f"({scalar_type(source.dtype)}) must have the same scalar type"
        )


@aten_rule("index.Tensor")
def index(call: Call, source: TensorMeta, indices: tuple[TensorMeta | None, ...]) -> Result:
    """The handler has turned masks into integers, and brought every index to the device."""
    chosen = _select(source, indices)
    output = iterator_output(source.dtype, *chosen.operands)
    result = _gathered(source, _run(source, _innermost(source, indices)), output, *chosen.indices)
    return result._replace(scratch=_index_copies(chosen.indices))


@aten_rule("_index_put_impl_")
def index_put(
    call: Call,
    target: TensorMeta,
    indices: tuple[TensorMeta | None, ...],
    values: TensorMeta,
    accumulate: bool,
    unsafe: bool,
) -> Result:
    chosen = _select(target, indices)
    if broadcast_shapes([values.shape, chosen.shape]) != chosen.shape:
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(values.shape)} cannot be broadcast to "
            f"indexing result of shape {list(chosen.shape)}"
        )
    if values.dtype is not target.dtype:
        raise RuntimeError(
            "Index put requires the source and destination dtypes match, got "
            f"{scalar_type(target.dtype)} for the destination and {scalar_type(values.dtype)} "
            "for the source."
        )
    written = dense(chosen.shape, target.dtype)
    run = _run(target, _innermost(target, indices))
    result = _scattered(call, target, written.size, chosen.indices[0], combines=accumulate, run=run)
    result = result._replace(casts_result=False)  # An expanded target only draws a warning.
    if not (accumulate or (call.avoids_atomics and values.size > 1)) or written.is_empty:
        return result._replace(scratch=_index_copies(chosen.indices))
    is_ready = values.c_contiguous and values.size == written.size
    copies = (written.nbytes,) * (not is_ready) + (target.nbytes,) * chosen.is_transposed
    return result._replace(scratch=copies + _sorted_writes(target, chosen.indices[0].size))


def _sorted_writes(target: TensorMeta, count: int) -> tuple[Size, ...]:
    """For results that repeat, the positions are flattened and sorted, and written in order."""
    positions = (count * INDEX_BYTES,) * 4
    return *contiguous_copies(target), *positions, radix_sort(count, INDEX_BYTES)


def _written_into(call: Call, target: TensorMeta) -> TensorMeta:
    return target if call.form == "in-place" else dense(target.shape, target.dtype)


def _slices_shape(call: Call, target: TensorMeta, dim: int, index: TensorMeta) -> Shape:
    """The shape of the slices that a vector of indices picks along an axis."""
    axis = wrap_axis(dim, target.ndim)
    if index.ndim > 1:
        error = RuntimeError if call.name.startswith("index_fill") else IndexError
        raise error(f"{call.name}(): Index is supposed to be a vector, but has {index.ndim} axes")
    return (*target.shape[:axis], index.size, *target.shape[axis + 1 :]) if target.ndim else ()


@aten_rule("index_select")
def index_select(call: Call, source: TensorMeta, dim: int, index: TensorMeta) -> Result:
    _check_operands(call, source, index)
    shape = _slices_shape(call, source, dim, index)
    if not source.ndim and index.size != 1:
        raise RuntimeError(
            f"index_select(): Index to scalar can have only 1 value, got {index.size} value(s)"
        )
    return _gathered(source, _run(source, dim), dense(shape, source.dtype), index)


@aten_rule("index_add", "index_copy", "index_reduce")
def write_slices(
    call: Call, target: TensorMeta, dim: int, index: TensorMeta, source: TensorMeta, *options: Any
) -> Result:
    _check_operands(call, target, index, source)
    shape = _slices_shape(call, target, dim, index)
    is_copy = call.name == "index_copy"
    if call.name == "index_reduce" and options[0] not in _REDUCTIONS[1:]:
        raise RuntimeError(
            "index_reduce(): Expected reduce to be one of prod, mean, amax or amin but got "
            f"{options[0]}."
        )
    if call.name == "index_reduce" and index.size and target.dtype.kind in "bc":
        raise no_kernel("index_reduce", target.dtype)
    is_single = is_copy and source.size == index.size == 1 and max(source.ndim, target.ndim) <= 1
    if not is_single and (source.shape != shape or (not shape and index.size != 1)):
        axis = wrap_axis(dim, target.ndim)
        is_miscounted = source.ndim != target.ndim or (source.shape or (1,))[axis] != index.size
        raise (IndexError if is_copy and is_miscounted else RuntimeError)(
            f"{call.name}(): {index.size} indices along dimension {dim} of self, of shape "
            f"{list(target.shape)}, need a source of shape {list(shape)}, not {list(source.shape)}"
        )
    run = _run(target, dim)
    result = _scattered(call, target, source.size, index, combines=not is_copy, run=run)
    if call.name == "index_reduce":
        return result._replace(scratch=(target.nbytes, source.nbytes) * (options[0] == "mean"))
    if not call.avoids_atomics or source.is_empty:
        return result
    # The source of a sum is first multiplied by `alpha`.
    copies = (
        contiguous_copies(source) if is_copy else (source.nbytes, *contiguous_copies(like(source)))
    )
    return result._replace(scratch=copies + _sorted_writes(_written_into(call, target), index.size))


@aten_rule("index_fill_.int_Scalar", "index_fill_.int_Tensor")
def index_fill(call: Call, target: TensorMeta, dim: int, index: TensorMeta, value: Any) -> Result:
    _check_operands(call, target, index)
    if isinstance(value, complex) and target.dtype.kind != "c":
        raise RuntimeError(
            "index_fill_(): Converting complex Scalar to non-complex type is not supported"
        )
    filled = dense(_slices_shape(call, target, dim, index), target.dtype)
    result = _scattered(call, target, filled.size, index, combines=False, run=_run(target, dim))
    return result._replace(casts_result=False)


def _check_covers(name: str, tensor: TensorMeta, index: TensorMeta, free_axis: int | None) -> None:
    """An index of the tensor's rank may be no longer than it, except along one axis."""
    if index.is_empty:
        return
    sizes, wanted = tensor.shape or (1,), index.shape or (1,)
    if len(sizes) != len(wanted):
        raise RuntimeError(f"Index tensor must have the same number of dimensions as {name} tensor")
    for axis, (size, length) in enumerate(zip(sizes, wanted, strict=True)):
        if axis != free_axis and length > size:
            raise RuntimeError(
                f"Size does not match at dimension {axis} expected index {list(index.shape)} "
                f"to be no larger than {name} {list(tensor.shape)}"
                + ("" if free_axis is None else f" apart from dimension {free_axis}")
            )


@aten_rule("gather")
def gather(
    call: Call, source: TensorMeta, dim: int, index: TensorMeta, sparse_grad: bool
) -> Result:
    _check_operands(call, source, index)
    _check_covers("input", source, index, wrap_axis(dim, source.ndim))
    return _gathered(source, _run(source, dim, index), dense(index.shape, source.dtype), index)


@aten_rule(
    "scatter.src",
    "scatter.value",
    "scatter.reduce",
    "scatter.value_reduce",
    "scatter_add",
    "scatter_reduce.two",
)
def scatter(
    call: Call,
    target: TensorMeta,
    dim: int,
    index: TensorMeta,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Result:
    _check_operands(call, target, index, source)
    _check_covers("self", target, index, wrap_axis(dim, target.ndim))
    if isinstance(source, TensorMeta):
        _check_covers("src", source, index, None)
    is_general = call.name == "scatter_reduce.two"
    allowed = (*_REDUCTIONS, "max", "min") if is_general else ("add", "multiply")
    if reduce is not None and reduce not in allowed:
        raise RuntimeError(f"reduce argument must be one of {', '.join(allowed)}, got {reduce}")
    if is_general and reduce != "sum" and target.dtype.kind in "bc":
        raise no_kernel("cuda_scatter_gather_base_kernel_func", target.dtype)
    combines = reduce is not None or call.name == "scatter_add"
    result = _scattered(
        call, target, index.size, index, combines=combines, run=_run(target, dim, index)
    )
    scratch: tuple[Size, ...] = ()
    is_float_sum = target.dtype.kind in "fc" and reduce in (None, "add", "sum", "mean")
    is_sorted = isinstance(source, TensorMeta) and (is_float_sum or not combines)
    if call.avoids_atomics and is_sorted and not index.is_empty:
        used = (
            tensor_meta(index.shape, source.strides, source.dtype)
            if source.ndim == index.ndim
            else source
        )
        scratch = contiguous_copies(used) + _sorted_writes(_written_into(call, target), index.size)
    if reduce == "mean":  # It scatters ones into counts, and then replaces the counts of zero.
        scratch = (target.nbytes, source.nbytes, *(scratch or [target.size]))
    return result._replace(scratch=scratch)


@aten_rule("take")
def take(call: Call, source: TensorMeta, index: TensorMeta) -> Result:
    _check_operands(call, source, index)
    if source.is_empty and not index.is_empty:
        raise IndexError("take(): tried to take from an empty tensor")
    return _gathered(source, 1, dense(index.shape, source.dtype), index)


@aten_rule("put_")
def put(
    call: Call, target: TensorMeta, index: TensorMeta, source: TensorMeta, accumulate: bool
) -> Result:
    _check_operands(call, target, index, source)
    if source.size != index.size:
        raise IndexError(
            "put_(): Expected source and index to have the same number of elements, but got "
            f"source.numel() = {source.size}, index.numel() = {index.size}"
        )
    if target.is_empty and not index.is_empty:
        raise IndexError("put_(): Tried to put elements into an empty tensor")
    return _scattered(call, target, index.size, index, combines=accumulate)


@aten_rule("masked_scatter_")
def masked_scatter(call: Call, target: TensorMeta, mask: TensorMeta, source: TensorMeta) -> Result:
    """The kernel itself checks that the source is long enough, so the host does not wait."""
    require_on_device(target, mask, source)
    if source.dtype is not target.dtype:
        raise RuntimeError(
            "masked_scatter_: expected self and source to have same dtypes but got "
            f"{scalar_type(target.dtype)} and {scalar_type(source.dtype)}"
        )
    if mask.dtype is not BOOL:
        raise RuntimeError(
            "masked_scatter_ only supports boolean masks, but got mask with dtype "
            f"{scalar_type(mask.dtype)}"
        )
    if broadcast_shapes([mask.shape, target.shape]) != target.shape:
        raise RuntimeError(
            f"The expanded size of the tensor {list(target.shape)} must match the size of the "
            f"mask {list(mask.shape)}"
        )
    is_ready = mask.c_contiguous and mask.size == target.size
    prefix_sums = 8 * target.size
    result = _scattered(call, target, min(source.size, target.size), mask, combines=False)
    return result._replace(
        traffic=2 * prefix_sums + (result.traffic or 0),
        work=Work("scan", (4, 0)),
        scratch=(*([] if is_ready else [target.size]), prefix_sums, *contiguous_copies(source)),
    )
