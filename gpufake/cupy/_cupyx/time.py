"""`cupyx.time`, the former home of `cupyx.profiler.benchmark`."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from gpufake.cupy._cupyx.profiler import _PerfCaseResult, benchmark


@functools.wraps(benchmark, assigned=())
def repeat(*args: Any, **kwargs: Any) -> _PerfCaseResult:
    warnings.warn("cupyx.time.repeat has been moved to cupyx.profiler.benchmark", stacklevel=2)
    return benchmark(*args, **kwargs)
