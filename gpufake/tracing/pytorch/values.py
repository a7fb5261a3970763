"""Turns the objects that PyTorch's functions take and give into a graph's values."""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gpufake.torch._tensors import as_fake
from gpufake.tracing.graph.nodes import Value
from gpufake.tracing.graph.values import IMMUTABLE, MAX_NESTING, Foreign
from gpufake.tracing.pytorch import settings
from gpufake.tracing.pytorch.leaves import CONSTANTS, is_dense
from gpufake.tracing.pytorch.tape import Tape


class Values:
    """Knows tensors by identity, and keeps none alive, so that they die when the program says."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._by_id: dict[int, tuple[Value, Any]] = {}
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._storages: dict[int, int] = {}
        #: Kernels get tensors that Python never saw, so these are known by where they lie.
        self.by_place: dict[tuple[Any, ...], Value] = {}
        self.by_storage: dict[int | None, Value] = {}
        self.streams: dict[tuple[int, int], Value] = {}
        self.events: dict[int, Value] = {}
        #: What stands for the streams and events that were there before the call.
        self.constants: dict[Value, Any] = {}
        #: The values whose tensors have died since this was last emptied.
        self.dropped: list[Value] = []

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._counters[prefix])}"

    def get(self, thing: Any) -> Value | None:
        entry = self._by_id.get(id(thing))
        return entry and entry[0]

    def result(self, thing: Any) -> Any:
        """A tensor's value, or a device or a stream that is the same in every call. Else None."""
        if isinstance(thing, torch.Stream):
            is_constant = self.stream(thing.device_index, thing.stream_id) in self.constants
            return thing if is_constant else None
        return thing if isinstance(thing, torch.device) else self.get(thing)

    def alive(self) -> list[tuple[Value, Any]]:
        return [(value, held()) for value, held in list(self._by_id.values())]

    def forget_all(self) -> None:
        """A weak reference to a tensor would break `swap_tensors`."""
        self._by_id.clear()

    def add(self, thing: Any, source: str = "") -> Value:
        """A new value. An input has a `source`."""
        value, key = self.describe(thing, source), id(thing)

        def forget(_: object) -> None:
            self._by_id.pop(key, None)
            self.dropped.append(value)

        self._by_id[key] = value, (lambda: thing) if source else weakref.ref(thing, forget)
        return value

    def describe(self, thing: Any, source: str = "") -> Value:
        if not (isinstance(thing, Tensor) and is_dense(thing)):
            return Value(self.name("o"), "object", type(thing).__name__, source=source)
        dtype, shape = str(thing.dtype).removeprefix("torch."), tuple(thing.shape)
        if not thing.is_cuda:
            return Value(self.name("h"), "host", dtype, shape, source=source)
        fake = as_fake(thing)
        storage = fake._storage
        self._tape.uses(storage)
        number = self._storages.setdefault(storage.id, len(self._storages))
        value = Value(
            self.name("a"), "array", dtype, shape, tuple(fake._layout.strides),
            storage.device.index, number, storage.nbytes, fake._offset, source,
        )  # fmt: skip
        self.by_place[storage.id, fake._offset, fake._layout] = value
        self.by_storage.setdefault(number, value)
        return value

    def note_storage(self, tensor: Tensor) -> None:
        self._tape.uses(as_fake(tensor)._storage)

    def stream(self, device: int, stream_id: int, source: str = "") -> Value:
        """One that no node made is a constant, which the guards vouch for."""
        if (device, stream_id) not in self.streams:
            source = source or ("the current stream" if stream_id else "the default stream")
            value = self.new_stream(device, stream_id, source)
            self.constants[value] = settings.stream_with_id(device, stream_id)
        return self.streams[device, stream_id]

    def new_stream(self, device: int, stream_id: int, source: str = "") -> Value:
        kind = "non-blocking" if stream_id else "legacy"
        value = Value(self.name("s"), "stream", kind, device=device, source=source)
        self.streams[device, stream_id] = value
        return value

    def new_event(self, handle: int, device: int, source: str = "") -> Value:
        self.events[handle] = value = Value(self.name("e"), "event", device=device, source=source)
        if source:
            self.constants[value] = handle
        return value

    def event(self, handle: int) -> Value:
        return self.events.get(handle) or self.new_event(handle, 0, "an earlier event")

    def freeze(self, thing: Any, other: Any, depth: int = 0) -> Any:
        """An argument as a node holds it. `other` is asked about tensors and unknown objects."""
        kind = type(thing)
        if isinstance(thing, (*IMMUTABLE, *CONSTANTS, torch.Size)):
            return thing
        if depth > MAX_NESTING:
            raise Foreign(f"containers nested more than {MAX_NESTING} deep")
        if kind is list or isinstance(thing, tuple):
            items = [self.freeze(item, other, depth + 1) for item in thing]
            return items if kind is list else tuple(items)
        if kind is dict and all(type(key) is str for key in thing):
            return {key: self.freeze(item, other, depth + 1) for key, item in thing.items()}
        if kind is slice:
            return slice(*self.freeze((thing.start, thing.stop, thing.step), other, depth + 1))
        if isinstance(thing, torch.Stream):
            return self.stream(thing.device_index, thing.stream_id)
        return thing if any(thing is each for each in (bool, int, float, complex)) else other(thing)
