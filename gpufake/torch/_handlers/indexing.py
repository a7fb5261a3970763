"""Indexing by masks, and by tensors on other devices, reduced to what the rules know."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gpufake.machine.dispatcher import infer
from gpufake.sites import program_stack_level
from gpufake.torch._execution import handler, run
from gpufake.torch._handlers import _sizes
from gpufake.torch._handlers.transfers import download
from gpufake.torch._operators import Operator, operator_named
from gpufake.torch._overlap import require_apart
from gpufake.torch._tensors import known, meta_of

_Indices = Sequence[Tensor | None]
_MASKS = (torch.bool, torch.uint8)


@handler("nonzero", "nonzero.out")
def nonzero(operator: Operator, tensor: Tensor, out: Tensor | None = None) -> Tensor:
    _sizes.require_one_device(tensor, tensor if out is None else out)
    return _sizes.deliver(_positions(tensor, "nonzero"), out)


def _positions(tensor: Tensor, operation: str, needed: int | None = None) -> Tensor:
    """`needed` is the count that the rest of the call requires. Unknown values are taken to fit."""
    size = tensor.numel()
    if size:
        _sizes.wait_for_summary(operation, tensor)
    results = None
    if (values := known(tensor)) is not None:
        results = [values.nonzero()]
        count = len(results[0])
    elif needed is not None and needed <= size:
        count = needed
    else:
        count = _sizes.unknown_size(operation, "nonzero elements", tensor, 0, size)
    if size:
        _sizes.announce(count)
    (made,) = _sizes.carry_out(infer("aten.nonzero", meta_of(tensor), count), [tensor], results)
    return _sizes.promise_below(made, max(tensor.shape, default=1))


def _placed(tensor: Tensor, indices: _Indices) -> Iterator[tuple[int, Tensor | None]]:
    """Each index, checked, with the first axis that it applies to."""
    axis = 0
    for index in indices:
        is_mask = index is not None and index.dtype in _MASKS
        width = index.ndim if index is not None and is_mask else 1
        if axis + width > tensor.ndim:
            raise IndexError(
                f"too many indices for tensor of dimension {tensor.ndim} (got {axis + width})"
            )
        if index is not None and is_mask and index.shape != tensor.shape[axis : axis + width]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(tensor.shape)} at index {axis}"
            )
        if index is not None and not is_mask and index.dtype not in (torch.int64, torch.int32):
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
        yield axis, index
        axis += width


def _as_integers(
    tensor: Tensor, indices: _Indices, operation: str, needed: int | None = None
) -> list[Tensor | None]:
    """Integer indices on the tensor's device, one for each axis that is indexed."""
    checked = [index for _, index in _placed(tensor, indices)]
    lengths = (i.shape[-1] for i in checked if i is not None and i.ndim and i.dtype not in _MASKS)
    needed = next((length for length in lengths if length != 1), needed)
    integers: list[Tensor | None] = []
    for index in checked:
        if index is None or index.dtype not in _MASKS:
            integers.append(None if index is None else index.to(tensor.device))
            continue
        if index.dtype is torch.uint8:
            message = "indexing with dtype torch.uint8 is now deprecated, please use torch.bool"
            warnings.warn(message, stacklevel=program_stack_level())
        found = _positions(index, operation, needed) if index.is_cuda else index.nonzero()
        needed = len(found) if len(found) != 1 else needed
        integers += found.to(tensor.device, non_blocking=not index.is_cuda).unbind(1)
    return integers


@handler("index.Tensor", "index.Tensor_out")
def index(operator: Operator, tensor: Tensor, indices: _Indices, **out: Tensor) -> Any:
    if any(i is not None and i.is_cuda and i.device != tensor.device for i in indices):
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor "
            f"({tensor.device})"
        )
    return run(operator, tensor, _as_integers(tensor, indices, "Tensor.__getitem__"), **out)


@handler("masked_select", "masked_select.out")
def masked_select(
    operator: Operator, tensor: Tensor, mask: Tensor, out: Tensor | None = None
) -> Tensor:
    _sizes.require_one_device(tensor, mask)
    if mask.dtype is not torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    if out is not None:
        _sizes.require_one_device(tensor, out)
        require_apart(out, tensor, mask)
    tensor, mask = torch.broadcast_tensors(torch.atleast_1d(tensor), mask)  # type: ignore[no-untyped-call]
    integers = _as_integers(tensor, [mask], "masked_select")
    return _sizes.deliver(run(operator_named("index.Tensor"), tensor, integers), out)


@handler("_index_put_impl_")
def index_put(
    operator: Operator,
    target: Tensor,
    indices: _Indices,
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Any:
    given = [(axis, index) for axis, index in _placed(target, indices) if index is not None]
    needed = None
    if len(given) == 1 and (mask := given[0][1]).dtype in _MASKS:
        trailing = target.ndim - given[0][0] - mask.ndim
        is_fill = values.numel() == 1 and not values.is_cuda and not accumulate
        if is_fill and mask.device == target.device:
            return target.masked_fill_(mask.view(*mask.shape, *[1] * trailing), values.item())
        if values.ndim > trailing and values.shape[-1 - trailing] != 1:
            needed = values.shape[-1 - trailing]
    if not values.ndim:
        values = values.to(target.device)
    _sizes.require_one_device(target, values)
    integers = _as_integers(target, indices, "Tensor.__setitem__", needed)
    if not target.is_cuda:
        return operator.overload(target, integers, values, accumulate, unsafe)
    return run(operator, target, integers, values, accumulate, unsafe)


@handler("index_fill_.int_Tensor")
def index_fill(operator: Operator, target: Tensor, dim: int, index: Tensor, value: Tensor) -> Any:
    if value.ndim:
        raise RuntimeError(
            "index_fill_ only supports a 0-dimensional value tensor, but got tensor with "
            f"{value.ndim} dimension(s)."
        )
    # The host reads the value, but what is filled with a placeholder must not count as known.
    if (number := known(value)) is not None:
        value.item()
        return run(operator_named("index_fill_.int_Scalar"), target, dim, index, number.item())
    download(value, "torch.index_fill")
    return run(operator, target, dim, index, value)
