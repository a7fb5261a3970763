"""Indexing, assignment, and the functions whose results are sized by values."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.validate.cases import OMITTED, Array, Call, Case, evaluate
from gpufake.validate.comparing import Difference
from gpufake.validate.drawing import INTS, REALS, Draw
from gpufake.validate.known_differences import known_difference
from gpufake.validate.operations import cases_for, target_of


def _slice(draw: Draw, size: int) -> slice:
    start, stop = (draw.one_of(None, draw.randint(-size - 1, size + 1)) for _ in range(2))
    return slice(start, stop, 0 if draw.chance(0.01) else draw.one_of(None, None, 1, 2, -1, -2, 3))


def _key(draw: Draw, shape: tuple[int, ...], arrays: float, masks: float) -> Any:
    """`arrays` and `masks` are the chances that an axis is indexed by one."""
    items: list[Any] = []
    index_shape = draw.shape(max_rank=2)
    sizes = list(shape[: draw.randint(0, len(shape))]) + [2] * draw.invalid()
    while sizes:
        if draw.chance(masks):
            covered = [sizes.pop(0) for _ in range(draw.randint(draw.chance(0.95), len(sizes)))]
            items.append(draw.array(draw.nearly(covered), "bool", filled=True))
            continue
        size = sizes.pop(0)
        if draw.chance(arrays):
            listed = [draw.randint(-size, max(size - 1, 0)) for _ in range(draw.randint(0, 2))]
            index = draw.array(draw.broadcastable(index_shape), None if draw.invalid() else INTS)
            items.append(listed if draw.chance(0.2) else index)
        elif draw.chance(0.3):
            items.append(draw.randint(-size, size - 1) if size and not draw.invalid() else size)
        else:
            items.append(_slice(draw, size))
    for extra in [None] * draw.chance(0.25) + [...] * (draw.chance(0.15) + draw.chance(0.01)):
        items.insert(len(items) if masks and extra else draw.randint(0, len(items)), extra)
    return items[0] if len(items) == 1 and draw.chance(0.7) else tuple(items)


def _key_for(draw: Draw, name: str, array: Array) -> Any:
    chances = {"basic": (0.0, 0.0), "integer": (0.5, 0.0), "mask": (0.1, 0.5)}
    return _key(draw, array.shape, *chances.get(name.rpartition(".")[2], (0.4, 0.1)))


def _on_host(node: Any) -> Any:
    arrays = [
        leaf for leaf in (node if isinstance(node, tuple) else [node]) if isinstance(leaf, Array)
    ]
    return evaluate(node, np, {array.number: array.on_host() for array in arrays})


def _mask_counts(call: Call) -> list[int]:
    """CuPy counts each mask that is not empty, from left to right."""
    key = _on_host(call.args[1])
    items = map(np.asarray, key if isinstance(key, tuple) else [key])
    return [int(item.sum()) for item in items if item.dtype == bool and item.size]


def _selected_shape(array: Array, key: Any) -> tuple[int, ...]:
    """By NumPy, with every integer index in range; any shape if the key is invalid."""
    items = _on_host(key if isinstance(key, tuple) else (key,))
    zeroed = (i * 0 if isinstance(i, np.ndarray) and i.dtype != bool else i for i in items)
    try:
        shape: tuple[int, ...] = np.broadcast_to(0, array.shape)[tuple(zeroed)].shape
    except (IndexError, ValueError):
        return ()
    return shape


@cases_for("getitem.basic", "getitem.integer", family="indexing", weight=6)
def getitem(draw: Draw, name: str) -> Call:
    array = draw.array()
    return Call("operator.getitem", array, _key_for(draw, name, array))


cases_for("getitem.mask", family="data-dependent", weight=6, downloads=_mask_counts)(getitem)


@cases_for(
    *("setitem.basic", "setitem.integer", "setitem.mask"),
    *(f"cupy.{name}.at" for name in ("add", "subtract", "maximum", "bitwise_xor")),
    family="indexing",
    weight=3,
    downloads=_mask_counts,
    also_calls=("operator.setitem",),
)
def assign(draw: Draw, name: str) -> Call:
    array = draw.array(writable=True)
    key = _key_for(draw, name, array)
    value = draw.operand(_selected_shape(array, key), array.dtype)
    return Call(name if name.endswith(".at") else "operator.setitem", array, key, value)


@known_difference(
    "CuPy's `ufunc.at` casts its operand to the target's type, where NumPy's casts the result",
    "cupy.*.at",
    oracles="numpy",
)
def _casts_its_operand(case: Case, difference: Difference) -> bool:
    target, _, operand = case.call.args
    return difference.aspect == "values" and getattr(operand, "dtype", None) != target.dtype


@cases_for("cupy.take", "ndarray.take", family="indexing", weight=2)
def take(draw: Draw, name: str) -> Call:
    array, axis = draw.array(), None
    indices: Any = draw.one_of(draw.array(draw.shape(max_rank=2), INTS), [0, -1], 0)
    shape = indices.shape if isinstance(indices, Array) else np.shape(indices)
    if draw.chance(0.7):
        axis = draw.axis(array.ndim)
        position = axis % max(array.ndim, 1)
        shape = array.shape[:position] + shape + array.shape[position + 1 :]
    return Call(target_of(name), array, indices, axis=axis, out=draw.out(shape, array.dtype))


@cases_for("cupy.take_along_axis", family="indexing")
def take_along_axis(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(min_rank=1))
    axis = draw.axis(array.ndim)
    shape = [draw.size() if i == axis % array.ndim else n for i, n in enumerate(array.shape)]
    return Call(name, array, draw.array(draw.nearly(shape), None if draw.invalid() else INTS), axis)


@cases_for("cupy.put", "ndarray.put", family="indexing")
def put(draw: Draw, name: str) -> Call:
    # Indices stay in range, since the null device cannot say when one is not.
    array = draw.array([size or 1 for size in draw.shape()], writable=True)
    indices = [draw.randrange(array.size) for _ in range(draw.randint(1, 3))]
    values = draw.array(draw.shape(max_rank=2), array.dtype) if draw.chance(0.7) else draw.scalar()
    mode = "never" if draw.invalid() else draw.maybe(draw.one_of("raise", "wrap", "clip"), 0.6)
    return Call(target_of(name), array, indices, values, mode=mode)


def _count_first(call: Call) -> list[int]:
    return [int(np.count_nonzero(_on_host(call.args[0])))]


@cases_for(
    *("cupy.nonzero", "ndarray.nonzero", "cupy.flatnonzero", "cupy.argwhere"),
    family="data-dependent",
    weight=2,
    downloads=_count_first,
)
def nonzero(draw: Draw, name: str) -> Call:
    return Call(target_of(name), draw.array(filled=True))


@cases_for("cupy.compress", "cupy.extract", family="data-dependent", downloads=_count_first)
def compress(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(min_rank=1))
    if name == "cupy.extract":
        return Call(name, draw.array(array.shape, REALS, filled=True), array)
    axis = draw.axis(array.ndim)
    condition = draw.array((array.shape[axis % array.ndim],), REALS, filled=True)
    return Call(name, condition, array, axis=draw.maybe(axis, 0.8))


def _count_distinct(call: Call) -> list[int]:
    return [np.unique(_on_host(call.args[0])).size] * 3


@cases_for("cupy.unique", family="data-dependent", weight=4, downloads=_count_distinct)
def unique(draw: Draw, name: str) -> Call:
    # Along an axis CuPy sorts on the host by device values, which the null device cannot script.
    options = ("return_index", "return_inverse", "return_counts")
    flags = {option: draw.maybe(True, 0.4) for option in options}
    return Call(name, draw.array(filled=True), **flags, equal_nan=draw.maybe(False))


def _largest_label(call: Call) -> list[int]:
    labels = _on_host(call.args[0])
    return [0, int(labels.max())]


@cases_for("cupy.bincount", family="data-dependent", weight=2, downloads=_largest_label)
def bincount(draw: Draw, name: str) -> Call:
    shape = draw.nearly(draw.shape(1, 1))
    labels = draw.array(shape, "float32" if draw.invalid() else INTS, filled=True)
    weights = draw.array(draw.nearly(shape), REALS) if draw.chance(0.4) else OMITTED
    return Call(name, labels, weights=weights, minlength=draw.maybe(draw.randint(-1, 200)))


def _repeat_totals(call: Call) -> list[int]:
    counts = np.asarray(_on_host(call.args[1]))
    return [int(counts.sum()), int(counts.min())]


@cases_for(
    "cupy.repeat", "ndarray.repeat", family="data-dependent", weight=2, downloads=_repeat_totals
)
def repeat(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(max_rank=3))
    axis = draw.one_of(None, draw.axis(array.ndim))
    length = array.shape[axis % array.ndim] if axis is not None and array.ndim else array.size
    counts = draw.array(draw.broadcastable([length]), None if draw.invalid() else INTS, filled=True)
    return Call(
        target_of(name),
        array,
        draw.randint(-draw.invalid(), 3) if draw.chance(0.5) else counts,
        axis,
    )
