"""What the host gets when it looks at device values, whether or not they are known."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.errors import UnsupportedError
from gpufake.machine import computation, host_budget, host_memory, uninitialised
from gpufake.machine.assumptions import as_bytes, assumptions_of
from gpufake.machine.runtime import FOREIGN_ARRAY, current
from gpufake.machine.steering import current_use, is_in_test
from gpufake.machine.values import HostArray, UnknownSize, held_values, known_values
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic.sizes import Size, known_true


def for_host(tensor: FakeTensor) -> HostArray | None:
    """A view of what the program is to get, with any finding. None stands for zeros."""
    held, storage = held_values(tensor), tensor._storage
    if held is not None and storage.assumption is not None:
        storage.assumption.note_use()
    elif held is not None and (garbage := uninitialised.computed_from(tensor)) is not None:
        message = (
            "the values read here were computed from memory that was never written, "
            f"allocated at {garbage.site}"
        )
        current().runtime.note("uninitialised", "error", message)
    elif held is None and not is_zero(tensor):
        return _placeholder_for(tensor)
    return held


def is_zero(tensor: FakeTensor) -> bool:
    """For a constant too large to hand over, unless as untouched pages."""
    storage = tensor._storage
    is_blank = storage.constant is not None and not storage.constant.any()
    return is_blank and storage.assumption is None and computation.is_placed(tensor)


def _placeholder_for(tensor: FakeTensor) -> HostArray | None:
    runtime, meta = current().runtime, tensor._layout
    cause, use = computation.cause_of(tensor), current_use()
    # Large downloads are mostly checkpoints, which take neither RAM nor disk as zeros.
    most = runtime.limits.integer_bytes if use.steers else runtime.limits.storage_bytes
    is_small = computation.is_placed(tensor) and meta.nbytes <= most
    is_ordinary = is_small and cause is not None and cause.is_ordinary
    if runtime.limits.is_real or not is_ordinary or as_bytes(1, meta.dtype) is None:
        note_placeholder_values(tensor)
        return None
    steers = use.steers if meta.size == 1 else not use.is_only_shown
    runtime.note_placeholder(_not_computed(tensor, "ordinary numbers"), steers, may_size=False)
    element = as_bytes(assumptions_of(runtime).ordinary_number(), meta.dtype)
    return np.ndarray(meta.shape, meta.dtype.host, element, 0, (0,) * meta.ndim)


def read_array(tensor: FakeTensor, order: Any = "C") -> HostArray:
    """A host copy of what `for_host` gives."""
    if (given := for_host(tensor)) is not None:
        if tensor._storage.device.has_real_values:
            host_budget.require(given.nbytes, "a download")
        return given.copy(order)
    meta = tensor._layout
    shape = tuple(map(int, meta.shape))
    try:
        # The system hands out zero pages lazily, so this takes no RAM until it is written.
        return np.zeros(shape, meta.dtype.numpy, order)
    except MemoryError:
        mapping = host_memory.map_zeros(int(meta.nbytes), "host memory for a download")
        return np.ndarray(shape, meta.dtype.numpy, mapping, order=order)


def read_into(tensor: FakeTensor, target: HostArray) -> None:
    """`read_array`, into an existing host array of the same shape."""
    known = for_host(tensor)
    if known is None:
        is_plain = target.flags.forc and target.flags.writeable
        if is_plain and host_memory.drop_pages(target.ctypes.data, target.nbytes):
            return
    # Writing zeros over untouched zero pages would make them take RAM.
    if known is not None or target.any():
        target[...] = 0 if known is None else known


def peek_scalar(tensor: FakeTensor) -> Any:
    """A one-element tensor's value, or the symbol for it; None where there is neither."""
    known = known_values(tensor)
    if known is not None:
        return known.item()
    runtime = current().runtime
    if tensor._storage.device not in runtime.gpus:
        raise RuntimeError(FOREIGN_ARRAY)
    name_value = runtime.name_value
    return None if name_value is None else name_value(tensor)


def unknown_size(
    operation: str,
    quantity: str,
    source: FakeTensor,
    low: Size,
    high: Size | None,
    assumed: Size | None = None,
) -> Size:
    """A size that depends on values of `source` that are not known. See `UnknownSize`."""
    if high is not None and known_true(low == high):
        return high
    if current().runtime.limits.is_real:
        raise _unknown_values(source, f"the size of the result of {operation}")
    choose = current().runtime.choose_size or upper_bound
    return choose(UnknownSize(operation, quantity, source, low, high, assumed))


def upper_bound(size: UnknownSize) -> Size:
    subject = f"the size of the result of {size.operation} depends on values that are not computed"
    if size.high is not None:
        current().runtime.note_placeholder(f"{subject}, so it took its upper bound")
        return size.high
    if size.assumed is None:
        name = f"{size.operation} of values that are not computed"
        raise UnsupportedError(name, f"its {size.quantity} has no bound")
    current().runtime.note_placeholder(
        f"{subject} and has no upper bound, so it took the least that was asked for"
    )
    return size.assumed


def promise_below(tensor: FakeTensor, limit: Size) -> None:
    """Say that a new integer tensor's values, known or not, lie from 0 up to but not at `limit`."""
    storage = tensor._storage
    storage.value_limit = (storage.version, tensor._layout.dtype, limit)


def draw(
    indices: FakeTensor, source: FakeTensor, choices: Size, axis: int | None, *, is_ascending: bool
) -> None:
    """See `Assumptions.draw`."""
    assumptions_of(current().runtime).draw(indices, source, choices, axis, is_ascending)


def promised_limit(tensor: FakeTensor) -> Size | None:
    """What `promise_below` said, if it still holds."""
    storage = tensor._storage
    promise = storage.value_limit
    return (
        promise[2] if promise and promise[:2] == (storage.version, tensor._layout.dtype) else None
    )


def value_limit(tensor: FakeTensor) -> Size | None:
    """A number that all of an integer tensor's values are below, if a useful one is known."""
    dtype = tensor._layout.dtype
    if (promised := promised_limit(tensor)) is not None:
        return promised
    if dtype.kind == "b":
        return 2
    return int(np.iinfo(dtype.numpy).max) + 1 if dtype.itemsize <= 2 else None


def _unknown_values(tensor: FakeTensor | None, wanted: str) -> UnsupportedError:
    cause = None if tensor is None else computation.cause_of(tensor)
    if cause is None:
        return UnsupportedError(f"{wanted} that gpufake could not compute")
    return UnsupportedError(f"{wanted} depending on {cause.subject}", cause.reason)


def note_placeholder_values(tensor: FakeTensor | None = None) -> None:
    """The program reads values that are unknown. Under `--values real` it never gets zeros."""
    if current().runtime.limits.is_real:
        raise _unknown_values(tensor, "reading values")
    steers = not current_use().is_only_shown
    current().runtime.note_placeholder(_not_computed(tensor, "zeros"), steers)


def _not_computed(tensor: FakeTensor | None, given: str) -> str:
    cause = None if tensor is None else computation.cause_of(tensor)
    origin = "" if cause is None else f"; they depend on {cause.subject}"
    return f"the values read here are not computed, so the program got {given}{origin}"


def is_stand_in(tensor: FakeTensor) -> bool:
    """Whether the host gets something in place of the values that a GPU would have."""
    is_held = held_values(tensor) is not None or is_zero(tensor)
    return not is_held or tensor._storage.assumption is not None


def waive_assertion() -> bool:
    """Take an assertion about stand-ins to hold, as in an ordinary run, unless it is a test's."""
    if is_in_test():
        return False
    message = "this assertion was not checked, since its values are not computed"
    current().runtime.note_placeholder(message, may_size=False)
    return True


def note_assumption(tensor: FakeTensor, assumption: str) -> None:
    """A size rests on unknown values, but is the same in nearly every program."""
    if current().runtime.limits.is_real:
        raise _unknown_values(tensor, "a size")
    current().runtime.note("estimate", "note", f"{assumption}, since its values are not computed")
