"""diffusers' `from_pretrained`, for a model of which only the configuration is at hand."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from gpufake.torch._libraries import absent_weights
from gpufake.torch._libraries.absent_weights import NO_FILE
from gpufake.torch._supplying import Arguments, Call, intercept


def _check_options(call: Call, arguments: Arguments) -> Any:
    """These two read the file in ways of their own."""
    options = arguments.get("kwargs", {})
    if absent_weights.is_on():
        if options.get("use_flashpack"):
            raise absent_weights.refusal("a FlashPack file")
        parallel = options.get("parallel_config")
        if hasattr(parallel, "tp_degree") or getattr(parallel, "tensor_parallel_config", None):
            raise absent_weights.refusal("tensor parallelism in diffusers")
    return call()


def _find_index(call: Call, arguments: Arguments) -> Any:
    return None if absent_weights.is_on() else call()


def _find_weights(call: Call, arguments: Arguments) -> Any:
    return NO_FILE if absent_weights.is_on() else absent_weights.naming_the_flag(call)


def _find_shards(call: Call, arguments: Arguments) -> Any:
    return absent_weights.naming_the_flag(call)


def _read(call: Call, arguments: Arguments) -> Any:
    return {} if arguments["checkpoint_file"] == NO_FILE else call()


def _load(call: Call, arguments: Arguments) -> Any:
    if arguments["resolved_model_file"] == [NO_FILE]:
        model = arguments["model"]
        layouts = absent_weights.stored_layouts(model, arguments["hf_quantizer"])
        arguments["state_dict"] = absent_weights.checkpoint(model, layouts)
        arguments["loaded_keys"] = list(arguments["state_dict"])
    return call()


def take_over(modeling: ModuleType) -> None:
    intercept(modeling.ModelMixin, "from_pretrained", _check_options)
    intercept(modeling, "_fetch_index_file", _find_index)
    intercept(modeling, "_fetch_index_file_legacy", _find_index)
    intercept(modeling, "_get_model_file", _find_weights)
    intercept(modeling, "_get_checkpoint_shard_files", _find_shards)
    intercept(modeling, "load_state_dict", _read)
    intercept(modeling.DiffusersQuantizer, "preprocess_model", absent_weights.keep_plain_layouts)
    intercept(modeling.ModelMixin, "_load_pretrained_model", _load)
