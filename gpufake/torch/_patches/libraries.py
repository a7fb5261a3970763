"""Puts the stand-ins of `_libraries` in place, as the program imports each library."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from gpufake.torch._importing import when_imported

#: The library's module that loads its compiled code or its weights, and ours. Ours has `take_over`
#: for when that module has run, and may have `prepare` for just before.
_STAND_INS = {
    "bitsandbytes.cextension": "bitsandbytes",
    "deepspeed.ops.op_builder.builder": "deepspeed",
    "diffusers.models.modeling_utils": "diffusers",
    "diffusers.pipelines.pipeline_utils": "diffusers_pipelines",
    "flash_attn": "flash_attn",
    "torchvision": "torchvision",
    "transformers.integrations.hub_kernels": "hub_kernels",
    "transformers.modeling_utils": "transformers",
}


def _call(stand_in: str, function: str, module: ModuleType) -> None:
    ours = importlib.import_module(f"gpufake.torch._libraries.{stand_in}")
    if hasattr(ours, function):
        getattr(ours, function)(module)


def apply() -> None:
    for name, stand_in in _STAND_INS.items():
        after, before = (functools.partial(_call, stand_in, f) for f in ("take_over", "prepare"))
        when_imported(name, after, before)
