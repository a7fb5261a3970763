"""Which host tensors hold placeholders. The shim keeps the marks, and passes them on."""

from __future__ import annotations

import os
from enum import IntEnum
from functools import partial
from typing import cast

import torch

from gpufake.machine.runtime import current
from gpufake.machine.settings import NO_WEIGHTS_VARIABLE

_ops = torch.ops.gpufake
# Whole models come this way. A boxed call costs less, and no `__torch_function__` mode sees it.
_new_placeholders = partial(torch._C._dispatch_call_boxed, _ops.placeholders.default._handle)


class Origin(IntEnum):
    """As `Origin` in host_marks.h."""

    TRUE = 0
    #: Zeros, or computed from zeros, of which the report already tells.
    REPORTED = 1
    #: A parameter that was not initialised or loaded. That is news only if its values are used.
    SKIPPED = 2


def fill_with_placeholders(tensor: torch.Tensor, origin: Origin = Origin.REPORTED) -> None:
    """Zero a host tensor, without taking RAM if it is large, and mark its storage."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        _ops.fill_with_placeholders.default(tensor.detach(), int(origin))


def copy_placeholders(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Like `fill_with_placeholders`, with other values than zeros. A sum carries the mark."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor.detach().copy_(placeholders((), values.dtype).add(values))


def placeholders(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if torch._C._len_torch_dispatch_stack():
        with torch._C._DisableTorchDispatch():
            return cast(torch.Tensor, _new_placeholders(shape, dtype))
    tensor: torch.Tensor = _new_placeholders(shape, dtype)
    return tensor


def origin_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return int(_ops.origin_of.default(tensor))


def holds_placeholders(address: int, nbytes: int) -> bool:
    """Whether a range of host memory overlaps a marked storage."""
    return bool(_ops.origin_of_range.default(address, nbytes))


def report_skipped() -> None:
    message = (
        "the CPU uses a large parameter whose random initialisation was skipped to save RAM, "
        + "or a weight that --no-weights left out, " * (NO_WEIGHTS_VARIABLE in os.environ)
        + "so the program got zeros"
    )
    runtime = current().runtime
    runtime.note_placeholder(message)
