"""The parameters of a kernel that CuPy writes around a user's code, and their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpufake.cupy._core._scalar import get_typename
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._kernels.arguments import parts_of, sizes
from gpufake.machine.kernels.arguments import Part, Pointer, Symbol, number
from gpufake.machine.kernels.call import hint
from gpufake.machine.runtime import current
from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.cupy.signature import Parameter
from gpufake.rules.plan import Plan
from gpufake.symbolic.sizes import Size, estimate

Sizes = tuple[int, ...]
_INDEX_LIMIT = 1 << 31


class Loop(NamedTuple):
    """A shape that a kernel walks, and each array's strides over it, by its position."""

    shape: Sizes
    strides: dict[int, Sizes]

    @classmethod
    def over(cls, shape: Sizes, metas: dict[int, TensorMeta]) -> Loop:
        """The arrays are broadcast. Symbolic sizes count at their hints, here and below."""
        strides = {}
        for position, meta in metas.items():
            pairs = zip(map(hint, meta.shape), map(hint, meta.strides), strict=True)
            own = tuple(stride if size != 1 else 0 for size, stride in pairs)
            strides[position] = (0,) * (len(shape) - len(own)) + own
        return cls(shape, strides)

    def taking(self, axes: Sequence[int]) -> Loop:
        strides = {at: tuple(each[axis] for axis in axes) for at, each in self.strides.items()}
        return Loop(tuple(self.shape[axis] for axis in axes), strides)

    def merged(self) -> Loop:
        """With each run of axes that every array steps through evenly made into one."""
        if len(self.shape) < 2:
            return self
        shape, axes = list(self.shape), list[int]()
        for axis in (axis for axis, size in enumerate(self.shape) if size != 1):
            every = self.strides.values()
            if axes and all(each[axes[-1]] == each[axis] * shape[axis] for each in every):
                shape[axis] *= shape[axes.pop()]
            axes.append(axis)
        return Loop(tuple(shape), self.strides).taking(axes or [0])

    def indexer_type(self) -> str:
        return f"CIndexer<{len(self.shape)}, {int(prod(self.shape) <= _INDEX_LIMIT)}>"

    def indexer(self) -> list[Part]:
        return sizes((prod(self.shape), *self.shape))


def broadcast_shape(metas: Sequence[TensorMeta]) -> Sizes:
    return np.broadcast_shapes(*(tuple(map(hint, each.shape)) for each in metas))


class Declarations:
    """For one set of operand layouts. `loops` says which arrays are walked, and by which index."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        inputs: int,
        types: Sequence[DType],
        metas: Sequence[TensorMeta | None],
        loops: dict[str, Loop],
    ) -> None:
        self._parameters, self._types = parameters, types
        self.headers: set[str] = set()
        self._declared: list[str] = []
        #: By the name of an index: the statements that name each array's element at that index.
        self.elements: dict[str, str] = dict.fromkeys(loops, "")
        #: What follows each array's address.
        self._layouts: list[list[Part]] = []
        self._is_swept: list[bool] = []
        for position, (parameter, meta) in enumerate(zip(parameters, metas, strict=True)):
            const = "const " * (position < inputs and not parameter.mutable)
            element, name = get_typename(types[position], self.headers), parameter.name
            index = next((key for key, loop in loops.items() if position in loop.strides), None)
            self._is_swept.append(index is not None)
            if meta is None:
                self._declared.append(f"{const}{element} {name}")
                self._layouts.append([])
                continue
            shape, strides = tuple(map(hint, meta.shape)), tuple(map(hint, meta.strides))
            if index is not None:
                shape, strides = loops[index].shape, loops[index].strides[position]
                self.elements[index] += f"{const}{element} &{name} = _raw_{name}[{index}.get()];\n"
                name = f"_raw_{name}"
            traits = ", ".join(str(int(n)) for n in _traits(shape, strides, meta.dtype.itemsize))
            self._declared.append(f"{const}CArray<{element}, {traits}> {name}")
            self._layouts.append(sizes((prod(shape), *shape, *strides)))
        self._declared += [f"{loop.indexer_type()} {index}" for index, loop in loops.items()]
        self._indexers = [loop.indexer() for loop in loops.values()]
        letters = {
            p.type: t for p, t in zip(parameters, types, strict=True) if isinstance(p.type, str)
        }
        self.typedefs = [f"typedef {get_typename(t)} {key};" for key, t in sorted(letters.items())]

    @property
    def parameter_list(self) -> str:
        return ", ".join(self._declared)

    def arguments(self, operands: Sequence[Any], size: Size = 0) -> list[list[Part]]:
        """`operands` has every array, and each scalar in its parameter's type."""
        gpu, found = current().gpu, list[list[Part]]()
        for position, operand in enumerate(operands):
            if not isinstance(operand, ndarray):
                packed = number(operand, dtype := self._types[position].numpy)
                is_word = isinstance(packed, bytes) and dtype == np.uint64
                found.append(parts_of(np.uint64(operand)) if is_word else [packed])
                continue
            if operand._storage.device is not gpu and operand._storage.device in gpu.runtime.gpus:
                operand._reach_from(gpu)
            name, is_swept = self._parameters[position].name, self._is_swept[position]
            found.append([Pointer(operand, name, 0, is_swept), *self._layouts[position]])
        # An empty symbol says that the layouts here are only those of a hint.
        marks: list[Part] = [] if type(size) is int else [Symbol(0, b"")]
        return found + [[*marks, *each] for each in self._indexers]


def _traits(shape: Sizes, strides: Sizes, itemsize: int) -> tuple[int, bool, bool]:
    """A CArray's rank, whether it is C-contiguous, and whether 32 bits can index it."""
    step, is_contiguous, span = itemsize, True, itemsize
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        is_contiguous &= size == 1 or stride == step
        step *= size
        span += abs(stride) * max(size - 1, 0)
    fits = max(span, prod(shape)) <= _INDEX_LIMIT
    return len(shape), is_contiguous or 0 in shape, fits


def traits_of(meta: TensorMeta) -> tuple[int, bool, bool]:
    shape, strides = (tuple(estimate(n) or 2 for n in each) for each in (meta.shape, meta.strides))
    rank, _, fits = _traits(shape, strides, meta.dtype.itemsize)
    return rank, bool(meta.c_contiguous), fits


def layouts_of(plan: Plan, operands: Sequence[Any]) -> list[TensorMeta | None]:
    """For each parameter, None for a scalar. The outputs that are to be made come last."""
    return [each._layout if isinstance(each, ndarray) else None for each in operands] + [
        *plan.outputs
    ]
