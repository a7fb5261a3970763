"""Launches sparse work, and settles how many entries a result has."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import gpufake.rules.cupy.sparse  # noqa: F401 (it registers the rule)
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse._patterns import Form, Pattern
from gpufake.errors import UnsupportedError
from gpufake.machine import reads
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, known_values
from gpufake.symbolic.sizes import Size

_T = TypeVar("_T")
_questions = itertools.count()
PACKAGE = "cupyx.scipy.sparse"


def run(
    name: str,
    inputs: Sequence[ndarray],
    outputs: Sequence[ndarray],
    compute: Callable[..., Sequence[Any]],
    *,
    flops: Size = 0,
    workspace: Size = 0,
) -> None:
    """`compute` gives the outputs' values from the inputs'."""
    operands, first_output = (*inputs, *outputs), len(inputs)

    def store(*views: HostArray) -> None:
        results = compute(*views[:first_output])
        for view, result in zip(views[first_output:], results, strict=True):
            view[...] = result

    metas = (operand._layout for operand in operands)
    plan = infer("cupy.sparse", name, len(outputs), flops, workspace, *metas)
    launch(plan, operands, ndarray, store)


def peek(function: Callable[..., _T], arrays: Sequence[ndarray]) -> _T | None:
    """What a function gives for the arrays' values; None if they are unknown or make no sense."""
    known = [known_values(array) for array in arrays]
    if any(values is None for values in known):
        return None
    try:
        return function(*known)
    except (ArithmeticError, ValueError, IndexError):
        return None


def wait_for_size(operation: str) -> None:
    """The host allocates a result, so it waits until the GPU has counted the entries."""
    context = current()
    if context.stream in context.runtime.captures.by_stream:
        raise UnsupportedError(f"{operation} inside a CUDA graph", "its size depends on values")
    context.runtime.synchronize(context.stream, operation)


class Between(NamedTuple):
    """The bounds on a number of entries that depends on values."""

    operation: str
    low: Size
    high: Size


class Parts(NamedTuple):
    data: ndarray
    #: `row` or `indptr`.
    first: ndarray
    #: `col` or `indices`.
    second: ndarray


def assemble(
    name: str,
    target: Form,
    count: Size | Between,
    find: Callable[..., Pattern],
    indices: Sequence[ndarray],
    data: Sequence[ndarray],
    dtypes: tuple[Any, Any],
    *,
    flops: Size = 0,
    workspace: Size = 0,
) -> Parts:
    """A new matrix's arrays. `find` takes the values of `indices`, and its pattern those of `data`.

    `dtypes` are those of the result's data and of its indices.
    """
    found = None
    if isinstance(count, Between):
        found = peek(find, indices)
        wait_for_size(count.operation)
        count = _unknown_count(count, indices[-1]) if found is None else found.row.size

    def pattern(views: Sequence[HostArray]) -> Pattern:
        return found or find(*views[: len(indices)])

    leading = count if target.format == "coo" else target.major_first(*target.shape)[0] + 1
    first, second = ndarray._empty((leading,), dtypes[1]), ndarray._empty((count,), dtypes[1])
    values = ndarray._empty((count,), dtypes[0])
    run(
        f"{name}_indices",
        indices,
        (first, second),
        lambda *views: target.index_arrays(pattern(views)),
        workspace=workspace,
    )
    run(
        name,
        (*indices, *data),
        (values,),
        lambda *views: [pattern(views).values(*views[len(indices) :])],
        flops=flops,
    )
    return Parts(values, first, second)


def _unknown_count(bounds: Between, source: ndarray) -> Size:
    # The same question about one array gets the same symbol. This one has other operands too.
    quantity = f"stored entries, question {next(_questions)}"
    return reads.unknown_size(bounds.operation, quantity, source, bounds.low, bounds.high)
