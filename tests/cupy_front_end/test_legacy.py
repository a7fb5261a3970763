"""Saving, formatting, kernel structures, and the names that NumPy 2 removed."""

import io

import numpy as np
import pytest
from support.oracle import assert_like_cupy, null_device, sample

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx


def test_numpy_reads_what_is_saved():
    expected = sample(np, (2, 3), layout="F")
    with gpufake.Machine():
        array = sample(cp, (2, 3), layout="F")
        for write, read in [
            (cp.save, np.load),
            (cp.savetxt, np.loadtxt),
            (cp.savez, lambda file: np.load(file)["arr_0"]),
            (lambda file, a: cp.savez_compressed(file, a=a), lambda file: np.load(file)["a"]),
        ]:
            write(file := io.BytesIO(), array)
            file.seek(0)
            np.testing.assert_array_equal(read(file), expected)


@pytest.mark.parametrize(
    "name",
    [
        "array_repr",
        "array_str",
        "array2string",
        "format_float_positional",
        "format_float_scientific",
    ],
)
def test_formatting(name):
    value = 1 / 3 if "float" in name else [1 / 3, 2]
    with gpufake.Machine():
        ours = getattr(cp, name)(cp.array(value), precision=3)
    assert ours == getattr(np, name)(np.array(value), precision=3)


def test_who_prints_what_cupy_prints(capsys):
    printed = []
    for xp in (null_device()[0], cp):
        with gpufake.Machine():
            first = xp.empty((20, 300, 4000), "b")
            xp.who({"a": first, "a_much_longer_name": first, "b": xp.empty(()), "c": 1})
            xp.who({})
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


@pytest.mark.parametrize("name", ["obj2sctype", "issctype", "sctype2char", "disp", "safe_eval"])
def test_questions_about_types(name):
    for given in (int, object, np.floating, np.dtype("f"), "f4", "nothing", 1.0, np.ones(1, "b")):
        assert_like_cupy(lambda xp, given=given: getattr(xp, name)(given))


def consume_twice(xp):
    capsule = xp.ones(2).toDlpack()
    return xp.fromDlpack(capsule), xp.fromDlpack(capsule)


def relative_bounds(xp):
    array = sample(xp, (3, 4), layout="reversed")[:2]
    return [bound - array.data.ptr for bound in xp.byte_bounds(array)]


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: (array := xp.ones((2, 3)).T, xp.fromDlpack(array.toDlpack())),
        consume_twice,
        relative_bounds,
        lambda xp: (xp.msort(xp.ones(2)).shape, xp.product(xp.ones(2)).shape),
        lambda xp: xp.ones((2, 2)).reduced_view("l"),
        lambda xp: xp.ones(2).mdspan(index_type=xp.int8),
        lambda xp: xp.ones(2)[::-1].mdspan(index_type=xp.int32),
        lambda xp: xp.ones(0).mdspan(index_type=xp.int64),
        lambda xp: bool(xp.ones(0).mdspan(index_type=xp.int64, allow_unsafe=True)),
    ],
)
def test_like_cupy(program):
    assert_like_cupy(program, ignore=["total bytes"])


def test_a_kernel_reaches_an_array_through_its_struct():
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    source = """#include <cupy/carray.cuh>
    extern "C" __global__ void k(CArray<double, 1> a) { a[a.size() - 1] = 2; }"""
    with gpufake.Machine() as machine:
        array = cp.ones(4)
        cp.RawKernel(source, "k")((1,), (1,), (array[::2].cstruct,))
        assert array.get().tolist() == [1, 1, 2, 1]
    assert "kernel-argument" not in {each.kind for each in machine.report().findings}


@pytest.mark.parametrize(
    ("name", "ufunc"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)]
)
def test_scatter(name, ufunc):
    expected = np.arange(3.0)
    ufunc.at(expected, [0, 2, 0], [5.0, 1.0, -1.0])
    with gpufake.Machine(), pytest.deprecated_call():
        array = cp.arange(3.0)
        getattr(cupyx, f"scatter_{name}")(array, [0, 2, 0], cp.array([5.0, 1.0, -1.0]))
        assert array.tolist() == expected.tolist()


def test_aligned_dtypes():
    """CuPy asks a kernel for each field's alignment, so the null device is told `alignof`."""
    cupy, device = null_device()
    for code in "bfD":
        device.readback = lambda _, code=code: np.dtype(code).itemsize.to_bytes(8, "little")
        cupy.make_aligned_dtype([("x", code)])
    fields = [("a", "b"), ("b", [("c", "f"), ("d", "D")]), ("e", "f", 3)]
    for options in ({}, {"recurse": False}, {"alignment": 64}):
        ours, theirs = (xp.make_aligned_dtype(fields, **options) for xp in (cp, cupy))
        assert (ours, ours.metadata) == (theirs, theirs.metadata)
    for alignment in (3, 4):
        assert_like_cupy(lambda xp, n=alignment: xp.make_aligned_dtype(fields, alignment=n))


def test_show_config_lists_the_machines_gpus(capsys):
    with gpufake.Machine("h100", gpus=2):
        cp.show_config()
    assert "Device 1 Compute Capability : 90\n" in capsys.readouterr().out
