"""What is wrong in a kernel, said at the kernel's own line."""

from __future__ import annotations

from collections.abc import Sequence

from gpufake import ptx
from gpufake.machine.kernels.call import Call, extent, hint
from gpufake.machine.runtime import current
from gpufake.meta.tensor import FakeTensor
from gpufake.sites import SITES, call_site, library_of

_KINDS = {
    "misaligned": "out-of-bounds",
    "stack-overflow": "out-of-bounds",
    "bad-call": "out-of-bounds",
    "assert": "device-assert",
    "trap": "device-assert",
}
_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}
_SPACES = {"shared": "shared memory", "local": "local memory", "const": "constant memory"}
_LONGEST_QUOTE = 100


def note_unchecked(name: str, reason: str) -> None:
    current().runtime.note("unchecked", "warning", f"the kernel {name} was not checked: {reason}")


def note_shortfalls(call: Call, outcome: ptx.Outcome) -> None:
    """Say which checks a launch did not get, so that silence means that it passed them all."""
    name, messages = call.function.name, []
    if not outcome.is_sample:
        if outcome.trusts_signals:
            messages.append(f"{name} was trusted to order its threads with fences or atomics")
        if outcome.forgot_accesses:
            messages.append(f"{name} was checked for races only between accesses close in time")
    elif outcome.is_cut_short:
        messages.append(f"{name} was checked in a sample of its blocks, with long loops cut short")
    elif outcome.partial:
        messages.append(f"{name} was checked in a sample of its blocks, but not on unknown data")
    # With no raw array, an element-wise kernel makes no index of its own.
    elif not call.slots or not all(slot.is_swept for slot in call.slots):
        messages.append(f"{name} was checked in a sample of its blocks")
    for message in messages:
        current().runtime.note("partly-checked", "note", f"the kernel {message}")


def note_faults(call: Call, tensors: Sequence[FakeTensor], outcome: ptx.Outcome) -> None:
    function, launched_at = call.function, call_site()
    for fault in outcome.faults:
        access = fault.access
        site, text = function.module.lines.find(access.file, access.line)
        key = fault.kind, access.file, access.line, fault.buffer, launched_at
        if key not in function.messages:
            quote = f", at `{text[:_LONGEST_QUOTE]}`" if text and site is None else ""
            function.messages[key] = (
                f"in the kernel {function.name}, launched at {launched_at}{quote}, "
                f"{_thread(access)} {_event(call, tensors, fault)}"
            )
        kind = _KINDS.get(fault.kind, fault.kind)
        message, severity = function.messages[key], "error"
        if kind == "uninitialised" and outcome.is_sample and fault.buffer is not None:
            # With no values, a result counts as unwritten if any input was, needed or not.
            message, severity = f"{message}, or was made from an array that never was", "warning"
        if kind == "kernel-race" and (library := library_of((site or launched_at).file)):
            # The user cannot mend it, and libraries race on purpose, as in a union-find.
            message, severity = f"{message}. It is {library}'s kernel, which may mean it", "warning"
        current().runtime.note(kind, severity, message, site)


def _thread(access: ptx.Access) -> str:
    return f"thread {access.thread} of block {access.block}"


def _other(call: Call, access: ptx.Access) -> tuple[str, str]:
    site, text = call.function.module.lines.find(access.file, access.line)
    place = str(site) if site else f"`{text[:_LONGEST_QUOTE]}`" if text else "another line"
    return _thread(access), place


def _event(call: Call, tensors: Sequence[FakeTensor], fault: ptx.Fault) -> str:
    match fault.kind:
        case "assert":
            return f"fails an assertion: {fault.message.rpartition('] ')[2].strip()}"
        case "trap":
            return "traps, which ends the launch"
        case "stack-overflow":
            return "overflows its stack. Check the depth of its recursion"
        case "bad-call":
            return "calls through a pointer that is not a function's"
        case "barrier-divergence":
            advice = "Every thread that it waits for must reach the same barrier"
            if fault.other is None:
                return f"waits at a barrier that other threads do not reach. {advice}"
            thread, place = _other(call, fault.other)
            return f"waits at a barrier, while {thread} is at {place}. {advice}"
    deed = f"{_VERBS.get(fault.access.action, 'uses')} {_target(call, tensors, fault)}"
    match fault.kind:
        case "misaligned":
            return f"{deed}, in an access of {fault.size} bytes that is not aligned to that size"
        case "uninitialised":
            return f"{deed}, which was never written"
        case "kernel-race" if fault.other is not None:
            thread, place = _other(call, fault.other)
            is_one_block = fault.other.block == fault.access.block
            advice = (
                "Put __syncthreads() between them, or use an atomic operation"
                if is_one_block
                else "Blocks run in any order, so use an atomic operation or a second launch"
            )
            verb = _VERBS.get(fault.other.action, "uses")
            return f"{deed}, and {thread} {verb} it at {place}. Nothing orders these. {advice}"
    return f"{deed}. That is out of bounds; check the index and the grid"


def _target(call: Call, tensors: Sequence[FakeTensor], fault: ptx.Fault) -> str:
    if fault.buffer is None:
        space = _SPACES.get(fault.space, "global memory")
        if not fault.variable and not fault.extent:
            if fault.space in _SPACES:
                return f"byte {fault.offset:,} of {space}"
            return f"the address {fault.offset % 2**64:#x}, which is in none of its arrays"
        array = f"{_unmangled(fault.variable)}, in {space}" if fault.variable else space
        return f"byte {fault.offset:,} of {array}, which has {fault.extent:,} bytes"
    slot, tensor = call.slots[fault.buffer], tensors[fault.buffer]
    meta, allocation = slot.meta, tensor._storage.allocation
    distance = extent(slot, tensor)[0] + fault.offset - hint(tensor._offset)
    shape = tuple(map(hint, meta.shape))
    origin = f" allocated at {SITES[allocation.site]}" if allocation else ""
    article = "an" if meta.dtype.name.startswith("i") else "a"
    array = f"{slot.name}, {article} {meta.dtype.name} array of shape {shape}{origin}"
    return f"element {distance // meta.dtype.itemsize:,} of {array}"


def _unmangled(symbol: str) -> str:
    """The compiler names a kernel's own array `_ZZ...E4tile`, where 4 is the name's length."""
    for length in range(1, len(symbol)) if symbol.startswith("_Z") else ():
        if symbol[:-length].endswith(f"E{length}"):
            return symbol[-length:]
    return symbol
