"""transformers' `from_pretrained`, for a model of which only the configuration is at hand."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

import torch

from gpufake.machine.runtime import current
from gpufake.torch._libraries import absent_weights, hub_kernels
from gpufake.torch._libraries.absent_weights import NO_FILE
from gpufake.torch._supplying import Arguments, Call, intercept

_ASSUMED_DTYPE = (
    "the configuration gives no dtype, so the weights were taken to be float32; "
    "if they are not, pass dtype= to from_pretrained"
)


def _find_weights(call: Call, arguments: Arguments) -> Any:
    is_adapter = (arguments.get("transformers_explicit_filename") or "").startswith("adapter_model")
    if is_adapter or arguments["pretrained_model_name_or_path"] is None:
        return call()
    if arguments["gguf_file"]:
        if absent_weights.is_on():
            raise absent_weights.refusal("a GGUF file")
        return call()
    return ([NO_FILE], None) if absent_weights.is_on() else absent_weights.naming_the_flag(call)


def _is_absent(arguments: Arguments) -> bool:
    return NO_FILE in (arguments["checkpoint_files"] or ())


def _choose_dtype(call: Call, arguments: Arguments) -> Any:
    if _is_absent(arguments) and arguments["dtype"] == "auto" and arguments["config"].dtype is None:
        current().runtime.note("estimate", "warning", _ASSUMED_DTYPE)
        arguments["dtype"] = torch.float32
    return call()


def _load(call: Call, arguments: Arguments) -> Any:
    if _is_absent(arguments):
        model = arguments["model"]
        layouts = absent_weights.stored_layouts(model, arguments["load_config"].hf_quantizer)
        for tied in model.all_tied_weights_keys:
            layouts.pop(tied, None)
        # A checkpoint holds each expert of a mixture apart, and joining them takes GPU memory.
        loading = importlib.import_module("transformers.core_model_loading")
        layouts = loading.revert_weight_conversion(model, layouts)
        arguments["state_dict"] = absent_weights.checkpoint(model, layouts)
        arguments["checkpoint_files"] = None
    return call()


def _refuse_old_release(call: Call, arguments: Arguments) -> Any:
    if absent_weights.is_on():
        raise absent_weights.refusal("this release of transformers")
    return call()


def take_over(modeling: ModuleType) -> None:
    model_class = modeling.PreTrainedModel
    hub_kernels.keep_models_running(model_class)
    if not hasattr(modeling, "LoadStateDictConfig"):
        intercept(model_class, "from_pretrained", _refuse_old_release)
        return
    intercept(modeling, "_get_resolved_checkpoint_files", _find_weights)
    intercept(modeling, "_get_dtype", _choose_dtype)
    intercept(modeling.HfQuantizer, "preprocess_model", absent_weights.keep_plain_layouts)
    intercept(model_class, "_load_pretrained_model", _load)
