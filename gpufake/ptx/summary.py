"""What a launch must know of a translated kernel. It is cached with the code."""

from __future__ import annotations

import msgspec


class Summary(msgspec.Struct, frozen=True):
    #: By number: what an instruction does, and its file and line.
    sites: list[tuple[str, str, int]]
    #: The roots of pointers, as in `pointers.Reach`.
    read: list[str]
    written: dict[str, int]
    #: The roots of plain reads, and of each kind of atomic.
    uses: list[list[str]]
    smallest_shared_store: int
    #: For each thread.
    frame_bytes: int
    local_bytes: int
    #: Whether blocks must run one after another for results to repeat.
    is_ordered: bool
    instruction_count: int
    has_loops: bool
