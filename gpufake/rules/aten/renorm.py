"""`renorm`, which scales down the slices whose norms are too large."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import NAMESPACE, Call, Result, aten_rule, dense, wrap_axis
from gpufake.rules.aten.checks import require, require_on_device
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.registry import apply_rule

_NORM = "linalg_vector_norm"


@aten_rule("renorm")
def renorm(call: Call, tensor: TensorMeta, order: complex, dim: int, limit: complex) -> Result:
    require_on_device(tensor)
    require(not isinstance(order, complex), "renorm: p must be real-valued")
    require(order.real > 0, "renorm: non-positive-norm not supported")
    require(not isinstance(limit, complex), "renorm: maxnorm must be real-valued")
    require(limit.real >= 0, f"renorm: expected maxnorm to be >= 0 but got {limit}")
    require(
        tensor.ndim > 1, f"renorm: input needs at least 2 dimensions, got {tensor.ndim} dimensions"
    )
    others = tuple(axis for axis in range(tensor.ndim) if axis != wrap_axis(dim, tensor.ndim))
    dtype = opmath_type(tensor.dtype)
    measuring = call._replace(name=_NORM, form="functional")
    norms: Result = apply_rule(NAMESPACE + _NORM, measuring, tensor, order, others, True, dtype)
    return Result(
        (dense(tensor.shape, tensor.dtype),),
        flops=3 * tensor.size,
        dtype=dtype,
        traffic=3 * tensor.nbytes,
        scratch=(norms.outputs[0].nbytes, *norms.scratch),
    )
