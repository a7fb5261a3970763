"""A launch's arguments, and the bytes of the kernel's parameters that they become."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpufake import ptx
from gpufake.meta.device import Device
from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.meta.storage import Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic.sizes import Size, Symbolic, estimate

POINTER_BYTES = 8


class View(FakeTensor):
    """Memory that a kernel is given. No library checks the device of such memory."""

    __slots__ = ()

    def __init__(self, meta: TensorMeta, storage: Storage, offset: Size) -> None:
        self._layout, self._storage, self._offset, self._base = meta, storage, offset, None

    def _reach_from(self, device: Device) -> None:
        pass


def whole(storage: Storage) -> View:
    return View(tensor_meta((storage.nbytes,), (1,), UINT8), storage, 0)


class Pointer(NamedTuple):
    """The address of a tensor's first element. The kernel must stay within the tensor's extent."""

    tensor: FakeTensor
    #: What findings call it. By default, they give the argument's position.
    name: str = ""
    #: Bytes to add, for an address from which the kernel may also go backwards.
    shift: Size = 0
    #: Whether a kernel that uses it at all is known to use every element.
    is_swept: bool = False


class Symbol(NamedTuple):
    """A number that is symbolic. Launches are sampled at its hint, where it has one."""

    nbytes: int
    hint: bytes | None


Part: TypeAlias = bytes | Pointer | Symbol
#: A list is a struct. Its parts follow each other with no padding.
Argument: TypeAlias = Part | list[Part]


def number(value: Any, dtype: Any) -> bytes | Symbol:
    """A scalar, which may be symbolic, as a NumPy type holds it."""
    if not isinstance(value, Symbolic):
        return np.asarray(value, dtype).tobytes()
    hint = estimate(value)
    packed = None if hint is None else np.asarray(hint).astype(dtype).tobytes()
    return Symbol(np.dtype(dtype).itemsize, packed)


def size_of(part: Part) -> int:
    if isinstance(part, bytes):
        return len(part)
    return part.nbytes if isinstance(part, Symbol) else POINTER_BYTES


class Slot(NamedTuple):
    """What a launch knows of one array, apart from where it is."""

    meta: TensorMeta
    name: str
    #: Where its address goes among the parameter bytes; None if it is reached some other way.
    place: int | None = None
    shift: Size = 0
    is_swept: bool = False
    #: The module's variable that it is.
    variable: str = ""


class Packed(NamedTuple):
    #: With zeros for the addresses.
    numbers: bytes
    #: The offsets and sizes of what has no value.
    unknown: tuple[tuple[int, int], ...]
    has_symbols: bool
    slots: list[Slot]
    tensors: list[FakeTensor]


def pack(parameters: Sequence[ptx.Parameter], nbytes: int, arguments: Sequence[Argument]) -> Packed:
    """As the driver does, it takes each parameter's size from an argument, whatever that is."""
    numbers, has_symbols = bytearray(nbytes), False
    unknown = [(each.offset, each.size) for each in parameters[len(arguments) :]]
    slots, tensors = [], []
    for position, (parameter, argument) in enumerate(zip(parameters, arguments, strict=False), 1):
        place, end = parameter.offset, parameter.offset + parameter.size
        for part in argument if isinstance(argument, list) else (argument,):
            size = min(size_of(part), end - place)
            if isinstance(part, Pointer) and size == POINTER_BYTES:
                name = part.name or f"argument {position}"
                slots.append(Slot(part.tensor._layout, name, place, part.shift, part.is_swept))
                tensors.append(part.tensor)
            else:
                has_symbols |= isinstance(part, Symbol)
                known = part.hint if isinstance(part, Symbol) else part
                if isinstance(known, bytes):
                    numbers[place : place + size] = known[:size]
                elif size:
                    unknown.append((place, size))
            place += size
    return Packed(bytes(numbers), tuple(unknown), has_symbols, slots, tensors)
