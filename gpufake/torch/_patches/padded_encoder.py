"""`nn.TransformerEncoder` keeps a batch padded, where it would make a strided nested tensor."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gpufake.machine.runtime import current
from gpufake.torch._supplying import assign

_NOTE = (
    "nn.TransformerEncoder ran on the padded batch; on a GPU it drops the padding, "
    "and may use less memory and time"
)


@dataclass(frozen=True)
class _PaddedBatch:
    """In the place of the nested tensor, from layer to layer."""

    values: Tensor
    padding: Tensor

    def to_padded_tensor(self, fill: float, size: torch.Size) -> Tensor:
        return self.values.masked_fill(self.padding.unsqueeze(-1), fill)


def apply() -> None:
    nest, encoder = torch._nested_tensor_from_mask, nn.TransformerEncoder.forward.__code__

    @functools.wraps(nest)
    def from_mask(t: Tensor, mask: Tensor, mask_check: bool = True) -> Any:
        if not (t.is_cuda and sys._getframe(1).f_code is encoder):
            return nest(t, mask, mask_check)
        current().runtime.note("estimate", "note", _NOTE)
        return _PaddedBatch(t, ~mask)

    assign(torch, _nested_tensor_from_mask=from_mask)
    torch.jit._builtins._register_builtin(from_mask, "aten::_nested_tensor_from_mask")
    # Not `forward`, which TorchScript compiles from its source.
    assign(nn.TransformerEncoderLayer, __call__=_call_layer)


def _call_layer(layer: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if not (args and isinstance(batch := args[0], _PaddedBatch)):
        return nn.Module.__call__(layer, *args, **kwargs)
    kwargs["src_key_padding_mask"] = batch.padding
    return _PaddedBatch(nn.Module.__call__(layer, batch.values, **kwargs), batch.padding)
