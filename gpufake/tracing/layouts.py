"""Shadows for device arrays, and the guards on their layouts and on which of them overlap."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.machine.runtime import current
from gpufake.meta.layout import tensor_meta
from gpufake.meta.strides import byte_extent
from gpufake.symbolic.sizes import Symbolic, sym_max, sym_min
from gpufake.tracing.graph.values import formula
from gpufake.tracing.host_inputs import layout_condition
from gpufake.tracing.marks import Mark, marks_of
from gpufake.tracing.state import Condition, Place
from gpufake.tracing.symbols import Symbols
from gpufake.tracing.variation import Choices

#: Groups of arrays that overlap: each one's position, and its distance in bytes from the first.
Overlaps = list[list[tuple[int, int]]]


def address(array: Any) -> tuple[int, int]:
    """An address space, and where element zero is in it."""
    return (array._storage.id, array._offset) if type(array) is ndarray else (0, array.data.ptr)


def overlaps(arrays: Sequence[Any]) -> Overlaps:
    if len(arrays) < 2:
        return []
    if type(arrays[0]) is ndarray:
        owners = {array._storage.id for array in arrays}
    else:
        memories = [array.data.mem for array in arrays]
        # Memory that CuPy did not allocate may lie anywhere, even within an allocation.
        owners = {mem.ptr for mem in memories if type(mem).__name__ != "UnownedMemory"}
    if len(owners) == len(arrays):
        return []
    spans = []
    for position, array in enumerate(arrays):
        if array.size:
            space, start = address(array)
            low, high = byte_extent(array.shape, array.strides, array.itemsize)
            spans.append((space, start + low, start + high, position, start))
    groups: Overlaps = []
    end = None
    for space, low, high, position, start in sorted(spans):
        if end is None or (space, low) >= end:
            groups.append([])
        groups[-1].append((position, start))
        end = max(end or (space, high), (space, high))
    shared = sorted(sorted(group) for group in groups if len(group) > 1)
    return [[(position, start - group[0][1]) for position, start in group] for group in shared]


class Layouts:
    """Use it on the scratch machine."""

    def __init__(self, places: Sequence[Place], choices: Choices, symbols: Symbols) -> None:
        self._places, self._choices, self._symbols = places, choices, symbols
        self._ducks: dict[int, Any] = {}
        #: Where each symbol is read from: an array's position, "shape" or "strides", and an axis.
        self.bindings: list[tuple[str, int, str, int]] = []
        #: The shape and strides of each array that has a symbol, as Python source.
        self.formulas: dict[int, str] = {}
        self.strict: dict[str, Any] = {}
        self.overlaps = overlaps([place.value for place in places])
        self._metas = [self._meta(position, place) for position, place in enumerate(places)]

    def _symbol(self, position: int, part: str, axis: int, mark: Mark) -> Any:
        place = self._places[position]
        source, value = f"{place.path}.{part}[{axis}]", getattr(place.value, part)[axis]
        is_duck = self._choices.duck and part == "shape" and mark == Mark("dynamic")
        if is_duck and value in self._ducks:
            return self._ducks[value]
        name, symbol = self._symbols.size(source, value, mark)
        self.bindings.append((name, position, part, axis))
        if is_duck:
            self._ducks[value] = symbol
        if mark.strict:
            self.strict[source] = symbol
        return symbol

    def _meta(self, position: int, place: Place) -> Any:
        array, marks = place.value, self._choices.axes.get(place.path, {})
        shape, strides, itemsize = list(array.shape), list(array.strides), array.itemsize
        for axis, mark in marks.items():
            if axis < len(shape):
                shape[axis] = self._symbol(position, "shape", axis, mark)
        # Innermost first, each stride is written as the span of the axis inside it, if it is that.
        inner, span = itemsize, itemsize
        for axis in sorted(range(len(shape)), key=lambda at: _nesting(array, at)):
            stride = array.strides[axis]
            if stride == inner:
                strides[axis] = span
            elif (place.path, axis) in self._choices.strides and stride > itemsize and array.size:
                strides[axis] = self._symbol(position, "strides", axis, Mark("dynamic"))
            if stride:
                inner, span = stride * array.shape[axis], strides[axis] * shape[axis]
        if marks or any(isinstance(size, Symbolic) for size in strides):
            self.formulas[position] = repr(
                (tuple(map(formula, shape)), tuple(map(formula, strides)))
            )
        return tensor_meta(tuple(shape), tuple(strides), as_dtype(array.dtype, for_view=True))

    def shadows(self) -> list[Any]:
        """Arrays that overlap share an allocation. Each other has one of just its own extent."""
        shared = {position for group in self.overlaps for position, _ in group}
        alone = [[(at, 0)] for at in range(len(self._places)) if at not in shared]
        made = {}
        for group in (*self.overlaps, *alone):
            extents = [(self._extent(position), shift) for position, shift in group]
            low = reduce(sym_min, [extent[0] + shift for extent, shift in extents])
            high = reduce(sym_max, [extent[1] + shift for extent, shift in extents])
            with current().on_device(self._places[group[0][0]].value.device.id):
                storage = ndarray._empty((sym_max(high - low, 0),), np.uint8)._storage
            for position, shift in group:
                made[position] = ndarray._over(self._metas[position], storage, shift - low)
        return [made[position] for position in range(len(made))]

    def _extent(self, position: int) -> tuple[Any, Any]:
        meta, array = self._metas[position], self._places[position].value
        if not array.size and position not in self.formulas:
            return 0, 0
        return byte_extent(meta.shape, meta.strides, array.itemsize)

    def conditions(self, position: int) -> list[Condition]:
        array = self._places[position].value
        is_fake, device = type(array) is ndarray, array.device.id
        index = "{0}._storage.device.index" if is_fake else "{0}.data.device_id"
        found = [Condition(f"{index} == {device}", f"is on device {device}")]
        if position in self.formulas:
            code = f"{{0}}.dtype == {{dtype}} and {{0}}.ndim == {array.ndim}"
            expectation = f"is {array.dtype} with {array.ndim} axes"
            found.append(Condition(code, expectation, {"dtype": array.dtype}))
        else:
            layout = layout_condition(array)
            if is_fake:  # Layouts are interned, so this is nearly always enough.
                constants = {**layout.constants, "meta": array._layout}
                code = "{0}._layout is {meta} or not {0}._layout.symbolic and " + layout.code
                layout = Condition(code, layout.expectation, constants)
            found.append(layout)
        if marks_of(array).has_static_address:
            constants = {"address": address, "it": address(array)}
            found.append(Condition("{address}({0}) == {it}", "has its static address", constants))
        return found


def _nesting(array: Any, axis: int) -> tuple[int, bool, int]:
    """An empty array's strides are zero outside its empty axis."""
    stride = abs(array.strides[axis])
    return (stride, array.shape[axis] != 1, -axis) if array.size else (0, False, -axis)
