"""What a launch is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Index = tuple[int, int, int]
Bytes = NDArray[np.uint8]
FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "kernel-race",
    "barrier-divergence",
    "uninitialised",
    "assert",
    "trap",
    "stack-overflow",
    "bad-call",
]


@dataclass(eq=False)
class Buffer:
    """One array as a kernel may reach it. Buffers may overlap, as views of one array do."""

    #: The device address of its lowest byte.
    address: int
    size: int
    #: `size` contiguous bytes, which `run` changes in place. None if the values are unknown.
    data: Bytes | None = None
    #: `size` marks, not zero where a byte was never written. `run` clears those that it writes.
    unwritten: Bytes | None = None
    #: Where in the parameter bytes its pointer lies. Needed only to tell overlapping buffers apart.
    pointer_offset: int | None = None
    #: For a sample, in place of `data` and `unwritten`: that none of it was ever written.
    is_new: bool = False


@dataclass(frozen=True)
class Access:
    """What one thread did, and where. Without line information, `file` is "" and `line` is 0."""

    action: str  # "read", "write", "atomic", "barrier" or "call"
    file: str
    line: int
    thread: Index
    block: Index


@dataclass(frozen=True)
class Fault:
    """The first fault of one kind at one source line."""

    kind: FaultKind
    access: Access
    #: "global", "shared", "local" or "const", or "" if the fault is not about memory.
    space: str = ""
    #: An index into the launch's buffers, or None.
    buffer: int | None = None
    #: The name of the shared array or the module's variable, where it is one of those.
    variable: str = ""
    #: Bytes from the start of the array, which has `extent` bytes. With no array, the address.
    offset: int = 0
    extent: int = 0
    #: The bytes accessed.
    size: int = 0
    #: The earlier access of a race, or a thread that waits at another barrier.
    other: Access | None = None
    #: For a failed `assert`, the line that CUDA prints.
    message: str = ""


@dataclass(frozen=True)
class Outcome:
    faults: tuple[Fault, ...] = ()
    #: What `printf` wrote. A sample prints nothing.
    printed: str = ""
    #: Indices of buffers. For `run`, those that were accessed; for `sample`, all that may be.
    read: frozenset[int] = frozenset()
    written: frozenset[int] = frozenset()
    #: The same for the module's variables, by name.
    variables_read: frozenset[str] = frozenset()
    variables_written: frozenset[str] = frozenset()
    #: Traffic to global memory for the whole grid. Each buffer counts for at most its size.
    bytes_read: int = 0
    bytes_written: int = 0
    #: Floating-point operations for the whole grid, by "float16", "float32" and "float64".
    flops_by_type: tuple[tuple[str, int], ...] = ()
    #: Whether a fault ended the launch early, as a trap does.
    aborted: bool = False
    #: Whether some access went unchecked or uncounted: it rested on unknown data, or a sampled
    #: block was cut short.
    partial: bool = False
    is_sample: bool = False
    #: Whether a sampled block was cut short, with its later accesses and arithmetic unseen.
    is_cut_short: bool = False
    #: Whether two accesses passed as ordered only because a signal may lie between them.
    trusts_signals: bool = False
    #: Whether the check for races ran out of room, and dropped some earlier accesses.
    forgot_accesses: bool = False

    @property
    def flops(self) -> int:
        return sum(count for _, count in self.flops_by_type)
