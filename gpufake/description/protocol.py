"""What the walk asks of each library's adapter, and what it offers in return.

An adapter is a module with the functions of `Adapter`. PyTorch's is `description.pytorch.adapter`.
It is given every `torch.Tensor` and `torch.nn.Module`; and back, every record whose library is
"torch", every `WrapperRecord`, and every `ObjectRecord` of kind "module" whose source is alive.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpufake.description.records import Axis, Node, NodeId, StorageId, StorageRecord

_T = TypeVar("_T")


class Declined(Exception):
    """An adapter cannot describe or rebuild an array. The message names what kind it is."""


class Describing(Protocol):
    def add(self, value: Any) -> NodeId:
        """Describe a child: a base, a grad, a part, or any tree. One object has one id."""

    def finds_array(self, holder: Any, parts: list[Any]) -> bool:
        """Whether an array can be reached from some parts of an object."""

    def storage(
        self, key: Hashable, record: StorageRecord, owner: Any, address: int | None = None
    ) -> StorageId:
        """The id of the storage that `key` stands for. `owner` is held until the walk ends.

        Storages on one device whose addresses overlap are merged at the end, and their arrays'
        offsets moved: that is how libraries are found to share memory.
        """

    def axes(
        self, array: Any, shape: tuple[int, ...], own: tuple[Axis, ...] = ()
    ) -> tuple[Axis, ...]:
        """An array's dynamic axes: by the caller's marks, else its `own`, else the policy."""


class Rebuilding(Protocol):
    #: Whether fakes get their sources' values. If so, every tensor has a source.
    copy_data: bool
    nodes: tuple[Node, ...]
    storages: tuple[StorageRecord, ...]
    #: The object that each node describes, or None when rebuilding from a `Description`.
    sources: list[Any]
    #: Types that the caller vouches for, by `type_name`.
    types: dict[str, type]

    def build(self, node: NodeId) -> Any:
        """The fake for a node, made once."""

    def owners(self, storage: StorageId) -> list[tuple[Any, int]]:
        """Each `owner` given for a storage, and where in it that starts; [] with no sources."""

    def storage(self, storage: StorageId, make: Callable[[], _T]) -> _T:
        """What `make` gave the first time that this storage was asked for, in this call or an
        earlier one on the same live storage. Only for a storage that is not `is_mixed`.
        """

    def earlier(self, storage: StorageId) -> Any:
        """The first half of `storage`: what was made, or None."""

    def keep(self, storage: StorageId, made: object) -> None:
        """The second half."""

    def is_mixed(self, storage: StorageId) -> bool:
        """Whether arrays of several libraries use it. They then share `bytes_of`."""

    def bytes_of(self, storage: StorageId) -> NDArray[np.uint8] | Any:
        """A whole storage as uint8, made once, and filled if `copy_data`. On the host it is a
        lazily zeroed NumPy array, and on a GPU one of `gpufake.cupy`.
        """


class Adapter(Protocol):
    def describe(self, value: Any, walk: Describing) -> Node:
        """The record of `value`, having added its children. It may raise `Declined`."""

    def rebuild(self, node: NodeId, record: Any, walk: Rebuilding) -> Any:
        """The fake for a record. It may raise `Declined`."""

    def read(self, owner: Any) -> NDArray[np.uint8] | None:
        """The bytes of a storage's `owner`, on the host; None if they are not known."""


def type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
