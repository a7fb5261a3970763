"""Calls, and the ends of threads. Arguments and results lie in the callee's local memory."""

from __future__ import annotations

from gpufake.errors import UnsupportedError
from gpufake.ptx.declarations import Declaration, Function
from gpufake.ptx.emitter import Emitter, signature
from gpufake.ptx.host_calls import HOST_FUNCTIONS
from gpufake.ptx.instructions.table import translates
from gpufake.ptx.layout import packed
from gpufake.ptx.runtime import records as r
from gpufake.ptx.statements import Instruction, Operand


def parts_of(i: Instruction) -> tuple[list[Declaration], Operand, list[Declaration]]:
    """A call's results, target and arguments."""
    operands = i.operands if isinstance(i.operands[0], list) else [[], *i.operands]
    results, arguments = (
        operands[0],
        operands[2] if operands[2:] and isinstance(operands[2], list) else [],
    )
    assert isinstance(results, list)
    if not all(isinstance(each, Declaration) for each in (*results, *arguments)):
        raise UnsupportedError("a PTX call with arguments in registers")
    return (
        [d for d in results if isinstance(d, Declaration)],
        operands[1],
        [d for d in arguments if isinstance(d, Declaration)],
    )


def _slots(offsets: dict[Declaration, int]) -> list[tuple[int, int]]:
    return [(offset, each.size) for each, offset in offsets.items()]


@translates("call", "uni")
def _call(e: Emitter, i: Instruction) -> None:
    ir = e.ir
    results, target, arguments = parts_of(i)
    offsets, end = packed([*results, *arguments], least=16)
    has_room = e.runtime(
        "enter",
        e.thread,
        e.next_frame + 8,
        e.base + (e.local_bytes + end),
        e.base + (e.local_bytes + end),
    )
    with ir.when(has_room.compare("eq", 0)):
        e.fail(r.STACK_OVERFLOW, i)
    for each in arguments:
        e.runtime(
            "pass_value",
            e.thread,
            e.base + (e.local_bytes + offsets[each]),
            e.base + e.local_offsets[each],
            each.size,
        )
    if isinstance(target, Function) and target.body is None:
        _call_host(e, i, target)
    else:
        e.next_frame.pointer().store(e.word(0))
        ir.fall_into(e.resumption())
        if isinstance(target, Function):
            _enter(e, i, target)
        else:
            _enter_any(e, i, target, _slots(offsets))
    for each in results:
        e.runtime(
            "pass_value",
            e.thread,
            e.base + e.local_offsets[each],
            e.base + (e.local_bytes + offsets[each]),
            each.size,
        )
    e["thread.local_top"] = e.base + e.locals_end


def _call_host(e: Emitter, i: Instruction, target: Function) -> None:
    if target.name not in HOST_FUNCTIONS:
        raise UnsupportedError(
            f"the device function {target.name}, which the kernel does not define"
        )
    e["thread.operation"] = HOST_FUNCTIONS.index(target.name)
    e["thread.site"] = e.program.site(i, "call")
    e["thread.value"] = e.base + e.local_bytes
    e.pause(r.AT_HOST)


def _enter(e: Emitter, i: Instruction, target: Function) -> None:
    if target.is_kernel:
        raise UnsupportedError("dynamic parallelism")
    e["thread.site"] = e.program.site(i, "call")
    arguments = f"{e.thread}, {e.next_frame}, {e.base + e.local_bytes}"
    state = e.ir.emit("i64", f"call i64 @{e.program.symbol(target)}({arguments})")
    with e.ir.when(state.compare("ne", r.RETURNED)):
        e.ir.leave(f"ret {state}")


def _enter_any(e: Emitter, i: Instruction, pointer: Operand, slots: list[tuple[int, int]]) -> None:
    """Only a function with the call's signature can be entered."""
    ir, addresses = e.ir, e.program.layout.addresses
    fitting = {
        f: ir.label()
        for f in e.program.flows
        if not f.is_kernel and _slots(signature(f)[0]) == slots
    }
    bad, done = ir.label(), ir.label()
    address = e.get(pointer, "u64")
    # Whatever follows a call to an unknown function is in doubt.
    with ir.when((e.marks & r.UNKNOWN).compare("ne", 0)):
        ir.leave(f"br label %{bad}")
    ir.switch(
        address, bad, {addresses[function.name]: label for function, label in fitting.items()}
    )
    for function, label in fitting.items():
        ir.begin(label)
        _enter(e, i, function)
        ir.jump(done)
    ir.begin(bad)
    e.fail(r.BAD_CALL, i)
    ir.fall_into(done)


@translates("exit")
def _exit(e: Emitter, i: Instruction) -> None:
    e.ir.leave(f"ret i64 {r.EXITED}")


@translates("trap brkpt")
def _trap(e: Emitter, i: Instruction) -> None:
    e.fail(r.TRAP, i)
