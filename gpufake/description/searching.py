"""Whether an object that is not a container has an array somewhere inside it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from logging import Logger
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from gpufake.description.protocol import Declined, type_name
from gpufake.description.stand_ins import StandIn

#: How many objects one search may look at. Numbers and strings do not count.
MAX_OBJECTS = 1_000_000

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_PLAIN_CONTAINERS = frozenset({dict, list, tuple})
#: These lead to the whole program.
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, FrameType, Logger)
#: Arrays inside their objects, such as a generator's state or a stream's work, are not the user's.
_SHARED_PACKAGES = ("gpufake.", "numpy.random", "cupy.random")


class Search:
    """For one walk. It holds what it has searched, so that nothing is searched twice in vain."""

    def __init__(self) -> None:
        self._without_arrays: dict[int, Any] = {}

    def finds_array(
        self, holder: Any, parts: Iterable[Any], is_array: Callable[[Any], object]
    ) -> bool:
        """Look through some parts of `holder`, as the collector does: no iterator is advanced."""
        seen: dict[int, Any] = {}
        queue = [parts]
        for group in queue:
            for item in group:
                if type(item) in _ATOMS or id(item) in seen or id(item) in self._without_arrays:
                    continue
                if type(item) not in _PLAIN_CONTAINERS and is_array(item):
                    return True
                seen[id(item)] = item
                if len(seen) > MAX_OBJECTS:
                    name = type_name(type(holder))
                    raise Declined(f"a {name} with too many objects to search for arrays")
                queue.append(parts_of(item))
        self._without_arrays.update(seen)
        return False


def parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if kind in _PLAIN_CONTAINERS:
        return gc.get_referents(value)
    is_shared = issubclass(kind, _SHARED) or str(kind.__module__).startswith(_SHARED_PACKAGES)
    return [] if is_shared and kind is not StandIn else gc.get_referents(value)
