"""Loops whose turns can be counted ahead, so that a sample may leap to the last of them."""

from __future__ import annotations

from dataclasses import dataclass

from gpufake.ptx.declarations import bits_of
from gpufake.ptx.flow import Flow, Loop, members, set_of
from gpufake.ptx.statements import (
    Body,
    Instruction,
    Operand,
    Register,
    is_clock,
    leaves,
    registers_in,
)

_FIXED, _LINEAR, _OTHER = "fixed", "linear", "other"
_PURE = {
    *("mov", "cvt", "cvta", "add", "sub", "mul", "mad", "div", "rem", "neg", "abs", "min", "max"),
    *("and", "or", "xor", "not", "shl", "shr", "selp", "setp", "bfe", "bfi"),
}
#: A register stands for its own value at the start of the turn, plus something fixed.
_Kind = Register | str


@dataclass(eq=False)
class CountedLoop:
    loop: Loop
    #: The comparison that alone ends it. Its two sides draw together at a steady rate.
    test: Instruction
    #: Registers that change by the same amount in each turn.
    steady: list[Register]
    #: The other registers that a turn hands to the next.
    carried: list[Register]


def counted(flow: Flow, loop: Loop) -> CountedLoop | None:
    inside = [flow.blocks[index] for index in members(loop.blocks)]
    exits = [block for block in inside if set_of(block.successors) & ~loop.blocks]
    once = loop.blocks
    for latch in loop.latches:
        once &= flow.dominators[latch.index]
    for block in inside:
        for target in block.successors:
            if target.index <= block.index and target is not loop.header:
                inner = next((each for each in flow.loops if each.header is target), None)
                if inner is None:
                    return None
                once &= ~inner.blocks if inner.blocks & ~loop.blocks == 0 else -1
    if len(exits) != 1 or not once >> exits[0].index & 1 or exits[0].choice is None:
        return None
    handed = [
        flow.body.registers[i] for i in members(flow.written_in(loop.blocks) & loop.header.live)
    ]
    erratic = flow.written_in(loop.blocks & ~once)
    turn = list(flow.instructions(once))
    kinds, _ = _follow(flow.body, turn, {each: each for each in handed}, erratic)
    start: dict[Register, _Kind] = {r: _LINEAR if kinds[r] is r else _OTHER for r in handed}
    kinds, tests = _follow(flow.body, turn, start, erratic)
    test = _test_of(registers_in(exits[0].choice)[0], turn, erratic)
    if test not in tests:
        return None
    steady = [r for r in handed if kinds[r] in (_LINEAR, _FIXED) and not erratic >> r.index & 1]
    return CountedLoop(loop, test, steady, [each for each in handed if each not in steady])


def _test_of(predicate: Register, turn: list[Instruction], erratic: int) -> Instruction | None:
    writers = [each for each in turn if predicate in each.writes]
    if len(writers) != 1 or erratic >> predicate.index & 1:
        return None
    if writers[0].name in ("not", "mov") and writers[0].reads:
        return _test_of(writers[0].reads[0], turn[: turn.index(writers[0])], erratic)
    return writers[0]


def _follow(
    body: Body, turn: list[Instruction], kinds: dict[Register, _Kind], erratic: int
) -> tuple[dict[Register, _Kind], list[Instruction]]:
    """What each register is at the end of a turn, and the comparisons of linear values."""

    of_calls = [each for each in body.variables if each.space == "param"]

    def kind_of(operand: Operand) -> _Kind:
        found = [
            _OTHER if erratic >> r.index & 1 else kinds.get(r, _FIXED)
            for r in registers_in(operand)
        ]
        if all(each == _FIXED for each in found):
            varies = any(is_clock(each) or each in of_calls for each in leaves(operand))
            return _OTHER if varies else _FIXED
        return found[0] if isinstance(operand, Register) else _OTHER

    tests = []
    for instruction in turn:
        sources = [kind_of(each) for each in instruction.operands[1:]]
        is_integer = all(each[0] in "sub" and each[1] != "f" for each in instruction.types)
        compares = instruction.name == "setp" and is_integer and len(sources) == 2
        if compares and set(sources) <= {_LINEAR, _FIXED}:
            tests.append(instruction)
        kinds.update(dict.fromkeys(instruction.writes, _result(instruction, sources, is_integer)))
    return kinds, tests


def _result(instruction: Instruction, sources: list[_Kind], is_integer: bool) -> _Kind:
    name, moving = instruction.name, [each for each in sources if each != _FIXED]
    if not moving:
        is_constant = name == "ld" and instruction.space in ("const", "param")
        return _FIXED if name in _PURE or is_constant else _OTHER
    if (
        not is_integer
        or _OTHER in moving
        or len(instruction.writes) != 1
        or instruction.choice("sat", "hi")
    ):
        return _OTHER
    if isinstance(moving[0], Register):
        keeps = name in ("mov", "add") or (name, sources[-1]) == ("sub", _FIXED)
        # An `int` counter may be widened for an address, and narrowed again for its step.
        keeps |= name == "cvt" and min(map(bits_of, instruction.types)) >= 32
        keeps |= name == "mad" and sources[:2] == [_FIXED, _FIXED]
        return moving[0] if keeps and len(moving) == 1 else _OTHER
    is_linear = (
        name in ("mov", "add", "sub", "neg", "not", "cvt", "cvta")
        or (name in ("mul", "mad") and _FIXED in sources[:2])
        or (name == "shl" and sources[1] == _FIXED)
    )
    return _LINEAR if is_linear else _OTHER
