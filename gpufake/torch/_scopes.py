"""Names modules, and logs passes and steps, for the scopes that the shim's scopes.h finds."""

from __future__ import annotations

import itertools
import weakref
from types import FrameType
from typing import Any

import torch
from torch.nn import (
    Module,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpufake.machine import scopes
from gpufake.machine.compiled import SHARED
from gpufake.machine.events import Optimize, Pass
from gpufake.machine.runtime import ACTIVE
from gpufake.machine.scopes import ModuleName
from gpufake.sites import UNKNOWN_SITE, call_site, is_user_file, line_of
from gpufake.torch import _steps
from gpufake.torch._state import native

_MAIN_INPUTS = ("input_ids", "decoder_input_ids", "inputs_embeds", "pixel_values")
_MAX_INPUTS = 32
_TOKEN_TYPES = (torch.int64, torch.int32)
#: The id of each module's path. By the module's own id, since it may define equality.
_ids: dict[int, int] = {}
_references: dict[int, weakref.ref[Module]] = {}
#: By a module's id, the classes of modules that it has called and does not hold.
_unheld: dict[int, set[type]] = {}
_path_ids: dict[ModuleName, int] = {}
_new_ids = itertools.count(1)


def follow() -> None:
    SHARED.update(
        module_call=Module._call_impl.__code__,
        optimizer_step=Optimizer.profile_hook_step(print).__code__,
        module_ids=_ids,
        name_modules=_name_modules,
        begin_pass=_begin_pass,
    )
    scopes.finders.append(native.current_scope)
    _steps.listeners.insert(0, _count_step)
    register_optimizer_step_post_hook(_steps.after_step)


def _count_step() -> None:
    if ACTIVE.runtime is not None:
        ACTIVE.runtime.log.step += 1
        ACTIVE.runtime.log.append(Optimize(call_site().id, _steps.latest[0]))


def _begin_pass(frame: FrameType) -> None:
    """`frame` is that of an outermost module's call. The shim reads this flag as "has begun"."""
    frame.f_trace_lines = False
    if ACTIVE.runtime is None:
        return
    names, outer = frame.f_locals, frame.f_back
    while outer is not None and not is_user_file(outer.f_code.co_filename):
        outer = outer.f_back
    site, module = (outer and line_of(outer)) or UNKNOWN_SITE, names["self"]
    with torch._C.DisableTorchFunction():
        given = _main_input([names["args"], names["kwargs"]])
        shape = () if given is None else tuple(given.shape)
        are_tokens = given is not None and len(shape) == 2 and given.dtype in _TOKEN_TYPES
    if not all(type(each) is int for each in shape):
        shape, are_tokens = (), False
    # A loss has nothing to train, and stays in training mode while a model is evaluated.
    own = vars(module)
    is_training = bool(own.get("training") and (own.get("_parameters") or own.get("_modules")))
    axis = int(len(shape) == 3 and _takes_sequences_first(module))
    ACTIVE.runtime.log.append(Pass(site.id, id(module), is_training, shape, are_tokens, axis))


def _takes_sequences_first(module: Module) -> bool:
    """Only PyTorch's own modules say so. Any other may transpose its input."""
    if type(module) in (TransformerEncoder, TransformerDecoder):
        module = next(iter(module._modules["layers"].children()), module)  # type: ignore[union-attr]
    if type(module) in (TransformerEncoderLayer, TransformerDecoderLayer):
        module = module._modules["self_attn"] or module
    return vars(module).get("batch_first") is False


def _main_input(given: object, depth: int = 3) -> torch.Tensor | None:
    """The first tensor with a batch, or the one whose name says that it is."""
    if isinstance(given, torch.Tensor):
        return given if given.ndim and not given.is_nested else None
    if isinstance(given, dict):
        given = [*(dict.get(given, name) for name in _MAIN_INPUTS), *dict.values(given)]
    if depth and isinstance(given, list | tuple):
        found = (_main_input(each, depth - 1) for each in given[:_MAX_INPUTS])
        return next((each for each in found if each is not None), None)
    return None


def _name_modules(calling: list[Module]) -> int:
    """Of the modules being called, innermost first. Returns the id of that one's path.

    A module that runs by itself keeps a name that it has, as a checkpointed one does.
    """
    if id(calling[-1]) not in _ids:
        _name_all(calling[-1], ModuleName(type(calling[-1]).__name__, "", ""), set())
    owner = next(each for each in calling if id(each) in _ids)
    if owner is not calling[0]:  # It was added later, or belongs to none.
        path, unheld = scopes.MODULES[_ids[id(owner)]], _unheld.setdefault(id(owner), set())
        # `nn.ReLU()(x)` makes a module at each call, and a search takes as long as a forward pass.
        if type(calling[0]) not in unheld:
            _name_all(owner, path, set())
        if id(calling[0]) not in _ids:
            unheld.add(type(calling[0]))
            _name_all(calling[0], path, set())
    return _ids[id(calling[0])]


def _name_all(module: Module, path: ModuleName, seen: set[int]) -> None:
    """As `named_modules` does, which would hash them."""
    seen.add(key := id(module))
    path = path._replace(type=type(module).__name__)
    if path not in _path_ids:
        scopes.MODULES.define(new := next(_new_ids), path)
        _path_ids[path] = new
    if key not in _ids:
        _references[key] = weakref.ref(module, lambda _, forget=_forget: forget(key))  # type: ignore[misc]
    _ids[key] = _path_ids[path]
    for name, child in list(module._modules.items()):
        if isinstance(child, Module) and id(child) not in seen:
            _name_all(child, path._replace(path=f"{path.path}.{name}".removeprefix(".")), seen)


def _forget(key: int, tables: tuple[dict[int, Any], ...] = (_ids, _references, _unheld)) -> None:
    for table in tables:
        table.pop(key, None)
