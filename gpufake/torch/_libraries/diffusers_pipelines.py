"""Keeps diffusers' pipelines from downloading, or looking for, their components' weights."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from gpufake.torch._libraries import absent_weights
from gpufake.torch._supplying import intercept

_WEIGHT_SUFFIXES = ("safetensors", "bin", "ckpt", "pt", "pth", "gguf", "flashpack", "msgpack")


def _download(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    if absent_weights.is_on():
        weights = [f"*.{suffix}" for suffix in _WEIGHT_SUFFIXES]
        arguments["ignore_patterns"] = [*(arguments["ignore_patterns"] or ()), *weights]
    return call()


def _find_variants(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """diffusers looks for them among the names of the weights' files."""
    variant = arguments["variant"]
    if variant is not None and absent_weights.is_on():
        return dict.fromkeys(arguments["config"], variant)
    return call()


def _load(call: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    try:
        return call()
    except ValueError as error:
        if "no such modeling files" in str(error):
            absent_weights.add_hint(error)
        raise


def take_over(pipelines: ModuleType) -> None:
    intercept(pipelines, "snapshot_download", _download)
    intercept(pipelines, "_identify_model_variants", _find_variants)
    intercept(pipelines.DiffusionPipeline, "from_pretrained", _load)
