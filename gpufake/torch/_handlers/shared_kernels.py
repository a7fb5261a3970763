"""Operators whose kernel the CPU and CUDA share, and which only calls other operators."""

from __future__ import annotations

from typing import Any

import torch

from gpufake.torch._execution import handler, run
from gpufake.torch._operators import Operator


@handler(
    *("_to_sparse", "_to_sparse.sparse_dim"),
    *(f"_to_sparse_{layout}" for layout in ("csr", "csc", "bsr", "bsc")),
    *("_aminmax", "_aminmax.dim", "dequantize.self", "glu_backward_jvp", "sspaddmm.out"),
)
def by_shared_kernel(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    return operator.overload._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)


@handler("ldexp.Tensor", "ldexp_", "ldexp.out")
def ldexp(operator: Operator, tensor: Any, exponents: Any, **out: Any) -> Any:
    """Though it is declared as a composite, it launches a kernel for integer exponents."""
    if tensor.is_floating_point() and not (exponents.is_floating_point() or exponents.is_complex()):
        return run(operator, tensor, exponents, **out)
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    return operator.overload._op_dk(key, tensor, exponents, **out)
