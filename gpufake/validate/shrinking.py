"""Makes a failing case as small as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpufake.validate.cases import (
    Array,
    Axis,
    Call,
    Case,
    Host,
    children,
    map_leaves,
    walk,
    with_children,
)

_MAX_ROUNDS = 60
_PLAIN_DTYPE = "float32"


def shrink(case: Case, first_failing: Callable[[Sequence[Case]], Case | None]) -> Case:
    """`first_failing` tries candidates in order, and returns one that fails in the same way."""
    for _ in range(_MAX_ROUNDS):
        seen = {repr(case.call)}
        candidates = []
        for call in _simpler_calls(case):
            if repr(call) not in seen:
                seen.add(repr(call))
                candidates.append(case._replace(call=call))
        smaller = first_failing(candidates)
        if smaller is None:
            break
        case = smaller
    return case


def _simpler_calls(case: Case) -> Iterator[Call]:
    """Changes to all inputs at once come first, since their shapes usually have to agree."""
    call, arrays = case.call, case.inputs()
    yield _map_arrays(call, _plain_layout)
    yield _map_arrays(call, lambda array: replace(array, dtype=_PLAIN_DTYPE))
    for back in range(max((array.ndim for array in arrays), default=0), 0, -1):
        yield _map_arrays(call, lambda array, n=back: _without_axis(array, array.ndim - n))
    sizes = {size for node in walk(call) if isinstance(node, Array | Host) for size in node.shape}
    for size in sorted(sizes, reverse=True):
        for smaller in sorted({1, 2, 3, size // 2, size - 1}):
            if 0 < smaller < size:
                yield map_leaves(call, partial(_resize, old=size, new=smaller))
    for array in arrays:
        for simpler in _simpler_arrays(array):
            yield _map_arrays(
                call, lambda each, new=simpler: new if each.number == new.number else each
            )
    yield from _simpler_trees(call)


def _map_arrays(call: Call, change: Callable[..., Array]) -> Call:
    changed: Call = map_leaves(call, lambda leaf: change(leaf) if isinstance(leaf, Array) else leaf)
    return changed


def _plain_layout(array: Array) -> Array:
    return replace(array, axes=tuple(map(Axis, array.shape)), order=tuple(range(array.ndim)))


def _without_axis(array: Array, axis: int) -> Array:
    if axis < 0:
        return array
    order = tuple(other - (other > axis) for other in array.order if other != axis)
    return replace(array, axes=array.axes[:axis] + array.axes[axis + 1 :], order=order)


def _resize(leaf: Any, old: int, new: int) -> Any:
    if isinstance(leaf, Array):
        return replace(
            leaf, axes=tuple(a._replace(size=new) if a.size == old else a for a in leaf.axes)
        )
    if isinstance(leaf, Host):
        return replace(leaf, shape=tuple(new if size == old else size for size in leaf.shape))
    return new if type(leaf) is int and leaf == old else leaf


def _simpler_arrays(array: Array) -> Iterator[Array]:
    yield _plain_layout(array)
    yield replace(array, order=tuple(range(array.ndim)))
    yield replace(array, dtype=_PLAIN_DTYPE)
    yield replace(array, device=0)
    for position, axis in enumerate(array.axes):
        yield _without_axis(array, position)
        for simpler in (Axis(axis.size), axis._replace(size=min(axis.size, 2))):
            yield replace(
                array, axes=(*array.axes[:position], simpler, *array.axes[position + 1 :])
            )


def _simpler_trees(node: Any) -> Iterator[Any]:
    """The tree with one keyword or item dropped, or with one number nearer to zero."""
    if isinstance(node, Call):
        for dropped, _ in node.kwargs:
            yield Call(node.target, *node.args, **{k: v for k, v in node.kwargs if k != dropped})
    elif isinstance(node, tuple | list):
        yield from (type(node)([*node[:i], *node[i + 1 :]]) for i in range(len(node)))
    elif isinstance(node, slice):
        yield slice(None)
    elif type(node) is int:
        yield from (smaller for smaller in (0, 1, int(node / 2)) if abs(smaller) < abs(node))
    parts = list(children(node))
    for position, part in enumerate(parts):
        for simpler in _simpler_trees(part):
            yield with_children(node, [*parts[:position], simpler, *parts[position + 1 :]])
