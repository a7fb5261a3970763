"""`torch.compile` runs eagerly. Kernels that Triton, NVRTC or nvcc would build are refused."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.torch._importing import when_imported
from gpufake.torch._supplying import assign, refusal

_RUNS_EAGERLY = (
    "torch.compile runs eagerly here; compiled code fuses kernels, so its memory and time differ"
)
_OPAQUE = "gpufake cannot see what it does"


class OptimizedModule(torch.nn.Module):
    """Like Dynamo's, it gives its parameters the prefix `_orig_mod.` and passes on the rest."""

    _orig_mod: torch.nn.Module

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        del self.training  # The wrapped module's is the only one.
        self._orig_mod = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod":
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __len__(self) -> int:
        return len(self._orig_mod)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._orig_mod)


def _compile(model: Any = None, **settings: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **settings)
    if settings.get("mode") is not None and settings.get("options") is not None:
        raise RuntimeError(
            "Either mode or options can be specified, but both can't be specified at the same time."
        )
    if settings.get("disable"):
        return model
    if not isinstance(model, torch.nn.Module):
        return _eager(model)
    _note()
    # Libraries that have imported Dynamo recognise a compiled module by its class.
    dynamo = sys.modules.get("torch._dynamo")
    return OptimizedModule(model) if dynamo is None else dynamo.disable(model)


def _eager(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        _note()  # Only when called, because libraries decorate much that a program never uses.
        return function(*args, **kwargs)

    assign(compiled, _torchdynamo_orig_callable=function)
    return compiled


def _note() -> None:
    current().runtime.note("estimate", "note", _RUNS_EAGERLY)


def _refuse_launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
    function = getattr(kernel, "base_fn", kernel)
    raise UnsupportedError(f"the Triton kernel {function.__name__}", _OPAQUE)


def _patch_triton(triton: ModuleType) -> None:
    runtime = triton.runtime
    assign(runtime.JITFunction, run=_refuse_launch)
    assign(runtime.Autotuner, run=_refuse_launch)
    assign(sys.modules["triton.runtime.driver"], _create_driver=refusal("Triton's driver"))


def _patch_extensions(extensions: ModuleType) -> None:
    """Every way to build for CUDA looks for the toolkit through this function."""
    assign(extensions, _join_cuda_home=refusal("a CUDA extension of PyTorch", _OPAQUE))


def apply() -> None:
    @functools.wraps(torch.compile)
    def compile_eagerly(model: Any = None, **settings: Any) -> Any:
        return _compile(model, **settings)

    assign(torch, compile=compile_eagerly)
    when_imported("triton", _patch_triton)
    when_imported("torch.utils.cpp_extension", _patch_extensions)
