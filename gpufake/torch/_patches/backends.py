"""`torch.backends`: cuDNN is there, and the questions about attention and cuBLAS have answers."""

from __future__ import annotations

import importlib
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from gpufake.rules.aten import recurrent
from gpufake.torch import _attention_choice as choice
from gpufake.torch import _versions, _workspaces
from gpufake.torch._loading import shim
from gpufake.torch._state import enter
from gpufake.torch._supplying import assign, do_nothing

_PLAN_CACHE_CAPACITY = 4096


def apply() -> None:
    _provide_cudnn(torch._C)
    _answer_for_attention(torch._C)
    _provide_plan_cache()
    for name, library in (("Cublas", "cublas"), ("CublasLt", "cublaslt")):
        setattr(torch._C, f"_cuda_get{name}WorkspaceSize", partial(_workspace_size, library))
        setattr(torch._C, f"_cuda_set{name}WorkspaceSize", partial(_set_workspace_size, library))


def _provide_cudnn(native: Any) -> None:
    native._has_cudnn = True
    shim.gpufake_set_cudnn_version(_versions.CUDNN)
    # These modules are replaced by wrappers, so their variables are reached through a function.
    torch.backends.cudnn.version.__globals__.update(
        {"_init": lambda: True, "__cudnn_version": _versions.CUDNN}
    )
    modes = SimpleNamespace(
        rnn_relu=recurrent.RNN_RELU,
        rnn_tanh=recurrent.RNN_TANH,
        lstm=recurrent.LSTM,
        gru=recurrent.GRU,
    )
    rnn = importlib.import_module("torch.backends.cudnn.rnn")
    rnn.get_cudnn_mode.__globals__["_cudnn"] = SimpleNamespace(RNNMode=modes)


def _provide_plan_cache() -> None:
    """cuFFT's plans are not modelled, so their cache is always empty."""
    capacities: dict[int, int] = {}
    cache = torch.backends.cuda.cuFFTPlanCache
    assign(
        cache,
        size=property(lambda self: 0),
        max_size=property(
            lambda self: capacities.get(self.device_index, _PLAN_CACHE_CAPACITY),
            lambda self, capacity: capacities.update({self.device_index: capacity}),
        ),
        clear=do_nothing,
    )


def _answer_for_attention(native: Any) -> None:
    native._is_flash_attention_available = lambda: True
    native._can_use_flash_attention = partial(_can_use, choice.FLASH)
    native._can_use_mem_efficient_attention = partial(_can_use, choice.EFFICIENT)
    native._can_use_cudnn_attention = partial(_can_use, choice.CUDNN)


def _can_use(backend: int, params: Any, debug: bool = False) -> bool:
    problem = choice.Problem(*(getattr(params, name) for name in choice.Problem._fields))
    return choice.can_use(backend, problem, debug)


def _workspace_size(library: str) -> int:
    return _workspaces.size(enter(shim.gpufake_current_device()), library)


def _set_workspace_size(library: str, nbytes: int) -> None:
    if nbytes < 0:
        raise RuntimeError(f"the size of the {library} workspace must not be negative: {nbytes}")
    _workspaces.set_size(enter(shim.gpufake_current_device()), library, nbytes)
