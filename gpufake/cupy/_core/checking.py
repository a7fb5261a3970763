"""Checks and warnings that CuPy makes on the way through a call."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.machine.values import known_values
from gpufake.sites import program_stack_level


def checked(answer: ndarray, reason: str) -> Any:
    """A value that CuPy waits for only to validate a call. None if it is not known."""
    answer._transfer_to_host(reason)
    known = known_values(answer)
    return None if known is None else known.item()


def warn_experimental(name: str) -> None:
    if not vars(sys.modules["gpufake.cupy"]).get("disable_experimental_feature_warning"):
        message = f"{name} is experimental. The interface can change in the future."
        warnings.warn(message, FutureWarning, stacklevel=program_stack_level())


def require_type(value: Any, kind: type, name: str) -> None:
    """As Cython checks a typed argument."""
    if not isinstance(value, kind):
        raise TypeError(
            f"Argument '{name}' has incorrect type "
            f"(expected {kind.__name__}, got {type(value).__name__})"
        )
