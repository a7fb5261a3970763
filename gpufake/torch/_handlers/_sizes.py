"""The steps that operators share when the host must learn something from values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from gpufake.machine import reads
from gpufake.machine.dispatcher import as_tuple, infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.torch_allocator import AllocationFailure
from gpufake.machine.values import HostArray, UnknownSize
from gpufake.rules.plan import Plan
from gpufake.torch._handlers.transfers import download
from gpufake.torch._state import OutOfMemoryError, enter
from gpufake.torch._tensors import DeviceTensor, as_fake, as_torch, meta_of, mixed_devices, on_host

#: Each is told the number that an operator learns from the device in order to size its result.
listeners: list[Callable[[int], None]] = []


def announce(number: int) -> None:
    for listener in listeners:
        listener(number)


def carry_out(
    plan: Plan, tensors: Sequence[Tensor], results: Sequence[Tensor] | None = None
) -> list[Tensor]:
    """Launch a plan. `results` are the values of its last operands, where those are known."""
    require_one_device(*tensors)
    context = enter(tensors[0].get_device())
    compute = None if results is None else _store
    try:
        fakes = list(map(as_fake, tensors))
        made = launch(plan, fakes, DeviceTensor, compute, (results,), None, context)
    except AllocationFailure as failure:
        raise OutOfMemoryError(str(failure)) from None
    return list(map(as_torch, as_tuple(made)))


def _store(results: Sequence[Tensor], *views: HostArray) -> None:
    for result, view in zip(results, views[-len(results) :], strict=True):
        if view.size:
            target = on_host(view, result.dtype)
            # A flat result may be shorter than the room that was made for it.
            (target[: len(result)] if result.ndim == 1 else target).copy_(result)


def require_one_device(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.device != first.device:
            raise mixed_devices(first.device, other.device)


def wait_for_summary(operation: str, tensor: Tensor, times: int = 1) -> None:
    """Reduce a tensor to one number, and make the host wait for that."""
    plan = infer("aten.summary", f"aten::{operation}", meta_of(tensor))
    for _ in range(times):
        download(carry_out(plan, [tensor])[0], f"torch.{operation}")


def wait_in_thrust(operation: str, tensor: Tensor, times: int) -> None:
    """Thrust waits for the stream in each of its algorithms, whether or not it reads a result."""
    context = enter(tensor.get_device())
    for _ in range(times):
        carry_out(infer("aten.summary", f"aten::{operation}", meta_of(tensor)), [tensor])
        context.runtime.synchronize(context.stream, f"torch.{operation}", is_hidden=True)


def unknown_size(
    operation: str,
    quantity: str,
    source: Tensor,
    low: int,
    high: int | None,
    assumed: int | None = None,
) -> int:
    """Always a plain number, since PyTorch can take no symbol."""
    size = UnknownSize(f"torch.{operation}", quantity, as_fake(source), low, high, assumed)
    if current().runtime.name_value is not None and low != high:
        return int(reads.upper_bound(size))
    return int(reads.unknown_size(*size))


def value_limit(tensor: Tensor) -> int | None:
    limit = reads.value_limit(as_fake(tensor))
    return None if limit is None else int(limit)


def promise_below(tensor: Tensor, limit: int) -> Tensor:
    """A promise is about a whole storage, so none is made for a part of one."""
    fake = as_fake(tensor)
    if fake._layout.nbytes == fake._storage.nbytes > 0 and fake._layout.dtype.kind in "iu":
        reads.promise_below(fake, limit)
    return tensor


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    """Serve `out=` for a result whose size nobody knew beforehand."""
    if out is None:
        return result
    require_one_device(result, out)
    if out.dtype is not result.dtype:
        raise RuntimeError(f"Expected out tensor to have dtype {result.dtype}, but got {out.dtype}")
    if not out.untyped_storage().nbytes():
        return out.set_(result)  # type: ignore[call-overload,no-any-return]
    return out.resize_(result.shape).copy_(result)


def note_failed_assertion(message: Any) -> None:
    current().runtime.note("device-assert", "error", f"an assertion fails on the GPU: {message}")
