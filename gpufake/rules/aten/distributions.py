"""Binomial and Dirichlet draws, and the gradients of reparameterised draws."""

from __future__ import annotations

from gpufake.meta.dtypes import FLOAT32, FLOAT64
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, dense, scalar_type
from gpufake.rules.aten.checks import require_dtype, require_kernel
from gpufake.rules.aten.layout import broadcast
from gpufake.rules.aten.promotion import FLOATS, opmath_type
from gpufake.rules.plan import UNKNOWN_WORK


def _for_each_element(first: TensorMeta, *others: TensorMeta) -> Result:
    """These kernels iterate until they converge, or until a draw is accepted."""
    require_dtype(first.dtype, *others)
    output = dense(broadcast(first.shape, *(each.shape for each in others)), first.dtype)
    return Result((output,), output.size, opmath_type(first.dtype), work=UNKNOWN_WORK)


@aten_rule("binomial")
def binomial(call: Call, count: TensorMeta, prob: TensorMeta, generator: None) -> Result:
    for name, meta in (("count", count), ("prob", prob)):
        if meta.dtype.kind != "f":
            raise ValueError(
                f"binomial only supports floating-point dtypes for {name}, "
                f"got: {scalar_type(meta.dtype)}"
            )
    require_kernel("binomial_cuda", count)
    return _for_each_element(count, prob)


@aten_rule("_sample_dirichlet")
def dirichlet(call: Call, concentration: TensorMeta, generator: None) -> Result:
    """Draws from the gamma distribution are divided by their sums along the last axis."""
    require_kernel("gamma_cuda", concentration)
    sums = dense(concentration.shape[:-1], concentration.dtype)
    return _for_each_element(concentration)._replace(scratch=(sums.nbytes,))


@aten_rule("_standard_gamma_grad", "_dirichlet_grad")
def gradient_of_draw(call: Call, first: TensorMeta, *others: TensorMeta) -> Result:
    dtypes = FLOATS if "gamma" in call.name else (FLOAT32, FLOAT64)
    require_kernel(f"{call.name}_cuda", first, dtypes)
    return _for_each_element(first, *others)
