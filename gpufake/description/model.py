"""`Description`: the structure and layout of some arrays, without their data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gpufake.description.records import (
    MappingRecord,
    Node,
    NodeId,
    OpaqueRecord,
    StorageRecord,
    TensorRecord,
    ValueRecord,
)


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """Made by `gpufake.describe` or `from_json`. Two are equal if they describe the same thing."""

    _storages: tuple[StorageRecord, ...]
    _nodes: tuple[Node, ...]
    _root: NodeId
    #: The formulas of arrays whose sizes are symbols. They mean something in this process only.
    _formulas: dict[NodeId, Any] = field(default_factory=dict)

    @property
    def converted(self) -> int:
        """How many arrays it describes, counting bases, grads and the parts of others."""
        return sum(isinstance(node, TensorRecord) for node in self._nodes)

    @property
    def declined(self) -> tuple[str, ...]:
        """What each array is that could not be described."""
        return tuple(n.reason for n in self._nodes if isinstance(n, OpaqueRecord) and n.reason)

    def _identity(self) -> tuple[Any, ...]:
        # Plain values count as they are written: NaN is then itself, and True is not 1.
        nodes = (repr(n) if isinstance(n, ValueRecord | MappingRecord) else n for n in self._nodes)
        return self._storages, self._root, *nodes

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Description):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        nbytes = sum(storage.nbytes for storage in self._storages)
        counts = f"{self.converted} converted, {len(self.declined)} declined"
        return f"<Description: {counts}, {nbytes:,} bytes of storage>"

    def to_json(self) -> str:
        from gpufake.description import files

        return files.to_json(self)

    @staticmethod
    def from_json(text: str | bytes) -> Description:
        from gpufake.description import files

        return Description(*files.from_json(text))
