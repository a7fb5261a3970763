"""One launch of a kernel, in a form that holds no memory, so that a CUDA graph can keep it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpufake import ptx
from gpufake.machine.kernels.arguments import POINTER_BYTES, Slot
from gpufake.machine.kernels.modules import Function
from gpufake.meta.tensor import FakeTensor
from gpufake.symbolic.sizes import Size, estimate


class NoHintError(Exception):
    """A size is symbolic, and has no value at which to sample the launch."""

    REASON = "one of its sizes depends on unknown values"


def hint(size: Size) -> int:
    if (found := size if type(size) is int else estimate(size)) is None:
        raise NoHintError
    return int(found)


def extent(slot: Slot, tensor: FakeTensor) -> tuple[int, int]:
    """The bytes of its storage that the kernel may use, from the first to one past the last."""
    low, high = (hint(tensor._offset) + hint(each) for each in slot.meta.extent)
    nbytes = hint(tensor._storage.nbytes)
    low = min(max(low, 0), nbytes)
    return low, max(min(high, nbytes), low)


class Call(NamedTuple):
    function: Function
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    is_cooperative: bool
    #: The parameter bytes, with zeros for the addresses.
    numbers: bytes
    unknown: tuple[tuple[int, int], ...]
    has_symbols: bool
    slots: tuple[Slot, ...]
    #: Makes the library's exception for a failed assertion or a trap.
    failure: Callable[[str], Exception] | None

    def buffers(self, tensors: Sequence[FakeTensor]) -> list[ptx.Buffer]:
        """One for each slot, with no values yet."""
        buffers = []
        for slot, tensor in zip(self.slots, tensors, strict=True):
            low, high = extent(slot, tensor)
            address = tensor._storage.address + low
            buffers.append(ptx.Buffer(address, high - low, pointer_offset=slot.place))
        return buffers

    def start(
        self,
        engine: Callable[..., ptx.Outcome],
        tensors: Sequence[FakeTensor],
        buffers: Sequence[ptx.Buffer],
        **options: Any,
    ) -> ptx.Outcome:
        """`engine` is `ptx.run` or `ptx.sample`."""
        parameters = bytearray(self.numbers)
        for slot, tensor in zip(self.slots, tensors, strict=True):
            if slot.place is not None:
                address = tensor._storage.address + hint(tensor._offset) + hint(slot.shift)
                packed = (address % 2**64).to_bytes(POINTER_BYTES, "little")
                parameters[slot.place : slot.place + POINTER_BYTES] = packed
        pairs = list(zip(self.slots, buffers, strict=True))
        return engine(
            self.function.kernel,
            self.grid,
            self.block,
            self.shared_bytes,
            bytes(parameters),
            [buffer for slot, buffer in pairs if not slot.variable],
            variables={slot.variable: buffer for slot, buffer in pairs if slot.variable},
            cooperative=self.is_cooperative,
            **options,
        )

    def used(self, outcome: ptx.Outcome) -> tuple[frozenset[int], frozenset[int]]:
        """The positions of the slots that are read, and written. Variables come last."""
        named = [(at, slot.variable) for at, slot in enumerate(self.slots) if slot.variable]
        return (
            outcome.read | {at for at, name in named if name in outcome.variables_read},
            outcome.written | {at for at, name in named if name in outcome.variables_written},
        )
