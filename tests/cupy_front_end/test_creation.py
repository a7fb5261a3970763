import importlib
import inspect

import numpy as np
import pytest
from support.oracle import assert_like_cupy, assert_like_numpy, null_device
from support.programs import compare_with_oracles, lines

import gpufake
import gpufake.cupy as cp

ON_ANY_ARRAY = lines("""
    xp.zeros_like(a), xp.ones_like(a, "int8"), xp.full_like(a, 3)
    [xp.ones_like(a, order=order) for order in "CFAK"]
    xp.zeros_like(a, shape=(2, 5)), xp.ones_like(a, shape=7), xp.ones_like(a, shape=(2, 0, 3))
    xp.asarray(a), xp.asanyarray(a, "complex128"), xp.array(a), xp.copy(a), xp.astype(a, bool)
    xp.ascontiguousarray(a), xp.asfortranarray(a), xp.asfortranarray(a, "complex128")
    [xp.require(a, None, flags) for flags in (None, "C", "F", ["O"], ["f", "OWNDATA"])]
    (b := xp.empty_like(a)), xp.copyto(b, a), xp.copyto(b, a[None, None])
    (b := xp.zeros(a.shape, "complex128")), xp.copyto(b, a, where=a != 3)
    xp.tril(a), xp.triu(a, 1), xp.tril(a, -1)
    xp.diag(a), xp.diag(a, -1)
    xp.diagflat(a, 1)
""")
CALLS = lines("""
    xp.zeros((2, 3), "int16", "F"), xp.ones(()), xp.ones((0, 3)), xp.zeros(5, complex)
    xp.full((2, 3), 7), xp.full(2, 1.5, "int8"), xp.full(3, a[0, 0]), xp.full((2, 4), a[0])
    xp.full(2, np.float16(2)), xp.full(2, np.array([3])), xp.full((), True)
    xp.eye(3), xp.eye(2, 5, 1, "int8", "F"), xp.eye(3, k=-1), xp.eye(2, k=5), xp.identity(0)
    xp.arange(5), xp.arange(2, 11, 3, "uint8"), xp.arange(1, 2, 0.25), xp.arange(5, 0, -2)
    xp.arange(xp.asarray(0)), xp.arange(0.0)
    xp.arange(0), xp.arange(3, 1), xp.arange(2, dtype=bool), xp.arange(np.int8(4))
    [xp.arange(1, 9, 2, dtype=code) for code in "bHiLefdFD"]
    xp.linspace(0, 1), xp.linspace(2, 3, 5, False, True)[0], xp.linspace(-3, 9, 5, dtype=int)
    xp.linspace(1, 2, 0), xp.linspace(1, 2, 1), xp.linspace(2, 2, 3)
    xp.linspace(np.float32(0), 1, 3)
    xp.linspace(a, 20, 3, axis=-1), xp.linspace([1, 2], [5, 9], 4, False), xp.linspace(0, a, 1)
    xp.logspace(0, 2, 5), xp.logspace(0, 3, 4, base=2, dtype=int)
    xp.meshgrid(a[0], a[:, 0])
    xp.meshgrid(a[0])
    xp.meshgrid(a[0], a[1], a[:, 0], indexing="ij", copy=False)
    xp.meshgrid(a[0], a[:, 0], sparse=True)
    xp.meshgrid(a[0], a[:, 0], sparse=True, copy=False)
    xp.mgrid[:3], xp.mgrid[1:2:5j], xp.mgrid[:3, 1:7:2], xp.mgrid[0:1:3j, -1:1:0.5]
    xp.ogrid[:3, 1:2:4j]
    xp.indices((2, 3)), xp.indices((4,), "float32"), xp.indices(())
    xp.tri(3), xp.tri(2, 4, 1, bool), xp.diag([1, 2], 1), xp.diag(np.eye(3)), xp.diagflat(2)
    xp.frombuffer(b"abcd", "uint8"), xp.fromiter(range(3), int), xp.loadtxt(["1 2", "3 4"])
    xp.fromfunction(lambda i, j: i + j, (2, 3)), xp.fromstring("1 2", sep=" ")
    xp.genfromtxt(["1,2"], delimiter=",")
    xp.copyto(a, 2)
    xp.copyto(a[1:], a[:-1])
    xp.copyto(a, np.float64(2), where=a > 4)
    xp.zeros_like(np.ones((2, 3), order="F"))
""")
CUPY_ONLY = lines("""
    xp.array(0, blocking=True)
    xp.require([1, 2], requirements="C")
    xp.require(np.ones(()), requirements="F")
    xp.asarray([np.ones(2)], order="X")
    xp.array([np.ones(2, dtype) for dtype in ("uint16", "int8", "float32")])
    xp.linspace(-99, a, np.int64(9), retstep=True)
    xp.mgrid[0::1j]
    xp.mgrid[3:]
    xp.zeros((30000, 30000)), xp.arange(10**9), xp.eye(20000), xp.linspace(0, 1, 10**8)
    xp.meshgrid(xp.empty(9000), xp.empty(7000))
    xp.mgrid[:3000, :2000]
    xp.triu(xp.empty((9000, 900)))
    xp.zeros(-1)
    xp.ones(2**63)
    xp.ones((1,) * 65)
    xp.ones(2.0)
    xp.zeros(2, object)
    xp.zeros(2, order="Z")
    xp.full(2, [1, 2])
    xp.full(2, np.ones(2))
    xp.full(2, 300, "uint8")
    xp.full(2, 1j, float)
    xp.full(2, a)
    xp.empty_like(a, subok=True)
    xp.empty_like(a, order="Z")
    xp.empty_like([1])
    xp.empty_like(a, shape=())
    xp.empty_like(a[:, ::2], shape=(0, 3))
    xp.empty_like(a[:, ::2], shape=(-1, 3))
    xp.arange(3, dtype=bool)
    xp.arange(0, 3, 0)
    xp.arange(5, 0, -1, "uint8")
    xp.arange(1j)
    xp.arange(np.inf)
    xp.linspace(0, 1, -1)
    xp.linspace(0, 1, 2.5)
    xp.linspace(3.0, 0.5, np.uint64(0))
    xp.linspace(0, 1j)
    xp.linspace(0, 1, 3, retstep=True)
    xp.meshgrid(a)
    xp.meshgrid(np.ones(2))
    xp.meshgrid(indexing="z")
    xp.meshgrid(size=1)
    xp.eye(-1)
    xp.copyto(a, 1j)
    xp.copyto(a, a[:2])
    xp.copyto(a[0], a)
    xp.copyto(a, np.ones(4))
    xp.copyto(s((4,), "int8"), a[0])
    xp.copyto(np.ones((3, 4)), a)
    xp.require(a, None, "CF")
    xp.require(a, None, "W")
    xp.require(a, "nothing")
    xp.astype(np.ones(2), int)
    xp.ascontiguousarray([1])
    xp.asarray(a, int, copy=False)
    xp.asnumpy(a.T), xp.asnumpy(a, order="F"), xp.asnumpy([1, 2]), xp.asnumpy(1, out=np.ones(2))
""")

TestTables = compare_with_oracles(ON_ANY_ARRAY, CALLS, CUPY_ONLY)


def test_copyto_between_devices():
    def copy_across(xp):
        with xp.cuda.Device(1):
            dense, strided = xp.empty((30, 40)), xp.empty((30, 80))[:, ::2]
        target = xp.empty((30, 40))
        xp.copyto(target, dense)
        xp.copyto(target, strided)
        return target

    assert_like_cupy(copy_across)


def test_files(tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    np.save(tmp_path / "one.npy", values.T)
    np.savez(tmp_path / "many.npz", values=values)
    values.tofile(tmp_path / "raw")

    def read(xp):
        with xp.load(tmp_path / "many.npz") as archive:
            return archive["values"], xp.load(tmp_path / "one.npy"), xp.fromfile(tmp_path / "raw")

    assert_like_cupy(read)
    assert_like_numpy(read)


def test_a_range_too_long_to_compute_still_bounds_its_values():
    with gpufake.Machine():
        assert cp.bincount(cp.arange(3, 100_000, 7)).size == np.arange(3, 100_000, 7).max() + 1


@pytest.mark.parametrize(
    "module",
    [
        "arithmetic",
        "calculus",
        "creation",
        "grids",
        "joining",
        "loading",
        "logic",
        "matrices",
        "padding",
        "rearranging",
        "shaping",
    ],
)
def test_signatures_are_cupys(module):
    def parameters(function):
        listed = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in listed]

    cupy, _ = null_device()
    for name in importlib.import_module(f"gpufake.cupy._routines.{module}").__all__:
        if inspect.isfunction(theirs := getattr(cupy, name)):
            assert parameters(getattr(cp, name)) == parameters(theirs), name
