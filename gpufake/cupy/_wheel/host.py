"""Moves values between device arrays and SciPy, with no trace in the log."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.errors import UnsupportedError
from gpufake.machine import values
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import infer
from gpufake.machine.runtime import current
from gpufake.rules.plan import Engine


def scipy_function(dotted_name: str) -> Any:
    """Such as "ndimage.label". Without it, a result is unknown, or under `real` unsupported."""
    module, _, name = dotted_name.rpartition(".")
    try:
        return getattr(import_module(f"scipy.{module}"), name)
    except ImportError:
        remedy = "they come from SciPy: pip install scipy"
    except AttributeError:
        remedy = "they come from SciPy, and this version lacks the function"
    if current().runtime.limits.is_real:
        raise UnsupportedError(f"the values of cupyx.scipy.{dotted_name}", remedy)
    raise values.UndefinedValueError(remedy)


def lacks_values(array: ndarray) -> bool:
    """Whether it could have values, and does not."""
    return (
        not array._layout.symbolic
        and values.may_be_known(array._storage, current().runtime.limits)
        and values.known_values(array) is None
    )


def supply(array: ndarray, result: Any) -> None:
    """Give an array the values that launches already in the log would have written."""
    plan = infer("cupy.memcpy", Engine.UPLOAD, True, array._layout)
    values.update(plan, (array,), _store, (result,), current().runtime.limits)


@overwrites
def _store(result: Any, target: values.HostArray) -> None:
    values.assign(target, result)


def discard(array: ndarray, cause: str) -> None:
    """Make unknown what launches already in the log have used as scratch memory."""

    def refuse(target: values.HostArray) -> None:
        raise values.UndefinedValueError(cause)

    plan = infer("cupy.memcpy", Engine.UPLOAD, True, array._layout)
    values.update(plan, (array,), refuse, (), current().runtime.limits)


def widened(value: Any) -> Any:
    """SciPy has few loops for 16-bit floats."""
    is_half = isinstance(value, np.ndarray) and value.dtype.name in ("float16", "bfloat16")
    return value.astype(np.float32) if is_half else value
