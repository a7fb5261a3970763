"""The dispatch keys of sparse, quantized and strided nested tensors on the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.torch._attachment import register_kernel
from gpufake.torch._operators import Operator, declared_for, operator_named
from gpufake.torch._sparse import arithmetic, products, reductions, structure  # noqa: F401
from gpufake.torch._sparse.launching import KERNELS, by_shared_kernel

_KINDS = {
    "SparseCUDA": "sparse COO",
    "SparseCsrCUDA": "compressed sparse",
    "QuantizedCUDA": "quantized",
    "NestedTensorCUDA": "strided nested",
}
#: The CPU and CUDA share these sparse kernels, in all their forms but those in `KERNELS`. They
#: reach data only through other operators.
_SHARED = frozenset(
    """
    empty empty_like zeros zero clone copy copy_sparse_to_sparse resize fill normal
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors
    sparse_resize sparse_resize_and_clear resize_as_sparse
    sparse_dim dense_dim _dimI _dimV _nnz is_coalesced _coalesced is_pinned
    indices _indices values _values crow_indices col_indices ccol_indices row_indices
    _to_dense _to_sparse sparse_mask view_as_real view_as_complex
    cat permute unsqueeze narrow_copy _sparse_broadcast_to
    add sub mul div floor_divide pow mm mv addmm sum any norm native_norm linalg_vector_norm
    abs angle asin asinh atan atanh ceil conj_physical _conj_physical deg2rad erf erfinv expm1 floor
    frac isinf isnan isneginf isposinf log1p nan_to_num neg rad2deg relu round sgn sign signbit sin
    sinh sqrt tan tanh threshold_backward trunc
    """.split()  # noqa: SIM905
)


def apply() -> None:
    existing = set(torch._C._dispatch_get_all_op_names())
    for key, kind in _KINDS.items():
        for operator in map(operator_named, sorted(declared_for(key))):
            if operator.qualified_name not in existing:
                continue
            perform = KERNELS.get((key, operator.name))
            family = operator.name.partition(".")[0].removesuffix("_")
            if perform is None and key.startswith("Sparse") and family in _SHARED:
                perform = partial(by_shared_kernel, key)
            kernel = _refusal(operator, kind) if perform is None else _kernel(operator, perform)
            register_kernel(operator.qualified_name, kernel, key)


def _kernel(operator: Operator, perform: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            # The parts of a new sparse tensor go to the current device.
            first = args[0][0] if operator.name == "cat" else args[0]
            device = kwargs.get("device") or getattr(first, "device", None)
            index = device.index if device is not None and device.type == "cuda" else None
            with torch.cuda.device(-1 if index is None else index):
                return perform(operator, *args, **kwargs)

    return kernel


def _refusal(operator: Operator, kind: str) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{operator.qualified_name} on {kind} tensors")

    return kernel
