"""What must hold of records from a file, beyond the types of their fields."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable
from typing import TypeVar

from gpufake.description.dtypes import itemsize_of
from gpufake.description.records import (
    ArrayRecord,
    MappingRecord,
    Node,
    NodeId,
    ObjectRecord,
    OpaqueRecord,
    SequenceRecord,
    SparseRecord,
    StorageRecord,
    TensorRecord,
    WrapperRecord,
)
from gpufake.errors import UnsupportedError
from gpufake.json_files import JsonFileError, convert, quote
from gpufake.meta.dtypes import COMMON
from gpufake.meta.strides import byte_extent

#: Hashing a key visits a shared item each time it occurs, so a short file could take for ever.
MAX_KEY_ITEMS = 1000

_DEVICE = re.compile(r"cpu|meta|cuda:(0|[1-9][0-9]{0,3})")
_DEVICE_TYPES = {"numpy": "cpu", "scipy": "cpu", "cupy": "cuda", "cupyx": "cuda"}
_PART_LIBRARIES = {"scipy": "numpy", "cupyx": "cupy", "torch": "torch"}
_T = TypeVar("_T", bound=Hashable)


class Checker:
    """Takes nodes with children first."""

    def __init__(self, storages: tuple[StorageRecord, ...]) -> None:
        self._storages = storages
        self.nodes: list[Node] = []
        #: How many items hashing each node would visit. Infinite for what cannot be a key.
        self._key_items: list[float] = []

    def add(self, node: Node) -> None:
        if isinstance(node, TensorRecord) and node.autograd is not None:
            if not isinstance(node, WrapperRecord) and node.library != "torch":
                raise JsonFileError(f"a {node.library} array has no autograd state", ".autograd")
            self._check_link(node.autograd.grad, ".autograd.grad")
        match node:
            case ArrayRecord():
                self._check_array(node)
            case SparseRecord():
                self._check_sparse(node)
            case WrapperRecord():
                self._check_wrapper(node)
            case MappingRecord():
                self._check_mapping(node)
            case SequenceRecord(kind="set" | "frozenset"):
                self._check_keys(node.items, ".items")
            case ObjectRecord():
                _check_distinct((name for name, _ in node.fields), ".fields")
        self.nodes.append(node)
        self._key_items.append(self._count_key_items(node))

    def _check_link(self, link: NodeId | None, place: str) -> None:
        # An opaque node stands for an array that was declined.
        if link is not None and not isinstance(self.nodes[link], TensorRecord | OpaqueRecord):
            raise JsonFileError("this must be the id of an array", place)

    def _check_array(self, array: ArrayRecord) -> None:
        storage, itemsize = self._storages[array.storage], itemsize_of(array.dtype)
        _check_strides(array)
        if not storage.device.startswith(_DEVICE_TYPES.get(array.library, "")):
            problem = f"a {array.library} array cannot be on {storage.device}"
            raise JsonFileError(problem, ".storage")
        if array.library == "torch":
            _check_torch_layout(array, itemsize)
        elif array.dtype.isidentifier() and array.dtype not in COMMON:
            raise JsonFileError(f"only PyTorch has the dtype {array.dtype}", ".dtype")
        if math.prod(array.shape) >= 2**63:
            raise JsonFileError("the count of elements does not fit in 64 bits", ".shape")
        # PyTorch lets a storage be freed under its tensors, as FSDP does between steps.
        if all(array.shape) and not (array.library == "torch" and storage.nbytes == 0):
            low, high = byte_extent(array.shape, array.strides, itemsize)
            if array.offset + low < 0 or array.offset + high > storage.nbytes:
                raise JsonFileError(
                    f"the view is outside its storage: it spans bytes {array.offset + low:,} "
                    f"to {array.offset + high:,}, and the storage has {storage.nbytes:,}"
                )
        self._check_link(array.base, ".base")
        _check_axes(array)

    def _check_sparse(self, sparse: SparseRecord) -> None:
        _check_distinct((name for name, _ in sparse.parts), ".parts")
        if not 0 <= sparse.dense_rank <= len(sparse.shape):
            raise JsonFileError(f"this must be from 0 to {len(sparse.shape)}", ".dense_rank")
        library = _PART_LIBRARIES[sparse.library]
        for index, (_, link) in enumerate(sparse.parts):
            part = self.nodes[link]
            is_array = isinstance(part, ArrayRecord) and part.library == library
            if not is_array and not isinstance(part, OpaqueRecord):
                raise JsonFileError(f"this must be the id of a {library} array", f".parts[{index}]")

    def _check_wrapper(self, wrapper: WrapperRecord) -> None:
        _check_distinct((name for name, _ in wrapper.inner), ".inner")
        if wrapper.strides:
            _check_strides(wrapper)
        if not wrapper.inner and wrapper.kind != "subclass":
            raise JsonFileError(f"a {wrapper.kind} tensor needs an inner one", ".inner")

    def _check_mapping(self, mapping: MappingRecord) -> None:
        if len(mapping.keys) != len(mapping.values):
            problem = f"there are {len(mapping.keys)} keys and {len(mapping.values)} values"
            raise JsonFileError(problem)
        places = _check_distinct((place for place, _ in mapping.key_nodes), ".key_nodes")
        if not all(0 <= place < len(mapping.keys) for place in places):
            raise JsonFileError(f"a place is outside the {len(mapping.keys)} keys", ".key_nodes")
        # NaN is unequal to itself, so a dict can have it many times.
        plain = (key for at, key in enumerate(mapping.keys) if at not in places and key == key)
        _check_distinct(plain, ".keys")
        self._check_keys((link for _, link in mapping.key_nodes), ".key_nodes")

    def _check_keys(self, links: Iterable[NodeId], place: str) -> None:
        for index, link in enumerate(links):
            if self._key_items[link] > MAX_KEY_ITEMS:
                raise JsonFileError(
                    f"keys and set members must be immutable, of at most {MAX_KEY_ITEMS:,} items",
                    f"{place}[{index}]",
                )

    def _count_key_items(self, node: Node) -> float:
        match node:
            case SequenceRecord(kind="tuple" | "frozenset"):
                return 1 + sum(self._key_items[link] for link in node.items)
            case ObjectRecord(kind="namedtuple"):
                return 1 + sum(self._key_items[link] for _, link in node.fields)
            case SequenceRecord() | MappingRecord():
                return math.inf
        return 1


def read_device(name: object) -> str:
    usual: str = convert(name, str).strip().lower()
    if not _DEVICE.fullmatch(usual):
        raise JsonFileError(f"unknown device {quote(name)}; choose from cpu, meta, cuda:N")
    return usual


def read_dtype(written: object) -> str:
    name: str = convert(written, str)
    # Case has a meaning in NumPy's codes and in the names of fields, but in no plain name.
    usual = name.strip().lower() if name.strip().isidentifier() else name
    try:
        itemsize_of(usual)
    except ValueError:
        raise JsonFileError(f"unknown dtype {quote(name)}") from None
    except UnsupportedError as error:
        raise JsonFileError(str(error)) from None
    return usual


def _check_strides(tensor: ArrayRecord | WrapperRecord) -> None:
    if len(tensor.strides) != len(tensor.shape):
        problem = f"there are {len(tensor.strides)} strides for {len(tensor.shape)} axes"
        raise JsonFileError(problem, ".strides")


def _check_torch_layout(array: ArrayRecord, itemsize: int) -> None:
    if not array.dtype.isidentifier():
        raise JsonFileError(f"PyTorch has no dtype {quote(array.dtype)}", ".dtype")
    if any(stride < 0 or stride % itemsize for stride in array.strides):
        problem = f"PyTorch needs multiples of the item size, {itemsize}, that are not negative"
        raise JsonFileError(problem, ".strides")
    # It need not be aligned, in a storage that another library owns.
    if array.offset < 0:
        raise JsonFileError("PyTorch has no negative offsets", ".offset")


def _check_axes(array: ArrayRecord) -> None:
    _check_distinct((axis.index for axis in array.axes), ".axes")
    for index, axis in enumerate(array.axes):
        place = f".axes[{index}]"
        if not 0 <= axis.index < len(array.shape):
            problem = f"an array of {len(array.shape)} axes has no axis {axis.index}"
            raise JsonFileError(problem, place)
        if axis.max is not None and axis.max < (axis.min or 0):
            raise JsonFileError(f"no size is from {axis.min or 0} to {axis.max}", place)


def _check_distinct(values: Iterable[_T], place: str) -> set[_T]:
    seen = set()
    for value in values:
        if value in seen:
            raise JsonFileError(f"{quote(value)} occurs twice", place)
        seen.add(value)
    return seen
