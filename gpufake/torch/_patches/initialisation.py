"""Skips the random initialisation of a large model on the host, so that it takes no RAM."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gpufake.machine.runtime import ACTIVE
from gpufake.torch import _host_marks
from gpufake.torch._attachment import register_kernel
from gpufake.torch._host_marks import Origin

#: Smaller parameters are always initialised.
LEAST_SKIPPED_BYTES = 1 << 20
#: So are larger ones, until those alive take this much. A modest model is thus exactly PyTorch's.
INITIALISED_BYTES = 256 << 20

_initialised: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()


def apply() -> None:
    register_kernel("gpufake::report_skipped", _host_marks.report_skipped, "CPU")
    init = torch.nn.init
    init._no_grad_trunc_normal_ = torch.no_grad()(_skipping(init._no_grad_trunc_normal_))
    for name in ("normal_", "uniform_"):
        setattr(Tensor, name, _skipping(getattr(Tensor, name)))


@functools.cache
def watch_raw_reads() -> None:
    """These read memory without an operator, so the shim does not see them."""
    for name in ("numpy", "tolist"):
        setattr(Tensor, name, _reporting(getattr(Tensor, name)))


def _skipping(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(draw)
    def draw_or_skip(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not _is_skipped(tensor):
            return draw(tensor, *args, **kwargs)
        draw(tensor.new_empty(1), *args, **kwargs)  # Refuses bad arguments.
        watch_raw_reads()
        _host_marks.fill_with_placeholders(tensor, Origin.SKIPPED)
        torch.autograd.graph.increment_version(tensor)
        return tensor

    return draw_or_skip


def _is_skipped(tensor: Tensor) -> bool:
    if ACTIVE.runtime is not None and ACTIVE.runtime.limits.is_real:
        return False
    if type(tensor) not in (Tensor, torch.nn.Parameter) or not tensor.is_cpu:
        return False
    if tensor.layout is not torch.strided or tensor.nbytes < LEAST_SKIPPED_BYTES:
        return False
    if tensor.requires_grad and torch.is_grad_enabled():
        return False
    # `weight.data` is no Parameter, but its storage is known from the layer's own initialisation.
    if _host_marks.origin_of(tensor) == Origin.SKIPPED:
        return True
    if type(tensor) is Tensor or (storage := tensor.untyped_storage()) in _initialised:
        return False
    if tensor.nbytes < storage.nbytes():
        return False
    if sum(_initialised.values()) + tensor.nbytes > INITIALISED_BYTES:
        return True
    _initialised[storage] = tensor.nbytes
    return False


def _reporting(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read)
    def report_and_read(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if _host_marks.origin_of(tensor) == Origin.SKIPPED:
            _host_marks.report_skipped()
        return read(tensor, *args, **kwargs)

    return report_and_read
