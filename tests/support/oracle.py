"""Runs one program on gpufake and on an independent oracle, and compares what comes out.

A program is a function of the array module: `lambda xp: xp.ones(3).sum()`.
"""

import functools
import gc
import warnings

import numpy as np
import pytest

import gpufake
import gpufake.cupy as fake
from gpufake.machine.events import Synchronize

DTYPES = [np.dtype(code).name for code in "?bBhHiIlLefdFD"]
#: One of each kind, for sweeps that would be too large over every dtype.
SOME_DTYPES = ["bool", "int8", "uint32", "int64", "float16", "float32", "float64", "complex64"]
LAYOUTS = ["C", "F", "permuted", "stepped", "reversed", "offset", "broadcast"]


def sample(xp, shape, dtype="float32", layout="C"):
    """An array of small, varied, known values, the same in every module, in a given layout."""
    ndim = len(shape)

    def upload(shape):
        values = (np.arange(np.prod(shape, dtype=int)) * 7 + 3) % 11
        return xp.asarray(values.reshape(shape).astype(dtype))

    if layout == "C" or not ndim:
        return upload(shape)
    if layout in ("F", "permuted"):
        axes = list(range(ndim))[::-1] if layout == "F" else [*range(1, ndim), 0]
        return upload([shape[axis] for axis in axes]).transpose(np.argsort(axes).tolist())
    if layout == "stepped":
        return upload([2 * n for n in shape])[(slice(None, None, 2),) * ndim]
    if layout == "reversed":
        return upload(shape)[(slice(None, None, -1),) * ndim]
    if layout == "offset":
        return upload([n + 1 for n in shape])[(slice(1, None),) * ndim]
    assert layout == "broadcast"
    return xp.broadcast_to(upload(shape[1:]), shape)


@functools.cache
def null_device():
    """Real CuPy's module, on a null device with two GPUs, and that device."""
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    from gpufake.validate import null_device

    device = null_device.install(device_count=2)
    import cupy

    return cupy, device


def _describe(value, xp, allocations):
    if isinstance(value, xp.ndarray):
        memory = value.data.mem.ptr if xp is not fake else value._storage.address
        offset = value.data.ptr - memory if xp is not fake else value._offset
        return {
            "shape": value.shape,
            "dtype": value.dtype.name,
            "strides": value.strides,
            "is a view": value.base is not None,
            "contiguous": (value.flags.c_contiguous, value.flags.f_contiguous),
            "device": value.data.device_id if xp is not fake else value._storage.device.index,
            # Arrays that share memory get the same number.
            "memory": (allocations.setdefault(memory, len(allocations)), offset)
            if value.size
            else 0,
        }
    if isinstance(value, list | tuple):
        return type(value).__name__, [_describe(item, xp, allocations) for item in value]
    if isinstance(value, np.ndarray):
        return "host array", value.shape, value.dtype.name, value.flags.c_contiguous
    return value


def _observe(program, xp, pool_bytes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = program(xp)
        except gpufake.UnsupportedError:
            raise
        except Exception as error:
            return {"raises": type(error).__name__}, error
    used, total = pool_bytes()
    return {
        "result": _describe(result, xp, {}),
        "warnings": sorted({warning.category.__name__ for warning in caught}),
        "used bytes": used,
        "total bytes": total,
    }, None


class _SyncCounter:
    count = 0

    def consume(self, entries):
        self.count += sum(type(each) is Synchronize and bool(each.reason) for each in entries)


def assert_like_cupy(program, *, readback=(), ignore=()):
    """gpufake and real CuPy agree on metadata, aliasing, errors, warnings, memory and waits.

    The null device computes nothing, so `readback` lists the integers that its downloads yield, in
    order. `ignore` names observations to leave out, such as "total bytes".
    """
    cupy, device = null_device()
    pool, pending = cupy.cuda.MemoryPool(), iter(readback)
    device.readback = lambda size: next(pending, 0).to_bytes(8, "little", signed=True)
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Device(0), device.recording() as calls:
        expected, real_error = _observe(
            program, cupy, lambda: (pool.used_bytes(), pool.total_bytes())
        )
    expected["waits"] = sum(call.kind.endswith("_sync") for call in calls)

    with gpufake.Machine(gpus=2) as machine:
        runtime, waits = machine._runtime, _SyncCounter()
        runtime.models_workspaces = runtime.compiles_kernels = False
        runtime.log.consumers.append(waits)
        ours = runtime.default_pools[0]
        actual, error = _observe(program, fake, lambda: (ours.used_bytes(), ours.total_bytes))
        runtime.log.flush()
    if isinstance(error, fake.cuda.compiler.CompileException) and real_error is None:
        return  # The null device compiles nothing. test_compile_errors.py has NVRTC's answers.
    actual["waits"] = waits.count
    for name in [*ignore, *(["waits"] if error or real_error else [])]:
        expected.pop(name, None)
        actual.pop(name, None)
    if actual != expected:
        gc.collect()
        raise AssertionError(
            f"\ngpufake: {actual} {error or ''}\nCuPy:    {expected} {real_error or ''}"
        ) from error


def assert_like_numpy(program, *, numpy_program=None):
    """gpufake computes, with no placeholder, the values that NumPy does."""
    with np.errstate(all="ignore"):
        expected = (numpy_program or program)(np)
    with gpufake.Machine(gpus=2) as machine:
        actual = program(fake)
        pairs = (
            zip(actual, expected, strict=True)
            if isinstance(actual, list | tuple)
            else [(actual, expected)]
        )
        for ours, theirs in pairs:
            ours = ours.get() if isinstance(ours, fake.ndarray) else np.asarray(ours)
            assert machine._runtime.placeholder_read is None, "the values were not computed"
            assert ours.shape == np.shape(theirs)
            tolerance = 20 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
