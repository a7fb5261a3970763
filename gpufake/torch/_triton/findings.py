"""What is wrong in a kernel, said at the kernel's own line."""

from __future__ import annotations

from gpufake.machine.runtime import current
from gpufake.sites import Site, call_site, innermost_of
from gpufake.torch._triton.ir.memory import Buffer
from gpufake.torch._triton.ir.numbers import itemsize
from gpufake.torch._triton.ir.syntax import Module, Op, message_of

_VERBS = {"load": "reads", "store": "writes"}


def site_of(module: Module, op: Op) -> Site:
    """The innermost line that is not Triton's own."""
    return innermost_of(module.lines_of(op)) or call_site()


def note_out_of_bounds(name: str, module: Module, op: Op, buffer: Buffer, distance: int) -> None:
    width = itemsize(module.types[op.operands[0]].element)
    index, count = (buffer.offset + distance) // width, int(buffer.storage.nbytes) // width
    if index < 0 and count > 2**31:
        advice = "Compute the offset in tl.int64, since int32 wraps around"
    else:
        advice = "Check the mask and the grid"
    verb = _VERBS.get(op.name.removeprefix("tt.").removeprefix("atomic_"), "updates")
    message = (
        f"the Triton kernel {name}, launched at {call_site()}, {verb} "
        f"element {index:,} of an allocation of {count:,} elements. {advice}"
    )
    current().runtime.note("out-of-bounds", "error", message, site_of(module, op))


def note_failed_assertion(name: str, op: Op) -> None:
    message = f"an assertion fails in the Triton kernel {name}: {message_of(op)}"
    current().runtime.note("device-assert", "error", message)


def note_uncounted_loop(name: str) -> None:
    message = (
        f"a loop in the Triton kernel {name} has a length that is not known, "
        "so its time counts one turn"
    )
    current().runtime.note("estimate", "note", message)
