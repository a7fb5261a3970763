"""Gives the kernel classes in `_core` the means to run source, which loads on first need."""

from __future__ import annotations

from typing import Any

from gpufake.cupy._core.elementwise import ElementwiseKernel
from gpufake.cupy._core.reduction import ReductionKernel


def _run_elementwise(*args: Any) -> Any:
    from gpufake.cupy._kernels import generated

    return generated.run_elementwise(*args)


def _run_reduction(*args: Any) -> Any:
    from gpufake.cupy._kernels import generated

    return generated.run_reduction(*args)


ElementwiseKernel._run_source = _run_elementwise
ReductionKernel._run_source = _run_reduction
