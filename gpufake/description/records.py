"""The frozen records that a description is made of.

A description has two tables, of storages and of nodes, and an id is a place in its table. A node
refers only to nodes before it, so there are no cycles. Strides and offsets are in bytes in every
library. Records hold plain values: no data, no address, and no object of the program's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal, NewType

from msgspec import Meta

NodeId = NewType("NodeId", int)
StorageId = NewType("StorageId", int)

#: The library that a fake comes back in. Foreign arrays count as "cupy" on a GPU, else "numpy".
Library = Literal["numpy", "cupy", "torch"]
AxisKind = Literal["static", "dynamic", "duck", "unbacked"]
Scalar = None | bool | int | float | str
Children = tuple[tuple[str, NodeId], ...]

#: Longer strings are left out, as they are more likely to be data than settings.
MAX_TEXT = 256
#: How deeply nodes may nest.
MAX_DEPTH = 100
MAX_AXES = 64

Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Shape = Annotated[tuple[Size, ...], Meta(max_length=MAX_AXES)]


@dataclass(frozen=True, slots=True)
class StorageRecord:
    """One allocation."""

    nbytes: Size
    #: "cpu", "meta" or "cuda:N".
    device: str = "cpu"
    #: Page-locked host memory.
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class Axis:
    """An axis that is not static. Its size in the array's shape is a hint."""

    index: int
    kind: Literal["dynamic", "duck", "unbacked"] = "dynamic"
    #: Axes with one name are one symbol.
    name: str = ""
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True, slots=True)
class Autograd:
    """What PyTorch knows of a tensor besides its layout."""

    requires_grad: bool = False
    is_leaf: bool = True
    is_parameter: bool = False
    is_inference: bool = False
    grad: NodeId | None = None
    retains_grad: bool = False


@dataclass(frozen=True, slots=True)
class ArrayRecord:
    """A strided array."""

    library: Library
    #: A name that `dtypes.itemsize_of` knows.
    dtype: str
    shape: Shape
    strides: tuple[int, ...]
    storage: StorageId
    #: From the start of the storage to element zero.
    offset: int = 0
    #: The array that its library says it is a view of.
    base: NodeId | None = None
    axes: tuple[Axis, ...] = ()
    readonly: bool = False
    is_conj: bool = False
    is_neg: bool = False
    autograd: Autograd | None = None


@dataclass(frozen=True, slots=True)
class SparseRecord:
    """A sparse array. Its parts give the index dtype, the block size and the count of entries."""

    library: Literal["scipy", "cupyx", "torch"]
    layout: Literal["coo", "csr", "csc", "bsr", "bsc", "dia"]
    shape: Shape
    #: Strided arrays, under the library's names for them.
    parts: Annotated[Children, Meta(min_length=1)]
    #: How many of the last axes are dense.
    dense_rank: int = 0
    #: Sorted and without duplicates. None where only reading the data would tell.
    coalesced: bool | None = None
    #: SciPy's `csr_matrix` rather than its `csr_array`, and so on.
    is_matrix: bool = False
    autograd: Autograd | None = None


@dataclass(frozen=True, slots=True)
class WrapperRecord:
    """A PyTorch tensor that is made of other tensors."""

    kind: Literal["subclass", "jagged", "batched", "grad_tracking", "functional"]
    dtype: str
    shape: Shape
    inner: Children
    strides: tuple[int, ...] = ()
    offset: int = 0
    device: str = "cpu"
    type_name: str = ""
    #: Whatever else rebuilding needs, such as a level or placements, as a tree of plain values.
    context: NodeId | None = None
    autograd: Autograd | None = None


@dataclass(frozen=True, slots=True)
class SequenceRecord:
    kind: Literal["list", "tuple", "deque", "set", "frozenset"]
    items: tuple[NodeId, ...] = ()


@dataclass(frozen=True, slots=True)
class MappingRecord:
    """Keys are in order. One that is not a scalar is given as text, and listed in `key_nodes`."""

    kind: Literal["dict", "ordered_dict"] = "dict"
    keys: tuple[Scalar, ...] = ()
    values: tuple[NodeId, ...] = ()
    #: The place of each such key, and the node that describes it.
    key_nodes: tuple[tuple[int, NodeId], ...] = ()


@dataclass(frozen=True, slots=True)
class ObjectRecord:
    """Something with named fields. Its type's name is a label, and is never imported."""

    kind: Literal["dataclass", "namedtuple", "namespace", "module"]
    type_name: str
    fields: Children = ()


@dataclass(frozen=True, slots=True)
class ValueRecord:
    """A plain value. A float may be infinite or NaN."""

    value: Scalar = None


@dataclass(frozen=True, slots=True)
class OpaqueRecord:
    """Something left out. With a `reason`, it is an array that was declined."""

    type_name: str
    reason: str = ""


TensorRecord = ArrayRecord | SparseRecord | WrapperRecord
Node = TensorRecord | SequenceRecord | MappingRecord | ObjectRecord | ValueRecord | OpaqueRecord
