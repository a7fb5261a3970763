"""Which model answers for which family of work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gpufake.analysis.cost import algorithms, copies, networks
from gpufake.analysis.cost.attention import attention
from gpufake.analysis.cost.collectives import collective
from gpufake.analysis.cost.convolution import convolution
from gpufake.analysis.cost.feature_maps import batch_norm, pooling
from gpufake.analysis.cost.indexed import indexed, strided_join
from gpufake.analysis.cost.matmul import matmul
from gpufake.analysis.cost.prediction import Cost
from gpufake.analysis.cost.roofline import roofline
from gpufake.analysis.cost.streaming import layer_norm, outer_softmax, pointwise, reduction, softmax
from gpufake.analysis.cost.triton import triton, triton_products
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Engine, Plan

MODELS: Final[dict[str, Callable[[Plan, GpuProfile], Cost]]] = {
    "matmul": matmul,
    "other products": roofline,
    "copy": copies.copy,
    "pageable copy": copies.pageable_copy,
    "collective": collective,
    "flash attention": attention,
    "efficient attention": attention,
    "cudnn attention": attention,
    "convolution": convolution,
    "batch norm": batch_norm,
    "pooling": pooling,
    "recurrent": networks.recurrent,
    "fft": algorithms.fft,
    "sort": algorithms.sort,
    "scan": algorithms.scan,
    "tensor lists": algorithms.tensor_lists,
    "solver": algorithms.solver,
    "gather": indexed,
    "scatter": indexed,
    "atomic scatter": indexed,
    "strided join": strided_join,
    "spin": algorithms.spin,
    "unknown": algorithms.unknown,
    "pointwise": pointwise,
    "reduction": reduction,
    "softmax": softmax,
    "outer softmax": outer_softmax,
    "layer norm": layer_norm,
    "triton": triton,
    "cuda kernel": triton,
    "triton products": triton_products,
}

_KERNEL: Final = Engine.KERNEL


def family_of(plan: Plan) -> str:
    if plan.work:
        return plan.work.family
    if plan.engine is _KERNEL:
        return "pointwise"
    return "other products" if plan.engine is Engine.MATMUL else "copy"


def predict(plan: Plan, profile: GpuProfile) -> Cost:
    """Symbolic sizes count at their hints. Callers keep the answer for as long as the plan."""
    return MODELS[family_of(plan)](plan, profile)
