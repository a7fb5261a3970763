"""Exceptions that every layer may raise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar


class UnsupportedError(NotImplementedError):
    """The program needs something that gpufake lacks. It is no fault of the program."""

    #: Told of each error as it is made, so that the report has it even if the program catches it.
    _listener: ClassVar[Callable[[UnsupportedError], None] | None] = None

    def __init__(self, name: str, remedy: str = "") -> None:
        super().__init__(f"unsupported: {name}" + (f" ({remedy})" if remedy else ""))
        self.name = name
        self.remedy = remedy
        if UnsupportedError._listener is not None:
            UnsupportedError._listener(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.remedy)


class ComputationError(UnsupportedError):
    """A result computed on the CPU does not fit its rule. The fault is gpufake's own."""


class BackingError(RuntimeError):
    """Real GPUs are needed and cannot be had. The message is one line that says why."""


class DeviceMemoryError(Exception):
    """Base of every exception that means a modelled GPU ran out of memory."""


class PerformanceWarning(RuntimeWarning):
    """CuPy's warning that something works, but slowly."""
