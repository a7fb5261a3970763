"""Fills whose value is a tensor."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gpufake.machine import computation
from gpufake.machine.storage_bytes import forget_storage
from gpufake.rules.aten.operands import check_fits
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._execution import handler, run
from gpufake.torch._handlers.transfers import download
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import as_fake, known


@handler("fill_.Tensor")
def fill(operator: Operator, tensor: Tensor, value: Any) -> Any:
    if not _is_number_on_gpu(value) or value.device == tensor.device:
        return run(operator, tensor, value)
    if not tensor.is_cuda:
        return tensor.copy_(value)
    download(value, "fill_ with a value on another GPU")
    return run(operator, tensor, _brought_to(tensor, value))


@handler("masked_fill_.Tensor")
def masked_fill(operator: Operator, tensor: Tensor, mask: Tensor, value: Any) -> Any:
    """CUDA's kernel takes the value as a number, so the host reads it first."""
    if _is_number_on_gpu(value):
        download(value, "masked_fill with a value on the GPU")
        if (number := known(value)) is not None:
            check_fits(number.item(), FROM_TORCH[tensor.dtype])
        value = _brought_to(tensor, value)
    return run(operator, tensor, mask, value)


def _is_number_on_gpu(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_cuda and not value.ndim


def _brought_to(tensor: Tensor, value: Tensor) -> Tensor:
    """A number that the host has read, in a form that stays unknown if it was."""
    if value.device == tensor.device or not tensor.is_cuda:
        return value
    if (number := known(value)) is not None:
        return number
    stand_in = tensor.new_empty((), dtype=value.dtype)
    # Under `--values real`, new memory counts as known.
    cause = computation.cause_of(as_fake(value)) or computation.written_by("fill_")
    forget_storage(as_fake(stand_in)._storage, cause)
    return stand_in
