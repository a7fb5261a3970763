"""Describes a model: what the program calls it, and which of its parts a change would touch."""

from __future__ import annotations

import inspect
import itertools
import keyword
from collections import Counter
from collections.abc import Iterator
from types import FrameType, ModuleType

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from gpufake.torch._survey.frames import place_of, variables
from gpufake.torch._survey.notes import Alias, Model

_LISTS = (nn.Sequential, nn.ModuleList)
_SHORTEST_CHAIN = 6
#: The newer name of transformers, its older one, and that of diffusers.
_CHECKPOINTING = (
    ("supports_gradient_checkpointing", "activation_checkpointing_enable"),
    ("supports_gradient_checkpointing", "gradient_checkpointing_enable"),
    ("_supports_gradient_checkpointing", "enable_gradient_checkpointing"),
)
_FORMATS = {4: "channels_last", 5: "channels_last_3d"}
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def describe(called: nn.Module, frames: list[FrameType]) -> Model | None:
    """The model is what a variable holds: `called` itself, or else a module that has it inside."""
    if next(called.parameters(), None) is None:
        return None
    named = [(frame, *each) for frame in frames for each in _named_modules(frame)]
    holders = [each for _, _, each in named if any(part is called for part in each.modules())]
    model = called if any(each is called for each in holders) else next(iter(holders), called)
    aliases = tuple(Alias(place_of(frame), text) for frame, text, each in named if each is model)
    if isinstance(called, nn.parallel.DistributedDataParallel) and _is_built_in(called.module):
        called = called.module  # Compiling the wrapper would reach none of the user's code.
    parts = list(_parts(model, ""))
    sizes: Counter[torch.dtype] = Counter()
    for parameter in itertools.filterfalse(is_lazy, model.parameters()):
        sizes[parameter.dtype] += parameter.numel()
    repeated = list(_repeated(model, ""))
    convolutions = (part for _, part in parts if isinstance(part, _CONVOLUTIONS))
    # Reading `weight` would launch the work of a parametrization.
    weights = [
        each
        for part in convolutions
        for each in part.parameters()
        if not is_lazy(each) and each.dim() in _FORMATS
    ]
    memory_format = _FORMATS[weights[0].dim()] if weights else None
    return Model(
        aliases,
        called=next(path for path, part in parts if part is called),
        is_built_in=_is_built_in(called),
        is_trained=any(each.requires_grad for each in model.parameters()),
        is_float32=max(sizes, key=sizes.__getitem__, default=torch.float32) is torch.float32,
        has_batch_norm=any(isinstance(part, nn.modules.batchnorm._BatchNorm) for _, part in parts),
        is_data_parallel=isinstance(model, nn.parallel.DistributedDataParallel),
        checkpointing_method=next(_checkpointing_methods(parts), None),
        block_lists=tuple(path for path, is_list in repeated if is_list),
        blocks=tuple(path for path, is_list in repeated if not is_list),
        chains=tuple((path, len(part)) for path, part in parts if _is_chain(part)),  # type: ignore[arg-type]
        memory_format=memory_format,
        has_memory_format=any(not each.is_contiguous() for each in weights),
    )


def _named_modules(frame: FrameType) -> Iterator[tuple[str, nn.Module]]:
    """Those in a variable, or in an attribute of one. No code of the program's is run."""
    for name, value in variables(frame).items():
        if issubclass(type(value), nn.Module):
            yield name, value
        elif not issubclass(type(value), ModuleType | type) and type(value).__dictoffset__:
            for attribute, held in list(object.__getattribute__(value, "__dict__").items()):
                if issubclass(type(held), nn.Module):
                    yield name + _attribute(attribute), held


def _attribute(name: str) -> str:
    is_plain = name.isidentifier() and not keyword.iskeyword(name)
    return f".{name}" if is_plain else f".get_submodule({name!r})"


def _children(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    for index, (name, child) in enumerate(module._modules.items()):
        if child is not None:
            yield path + (f"[{index}]" if isinstance(module, _LISTS) else _attribute(name)), child


def _parts(model: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    pending, seen = [(path, model)], set()
    while pending:
        path, part = pending.pop()
        if id(part) not in seen:
            seen.add(id(part))
            yield path, part
            pending += reversed(list(_children(part, path)))


def _checkpointing_methods(parts: list[tuple[str, nn.Module]]) -> Iterator[str]:
    for path, part in parts:
        for flag, method in _CHECKPOINTING:
            if getattr(type(part), flag, False) is True and hasattr(type(part), method):
                yield f"{path}.{method}"


def _forward_of(module: nn.Module) -> object:
    """That of a scripted module's class raises an error when it is looked up."""
    return inspect.getattr_static(type(module), "forward")


def _is_built_in(module: nn.Module) -> bool:
    return getattr(_forward_of(module), "__module__", "").startswith("torch.")


def _is_chain(module: nn.Module) -> bool:
    is_plain = _forward_of(module) is nn.Sequential.forward
    return is_plain and len(module._modules) >= _SHORTEST_CHAIN


def _repeated(module: nn.Module, path: str) -> Iterator[tuple[str, bool]]:
    """The outermost blocks that have a like neighbour, and whether the path gives several."""
    start = 0
    for kind, group in itertools.groupby(_children(module, path), lambda each: _kind(each[1])):
        run = list(group)
        end = start + len(run)
        if kind is None or len(run) == 1:
            for child_path, child in run:
                yield from _repeated(child, child_path)
        elif not isinstance(module, _LISTS):
            yield from ((child_path, False) for child_path, _ in run)
        else:
            yield path + ("" if len(run) == len(module) else f"[{start}:{end}]"), True
        start = end


def _kind(module: nn.Module) -> object:
    """None for what is no block: a single layer, or a mere list of blocks."""
    if isinstance(module, nn.ModuleList | nn.ModuleDict):
        return None
    if not any(next(child.parameters(), None) is not None for child in module.children()):
        return None
    if not isinstance(module, nn.Sequential):
        return type(module)
    return None if any(_repeated(module, "")) else tuple(map(type, module))
