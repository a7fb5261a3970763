"""`einsum`, as diagonals, sums, and products of two operands at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import creation, einsum_subscripts, products, utilities
from gpufake.cupy._routines.einsum_paths import Path, PathFinder
from gpufake.cupy._routines.einsum_subscripts import Label, name_of
from gpufake.errors import PerformanceWarning
from gpufake.meta.layout import tensor_meta
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Size, assume_or_false, estimate, expect, guard_or_false

__all__ = ["einsum"]

_MAX_ELEMENTS = 2**31
#: Stands for a symbolic size of which nothing is known, when a path is chosen.
_TYPICAL_SIZE = 64


class _Operand(NamedTuple):
    array: ndarray
    labels: list[Label]


def einsum(*operands: Any, dtype: Any = None, optimize: Any = False, **kwargs: Any) -> ndarray:
    given, terms, output_term = einsum_subscripts.split_arguments(operands)
    arrays = list(map(creation.asarray, given))
    if kwargs:
        raise TypeError(f"Did not understand the following kwargs: {list(kwargs)}")
    dtype = utilities.result_type(*arrays) if dtype is None else dtype
    work = [
        _Operand(array, einsum_subscripts.input_labels(term, array.ndim, position))
        for position, (array, term) in enumerate(zip(arrays, terms, strict=True))
    ]
    del arrays  # What was uploaded is freed once it has been used.
    sizes = _label_sizes(work)
    output = einsum_subscripts.output_labels(output_term, [each.labels for each in work])
    shape = [sizes[label] for label in output]
    work = list(map(_diagonal, work))
    if len(work) > 1:
        if any(assume_or_false(each.array.size == 0) for each in work):
            return creation.zeros(shape, dtype)
        work = list(map(_squeezed, work))

    if len(work) == 1 and set(work[0].labels) <= set(output):
        work = [_Operand(work[0].array.view(), work[0].labels)]  # A view, whatever `dtype` is.
    else:
        for position in range(len(work)):
            needed = _needed(output, work[:position] + work[position + 1 :])
            work[position] = _summed(work[position], needed, dtype)
        work = [_Operand(array.astype(dtype, copy=False), labels) for array, labels in work]

    for first, second in _pairs(_path(optimize, work, output, sizes)):
        work.append(_contract(work.pop(first), work.pop(second), _needed(output, work)))
    ((result, labels),) = work
    return result.transpose([labels.index(each) for each in output if each in labels]).reshape(
        shape
    )


def _needed(output: list[Label], others: Sequence[_Operand]) -> list[Label]:
    return output + [label for other in others for label in other.labels]


def _label_sizes(operands: Sequence[_Operand]) -> dict[Label, Size]:
    sizes: dict[Label, Size] = {}
    for position, (array, labels) in enumerate(operands):
        for label, size in zip(labels, array.shape, strict=True):
            if label not in sizes or guard_or_false(sizes[label] == 1):
                sizes[label] = size
            elif not (guard_or_false(size == 1) or expect(size == sizes[label])):
                raise ValueError(
                    f"Size of label {name_of(label)!r} for operand {position} ({size}) "
                    f"does not match previous terms ({sizes[label]})."
                )
    return sizes


def _diagonal(operand: _Operand) -> _Operand:
    """A view in which no label is repeated."""
    array, labels = operand
    sizes: dict[Label, Size] = {}
    strides = dict.fromkeys(labels, 0)
    if len(strides) == len(labels):
        return operand
    for label, size, stride in zip(labels, array.shape, array.strides, strict=True):
        if not expect(sizes.setdefault(label, size) == size):
            raise ValueError(
                f"dimensions for collapsing index {name_of(label)!r} don't match "
                f"({sizes[label]} != {size})"
            )
        strides[label] += stride
    meta = tensor_meta(tuple(sizes.values()), tuple(strides.values()), array._layout.dtype)
    return _Operand(views.view_as(array, meta), list(sizes))


def _without(labels: list[Label], axes: tuple[int, ...]) -> list[Label]:
    return [label for axis, label in enumerate(labels) if axis not in axes]


def _squeezed(operand: _Operand) -> _Operand:
    array, labels = operand
    axes = tuple(axis for axis, size in enumerate(array.shape) if guard_or_false(size == 1))
    return _Operand(array.squeeze(axes), _without(labels, axes)) if axes else operand


def _summed(operand: _Operand, needed: list[Label], dtype: Any) -> _Operand:
    array, labels = operand
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return _Operand(array.sum(axes, dtype), _without(labels, axes)) if axes else operand


def _path(
    optimize: Any, operands: Sequence[_Operand], output: list[Label], sizes: dict[Label, Size]
) -> Path:
    if optimize is False:
        return [tuple(range(len(operands)))]
    method: Any = "greedy" if optimize is True else optimize
    limit = _MAX_ELEMENTS
    if len(method) and method[0] == "einsum_path":
        return list(method[1:])
    if len(method) == 2 and isinstance(method[1], int | float):
        method, limit = method[0], int(method[1])
    if method not in ("greedy", "optimal"):
        raise TypeError(f"Did not understand the path (optimize): {optimize}")
    likely = {label: estimate(size) or _TYPICAL_SIZE for label, size in sizes.items()}
    finder = PathFinder(frozenset(output), likely, limit)
    search = finder.greedy if method == "greedy" else finder.optimal
    path = search([frozenset(each.labels) for each in operands])
    if any(len(step) > 2 for step in path):
        message = "memory efficient einsum is not supported yet"
        warnings.warn(message, PerformanceWarning, stacklevel=program_stack_level())
    return path


def _pairs(path: Path) -> Iterator[tuple[int, int]]:
    """A step takes its operands from the last to the first, each joining the result so far."""
    for step in path:
        if any(position < 0 for position in step):
            raise AssertionError(f"einsum: a path cannot have negative positions, as {step} does")
        falling = sorted(step, reverse=True)
        for count, position in enumerate(falling[1:]):
            yield -1 if count else falling[0], position


def _contract(left: _Operand, right: _Operand, needed: list[Label]) -> _Operand:
    if not (left.labels and right.labels):
        return _Operand(left.array * right.array, left.labels + right.labels)
    shared = set(left.labels) & set(right.labels)
    batch, summed = sorted(shared & set(needed)), sorted(shared - set(needed))
    rows, columns = (sorted(set(each.labels) - shared) for each in (left, right))
    labels = batch + rows + columns
    if not summed:
        labels = needed if len(needed) == len(labels) else labels
        return _Operand(_aligned(left, labels) * _aligned(right, labels), labels)
    sizes = {
        label: n for array, own in (left, right) for label, n in zip(own, array.shape, strict=True)
    }
    stacks = _grouped(left, batch, rows, summed), _grouped(right, batch, summed, columns)
    return _Operand(products.matmul(*stacks).reshape([sizes[label] for label in labels]), labels)


def _aligned(operand: _Operand, labels: list[Label]) -> ndarray:
    """With its axes in this order, and one of size 1 for each label that it lacks."""
    array, own = operand
    extra = [label for label in labels if label not in own]
    return array.reshape(array.shape + (1,) * len(extra)).transpose(
        [*map((own + extra).index, labels)]
    )


def _grouped(operand: _Operand, *groups: list[Label]) -> ndarray:
    """With one axis for each group of labels."""
    array, own = operand
    shape = [prod(array.shape[own.index(label)] for label in group) for group in groups]
    return array.transpose([own.index(label) for group in groups for label in group]).reshape(shape)
