"""The dispatch keys of sparse, quantized and strided nested tensors on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.torch._attachment import register_kernel
from gpufake.torch._operators import Operator, declared_for, operator_named

_KINDS = {
    "SparseCUDA": "sparse COO",
    "SparseCsrCUDA": "compressed sparse",
    "QuantizedCUDA": "quantized",
    "NestedTensorCUDA": "strided nested",
}
#: What builds, takes apart and copies sparse tensors. The CPU and CUDA share these kernels, which
#: reach data only through operators on the dense parts.
_STRUCTURAL = frozenset(
    """
    empty.memory_format empty_like zeros.out zero_ clone copy_ copy_sparse_to_sparse_ resize_
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors
    sparse_resize_ sparse_resize_and_clear_ resize_as_sparse_
    sparse_dim dense_dim _dimI _dimV _nnz is_coalesced _coalesced_ is_pinned
    indices _indices values _values crow_indices col_indices ccol_indices row_indices
    """.split()  # noqa: SIM905
)


def apply() -> None:
    existing = set(torch._C._dispatch_get_all_op_names())
    for key, kind in _KINDS.items():
        for operator in map(operator_named, sorted(declared_for(key))):
            if operator.qualified_name not in existing:
                continue
            is_shared = key.startswith("Sparse") and operator.name in _STRUCTURAL
            kernel = _shared(operator, key) if is_shared else _refusal(operator, kind)
            register_kernel(operator.qualified_name, kernel, key)


def _shared(operator: Operator, key: str) -> Callable[..., Any]:
    on_cpu = getattr(torch._C.DispatchKey, key.replace("CUDA", "CPU"))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            # The parts of a new sparse tensor go to the current device.
            device = kwargs.get("device") or getattr(args[0], "device", None)
            index = device.index if device is not None and device.type == "cuda" else None
            with torch.cuda.device(-1 if index is None else index):
                return operator.overload._op_dk(on_cpu, *args, **kwargs)

    return kernel


def _refusal(operator: Operator, kind: str) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{operator.qualified_name} on {kind} tensors")

    return kernel
