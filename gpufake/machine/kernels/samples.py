"""Samples of launches that cannot be run whole, remembered so that a loop of them stays fast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpufake import ptx
from gpufake.machine import computation, deferral
from gpufake.machine.kernels.call import Call, extent
from gpufake.meta.storage import UNWRITTEN
from gpufake.meta.tensor import FakeTensor

#: Launches of one shape with this many sets of integers are all sampled. After that the gaps grow.
ALWAYS_SAMPLED = 64
_MOST_SHAPES = 256
#: A larger array is not given to a sample, since each launch would hash it.
_LARGEST_TABLE = 64 << 10
_WIDEST_ACCESS = 16


class _Series:
    """The launches that differ only in their integers and tables."""

    def __init__(self) -> None:
        self.outcomes: dict[Any, ptx.Outcome] = {}
        self.count = self.next_sampled = 0
        self.latest = ptx.Outcome()


def sample(call: Call, tensors: Sequence[FakeTensor]) -> ptx.Outcome:
    remembered = call.function.samples
    shape = call.grid, call.block, call.shared_bytes, call.unknown, *_layout(call, tensors)
    if (series := remembered.get(shape)) is None:
        if len(remembered) >= _MOST_SHAPES:
            remembered.clear()
        series = remembered[shape] = _Series()
    tables = {at: tensor for at, tensor in enumerate(tensors) if _is_table(call, at, tensor)}
    contents = {at: _contents(call, at, tensor) for at, tensor in tables.items()}
    new = _never_written(tensors)
    details = _integers(call), new, *((at, hash(each.tobytes())) for at, each in contents.items())
    if (outcome := series.outcomes.get(details)) is not None:
        return outcome
    series.count += 1
    if series.count < series.next_sampled:
        message = (
            f"the kernel {call.function.name} is launched with over {ALWAYS_SAMPLED} sets of "
            "integers, and only some of the later ones were checked"
        )
        call.function.module.gpu.runtime.note("partly-checked", "note", message)
        return series.latest
    buffers = call.buffers(tensors)
    for at, data in contents.items():
        buffers[at].data = data
    for at in new:
        buffers[at].is_new = True
    outcome = call.start(ptx.sample, tensors, buffers, unknown_parameters=call.unknown)
    series.outcomes[details], series.latest = outcome, replace(outcome, faults=())
    series.next_sampled = series.count + series.count // 8 * (series.count >= ALWAYS_SAMPLED)
    return outcome


def _layout(call: Call, tensors: Sequence[FakeTensor]) -> list[Any]:
    """All that a sample can tell of the arrays: layouts, alignment, and how they overlap."""
    firsts: dict[int, int] = {}
    found: list[Any] = []
    for slot, tensor in zip(call.slots, tensors, strict=True):
        low, high = extent(slot, tensor)
        address = tensor._storage.address + low
        first = firsts.setdefault(tensor._storage.id, address)
        shift = slot.shift if type(slot.shift) is int else None
        found += slot.meta, slot.place, shift, high - low, address % _WIDEST_ACCESS
        found += len(firsts), address - first
    return found


def _never_written(tensors: Sequence[FakeTensor]) -> tuple[int, ...]:
    """A sample cannot tell what one view of a storage has written for another to read."""
    storages = [each._storage for each in tensors]
    return tuple(
        at
        for at, each in enumerate(storages)
        if each.cause is UNWRITTEN and not each.version and each.data is None
        if storages.count(each) == 1
    )


def _integers(call: Call) -> bytes:
    """The parameters but for floats, such as a rate, which often change and seldom address."""
    parameters = call.function.kernel.parameters
    kept = (each for each in parameters if each.type not in ("f32", "f64"))
    return b"".join([call.numbers[each.offset : each.offset + each.size] for each in kept])


def _is_table(call: Call, position: int, tensor: FakeTensor) -> bool:
    """Whether it holds known integers, which may be indices, lengths or addresses."""
    storage = tensor._storage
    if type(storage.nbytes) is not int or not 0 < storage.nbytes <= _LARGEST_TABLE:
        return False
    if call.slots[position].meta.dtype.kind in "fc" or storage.assumption is not None:
        return False
    deferral.settle(storage)
    if storage.cause is not None or not computation.is_placed(tensor):
        return False
    computation.hold_as_bytes(storage)
    return True


def _contents(call: Call, position: int, tensor: FakeTensor) -> Any:
    assert tensor._storage.data is not None
    return tensor._storage.data[slice(*extent(call.slots[position], tensor))]
