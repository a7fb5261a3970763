"""Checks and warnings that CuPy makes on the way through a call."""

from __future__ import annotations

from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.machine.values import known_values


def checked(answer: ndarray, reason: str) -> Any:
    """A value that CuPy waits for only to validate a call. None if it is not known."""
    answer._transfer_to_host(reason)
    known = known_values(answer)
    return None if known is None else known.item()


def require_type(value: Any, kind: type, name: str) -> None:
    """As Cython checks a typed argument."""
    if not isinstance(value, kind):
        raise TypeError(
            f"Argument '{name}' has incorrect type "
            f"(expected {kind.__name__}, got {type(value).__name__})"
        )
