"""CPU forms of the steps of CuPy's recursive filters.

CuPy's filter state is the latest inputs and outputs, oldest first, which is not SciPy's. So SciPy
runs the recursion, and the wheel's own code keeps the state.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._wheel.host import scipy_function
from gpufake.machine.values import HostArray


def _recur(x: HostArray, feedback: HostArray, past: HostArray | None) -> HostArray:
    """`y[n] = x[n] + sum(feedback[j] * y[n - 1 - j])` along the last axis."""
    x = x.astype(np.result_type(x, feedback, *([] if past is None else [past]), float))
    if past is not None:
        for n in range(min(feedback.size, x.shape[-1])):
            x[..., n] += past[..., n:] @ feedback[n:][::-1]
    result: HostArray = scipy_function("signal.lfilter")([1], np.r_[1, -feedback], x)
    return result


def lfilter(b: HostArray, a: HostArray, x: HostArray, axis: int, zi: None) -> Any:
    """From rest, and in double precision like the steps."""
    return scipy_function("signal.lfilter")(b.astype(np.result_type(b, float)), a, x, axis)


def apply_iir(x: Any, a: Any, axis: int, zi: Any, dtype: Any, block_sz: int) -> Any:
    past = None if zi is None else np.moveaxis(zi, axis, -1)
    return np.moveaxis(_recur(np.moveaxis(x, axis, -1), a, past), -1, axis)


def apply_iir_sos(
    x: Any, sos: Any, axis: int, zi: Any, dtype: Any, block_sz: int, apply_fir: bool, out: Any
) -> Any:
    dtype = np.result_type(x, sos) if dtype is None else dtype
    axis %= x.ndim
    rows, count = np.moveaxis(x, axis, -1).astype(dtype), x.shape[axis]
    if zi is None:
        states = np.zeros((len(sos), *rows.shape[:-1], 4), dtype)
    else:
        states = np.moveaxis(zi, axis + 1, -1).astype(dtype)
    for section, state in zip(sos.astype(dtype), states, strict=True):
        history = np.concatenate([state[..., :2], rows], axis=-1)
        state[..., :2] = rows[..., count - 2 : count]
        if apply_fir:
            rows = sum(section[j] * history[..., 2 - j : count + 2 - j] for j in range(3))
        rows = _recur(rows, -section[4:], state[..., 2:]).astype(dtype)
        state[..., 2:] = rows[..., count - 2 : count]
    result = np.moveaxis(rows, -1, axis)
    if zi is None:
        return result
    # CuPy forgets the axis of sections when it moves the state's axis back.
    return result, np.moveaxis(states, -1, axis) if states.ndim > 2 else states


def correction_factors(a: Any, block_sz: int, dtype: Any) -> Any:
    """Each unit state, and the response to it."""
    states = np.eye(a.size)[::-1]
    return np.c_[states, _recur(np.zeros((a.size, block_sz)), a, states)]


def correction_factors_sos(sos: Any, block_sz: int, dtype: Any) -> Any:
    return np.stack([correction_factors(-section[4:], block_sz, dtype)[:, 2:] for section in sos])
