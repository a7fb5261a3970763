"""Keeps diffusers' pipelines from downloading, or looking for, their components' weights."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpufake.torch._libraries import absent_weights
from gpufake.torch._supplying import Arguments, Call, intercept, wrap

_WEIGHT_SUFFIXES = ("safetensors", "bin", "ckpt", "pt", "pth", "gguf", "flashpack", "msgpack")


def _download(download: Callable[..., str], *args: Any, **options: Any) -> str:
    if absent_weights.is_on():
        weights = [f"*.{suffix}" for suffix in _WEIGHT_SUFFIXES]
        options["ignore_patterns"] = [*(options.get("ignore_patterns") or ()), *weights]
    return download(*args, **options)


def _find_variants(call: Call, arguments: Arguments) -> Any:
    """diffusers looks for them among the names of the weights' files."""
    variant = arguments["variant"]
    if variant is not None and absent_weights.is_on():
        return dict.fromkeys(arguments["config"], variant)
    return call()


def _load(call: Call, arguments: Arguments) -> Any:
    try:
        return call()
    except ValueError as error:
        if "no such modeling files" in str(error):
            absent_weights.add_hint(error)
        raise


def take_over(pipelines: ModuleType) -> None:
    # Its decorator takes options that its signature lacks.
    wrap(pipelines, "snapshot_download", _download)
    intercept(pipelines, "_identify_model_variants", _find_variants)
    intercept(pipelines.DiffusionPipeline, "from_pretrained", _load)
