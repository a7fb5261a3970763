"""Remembers the fakes of live arrays and storages, so that converting twice gives one fake.

Both sides are held weakly: neither a source nor a fake lives longer for having been converted.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any
from weakref import ref

from gpufake.description.records import Node, NodeId
from gpufake.machine.runtime import ACTIVE

#: The fields that refer to other nodes, singly and under names.
_LINKS, _NAMED_LINKS = ("base", "grad", "context"), ("parts", "inner")
_Entry = tuple[ref[Any], list[ref[Any]], Any]
_FIRST_SWEEP = 4096


class Memo:
    """Dead entries are swept out as it grows, which costs less than a callback for each."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._sweep_at = _FIRST_SWEEP

    def get(self, key: Hashable) -> tuple[Any, Any] | None:
        """What was put, with its note, if that and all its sources still live."""
        if (entry := self._entries.get(key)) is None or (made := entry[0]()) is None:
            return None
        return (made, entry[2]) if all(source() is not None for source in entry[1]) else None

    def put(self, key: Hashable, sources: Sequence[Any], made: Any, note: Any) -> None:
        try:
            self._entries[key] = ref(made), [*map(ref, sources)], note
        except TypeError:  # It cannot be held weakly, so it is not held.
            self._entries.pop(key, None)
        if len(self._entries) > self._sweep_at:
            self._entries = {k: each for k, each in self._entries.items() if each[0]() is not None}
            self._sweep_at = max(_FIRST_SWEEP, 4 * len(self._entries))


_without_machine = Memo()


def current_memo() -> Memo:
    return _without_machine if ACTIVE.runtime is None else ACTIVE.runtime.extension(Memo)


def signature(nodes: Sequence[Node], node: NodeId, storages: dict[Any, Any]) -> Any:
    """A tensor's record, with no id in it: `storages` gives what stands for each storage."""

    def resolve(name: str, value: Any) -> Any:
        if name == "storage":
            return storages.get(value) or object()
        if name in _LINKS and value is not None:
            return resolve("", nodes[value])
        if name in _NAMED_LINKS:
            return [(label, resolve("", nodes[child])) for label, child in value]
        if name in ("items", "values"):
            return [resolve("", nodes[child]) for child in value]
        if is_dataclass(value):
            return [resolve(field.name, getattr(value, field.name)) for field in fields(value)]
        return value

    return resolve("", nodes[node])
