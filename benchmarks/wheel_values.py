"""CPU time under --values real of cupyx.scipy with SciPy's values, and with the wheel's kernels."""

from __future__ import annotations

import time
from contextlib import ExitStack
from unittest import mock

import numpy as np

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._cupyx.scipy import ndimage, signal
from gpufake.cupy._wheel import scipy_values

IMAGE = np.random.default_rng(0).random((512, 512))
CALLS = {
    "gaussian_filter": lambda x: ndimage.gaussian_filter(x, 2),
    "median_filter": lambda x: ndimage.median_filter(x, 3),
    "zoom": lambda x: ndimage.zoom(x, 1.5),
    "binary_erosion": lambda x: ndimage.binary_erosion(x > 0.2),
    "label": lambda x: ndimage.label(x > 0.5),
    "find_objects": lambda x: ndimage.find_objects((x * 50).astype("i")),
    "distance_transform_edt": lambda x: ndimage.distance_transform_edt(x > 0.1),
    "find_peaks": lambda x: signal.find_peaks(x.ravel(), width=1),
    "lfilter": lambda x: signal.lfilter(cp.array([0.2, 0.4]), cp.array([1, -0.4]), x.ravel()),
    "sosfilt": lambda x: signal.sosfilt(cp.array([[0.2, 0.4, 0.2, 1, -0.4, 0.2]]), x.ravel()),
}


def seconds(call, by_kernels: bool) -> tuple[float, float]:
    """Of the first call, which compiles or reads the disk cache, and of the second."""
    times = []
    with gpufake.Machine(values="real"), ExitStack() as stack:
        if by_kernels:
            stack.enter_context(mock.patch.object(scipy_values, "_has_substitute", lambda _: False))
        image = cp.array(IMAGE)
        for _ in range(2):
            start = time.process_time()
            call(image)
            times.append(time.process_time() - start)
    return times[0], times[1]


if __name__ == "__main__":
    print(f"{'':24}{'SciPy':>8}{'kernels':>9}{'ratio':>7}{'first call':>12}")
    for name, call in CALLS.items():
        (_, substitute), (first, own) = seconds(call, False), seconds(call, True)
        print(
            f"{name:24}{substitute:8.3f}{own:9.3f}{own / substitute:7.1f}{first:12.2f}", flush=True
        )
