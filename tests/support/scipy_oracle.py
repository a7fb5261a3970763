"""Compares a call in `scipy_calls` with SciPy, and with real CuPy on the null device."""

import importlib
import warnings
from unittest import mock

import numpy as np

import gpufake
import gpufake.cupy as fake
from gpufake.cupy._core import masks, transfers
from gpufake.machine.events import Synchronize
from gpufake.machine.values import known_values
from support.oracle import null_device
from support.scipy_calls import INPUTS

OURS = "gpufake.cupy._cupyx.scipy"


class _Names(dict):
    def __init__(self, xp, module):
        super().__init__(xp=xp)
        self.module = importlib.import_module(module)

    def __missing__(self, name):
        if name in INPUTS:
            return self.setdefault(name, self["xp"].array(INPUTS[name]))
        if name == "float":
            raise KeyError(name)
        return getattr(self.module, name)


def evaluate(call, xp, module):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return eval(call, {}, _Names(xp, module))


def _leaves(result):
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    elif isinstance(result, slice):
        result = [result.start, result.stop]
    elif isinstance(result, np.ndarray) and result.dtype == object:
        result = list(result)
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in _leaves(item)]
    return [result]


def assert_values_like_scipy(module, call, values="real"):
    expected = _leaves(evaluate(call, np, f"scipy.{module}"))
    with gpufake.Machine(values=values) as machine:
        actual = _leaves(evaluate(call, fake, f"{OURS}.{module}"))
        actual = [leaf.get() if isinstance(leaf, fake.ndarray) else leaf for leaf in actual]
    kinds = {finding["kind"] for finding in machine.report().to_dict()["findings"]}
    assert kinds <= {"host-sync", "estimate"}, kinds
    if len(actual) != len(expected):  # One of the two gives a list where the other gives an array.
        actual, expected = ([np.hstack([*map(np.ravel, side)])] for side in (actual, expected))
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs is None or isinstance(theirs, str):
            assert ours == theirs
            continue
        assert np.size(ours) == 1 or np.shape(ours) == np.shape(theirs)
        tolerance = 1e-4 if np.asarray(ours).dtype.char in "fF" else 1e-5
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def _metadata(result, xp):
    return [
        (leaf.shape, leaf.dtype.name, leaf.strides) if isinstance(leaf, xp.ndarray) else "host"
        for leaf in _leaves(result)
    ]


def assert_metadata_like_cupy(module, call):
    """The null device computes nothing, so its downloads are given what ours held."""
    cupy, device = null_device()
    downloads, download, waits = [], transfers.download, []

    def record(source, *args):
        known = known_values(source)
        downloads.append(b"" if known is None else known.tobytes("A"))
        download(source, *args)

    def record_count(count, mask, of=masks.Count.of):
        """A mask's count is downloaded from a scan whose values gpufake does not keep."""
        value = of(count, mask)
        if not downloads[-1]:
            downloads[-1] = value.to_bytes(8, "little")
        return value

    class Waits:
        def consume(self, entries):
            waits.extend(entry for entry in entries if type(entry) is Synchronize and entry.reason)

    with (
        gpufake.Machine(values="real") as machine,
        mock.patch.object(transfers, "download", record),
        mock.patch.object(masks.Count, "of", record_count),
    ):
        runtime = machine._runtime
        runtime.models_workspaces = False
        runtime.log.consumers.append(Waits())
        result = evaluate(call, fake, f"{OURS}.{module}")
        used = runtime.default_pools[0].used_bytes()
    peak = machine.report().to_dict()["devices"][0]["peak_allocated"]
    actual = {"result": _metadata(result, fake), "used": used, "peak": peak, "waits": len(waits)}

    pool, pending, peaks = cupy.cuda.MemoryPool(), iter(downloads), [0]

    def allocate(size):
        pointer = pool.malloc(size)
        peaks.append(pool.used_bytes())
        return pointer

    plans = cupy.fft.config.get_plan_cache()
    if plans.get_curr_size():  # Clearing collects garbage, which is slow.
        plans.clear()
    with (
        mock.patch.object(device, "readback", lambda size: next(pending, b"")),
        cupy.cuda.using_allocator(allocate),
        device.recording() as calls,
    ):
        result = evaluate(call, cupy, f"cupyx.scipy.{module}")
    expected = {
        "result": _metadata(result, cupy),
        "used": pool.used_bytes(),
        "peak": max(peaks),
        "waits": sum(call.kind.endswith("_sync") for call in calls),
    }
    assert actual == expected, {k: (v, expected[k]) for k, v in actual.items() if v != expected[k]}
