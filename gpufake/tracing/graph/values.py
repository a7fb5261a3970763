"""Turns the objects that a traced function handles into values, formulas and constants."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from functools import lru_cache
from types import EllipsisType, NoneType, NotImplementedType
from typing import Any

import numpy as np

from gpufake.cupy import cuda
from gpufake.cupy._core import ndarray
from gpufake.machine.pinned import PINNED
from gpufake.symbolic.sizes import Symbolic
from gpufake.tracing.graph.names import device_name, public_objects
from gpufake.tracing.graph.nodes import Formula, Named, Value
from gpufake.tracing.graph.shadows import is_stateless, is_stream

#: A larger host array is not kept in a graph.
MAX_CONSTANT_BYTES = 64 << 20
MAX_NESTING = 64
IMMUTABLE = (
    NoneType, EllipsisType, NotImplementedType, int, float, complex, str, bytes, range,
    np.number, np.bool_, np.dtype,
)  # fmt: skip


class Foreign(Exception):
    """An object that a graph cannot hold. The message describes it."""


def formula(number: Any) -> Any:
    if isinstance(number, Symbolic) and isinstance(number := number.settled(), Symbolic):
        return _compiled(repr(number))
    return number


@lru_cache(maxsize=4096)
def _compiled(text: str) -> Formula:
    """The text is our printer's, over names that were checked to be identifiers."""
    from gpufake.symbolic.printing import FUNCTIONS

    code = compile(text, "<formula>", "eval")
    functions: dict[str, Any] = {"__builtins__": {}, **FUNCTIONS}
    return Formula(text, lambda sizes: eval(code, functions, sizes))


def leaves(result: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(result, tuple | list):
        for index, item in enumerate(result):
            yield from leaves(item, (*path, index))
    else:
        yield path, result


def named(thing: Any) -> Named | None:
    if type(thing) is cuda.Device:
        return Named(device_name(thing.id))
    if is_stream(thing) and (handle := vars(thing).get("ptr")) in (0, 2):
        return Named("cupy.cuda.Stream.ptds" if handle else "cupy.cuda.Stream.null")
    entry = public_objects().get(id(thing))
    return entry and Named(entry[0])


class Values:
    """Knows shadows by identity, and keeps none alive, so that they die when the program says."""

    def __init__(self, *, portable: bool) -> None:
        #: Whether the graph will run on real CuPy, which has no use for the front end's objects.
        self._portable = portable
        self._by_id: dict[int, tuple[Value, Any]] = {}
        self._counters: dict[str, Iterator[int]] = {}
        self._storages: dict[int, int] = {}
        #: The values whose shadows have died since this was last emptied.
        self.dropped: list[Value] = []
        #: Host inputs that nodes use, each with its bytes at the time.
        self._host_uses: list[tuple[Any, bytes]] = []

    def get(self, shadow: Any) -> Value | None:
        entry = self._by_id.get(id(shadow))
        return entry and entry[0]

    def shadow_of(self, value: Value) -> Any:
        return next((held() for known, held in list(self._by_id.values()) if known is value), None)

    def add(self, shadow: Any, source: str = "", name: str = "") -> Value:
        """A new value. An input has a `source`, and its shadow is kept alive."""
        value, key = self._describe(shadow, source, name), id(shadow)

        def forget(_: object) -> None:
            del self._by_id[key]
            self.dropped.append(value)

        if key not in self._by_id and named(shadow) is None:
            held = (lambda: shadow) if source else weakref.ref(shadow, forget)
            self._by_id[key] = value, held
        return value

    def _describe(self, shadow: Any, source: str, name: str) -> Value:
        def called(prefix: str) -> str:
            return name or f"{prefix}{next(self._counters.setdefault(prefix, itertools.count()))}"

        if isinstance(shadow, ndarray):
            storage = shadow._storage
            return Value(
                called("a"),
                "array",
                str(shadow.dtype),
                tuple(map(formula, shadow.shape)),
                tuple(map(formula, shadow.strides)),
                storage.device.index,
                self._storages.setdefault(storage.id, len(self._storages)),
                formula(storage.nbytes),
                formula(shadow._offset),
                source,
            )
        if is_stream(shadow):
            stream = shadow._resolve()
            kind, device = stream.kind.value, stream.device.index
            return Value(called("s"), "stream", kind, device=device, source=source)
        if isinstance(shadow, cuda.Event):
            return Value(called("e"), "event", device=shadow._modelled.device.index, source=source)
        if isinstance(shadow, np.ndarray | np.generic):
            return Value(called("h"), "host", str(shadow.dtype), shadow.shape, source=source)
        return Value(called("o"), "object", type(shadow).__name__, source=source)

    def freeze(self, thing: Any, *, at_once: bool = False, depth: int = 0) -> Any:
        """An argument as a node holds it. One that is used `at_once` may be anything."""
        if (value := self.get(thing)) is not None:
            if isinstance(thing, np.ndarray) and not at_once:
                self._host_uses.append((thing, thing.tobytes()))
            return value
        if isinstance(thing, (*IMMUTABLE, Formula)):
            return thing
        if isinstance(thing, Symbolic):
            return formula(thing)
        if depth > MAX_NESTING:
            raise Foreign(f"containers nested more than {MAX_NESTING} deep")

        def inner(item: Any) -> Any:
            return self.freeze(item, at_once=at_once, depth=depth + 1)

        if type(thing) is list:
            return list(map(inner, thing))
        if type(thing) is tuple or (isinstance(thing, tuple) and hasattr(thing, "_fields")):
            return tuple(map(inner, thing))
        if type(thing) is slice:
            return slice(inner(thing.start), inner(thing.stop), inner(thing.step))
        if type(thing) is dict and all(type(key) is str for key in thing):
            return {key: inner(item) for key, item in thing.items()}
        if (name := named(thing)) is not None:
            return name
        is_number_type = isinstance(thing, type) and thing.__module__ in ("builtins", "numpy")
        if at_once or is_number_type or (is_stateless(thing) and not self._portable):
            return thing
        if type(thing) is np.ndarray and not thing.dtype.hasobject:
            if thing.nbytes > MAX_CONSTANT_BYTES:
                raise Foreign(f"a host array of more than {MAX_CONSTANT_BYTES >> 20} MiB")
            if thing.ctypes.data not in PINNED:
                return thing.copy("K")
        raise Foreign(f"a {type(thing).__name__} that is not an input, nor made by a recorded call")

    def host_inputs_changed(self) -> bool:
        uses, self._host_uses = self._host_uses, []
        return any(array.tobytes() != before for array, before in uses)
