"""cuVS's `pairwise_distance`, on which all of `cupyx.scipy.spatial.distance` rests."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ndarray
from gpufake.cupy._cupyx.scipy.sparse._launching import run
from gpufake.cupy._wheel.host import scipy_function
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray

#: Those that SciPy defines as cuVS does.
_METRICS = (
    "canberra",
    "chebyshev",
    "cityblock",
    "correlation",
    "cosine",
    "euclidean",
    "hamming",
    "minkowski",
    "sqeuclidean",
)


def pairwise_distance(x: Any, y: Any, out: ndarray, metric: str, p: float = 2.0) -> None:
    if metric not in _METRICS:
        raise UnsupportedError(f"the metric {metric} of cupyx.scipy.spatial.distance")
    x, y = cp.asarray(x), cp.asarray(y)
    is_usual = x.ndim == y.ndim == 2 and x.dtype.char in "fd" and x.dtype == y.dtype == out.dtype
    if not is_usual or x.shape[1] != y.shape[1] or out.shape != (len(x), len(y)):
        raise UnsupportedError(
            f"cuVS's distances between {x.dtype} {x.shape} and {y.dtype} {y.shape}",
            "give two matrices with as many columns, and one type: float32 or float64",
        )
    message = "cupyx.scipy.spatial.distance is taken to have cuVS, whose workspace is not counted"
    current().runtime.note("estimate", "note", message)
    options = {"p": p} if metric == "minkowski" else {}

    def compute(*points: HostArray) -> list[Any]:
        with np.errstate(all="ignore"):
            return [scipy_function("spatial.distance.cdist")(*points, metric, **options)]

    run("pairwise_distance", (x, y), [out], compute, flops=2 * out.size * x.shape[1])


#: The globals to replace in the wheel's module.
REPLACEMENTS = {
    "cuvs_available": True,
    "pylibraft_available": False,
    "pairwise_distance": pairwise_distance,
}
