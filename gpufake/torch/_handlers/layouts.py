"""Operators that turn a dense tensor into a quantized or nested one."""

from __future__ import annotations

from typing import Any, NoReturn

from torch import Tensor

from gpufake.errors import UnsupportedError
from gpufake.torch._execution import handler
from gpufake.torch._handlers.transfers import download
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import known


@handler(
    "quantize_per_tensor",
    "quantize_per_tensor.tensor_qparams",
    "quantize_per_tensor_dynamic",
    "quantize_per_channel",
    "_make_per_tensor_quantized_tensor",
    "_make_per_channel_quantized_tensor",
)
def quantize(operator: Operator, *args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError(f"{operator.qualified_name} on quantized tensors")


@handler("_nested_tensor_from_mask", "_nested_from_padded")
def nest(operator: Operator, *args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError(f"{operator.qualified_name} on strided nested tensors")


@handler("_nested_tensor_from_mask_left_aligned")
def is_left_aligned(operator: Operator, padded: Tensor, mask: Tensor) -> bool:
    if mask.is_cuda:
        download(mask, "a check of a padding mask")
    values = known(mask)
    return values is None or not (values[:, 1:] > values[:, :-1]).any()
