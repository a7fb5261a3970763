import numpy as np
import pytest
from support.tracing import called, ramp, real_values  # noqa: F401

from gpufake import cupy as cp

STORE = cp.RawKernel(
    'extern "C" __global__ void store(float* y, int n) { y[0] = n; }',
    "store",
)
ADD = cp.ElementwiseKernel("float32 x, float32 k", "float32 y", "y = x + k", "add_scalar")


def in_the_call(x):
    y = x.copy()
    STORE((1,), (1,), (y, np.int32(x.size)))
    return y


def by_name(x):
    y = x.copy()
    n = np.int32(x.size - 1)
    STORE((1,), (1,), args=(y, n))
    return y


def in_a_named_tuple(x):
    y = x.copy()
    arguments = (y, cp.int32(x.size))
    STORE((1,), (1,), arguments)
    return y


def as_a_float(x):
    return ADD(x, np.float32(1 / x.size))


def also_read(x):
    y = x.copy()
    n = np.int32(x.size)
    STORE((1,), (1,), (y, n))
    return y * int(n)


def _doubling(grid, block, arguments):
    STORE(grid, block, (arguments[0], arguments[1] * 2))


def through_python(x):
    y = x.copy()
    _doubling((1,), (1,), (y, np.int32(x.size)))
    return y


@pytest.mark.parametrize(
    ("function", "traces"),
    [
        (in_the_call, 2),
        (by_name, 2),
        (in_a_named_tuple, 2),
        (as_a_float, 2),
        (also_read, 4),
        (through_python, 4),
    ],
)
def test_a_size_stays_a_symbol_if_only_kernels_see_its_scalar(function, traces):
    traced = called(function, *(ramp(size) for size in (10, 20, 30, 40)))
    assert traced.stats.traces == traces
    assert traced(ramp(50))[0].item() != traced(ramp(60))[0].item()
