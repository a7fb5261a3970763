"""Tells the log which storages are parameters, gradients and optimizer state.

Modules and optimizers are only remembered when they are made, and looked through at a few moments,
so operators cost nothing more. A weak reference to a tensor would break `swap_tensors`.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpufake.machine.gpu import label
from gpufake.machine.roles import Role, labellers
from gpufake.torch._sparse.parts import parts_of
from gpufake.torch._steps import optimizers
from gpufake.torch._tensors import allocation_of

_PLAIN = (Tensor, torch.nn.Parameter)

# By id, since a module may define equality.
_modules: WeakValueDictionary[int, Module] = WeakValueDictionary()


def apply() -> None:
    for name in ("register_parameter", "_apply", "__setstate__"):
        _follow(Module, name, _found_module)
    for name in ("add_param_group", "__setstate__"):
        _follow(Optimizer, name, lambda each, *_: optimizers.setdefault(id(each), each))
    for owner in (torch.autograd, torch.autograd.graph):
        _follow(owner, "_engine_run_backward", _after_backward)
    register_optimizer_step_post_hook(lambda optimizer, *_: _label_optimizer(optimizer))
    labellers.append(_label_all)


def _follow(owner: Any, name: str, then: Callable[..., object]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def followed(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            then(*args)

    setattr(owner, name, followed)


def _found_module(module: Module, *_: Any) -> None:
    if vars(module).get("_parameters") or vars(module).get("_buffers"):
        _modules[id(module)] = module
        _label_module(module)


def _after_backward(*_: Any) -> None:
    # A checkpointed layer runs a backward pass of its own, on one of autograd's threads.
    if not isinstance(threading.current_thread(), threading._DummyThread):
        _label_all()


def _label_all() -> None:
    for owners, look_through in ((_modules, _label_module), (optimizers, _label_optimizer)):
        for reference in owners.valuerefs():  # A copy, since other threads may add to it.
            if (owner := reference()) is not None:
                look_through(owner)  # type: ignore[arg-type]


def _label_module(module: Module) -> None:
    _label_parameters(module._parameters.values())
    _label(module._buffers.values(), Role.PARAMETERS)


def _label_optimizer(optimizer: Optimizer) -> None:
    for group in vars(optimizer).get("param_groups", ()):
        _label_parameters(group["params"])
    _label(vars(optimizer).get("state", {}).values(), Role.OPTIMIZER_STATE)


def _label_parameters(parameters: Iterable[Tensor | None]) -> None:
    with torch._C.DisableTorchFunction():
        leaves = [each for each in parameters if isinstance(each, Tensor) and _is_leaf(each)]
        _label(leaves, Role.PARAMETERS)
        _label([each.grad for each in leaves], Role.GRADIENTS)


def _is_leaf(tensor: Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:  # A view whose base has since been written, as FSDP leaves in a module.
        return False


def _label(values: Iterable[Any], role: Role) -> None:
    for value in list(values):
        if type(value) in _PLAIN and value.is_cuda and value.layout is not torch.strided:
            _label(parts_of(value), role)
        elif type(value) in _PLAIN:
            if (storage := allocation_of(value)) is not None:
                label(storage, role)
        elif isinstance(value, dict | list | tuple):
            _label(value.values() if isinstance(value, dict) else value, role)
        elif isinstance(value, Tensor) and hasattr(value, "__tensor_flatten__"):
            _label([getattr(value, name) for name in value.__tensor_flatten__()[0]], role)
