"""What `--no-weights` gives a library's loader in place of a checkpoint.

The loader runs as it is, so its allocations, casts and quantizing are the real ones.
"""

from __future__ import annotations

import importlib
import math
import os
from typing import Any, Final
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.settings import NO_WEIGHTS_VARIABLE
from gpufake.torch import _host_marks
from gpufake.torch._patches.initialisation import watch_raw_reads
from gpufake.torch._supplying import Arguments, Call

#: Goes through the loader where the name of a checkpoint would.
NO_FILE: Final = "<no weights>"
_HINT: Final = "`gpufake run --no-weights` needs only the model's configuration."
#: bitsandbytes has one scale for this many weights, and one second scale for this many scales.
_BLOCK, _NESTED_BLOCK = 64, 256

_before_quantizing: WeakKeyDictionary[Module, dict[str, Tensor]] = WeakKeyDictionary()


def is_on() -> bool:
    return NO_WEIGHTS_VARIABLE in os.environ


def naming_the_flag(find_weights: Call) -> Any:
    try:
        return find_weights()
    except OSError as error:
        add_hint(error)
        raise


def add_hint(error: Exception) -> None:
    if len(error.args) == 1:
        error.args = (f"{error} {_HINT}",)
    else:
        error.add_note(_HINT)


def refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"--no-weights for {what}", "run with the weights, without that flag")


def keep_plain_layouts(call: Call, arguments: Arguments) -> Any:
    """For a quantizer's `preprocess_model`, after which the model no longer shows them."""
    if is_on():
        _before_quantizing[arguments["model"]] = _layouts(arguments["model"])
    return call()


def stored_layouts(model: Module, quantizer: Any) -> dict[str, Tensor]:
    """What the model's checkpoint holds. Meta tensors stand for the unknown values."""
    layouts = _before_quantizing.pop(model, None) or _layouts(model)
    if quantizer is None or not quantizer.pre_quantized:
        return layouts
    method = quantizer.quantization_config.quant_method
    if method != "bitsandbytes":
        raise refusal(f"a checkpoint that is quantized with {getattr(method, 'value', method)}")
    layers = importlib.import_module("bitsandbytes.nn")
    for name, layer in model.named_modules():
        if isinstance(layer, layers.Linear4bit | layers.Linear8bitLt):
            shape, dtype = (layer.out_features, layer.in_features), layouts[f"{name}.weight"].dtype
            is_4_bit = isinstance(layer, layers.Linear4bit)
            parts = _in_4_bits(layer.weight, shape, dtype) if is_4_bit else _in_8_bits(shape)
            layouts |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
    return layouts


def checkpoint(model: Module, layouts: dict[str, Tensor]) -> dict[str, Tensor]:
    """Host tensors that take no RAM, in the order of a safetensors file."""
    message = f"the weights of {type(model).__name__} were not loaded, so they are placeholders"
    current().runtime.note("skipped", "note", message)
    watch_raw_reads()
    names = sorted(layouts, key=lambda name: (-layouts[name].element_size(), name))
    return {
        name: _unknown(layouts[name]) if layouts[name].is_meta else layouts[name] for name in names
    }


def _unknown(layout: Tensor) -> Tensor:
    tensor = torch.empty(layout.shape, dtype=layout.dtype, device="cpu")
    _host_marks.fill_with_placeholders(tensor, _host_marks.Origin.SKIPPED)
    return tensor


def _layouts(model: Module) -> dict[str, Tensor]:
    # ZeRO-3 has already emptied its parameters. A DTensor's shape is that of the whole.
    return {
        name: _meta(getattr(tensor, "ds_shape", tensor.shape), tensor.dtype)
        for name, tensor in model.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor)
    }


def _meta(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _in_8_bits(shape: tuple[int, int]) -> dict[str, Tensor]:
    row_major = torch.zeros((), dtype=torch.uint8, device="cpu")
    return {"weight": _meta(shape, torch.int8), "SCB": _meta(shape[:1]), "weight_format": row_major}


def _in_4_bits(weight: Any, shape: tuple[int, int], dtype: torch.dtype) -> dict[str, Tensor]:
    count, storage = math.prod(shape), weight.quant_storage
    blocks = -(-count // _BLOCK)
    parts = {
        "weight": _meta(((count + 1) // (2 * storage.itemsize), 1), storage),
        "weight.absmax": _meta(
            (blocks,), torch.uint8 if weight.compress_statistics else torch.float32
        ),
        "weight.quant_map": _meta((16,)),
    }
    state = {
        "quant_type": weight.quant_type,
        "blocksize": _BLOCK,
        "dtype": str(dtype).removeprefix("torch."),
        "shape": shape,
    }
    if weight.compress_statistics:
        parts["weight.nested_absmax"] = _meta((-(-blocks // _NESTED_BLOCK),))
        parts["weight.nested_quant_map"] = _meta((256,))
        state |= {
            "nested_blocksize": _NESTED_BLOCK,
            "nested_dtype": "float32",
            "nested_offset": 0.0,
        }
    with torch.device("cpu"):
        packed = importlib.import_module("bitsandbytes.utils").pack_dict_to_tensor(state)
    return parts | {f"weight.quant_state.bitsandbytes__{weight.quant_type}": packed}
