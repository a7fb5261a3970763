"""CuPy's switches, under the private names by which programs and its own layers read them."""

import os

from gpufake.cupy._experimental import warn_experimental as experimental
from gpufake.cupy._memo import clear_memo, memoize
from gpufake.errors import PerformanceWarning

__all__ = [
    "CUDA_ARRAY_INTERFACE_EXPORT_VERSION",
    "ENABLE_SLICE_COPY",
    "PerformanceWarning",
    "clear_memo",
    "experimental",
    "memoize",
]

#: Lets `array[:] = host_array` upload.
ENABLE_SLICE_COPY = bool(int(os.environ.get("CUPY_EXPERIMENTAL_SLICE_COPY", "0")))
CUDA_ARRAY_INTERFACE_EXPORT_VERSION = int(
    os.environ.get("CUPY_CUDA_ARRAY_INTERFACE_EXPORT_VERSION", "3")
)
