"""Puts our functions and classes where a CUDA build of PyTorch has its own."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import torch

from gpufake.errors import UnsupportedError

NEEDS_DRIVER = "it needs a real CUDA driver"


def supply(prefix: str, /, **functions: Callable[..., Any]) -> None:
    """Into `torch._C`, which PyTorch's Python layer looks them up in at each call."""
    for name, function in functions.items():
        setattr(torch._C, prefix + name, _named(prefix + name, function))


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # Importing Dynamo fails if one object has two of these names.
    def supplied(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    supplied.__name__ = supplied.__qualname__ = name
    return supplied


def refusal(name: str, reason: str = NEEDS_DRIVER) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(name, reason)

    return refuse


def do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def assign(owner: object, /, **attributes: object) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a function or a method by one that gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    is_bound = isinstance(inspect.getattr_static(owner, name), classmethod | staticmethod)
    setattr(owner, name, staticmethod(wrapper) if is_bound else wrapper)


#: What a handler of `intercept` gets.
Call = Callable[[], Any]
Arguments = ChainMap[str, Any]


def intercept(owner: Any, name: str, handler: Callable[[Call, Arguments], Any]) -> None:
    """Like `wrap`. `handler(call, arguments)` has them by name, and may edit them for `call()`."""
    member = inspect.getattr_static(owner, name)
    original = getattr(member, "__func__", member)
    signature = inspect.signature(original)
    parameters = signature.parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    @functools.wraps(original)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        # Defaults are not passed on, since a library may warn of any deprecated name that it gets.
        arguments = ChainMap(bound.arguments, defaults)
        return handler(lambda: original(*bound.args, **bound.kwargs), arguments)

    is_decorated = isinstance(member, staticmethod | classmethod)
    setattr(owner, name, type(member)(intercepted) if is_decorated else intercepted)


@contextlib.contextmanager
def replacing_everywhere(owner: object, *names: str) -> Iterator[None]:
    """What the block gives `owner` under these names also goes to modules that have the old."""
    old = {name: getattr(owner, name) for name in names}
    yield
    for holder in list(sys.modules.values()):
        namespace = vars(holder) if type(holder) is ModuleType else {}
        for name, stale in old.items():
            if namespace.get(name) is stale:
                namespace[name] = getattr(owner, name)


def rebuild_classes(module: ModuleType) -> None:
    """Run a module again, so that its classes derive from the bases now in `torch._C`.

    A class cannot change to a base of another layout. Names that modules have already imported
    are pointed at the new classes.
    """
    classes = [
        name
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    with replacing_everywhere(module, *classes):
        importlib.reload(module)
