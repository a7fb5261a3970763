"""What `import cupyx` gives."""

from typing import Any as _Any

from gpufake.cupy import _missing
from gpufake.cupy._core.syncdetect import DeviceSynchronized, allow_synchronize
from gpufake.cupy._cupyx._pinned_array import (
    empty_like_pinned,
    empty_pinned,
    zeros_like_pinned,
    zeros_pinned,
)
from gpufake.cupy._cupyx._rsqrt import rsqrt
from gpufake.cupy._cupyx._scatter import scatter_add, scatter_max, scatter_min
from gpufake.cupy._cupyx._ufunc_config import errstate, geterr, seterr
from gpufake.cupy._runtime_info import get_runtime_info
from gpufake.cupy._wheel import loader as _loader

__all__ = [
    "DeviceSynchronized",
    "allow_synchronize",
    "empty_like_pinned",
    "empty_pinned",
    "errstate",
    "get_runtime_info",
    "geterr",
    "rsqrt",
    "scatter_add",
    "scatter_max",
    "scatter_min",
    "seterr",
    "zeros_like_pinned",
    "zeros_pinned",
]


def __getattr__(name: str) -> _Any:
    if name != "GeneralizedUFunc" or _loader.obstacle() is not None:
        raise AttributeError(name)
    return _missing.own_module("cupyx._gufunc").GeneralizedUFunc


_missing.complete_module(__name__)
