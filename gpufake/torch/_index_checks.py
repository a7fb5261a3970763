"""Checks indices against the shape that they index, even if that tensor's values are unknown."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpufake.machine.runtime import current
from gpufake.machine.values import certain_values
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import allocation_of, as_fake

_Arguments = dict[str, Any]


class _Range(NamedTuple):
    indices: Tensor
    size: int
    #: Whether negative indices count from the end.
    wraps: bool = False
    ignored: int | None = None


def _along_axis(given: _Arguments) -> Iterator[_Range]:
    indexed = given["self"]
    yield _Range(given["index"], indexed.size(given["dim"]) if indexed.ndim else 1)


def _wrapping_along_axis(given: _Arguments) -> Iterator[_Range]:
    return (each._replace(wraps=True) for each in _along_axis(given))


def _flat(given: _Arguments) -> Iterator[_Range]:
    yield _Range(given["index"], given["self"].numel(), wraps=True)


def _by_axes(given: _Arguments) -> Iterator[_Range]:
    axis = 0
    for index in given["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            yield _Range(index, given["self"].size(axis), wraps=True)
        axis += index.ndim if is_mask else 1


def _classes(given: _Arguments) -> Iterator[_Range]:
    scores = given["self"]
    yield _Range(
        given["target"], scores.size(min(1, scores.ndim - 1)), False, given["ignore_index"]
    )


def _rows(given: _Arguments) -> Iterator[_Range]:
    yield _Range(given["indices"], len(given["weight"]))


#: By operator, with no overload and no mark of the in-place form.
_RANGES: dict[str, Callable[[_Arguments], Iterator[_Range]]] = {
    **dict.fromkeys(("index_select", "index_add", "index_copy", "index_reduce"), _along_axis),
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce"), _along_axis),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), _classes),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _rows),
    **dict.fromkeys(("index", "_index_put_impl"), _by_axes),
    **dict.fromkeys(("take", "put"), _flat),
    "index_fill": _wrapping_along_axis,
}


def is_checked(operator: Operator) -> bool:
    return _family(operator) in _RANGES


def _family(operator: Operator) -> str:
    return operator.name.partition(".")[0].removesuffix("_")


def guarded(operator: Operator, perform: Callable[..., Any]) -> Callable[..., Any]:
    """Under `--values real` the CPU's own kernel makes the check."""
    if (ranges := _RANGES.get(_family(operator))) is None:
        return perform

    def checking(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
        result = perform(operator, *args, **kwargs)
        runtime = current().runtime
        if not (runtime.limits.is_real or runtime.captures.by_stream):
            for each in ranges(operator.bind(args, kwargs)):
                if _is_outside(each):
                    message = (
                        f"{operator.name} gets an index out of range for a size of {each.size:,}, "
                        "which fails an assertion on a GPU"
                    )
                    runtime.note("device-assert", "error", message)
        return result

    return checking


def _is_outside(allowed: _Range) -> bool:
    indices = allowed.indices
    if not indices.is_cuda:
        found: Any = indices.numpy()
    else:
        found = None if allocation_of(indices) is None else certain_values(as_fake(indices))
    if found is None or not found.size:
        return False
    least = -allowed.size if allowed.wraps else 0
    # An expanded index is looked at once.
    found = found[tuple(slice(None if step else 1) for step in found.strides)]
    if least <= found.min() and found.max() < allowed.size:
        return False
    return bool((((found < least) | (found >= allowed.size)) & (found != allowed.ignored)).any())
