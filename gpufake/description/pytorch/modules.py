"""Modules: their parameters, buffers, children, and any other attribute that holds a tensor."""

from __future__ import annotations

import copy
import functools
import weakref
from types import MethodType
from typing import Any

import torch
from torch.nn import Module

from gpufake.description.protocol import Declined, Describing, Rebuilding, type_name
from gpufake.description.records import NodeId, ObjectRecord

_TABLES = ("_parameters", "_buffers", "_modules")
_OWN_ATTRIBUTES = frozenset(vars(Module()))
_HOOK_TABLES = tuple(name for name in _OWN_ATTRIBUTES if name.endswith("_hooks"))


def describe(module: Module, walk: Describing) -> ObjectRecord:
    if isinstance(module, torch.jit.ScriptModule):
        raise Declined("a TorchScript module")
    state = vars(module)
    fields = {name: value for table in _TABLES for name, value in state[table].items()}
    for name, value in state.items():
        # `rebuild` points methods and weak references, which are callable, at the copy.
        if name not in _OWN_ATTRIBUTES and not callable(value) and walk.finds_array(value, [value]):
            fields[name] = value
    fields["training"] = module.training
    children = tuple((name, walk.add(value)) for name, value in fields.items())
    return ObjectRecord("module", type_name(type(module)), children)


def rebuild(node: NodeId, record: ObjectRecord, walk: Rebuilding) -> Module:
    """A working copy. Settings are shared with the original; tables and hooks are its own."""
    source = walk.sources[node]
    module: Module = object.__new__(type(source))
    fakes = {name: walk.build(child) for name, child in record.fields}
    replacements = {id(walk.sources[child]): fakes[name] for name, child in record.fields}
    replacements[id(source)] = module
    state = vars(module)
    state.update((name, _rebound(value, replacements)) for name, value in vars(source).items())
    state.pop("_compiled_call_impl", None)  # It would call the original.
    for name, fake in fakes.items():
        next((state[table] for table in _TABLES if name in state[table]), state)[name] = fake
    # A module often hooks its own methods to its descendants.
    for descendant in module.modules():
        for table in _HOOK_TABLES:
            if hooks := vars(descendant).get(table):
                hooks.update({key: _rebound(hook, replacements) for key, hook in hooks.items()})
    return module


def _rebound(value: Any, replacements: dict[int, Any]) -> Any:
    """Point at the copy what pointed at the original."""
    if isinstance(value, dict | set):
        return copy.copy(value)
    if type(value) is list:
        return [_reference(item, replacements) for item in value]
    if type(value) is functools.partial:
        arguments = [_reference(each, replacements) for each in value.args]
        return functools.partial(_reference(value.func, replacements), *arguments, **value.keywords)
    return _reference(value, replacements)


def _reference(value: Any, replacements: dict[int, Any]) -> Any:
    if isinstance(value, MethodType) and id(value.__self__) in replacements:
        return MethodType(value.__func__, replacements[id(value.__self__)])
    if isinstance(value, weakref.ref) and isinstance(target := value(), torch.Tensor | Module):
        return weakref.ref(replacements.get(id(target), target))
    return replacements.get(id(value), value) if isinstance(value, Module) else value
