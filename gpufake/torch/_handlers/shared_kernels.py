"""Operators whose kernel the CPU and CUDA share, and which only calls other operators."""

from __future__ import annotations

from typing import Any

import torch

from gpufake.torch._execution import handler
from gpufake.torch._operators import Operator


@handler(
    *("_to_sparse", "_to_sparse.sparse_dim"),
    *(f"_to_sparse_{layout}" for layout in ("csr", "csc", "bsr", "bsc")),
    *("_aminmax", "_aminmax.dim", "dequantize.self", "glu_backward_jvp", "sspaddmm.out"),
)
def by_shared_kernel(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    return operator.overload._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)
