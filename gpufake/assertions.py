"""What a program can state about its sizes, values and arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpufake.machine import reads
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic.errors import CheckError
from gpufake.symbolic.sizes import SymbolicCondition, expect


def check(condition: Any, message: str = "") -> None:
    """State that a condition holds. Raises CheckError if it is known not to.

    If it cannot be decided, it becomes an assertion that the real run must meet, and later
    questions may use it. A one-element device array is taken for its value, without a host wait.
    """
    if isinstance(condition, FakeTensor):
        if not expect(condition._layout.size == 1):
            raise ValueError("gpufake.check takes an array of one element; use .all()")
        condition = reads.peek_scalar(condition)
        if condition is None:  # Not computed, and no symbol stands for it.
            return
    if not isinstance(condition, SymbolicCondition | bool | np.bool_):
        condition = condition != 0 if hasattr(condition, "env") else bool(condition)
    stated = "the condition"
    if isinstance(condition, SymbolicCondition):
        stated = str(condition)  # Now, since a guard reduces it to True or False.
        condition = condition.expect(str(message))
    if not condition:
        raise CheckError(message or f"gpufake.check failed: {stated} is false")


def assert_tensor(
    array: Any,
    *,
    shape: Sequence[Any] | None = None,
    strides: Sequence[Any] | None = None,
    dtype: Any = None,
    layout: str | None = None,
    device: int | str | None = None,
) -> None:
    """Raise AssertionError, listing every difference, unless a fake array is as stated.

    None in a shape or strides matches anything. Strides are in bytes. `layout` is "C" or "F", and
    `device` is an index or a name such as "cuda:0". Symbols are treated as by `check`.
    """
    if not isinstance(array, FakeTensor):
        raise TypeError(f"assert_tensor takes one of gpufake's arrays, not {type(array).__name__}")
    if layout not in (None, "C", "F"):
        raise ValueError(f'layout must be "C" or "F", not {layout!r}')
    meta, home = array._layout, array._storage.device
    problems = [*_compare("shape", meta.shape, shape), *_compare("strides", meta.strides, strides)]
    if dtype is not None and meta.dtype.numpy != np.dtype(dtype):
        problems.append(f"dtype is {meta.dtype}, not {np.dtype(dtype)}")
    if layout is not None and not (meta.c_contiguous if layout == "C" else meta.f_contiguous):
        problems.append(f"layout is not {layout}-contiguous")
    if device is not None and getattr(device, "id", device) not in (home.index, home.name):
        problems.append(f"device is {home.name}, not {device}")
    if problems:
        raise AssertionError("; ".join(problems))


def _compare(name: str, actual: Sequence[Any], wanted: Sequence[Any] | None) -> Iterator[str]:
    if wanted is None:
        return
    pairs = zip(actual, wanted, strict=False)
    if len(actual) != len(wanted) or not all(b is None or expect(a == b) for a, b in pairs):
        yield f"{name} is {actual}, not {tuple(wanted)}"
