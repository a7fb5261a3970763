"""`type`, `len` and `sum`, which Python lets no stand-in answer for itself."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from types import FunctionType
from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.symbolic.sizes import Symbolic, fixed
from gpufake.tracing.host_inputs import Unread
from gpufake.tracing.state import Snapshot
from gpufake.tracing.state.code_names import names_in
from gpufake.tracing.state.libraries import is_library_file


def _len(sized: Any, /) -> Any:
    return sized.shape[0] if type(sized) is ndarray and sized.ndim else len(sized)


def _sum(items: Any, /, start: Any = 0) -> Any:
    """From Python 3.12 it compensates for rounding, but only among true floats."""
    rest = iter(items)
    terms = [start]
    while _kind(terms[-1]) in (int, float, bool) and (following := list(islice(rest, 1))):
        terms.append(following.pop())
    if float in map(_kind, terms) and len(terms) > (3 if type(start) is int and start == 0 else 2):
        terms = list(map(fixed, terms))
    # Arrays are handed on one by one, so that each is freed when it would have been.
    first = terms.pop(0)
    return sum(chain((terms.pop(0) for _ in range(len(terms))), rest), first)


def _kind(term: Any) -> type:
    return term.python_type if isinstance(term, Symbolic) else type(term)


class _LikeType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:
            return super().__call__(*args, **kwargs)
        if len(args) != 1:
            return type(*args, **kwargs)
        thing: Any = args[0]
        if isinstance(thing, Symbolic):
            thing = thing._specialize()  # type: ignore[attr-defined]
        found = thing.__class__ if type(thing) is Unread else type(thing)
        return _Type if found is type else found

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type) if cls is _Type else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, type) if cls is _Type else super().__subclasscheck__(subclass)


class _Type(type, metaclass=_LikeType):
    def __class_getitem__(cls, item: Any) -> Any:
        return type[item]


_REPLACEMENTS: dict[str, Any] = {"len": _len, "type": _Type}
if sys.version_info >= (3, 12):
    _REPLACEMENTS["sum"] = _sum


@contextmanager
def builtins_for_stand_ins(snapshot: Snapshot) -> Iterator[None]:
    """Hides these built-ins behind globals, in those of the user's modules that use them."""
    hidden = []
    for function in (place.value for place in snapshot.pinned):
        if type(function) is FunctionType and not is_library_file(function.__code__.co_filename):
            for name in _REPLACEMENTS.keys() & names_in(function.__code__).globals.keys():
                if name not in function.__globals__:
                    function.__globals__[name] = _REPLACEMENTS[name]
                    hidden.append((function.__globals__, name))
    try:
        yield
    finally:
        for namespace, name in hidden:
            if namespace.get(name) is _REPLACEMENTS[name]:
                del namespace[name]
