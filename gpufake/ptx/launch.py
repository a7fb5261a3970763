"""Launches: whole, or sampled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpufake.ptx.module import Kernel
from gpufake.ptx.outcome import Buffer, Outcome


def run(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    dynamic_shared_bytes: int,
    parameter_bytes: bytes,
    buffers: Sequence[Buffer],
    *,
    variables: Mapping[str, Buffer] | None = None,
    cooperative: bool = False,
    max_steps: int | None = None,
) -> Outcome:
    """Run every block. With `max_steps` (about one a loop turn or thread), give up after so many:
    the outcome is then `partial`, and the written buffers hold nothing of use. It is `partial` too
    if the kernel read a buffer whose values are unknown."""
    raise NotImplementedError


def sample(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    dynamic_shared_bytes: int,
    parameter_bytes: bytes,
    buffers: Sequence[Buffer],
    *,
    variables: Mapping[str, Buffer] | None = None,
    cooperative: bool = False,
    unknown_parameters: Sequence[tuple[int, int]] = (),
) -> Outcome:
    """Run a few blocks, changing no buffer. `unknown_parameters` holds offsets and sizes."""
    raise NotImplementedError
