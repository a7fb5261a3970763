"""Copies, and reads of values by the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds
from torch import Tensor

from gpufake.machine import computation, reads
from gpufake.machine.deferral import Later, Spread, deferrable
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.host_access import has_pending_copies, note_access, note_copy
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current
from gpufake.machine.torch_allocator import AllocationFailure
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.meta.storage import Cause
from gpufake.rules.plan import Engine
from gpufake.torch import _host_marks
from gpufake.torch._capture import detached, replayable
from gpufake.torch._execution import Repeat, handler, suspensions
from gpufake.torch._host_marks import Origin
from gpufake.torch._operators import Operator
from gpufake.torch._overlap import Hazard, refuse_overlap
from gpufake.torch._state import OutOfMemoryError, enter, native, state
from gpufake.torch._tensors import allocation_of, as_fake, host_view, meta_of, on_host

_FROM_HOST = Cause("placeholders that were copied from the CPU", "they were never computed")
_copied_back: ContextVar[frozenset[int]] = ContextVar("copied_back", default=frozenset())


@contextmanager
def copying_back(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Meanwhile, a copy into one of these tensors gives it the values that it already has."""
    storages = filter(None, map(allocation_of, tensors))
    token = _copied_back.set(frozenset(storage.id for storage in storages))
    suspensions.append(token)
    try:
        yield
    finally:
        suspensions.remove(token)
        _copied_back.reset(token)


@handler("copy_")
def copy(operator: Operator, target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return target.fill_(source)
    if source.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    if target.is_meta or _is_same_data(target, source):
        return target
    try:
        if not target.is_cuda:
            _download(target, source, non_blocking)
        elif not source.is_cuda:
            _upload(target, source, non_blocking)
        else:
            _copy_on_devices(target, source)
    except AllocationFailure as failure:
        raise OutOfMemoryError(str(failure)) from None
    return target


def _is_same_data(target: Tensor, source: Tensor) -> bool:
    """PyTorch copies nothing then, so it takes even a freed storage."""
    if target.data_ptr() != source.data_ptr() or target.dtype is not source.dtype:
        return False
    is_read_alike = (target.is_conj(), target.is_neg()) == (source.is_conj(), source.is_neg())
    return is_read_alike and target.device == source.device and target.is_set_to(source)


def _copy_on_devices(target: Tensor, source: Tensor) -> None:
    ours, theirs = as_fake(target), as_fake(source)
    if ours._storage is theirs._storage:
        refuse_overlap(ours, theirs, may_coincide=True)
    is_local = ours._storage.device is theirs._storage.device
    if is_local and ours._storage.id in _copied_back.get():
        plan = infer("aten.copy_back", theirs._layout, ours._layout)
    else:
        engine = Engine.DEVICE_COPY if is_local else Engine.PEER_COPY
        plan = infer("aten.copy", engine, theirs._layout, ours._layout)
    # A peer copy runs on the source's stream, between two barriers with the target's.
    if not is_local:
        _order(target.device, source.device)
    context = enter(theirs._storage.device.index)
    launch(plan, (theirs, ours), type(ours), _copy_values, (source, target), None, context)
    if is_local and not suspensions and native.is_miss("aten::copy_"):
        repeat = Repeat(plan, context.gpu.profile, (1, 0), [1], (Hazard(0, 1, may_coincide=True),))
        native.remember(repeat, [], False)
    if not is_local:
        _order(source.device, target.device)


def _order(first: torch.device, then: torch.device) -> None:
    torch.accelerator.current_stream(then.index).wait_stream(
        torch.accelerator.current_stream(first.index)
    )


@replayable
@deferrable(lambda plan, *params: Later(Spread.SAME, detached(params)))
def _copy_values(
    source: Tensor, target: Tensor, source_view: HostArray, target_view: HostArray
) -> None:
    on_host(target_view, target).copy_(on_host(source_view, source).clone())


def _upload(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    fake = as_fake(target)
    context = enter(fake._storage.device.index)
    layouts = meta_of(source), fake._layout
    plan = infer("aten.copy", Engine.UPLOAD, *layouts, _is_pageable(source), non_blocking)
    launch(plan, (fake,), type(fake), _store, (source, target), None, context)
    if not (non_blocking or plan.is_empty):
        context.runtime.synchronize(context.stream, "a copy to the GPU")
    elif _is_pageable(source):
        context.runtime.stage(target.nbytes, context.stream)
    if non_blocking and _is_copied_in_place(source, target):
        note_copy(context, context.stream, source.data_ptr(), source.nbytes)
    elif has_pending_copies() and not plan.is_empty:
        note_access(host_view(source), writes=False)


def _is_pageable(host: Tensor) -> bool:
    return not PINNED or host.data_ptr() not in PINNED


def _is_copied_in_place(host: Tensor, device: Tensor) -> bool:
    """Whether the copy engine uses the host's tensor itself, and not a pageable temporary."""
    if host.is_contiguous():
        return host.numel() >= device.numel()  # A source is expanded on the host.
    is_alike = (host.dtype, host.shape, host.stride()) == (
        device.dtype, device.shape, device.stride()
    )  # fmt: skip
    low, high = byte_bounds(host_view(host))
    return is_alike and high - low == host.nbytes


def _store(source: Tensor, target: Tensor, view: HostArray) -> None:
    with current().runtime.host_copies.unwatched():
        if _host_marks.holds_placeholders(source.data_ptr(), source.element_size()):
            # A lone zero may be a flag on its way back, such as GradScaler's for an overflow.
            is_flag = source.numel() == 1 and not host_view(source).tobytes().strip(b"\0")
            cause = _FROM_HOST._replace(is_ordinary=not is_flag)
            raise UndefinedValueError(cause.reason, cause)
        on_host(view, target).copy_(source)


def _download(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    # Only a copy into pinned memory can return before it is done.
    waits = not (non_blocking and target.is_pinned() and _is_copied_in_place(target, source))
    download(source, "a copy to the CPU" if waits else None, target, non_blocking)
    if waits:
        _deliver(target, source)
    else:
        context = enter(source.device.index)
        store = partial(_deliver, target, source)
        note_copy(context, context.stream, target.data_ptr(), target.nbytes, store=store)


def _deliver(target: Tensor, source: Tensor) -> None:
    if has_pending_copies():
        note_access(host_view(target), writes=True)
    fake = as_fake(source)
    given = reads.for_host(fake)
    assumption = fake._storage.assumption
    is_guess = assumption is not None and not assumption.is_draw
    if given is not None and not is_guess and computation.cause_of(fake) is None:
        target.copy_(on_host(given, source))
    elif given is not None:
        _host_marks.copy_placeholders(target, on_host(given, source))
    else:
        is_true = reads.is_zero(fake)
        _host_marks.fill_with_placeholders(target, Origin.TRUE if is_true else Origin.REPORTED)


def download(
    source: Tensor, reason: str | None, target: Tensor | None = None, non_blocking: bool = False
) -> None:
    """Log a copy to the host and, given a reason, the wait for it. No values are read."""
    fake = as_fake(source)
    context = enter(fake._storage.device.index)
    layout = fake._layout if target is None else meta_of(target)
    # PyTorch reads single values through a pinned buffer.
    is_pageable = fake._layout.size > 1 if target is None else _is_pageable(target)
    plan = infer("aten.copy", Engine.DOWNLOAD, fake._layout, layout, is_pageable, non_blocking)
    launch(plan, (fake,), context=context)
    if reason is not None and not plan.is_empty:
        context.runtime.synchronize(context.stream, reason, is_hidden=non_blocking)


@handler("_local_scalar_dense")
def item(operator: Operator, tensor: Tensor) -> Any:
    if not tensor.numel():
        raise RuntimeError("_local_scalar_dense: Empty tensor not supported")
    download(tensor, "Tensor.item")
    given = reads.for_host(as_fake(tensor))
    zero = np.zeros((), meta_of(tensor).dtype.host)
    return on_host(zero if given is None else given, tensor).item()


@handler("record_stream")
def record_stream(operator: Operator, tensor: Tensor, stream: torch.Stream) -> None:
    """PyTorch ignores a freed storage, and FSDP relies on that."""
    state().record_stream(allocation_of(tensor), stream.device_index, stream.stream_id)
