"""What instructions are translated with: operands, the thread's state, and pauses.

A function is translated to one that can be left and resumed. Registers that outlast a pause live
in its frame. Beside its value, each register has marks, and one that may be an address an origin.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.ptx.declarations import Declaration, Function, Source, aligned, bits_of, number
from gpufake.ptx.flow import Flow
from gpufake.ptx.ir import Builder, Value
from gpufake.ptx.layout import PARAMETERS, RESERVED, RESERVED_START, Layout, origin_of, packed
from gpufake.ptx.pointers import with_origin
from gpufake.ptx.runtime.compiler import PREFIX
from gpufake.ptx.runtime.records import EXITED, PARAMETERS_AT, SITE_SHIFT, Block, Launch, Thread
from gpufake.ptx.statements import Address, Instruction, Negated, Operand, Register, is_clock
from gpufake.ptx.struct_copies import copied_together
from gpufake.sites import installed_package, is_user_file

#: What was done, and the file and line.
Site = tuple[str, str, int]
_AXES = {"%tid": "thread.", "%ntid": "launch.block_", "%ctaid": "block.", "%nctaid": "launch.grid_"}
# Each block is a cluster of its own.
_AXES |= {"%clusterid": _AXES["%ctaid"], "%nclusterid": _AXES["%nctaid"]}
_FIXED = {"WARP_SZ": 32, "%nwarpid": 64, "%smid": 0, "%nsmid": 1, "%gridid": 1}
_FIXED |= {"%cluster_ctaid": 0, "%cluster_nctaid": 1, "%cluster_ctarank": 0, "%cluster_nctarank": 1}
_FIXED[RESERVED] = RESERVED_START
_CYCLES_A_STEP = 256


@dataclass(eq=False)
class Program:
    """What the functions of one kernel share."""

    source: Source
    layout: Layout
    flows: dict[Function, Flow]
    #: The number of the file that holds the kernel.
    own_file: int
    #: The name that the kernel is linked by.
    entry: str
    declared: dict[str, str] = field(default_factory=dict)
    #: 0 means no access, and 1 one whose place is not kept.
    sites: list[Site] = field(default_factory=lambda: [("", "", 0), ("write", "", 0)])
    numbers: dict[object, int] = field(default_factory=dict)

    def site(self, instruction: Instruction, action: str) -> int:
        place = instruction.place or ((0, 0),)
        file, line, *_ = next(
            (each for each in place if each[1] and self._is_users(each[0])), place[-1]
        )
        key: object = (action, file, line)
        if action == "barrier":
            key = instruction.place or instruction
        if key not in self.numbers:
            self.numbers[key] = len(self.sites)
            self.sites.append((action, self.source.files.get(file, ""), line))
        return self.numbers[key]

    def _is_users(self, file: int) -> bool:
        """Whether a line in this file is worth showing, as one in a library's header is not."""
        name = self.source.files.get(file, "<")
        if file == self.own_file:
            return not name.startswith("<")
        is_source = name.endswith((".py", ".cu", ".cuh")) and "/include/" not in name
        return is_source and is_user_file(name) and not installed_package(name)

    def symbol(self, function: Function) -> str:
        return self.entry if function.is_kernel else f"function{list(self.flows).index(function)}"


def signature(function: Function) -> tuple[dict[Declaration, int], int]:
    """Where a function's results and parameters lie in its local memory, and their end."""
    return packed([] if function.is_kernel else [*function.results, *function.parameters], least=16)


class Emitter:
    def __init__(self, program: Program, flow: Flow, kept: int) -> None:
        self.program, self.flow = program, flow
        self.ir = ir = Builder(program.declared)
        self.thread, self.frame, self.base = (
            Value(ir, "i64", f"%{name}") for name in ("thread", "frame", "base")
        )
        self._records = {"thread": ir.early(f"inttoptr {self.thread} to ptr")}
        self._records["block"] = ir.early(f"load ptr, {self._field('thread.block')}")
        self._records["launch"] = ir.early(f"load ptr, {self._field('block.launch')}")
        self._frame = ir.early(f"inttoptr {self.frame} to ptr")
        self._fields: dict[str, Value] = {}
        self.frame_bytes = 0
        self.resume_at = self.slot(64)
        self.resumptions: dict[int, str] = {}
        self._kept, self._with_origin = kept, with_origin(flow)
        self.copied_together = copied_together(flow)
        self._homes: dict[tuple[Register, str], Value] = {}
        #: The marks of all that the current instruction has read.
        self.marks = ir.constant(0, 8)
        offsets, end = signature(flow.body.function)
        passed, self.locals_start = packed(
            (v for v in flow.body.variables if v.space == "param"), end, 16
        )
        local, end = packed(
            (v for v in flow.body.variables if v.space == "local"), self.locals_start, 16
        )
        self.locals_end, self.local_bytes = end, aligned(end, 16)
        self.local_offsets = offsets | passed | local

    def slot(self, bits: int) -> Value:
        """Room in the frame."""
        size = max(bits // 8, 1)
        self.frame_bytes = aligned(self.frame_bytes, size) + size
        return self.ir.early(f"getelementptr i8, {self._frame}, i64 {self.frame_bytes - size}")

    @property
    def next_frame(self) -> Value:
        # The size is known only at the end.
        return self.frame + Value(self.ir, "i64", "FRAME_BYTES")

    def _field(self, path: str) -> Value:
        owner, name = path.split(".")
        record: Any = {"thread": Thread, "block": Block, "launch": Launch}[owner]
        return self.ir.early(
            f"getelementptr i8, {self._records[owner]}, i64 {getattr(record, name).offset}"
        )

    def field(self, path: str) -> Value:
        if path not in self._fields:
            self._fields[path] = self._field(path)
        return self._fields[path]

    def __getitem__(self, path: str) -> Value:
        """A field of the thread, block or launch, as in "thread.fuel"."""
        return self.field(path).load("i64")

    def __setitem__(self, path: str, value: Value | int) -> None:
        self.field(path).store(self.word(value))

    def word(self, value: Value | int) -> Value:
        return value.resized(64) if isinstance(value, Value) else self.ir.constant(value)

    def runtime(self, name: str, *arguments: Value | int) -> Value:
        return self.ir.call("i64", PREFIX + name, *map(self.word, arguments))

    def home(self, register: Register, part: str = "value") -> Value:
        if (register, part) not in self._homes:
            bits = {"value": register.bits, "marks": 8, "origin": 32}[part]
            is_kept = self._kept >> register.index & 1
            self._homes[register, part] = (
                self.slot(bits) if is_kept else self.ir.variable(f"i{bits}")
            )
        return self._homes[register, part]

    def has_origin(self, operand: Operand) -> bool:
        return (
            isinstance(operand, Register)
            and operand.bits >= 32
            and bool(self._with_origin >> operand.index & 1)
        )

    def marks_of(self, operand: Operand) -> Value:
        if isinstance(operand, Address | Negated):
            return self.marks_of(operand[0])
        if isinstance(operand, Register):
            return self.home(operand, "marks").load("i8")
        return self["launch.is_sample"].resized(8) if is_clock(operand) else self.ir.constant(0, 8)

    def origin(self, operand: Operand) -> Value:
        if isinstance(operand, Address):
            return self.origin(operand.base)
        if isinstance(operand, Register) and self.has_origin(operand):
            return self.home(operand, "origin").load("i32")
        region = 0
        if isinstance(operand, Declaration) and operand not in self.local_offsets:
            layout = self.program.layout
            region = (
                PARAMETERS if operand in layout.parameters else layout.regions.get(operand.name, 0)
            )
        return self.ir.constant(region and origin_of(region), 32)

    def get(self, operand: Operand, type_name: str) -> Value:
        """The bits of an operand, as wide as the type."""
        self.marks |= self.marks_of(operand)
        value = self._value(operand, type_name).with_sign(type_name[0] == "s")
        return value.resized(bits_of(type_name))

    def sources(self, instruction: Instruction) -> list[Value]:
        return [self.get(each, instruction.types[-1]) for each in instruction.operands[1:]]

    def _value(self, operand: Operand, type_name: str) -> Value:
        ir, layout = self.ir, self.program.layout
        if isinstance(operand, Register):
            return self.home(operand).load(f"i{operand.bits}")
        if isinstance(operand, Negated):
            return ~self._value(operand.register, type_name)
        if isinstance(operand, Address):
            base = self._value(operand.base, "u64")
            return (base + operand.offset if operand.offset else base).resized(64)
        if isinstance(operand, list):
            bits = bits_of(type_name)
            return self.joined(
                [self.get(each, f"b{bits // len(operand)}") for each in operand], bits
            )
        if isinstance(operand, Declaration):
            if operand in self.local_offsets:
                return self.base + self.local_offsets[operand]
            if operand in layout.parameters:
                return ir.constant(PARAMETERS_AT + layout.parameters[operand])
        if isinstance(operand, Declaration | Function):
            if operand.name not in layout.addresses:
                raise UnsupportedError(f"the external variable {operand.name} in a kernel")
            return ir.constant(layout.addresses[operand.name])
        if not isinstance(operand, str):
            raise UnsupportedError("a label as a value in PTX")
        if re.match(r"[-+.\d]", operand):
            value = number(operand, type_name)
            return ir.constant(bool(value) if type_name == "pred" else value, bits_of(type_name))
        return self._special(operand)

    def _special(self, text: str) -> Value:
        name, _, axis = text.partition(".")
        if name in _AXES and axis in ("x", "y", "z"):
            return self[_AXES[name] + axis]
        if name in _FIXED:
            return self.word(_FIXED[name])
        if name == "%laneid":
            return self["thread.index"] & 31
        if name == "%warpid":
            return self["thread.index"] >> 5
        if name.startswith("%lanemask_"):
            own = self.word(1) << (self["thread.index"] & 31)
            masks = {"eq": own, "lt": own - 1, "le": own + own - 1, "ge": -own, "gt": -(own + own)}
            return masks[name[-2:]]
        if is_clock(name):
            self["thread.fuel"] = fuel = self["thread.fuel"] - 1
            steps = self["block.steps"] - self["block.first_step"] + self["launch.quantum"] - fuel
            return steps * _CYCLES_A_STEP
        if name in ("%dynamic_smem_size", "%total_smem_size"):
            static = self.program.layout.static_shared_bytes
            return self["launch.dynamic_shared"] + static * (name == "%total_smem_size")
        if name in ("%envreg1", "%envreg2"):
            # Cooperative groups find the grid's barrier here.
            return self["launch.workspace"] >> 32 * (name == "%envreg1")
        raise UnsupportedError(f"the PTX operand {text}")

    def joined(self, parts: Sequence[Value], bits: int) -> Value:
        """The parts side by side, with the first lowest."""
        whole, shift = self.ir.constant(0, bits), 0
        for part in parts:
            widened = part.unsigned.resized(bits)
            whole |= widened << shift if shift else widened
            shift += part.bits
        return whole

    def put(
        self,
        operand: Operand,
        value: Value,
        marks: Value | None = None,
        origin: Value | None = None,
    ) -> None:
        if isinstance(operand, list):
            bits = value.bits // len(operand)
            for index, each in enumerate(operand):
                self.put(each, (value.as_bits() >> index * bits).resized(bits), marks)
        elif isinstance(operand, Register):
            self.home(operand).store(value.as_bits().resized(operand.bits))
            self.home(operand, "marks").store(marks or self.marks)
            if self.has_origin(operand):
                self.home(operand, "origin").store(origin or self.ir.constant(0, 32))
        elif operand != "_":
            raise UnsupportedError(f"the PTX destination {operand}")

    def resumption(self) -> str:
        """Note where to go on from, and give the label for that place."""
        self.resumptions[len(self.resumptions) + 1] = label = self.ir.label()
        self.resume_at.store(self.word(len(self.resumptions)))
        return label

    def pause(self, state: int) -> None:
        """Let other threads run. No value survives this but those of registers."""
        label = self.resumption()
        self.ir.line(f"ret i64 {state}")
        self.ir.begin(label)
        self.marks = self.ir.constant(0, 8)

    def fail(self, kind: int, instruction: Instruction) -> None:
        site = self.program.site(instruction, "call") << SITE_SHIFT
        self.runtime("fail", self.thread, kind, self.word(self.marks) | site)
        self.ir.leave(f"ret i64 {EXITED}")
