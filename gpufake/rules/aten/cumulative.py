"""Running extremes and `logcumsumexp`, whose kernels take and give only contiguous tensors."""

from __future__ import annotations

from gpufake.meta.dtypes import BOOL
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense, wrap_axis
from gpufake.rules.aten.checks import require_kernel
from gpufake.rules.aten.lines import scan_work
from gpufake.rules.aten.promotion import COMPLEXES, FLOATS, REALS, opmath_type
from gpufake.rules.plan import WRITE


@aten_rule("_cummax_helper", "_cummin_helper")
def running_extreme(
    call: Call, tensor: TensorMeta, values: TensorMeta, indices: TensorMeta, dim: int
) -> Result:
    require_kernel(f"{call.name[1:].removesuffix('_helper')}_cuda", tensor, REALS | {BOOL})
    return Result(
        (),
        flops=tensor.size,
        dtype=opmath_type(tensor.dtype),
        scratch=contiguous_copies(tensor, values, indices),
        modes=(("values", WRITE), ("indices", WRITE)),
        work=scan_work(tensor, wrap_axis(dim, tensor.ndim)),
    )


@aten_rule("_logcumsumexp")
def log_running_sum(call: Call, tensor: TensorMeta, dim: int) -> Result:
    work = scan_work(tensor, wrap_axis(dim, tensor.ndim))
    if tensor.ndim and not tensor.is_empty:
        require_kernel("logcumsumexp_cuda", tensor, FLOATS | COMPLEXES)
    return Result(
        (dense(tensor.shape, tensor.dtype),),
        flops=tensor.size,
        dtype=opmath_type(tensor.dtype),
        scratch=contiguous_copies(tensor),
        work=work,
    )
