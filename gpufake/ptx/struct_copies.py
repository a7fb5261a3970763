"""Copies of structs, whose padding is loaded and stored with the fields though never written."""

from __future__ import annotations

from collections import defaultdict

from gpufake.ptx.flow import Flow
from gpufake.ptx.statements import Instruction, Operand, Register, registers_in

_MOST_PARTS = 16


def copied_together(flow: Flow) -> dict[tuple[Instruction, Operand], list[Register]]:
    """For a store and a value: all that is loaded by then from the same base, only to be stored."""
    found: dict[tuple[Instruction, Operand], list[Register]] = {}
    for block in flow.blocks:
        stored = {
            r for i in block.instructions if i.name == "st" for r in registers_in(i.operands[1])
        }
        by_base: defaultdict[object, list[Register]] = defaultdict(list)
        groups: dict[Register, list[Register]] = {}
        for i in block.instructions:
            for register in i.writes:
                groups.pop(register, None)
                if i.name == "ld" and i.space != "param" and register in stored:
                    groups[register] = by_base[i.address.base]
                    groups[register].append(register)
            for register in registers_in(i.operands[1]) if i.name == "st" else ():
                if len(groups.get(register, ())) > 1:
                    found[i, register] = groups[register][:_MOST_PARTS]
    return found
