"""What the subset has besides 64-bit integers, `if`, `while` and `for` over a range."""

from __future__ import annotations

import ctypes
from typing import TypeVar

R = TypeVar("R", bound=ctypes.Structure)


def record(cls: type[R]) -> type[R]:
    """Give a structure one 64-bit field for each annotation."""
    cls._fields_ = [(name, ctypes.c_int64) for name in cls.__annotations__]
    return cls


def at(cls: type[R], address: int, index: int = 0) -> R:
    """An element of the array of records at an address."""
    return cls.from_address(address + index * ctypes.sizeof(cls))


def address_of(item: ctypes.Structure) -> int:
    return ctypes.addressof(item)


def peek(address: int, size: int) -> int:
    """An unsigned number of 1, 2, 4 or 8 bytes. The size is a literal."""
    raise NotImplementedError


def poke(address: int, size: int, value: int) -> None:
    raise NotImplementedError


def fill(address: int, value: int, size: int) -> None:
    raise NotImplementedError


def copy(destination: int, source: int, size: int) -> None:
    raise NotImplementedError


def below(left: int, right: int) -> bool:
    """Compares without sign."""
    raise NotImplementedError


def lowest_bit(value: int) -> int:
    raise NotImplementedError


def leading_zeros(value: int) -> int:
    raise NotImplementedError


def fetch_add(address: int, value: int) -> int:
    """Atomic."""
    raise NotImplementedError


def call(function: int, first: int, second: int, third: int) -> int:
    raise NotImplementedError
