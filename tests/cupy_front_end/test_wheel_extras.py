"""`cupyx.GeneralizedUFunc` and `cupyx.distributed`, which run from the wheel."""

import socket
import textwrap

import numpy as np
import pytest
from support.command_line import run_source
from support.oracle import assert_like_cupy

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.cupy._wheel import loader

pytestmark = pytest.mark.skipif(loader.obstacle() is not None, reason="needs the CuPy wheel")

A = np.arange(24.0).reshape(4, 6)
ROWS = {0: slice(2), 1: slice(2, None)}
COLUMNS = {0: (slice(None), slice(4)), 1: (slice(None), slice(4, None))}


@pytest.fixture
def machine():
    with gpufake.Machine(gpus=2) as machine:
        yield machine


@pytest.fixture
def spread(machine):
    return cupyx.distributed.array.distributed_array


def test_a_generalized_ufunc_loops_and_checks_casts(machine):
    dot = cupyx.GeneralizedUFunc(lambda x, y: (x * y).sum(), "(i),(i)->()")
    a = cp.asarray(A)
    np.testing.assert_array_equal(dot(a, a[0]).get(), A @ A[0])
    with pytest.raises(TypeError, match="Cannot cast"):
        dot(a, a, out=cp.empty(4, "int32"))


@pytest.mark.filterwarnings("ignore:.*Peer access")
@pytest.mark.parametrize("other", [ROWS, COLUMNS])
def test_kernels_run_on_each_chunk(spread, other):
    a, b = spread(A, ROWS), spread(cp.asarray(A + 1), other)
    kernel = cp.ElementwiseKernel("T x, T y", "T z", "z = x - 2 * y")
    np.testing.assert_array_equal((a * b).get(), A * (A + 1))
    np.testing.assert_array_equal(kernel(a, b).get(), -A - 2)
    assert [chunks[0].device.id for chunks in (a + b).all_chunks().values()] == [0, 1]


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_reductions_and_resharding_move_values(spread, name):
    result = getattr(cp, name)(spread(A, ROWS).reshard(COLUMNS), axis=1)
    np.testing.assert_allclose(result.get(), getattr(np, name)(A, axis=1))


def test_a_matrix_product(spread):
    result = spread(A, COLUMNS) @ spread(A.T, {0: slice(4), 1: slice(4, None)})
    np.testing.assert_array_equal(result.get(), A @ A.T)


def test_what_would_read_its_null_pointer_is_unsupported(spread):
    a = spread(A, ROWS)
    with pytest.raises(RuntimeError, match="Mixing"):
        a + 1
    for call in (lambda: cp.concatenate([a, a]), lambda: cp.array(a)):
        with pytest.raises(gpufake.UnsupportedError):
            call()


def test_a_prototype_on_the_host_gives_its_order():
    assert_like_cupy(lambda xp: xp.empty_like(np.empty((4, 5, 6)).transpose(1, 2, 0)[::2]))


def test_a_process_group_reduces(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    source = f"""
        import os
        import cupy
        from cupyx.distributed import init_process_group

        rank = int(os.environ["RANK"])
        cupy.cuda.Device(rank).use()
        group = init_process_group(2, rank, host="127.0.0.1", port={port})
        out = cupy.empty(3, "float32")
        group.all_reduce(cupy.full(3, rank + 1, "float32"), out)
        print("total", out.sum().item())
        group.barrier()
        group.stop()
    """
    result = run_source(tmp_path, textwrap.dedent(source), "--world-size", "2")
    assert result.code == 0, result.err
    assert "total 9.0" in result.out
