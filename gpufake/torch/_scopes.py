"""Names modules and counts steps, for the scopes that the shim's scopes.h finds."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpufake.machine import scopes
from gpufake.machine.compiled import SHARED
from gpufake.machine.runtime import ACTIVE
from gpufake.torch import _steps
from gpufake.torch._state import native

#: The id of each module's path. By the module's own id, since it may define equality.
_ids: dict[int, int] = {}
_references: dict[int, weakref.ref[Module]] = {}
#: By a module's id, the classes of modules that it has called and does not hold.
_unheld: dict[int, set[type]] = {}
_path_ids: dict[str, int] = {}
_new_ids = itertools.count(1)


def follow() -> None:
    SHARED.update(
        module_call=Module._call_impl.__code__,
        optimizer_step=Optimizer.profile_hook_step(print).__code__,
        module_ids=_ids,
        name_modules=_name_modules,
    )
    scopes.finders.append(native.current_scope)
    _steps.listeners.insert(0, _count_step)
    register_optimizer_step_post_hook(_steps.after_step)


def _count_step() -> None:
    if ACTIVE.runtime is not None:
        ACTIVE.runtime.log.step += 1


def _name_modules(calling: list[Module]) -> int:
    """Of the modules being called, innermost first. Returns the id of that one's path.

    A module that runs by itself keeps a name that it has, as a checkpointed one does.
    """
    if id(calling[-1]) not in _ids:
        _name_all(calling[-1], "", set())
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


def _name_all(module: Module, path: str, seen: set[int]) -> None:
    """As `named_modules` does, which would hash them."""
    seen.add(key := id(module))
    if path not in _path_ids:
        scopes.MODULES.define(new := next(_new_ids), path)
        _path_ids[path] = new
    if key not in _ids:
        _references[key] = weakref.ref(module, lambda _, forget=_forget: forget(key))  # type: ignore[misc]
    _ids[key] = _path_ids[path]
    for name, child in list(module._modules.items()):
        if isinstance(child, Module) and id(child) not in seen:
            _name_all(child, f"{path}.{name}" if path else name, seen)


def _forget(key: int, tables: tuple[dict[int, Any], ...] = (_ids, _references, _unheld)) -> None:
    for table in tables:
        table.pop(key, None)
