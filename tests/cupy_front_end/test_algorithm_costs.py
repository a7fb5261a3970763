"""How the cost of CuPy's work responds to it. No GPU timed these, so they are only compared."""

import numpy as np
import pytest
from support.costs import costs_of, seconds_of

import gpufake
import gpufake.cupy as cp
from gpufake.analysis.cost import Basis
from gpufake.cupy._cupyx import empty_pinned

SIZE = 1 << 24


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", values="symbolic") as machine:
        yield machine


def test_pinned_copies_are_faster_than_pageable_ones():
    device, pageable, pinned = cp.empty(1 << 20), np.empty(1 << 20), empty_pinned(1 << 20)
    assert seconds_of(lambda: device.set(pageable)) > 3 * seconds_of(lambda: device.set(pinned))


def test_algorithms_take_more_than_one_pass():
    x, prime = cp.empty(SIZE, "complex64"), cp.empty(SIZE - 3, "complex64")
    keys, positions = cp.empty(SIZE, "float64"), cp.empty(SIZE, "int64")
    one_pass = seconds_of(x.copy)
    assert 2 * one_pass < seconds_of(lambda: cp.fft.fft(x)) < 6 * one_pass
    assert seconds_of(lambda: cp.fft.fft(prime)) > 3 * seconds_of(lambda: cp.fft.fft(x))
    assert seconds_of(keys.sort) > 8 * one_pass
    assert seconds_of(lambda: keys[positions]) > 3 * one_pass


def test_the_work_of_a_users_kernel_is_counted():
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    x = cp.empty(SIZE, "float32")
    raw = cp.RawKernel('extern "C" __global__ void f(float* x) { x[0] = 1; }', "f")
    looping = cp.ElementwiseKernel(
        "T x", "T y", "y = x; for (int j = 0; j < 999; j++) y = y * y + x"
    )
    straight = cp.ElementwiseKernel("T x", "T y", "y = x * x", "h")
    costs = costs_of(lambda: (raw((1,), (1,), (x,)), looping(x), straight(x)))
    assert Basis.UNKNOWN not in [cost.basis for cost in costs]
    assert 5 * costs[0].seconds < costs[2].seconds < costs[1].seconds / 5


@pytest.mark.parametrize(
    "call", [cp.fft.fft, cp.sort, cp.cumsum, cp.linalg.cholesky, lambda a: a[cp.zeros(9, "int64")]]
)
def test_a_symbol_costs_as_much_as_its_hint(machine, call):
    n = machine.shape_env.dim("n", min=1024, max=4096, hint=2048)
    symbolic, plain = cp.empty((n, n), "float32"), cp.empty((2048, 2048), "float32")
    assert seconds_of(lambda: call(symbolic)) == pytest.approx(seconds_of(lambda: call(plain)), 0.1)
