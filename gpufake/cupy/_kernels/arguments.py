"""What CuPy passes to a kernel for each Python argument, and the memory that it leads to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpufake.cupy import cuda
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import describe
from gpufake.cupy._core.structs import ArrayStruct
from gpufake.errors import UnsupportedError
from gpufake.machine import addresses
from gpufake.machine.gpu import ADDRESS_SPAN, FIRST_ADDRESS
from gpufake.machine.kernels.arguments import POINTER_BYTES, Part, Pointer, number, whole
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current
from gpufake.machine.values import certain_values
from gpufake.meta.storage import UNWRITTEN, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic.sizes import Size, Symbolic, known_true

#: A larger array is not searched for addresses.
_LARGEST_TABLE = 1 << 20


def check_type(argument: Any) -> None:
    """Raise for what CuPy cannot pass to a kernel."""
    if isinstance(argument, np.ndarray):
        if argument.size != 1:
            raise TypeError(
                f"A numpy.ndarray of shape {argument.shape} cannot be a kernel argument: only one "
                "of size 1 can be passed, by value. Pass a cupy.ndarray for a pointer."
            )
    elif not (argument is None or isinstance(argument, np.void | cuda.MemoryPointer | ArrayStruct)):
        describe(argument)


def sizes(values: Sequence[Size], dtype: Any = np.int64) -> list[Part]:
    if all(type(each) is int for each in values):
        return [np.array(values, dtype).tobytes()]
    return [number(each, dtype) for each in values]


def parts_of(argument: Any, nbytes: int = POINTER_BYTES) -> list[Part]:
    """`nbytes` is the parameter's size. An array is a CArray, which begins with its address."""
    if isinstance(argument, ndarray):
        if nbytes <= POINTER_BYTES:
            return [Pointer(argument)]
        meta = argument._layout
        return [Pointer(argument), *sizes((meta.size, *meta.shape, *meta.strides))]
    if isinstance(argument, ArrayStruct):
        array = argument._array
        if argument._index_type is None:
            return parts_of(array, nbytes)
        steps = [each // array.itemsize for each in array.strides]
        return [Pointer(array), *sizes((*array.shape, *steps), argument._index_type)]
    if isinstance(argument, cuda.MemoryPointer):
        return [_bare_pointer(*argument._place())]
    if argument is None:
        return [bytes(POINTER_BYTES)]
    if isinstance(argument, np.ndarray | np.void):
        return _with_pointers(argument.tobytes())
    packed = number(argument, describe(argument).dtype.numpy)
    is_integer = isinstance(argument, int | np.integer) and not isinstance(argument, Symbolic)
    return _with_pointers(packed) if is_integer and isinstance(packed, bytes) else [packed]


def _bare_pointer(storage: Storage, offset: Size) -> Pointer:
    """It says nothing of an array, so the kernel may use the whole allocation."""
    return Pointer(whole(storage), shift=offset)


def _with_pointers(packed: bytes) -> list[Part]:
    """The words that are addresses which the program has taken become pointers."""
    parts: list[Part] = []
    for start in range(0, len(packed), POINTER_BYTES):
        word = packed[start : start + POINTER_BYTES]
        address = int.from_bytes(word, "little")
        if address in PINNED:
            raise UnsupportedError(
                "pinned host memory as an argument of a kernel", "copy it to the GPU"
            )
        place = addresses.locate(address) if address >= FIRST_ADDRESS else None
        parts.append(word if place is None else _bare_pointer(*place))
    return parts


def tensors_in(arguments: Sequence[list[Part]]) -> list[FakeTensor]:
    return [part.tensor for parts in arguments for part in parts if isinstance(part, Pointer)]


def reachable_from(tensors: Sequence[FakeTensor]) -> list[FakeTensor]:
    """The allocations whose addresses these hold or may hold, and so on from those."""
    found: dict[Storage, FakeTensor] = {}
    pending = [each for each in tensors if _may_hold_addresses(each)]
    while pending and addresses.may_have_seen_any():
        for storage in _pointed_to(pending.pop()):
            if storage not in found:
                found[storage] = whole(storage)
                pending.append(found[storage])
    return list(found.values())


def _may_hold_addresses(tensor: FakeTensor) -> bool:
    dtype = tensor._layout.dtype
    return dtype.kind == "V" or (dtype.kind in "iu" and dtype.itemsize in (1, POINTER_BYTES))


def _pointed_to(tensor: FakeTensor) -> Iterator[Storage]:
    storage, meta = tensor._storage, tensor._layout
    is_small = known_true(meta.nbytes <= _LARGEST_TABLE)
    if not is_small or (storage.cause is UNWRITTEN and storage.data is None):
        return
    if (values := certain_values(tensor)) is None:
        if meta.dtype.itemsize >= POINTER_BYTES:
            yield from addresses.exposed_storages()
        return
    content = values.tobytes()
    words = np.frombuffer(content, np.uint64, len(content) // POINTER_BYTES)
    end = FIRST_ADDRESS + ADDRESS_SPAN * len(current().runtime.installed)
    for address in np.unique(words[(words >= FIRST_ADDRESS) & (words < end)]).tolist():
        if (place := addresses.locate(address)) is not None:
            yield place[0]
