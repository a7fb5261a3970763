"""Translates a kernel and the functions that it calls into LLVM's IR."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from gpufake.ptx.barrier_skips import is_block_barrier, skips
from gpufake.ptx.counted_loops import CountedLoop, counted
from gpufake.ptx.declarations import Function, Source, aligned
from gpufake.ptx.emitter import Emitter, Program
from gpufake.ptx.flow import BasicBlock, Flow, members
from gpufake.ptx.instructions import handler_of
from gpufake.ptx.instructions.calls import parts_of
from gpufake.ptx.instructions.floats import flops_of
from gpufake.ptx.instructions.memory import commutes, is_strong
from gpufake.ptx.instructions.warps import WAITING
from gpufake.ptx.ir import Value
from gpufake.ptx.layout import Layout
from gpufake.ptx.pointers import Reach
from gpufake.ptx.runtime import records as r
from gpufake.ptx.statements import Body, Instruction, Register
from gpufake.ptx.summary import Summary

#: For a kernel that may recurse: each thread's room for frames, and for local variables.
_DEEP_FRAMES, _DEEP_LOCALS = 1 << 19, 1 << 16
#: Room for the arguments of `printf` and `assert`.
_HOST_ARGUMENTS = 128
_WRITES = {
    "shared": r.MAY_WRITE_SHARED,
    "local": r.MAY_WRITE_LOCAL,
    "global": r.MAY_WRITE_GLOBAL,
    "generic": r.MAY_WRITE_SHARED | r.MAY_WRITE_LOCAL | r.MAY_WRITE_GLOBAL,
}
#: The turns of a counted loop at which a sample notes its registers, leaps, and has landed.
_NOTING, _LEAPING, _LANDED = 3, 4, 5


def translate(source: Source, kernel: Function, layout: Layout, symbol: str) -> tuple[str, Summary]:
    flows = {function: Flow(Body(function, source)) for function in source.reached_from(kernel)}
    instructions = [each for flow in flows.values() for each in flow.instructions()]
    for each in instructions:
        handler_of(each)
    own_file = next((each.place[-1][0] for each in flows[kernel].instructions() if each.place), 0)
    program = Program(source, layout, flows, own_file, symbol)
    callees = {
        function: _callees(program, list(flow.instructions())) for function, flow in flows.items()
    }
    recurses = any(function in _closure(callees, callees[function]) for function in flows)
    functions = [_Function(program, flow, callees, recurses) for flow in flows.values()]
    reach = Reach(list(flows.values()), layout.parameters)
    # Without recursion each function is on the stack at most once.
    frame_bytes = sum(each.frame_bytes for each in functions) + 16
    local_bytes = sum(each.e.local_bytes for each in functions)
    local_bytes += _HOST_ARGUMENTS * any(each.name == "call" for each in instructions)
    summary = Summary(
        sites=program.sites,
        read=sorted(reach.read),
        written=reach.written,
        uses=[sorted(each) for each in reach.uses.values()],
        smallest_shared_store=reach.smallest_shared_store,
        frame_bytes=frame_bytes + _DEEP_FRAMES * recurses,
        local_bytes=local_bytes + _DEEP_LOCALS * recurses,
        is_ordered=any(
            _needs_order(flow, each) for flow in flows.values() for each in flow.instructions()
        ),
        instruction_count=len(instructions),
        has_loops=any(flow.loops for flow in flows.values()),
    )
    return "\n".join([*(each.text for each in functions), *program.declared.values()]), summary


def _needs_order(flow: Flow, i: Instruction) -> bool:
    """Whether the results could depend on the order in which blocks do this."""
    if i.name == "call":
        target = parts_of(i)[1]
        return isinstance(target, Function) and target.name == "vprintf"
    if i.space in ("shared", "local"):
        return False
    if i.name in ("atom", "red"):
        return not commutes(i) or any(flow.read >> each.index & 1 for each in i.writes)
    return is_strong(i)


def _callees(program: Program, instructions: list[Instruction]) -> set[Function]:
    targets = [parts_of(each)[1] for each in instructions if each.name == "call"]
    calls_any = any(not isinstance(each, Function) for each in targets)
    return {f for f in program.flows if not f.is_kernel and (calls_any or f in targets)}


def _closure(callees: dict[Function, set[Function]], start: set[Function]) -> set[Function]:
    reached = set(start)
    while more := set().union(*(callees[each] for each in reached)) - reached:
        reached |= more
    return reached


def _pauses(i: Instruction) -> bool:
    return i.name in WAITING or i.name == "call" or is_strong(i)


def _effects(i: Instruction) -> int:
    effects = r.MAY_SYNC * (i.name in WAITING)
    if i.name in ("st", "atom", "red", "cp"):
        effects |= _WRITES.get(i.space, 0)
    if (
        is_strong(i)
        or i.name in ("membar", "fence")
        or i.choice("cas", "exch", "acquire", "release", "acq_rel")
    ):
        effects |= r.MAY_SIGNAL
    return effects


@dataclass
class _Leap:
    """A counted loop's room in the frame."""

    counted: CountedLoop
    turn: Value
    gap: Value
    last_gap: Value
    weight: Value
    noted: list[Value]


class _Function:
    def __init__(
        self, program: Program, flow: Flow, callees: dict[Function, set[Function]], recurses: bool
    ) -> None:
        self.flow, self.callees = flow, callees
        self.e = e = Emitter(program, flow, flow.live_across(_pauses))
        self.block_effects = [self.effects_of(block.instructions) for block in flow.blocks]
        self.leaps = {
            loop.header: _Leap(
                found,
                e.slot(64),
                e.slot(64),
                e.slot(64),
                e.slot(64),
                [e.slot(each.bits) for each in found.steady],
            )
            for loop in flow.loops
            if (found := counted(flow, loop))
        }
        self.tests = {leap.counted.test: leap for leap in self.leaps.values()}
        self.joins = {block: flow.join_of(block) for block in flow.blocks if block.choice}
        #: For each join, the registers whose values depend on the way taken to it.
        self.chosen: dict[BasicBlock | None, int] = {}
        for join, between in self.joins.values():
            self.chosen[join] = self.chosen.get(join, 0) | flow.written_in(between)
        self.skips = skips(flow, self.joins)
        ir, function = e.ir, flow.body.function
        ir.jump("dispatch")
        ir.begin("start")
        self.prologue(function)
        for block in flow.blocks:
            self.translate(block)
        ir.begin("dispatch")
        ir.switch(e.resume_at.load("i64"), "start", e.resumptions)
        # Recursion also takes the host's stack, which cannot need more than this.
        host_bytes = 256 + 16 * len(flow.body.registers) if recurses else 0
        self.frame_bytes = aligned(max(e.frame_bytes, host_bytes), 16)
        linkage = "" if function.is_kernel else "internal"
        head = (
            f"{linkage} i64 @{program.symbol(function)}({e.thread}, {e.frame}, {e.base}) nounwind"
        )
        self.text = ir.function(head).replace("FRAME_BYTES", str(self.frame_bytes))

    def effects_of(self, instructions: list[Instruction]) -> int:
        program, effects = self.e.program, 0
        called = _closure(self.callees, _callees(program, instructions))
        for each in (
            *instructions,
            *(i for function in called for i in program.flows[function].instructions()),
        ):
            effects |= _effects(each)
        return effects

    def effects_in(self, blocks: int) -> int:
        effects = 0
        for index in members(blocks):
            effects |= self.block_effects[index]
        return effects

    def registers(self, bits: int) -> list[Register]:
        return [self.flow.body.registers[index] for index in members(bits)]

    def prologue(self, function: Function) -> None:
        e = self.e
        if function.is_kernel and not e.local_bytes:
            e["thread.local_top"] = 0
        else:
            has_room = e.runtime(
                "enter", e.thread, e.next_frame, e.base + e.locals_start, e.base + e.locals_end
            )
            with e.ir.when(has_room.compare("eq", 0)):
                e.runtime("fail", e.thread, r.STACK_OVERFLOW, e["thread.site"] << r.SITE_SHIFT)
                e.ir.leave(f"ret i64 {r.EXITED}")
        for register in self.registers(self.flow.blocks[0].live):
            e.put(register, e.ir.constant(0, register.bits))
        if not function.is_kernel:
            self.burn_fuel()
        e.ir.jump("block0")

    def burn_fuel(self) -> None:
        e = self.e
        e["thread.fuel"] = fuel = e["thread.fuel"] - 1
        with e.ir.when(fuel.with_sign(True).compare("le", 0)):
            e.pause(r.READY)

    def join_key(self, join: BasicBlock | None) -> Value:
        return (self.e.frame << 16) + join.index if join else self.e.word(1)

    def translate(self, block: BasicBlock) -> None:
        e, ir = self.e, self.e.ir
        ir.begin(f"block{block.index}")
        if block in self.chosen:
            with ir.when(e["thread.until"].compare("eq", self.join_key(block))):
                e["thread.until"] = 0
                self.mark_unknown(self.registers(self.chosen[block] & block.live))
        flops: Counter[int] = Counter()
        for instruction in block.instructions:
            width, count = flops_of(instruction)
            flops[width] += count
            e.marks = ir.constant(0, 8)
            if leap := self.tests.get(instruction):
                left, right = (e.word(each) for each in e.sources(instruction))
                leap.gap.store(left - right)
            if is_block_barrier(instruction):
                e["thread.peers"] = sum(s.bit for s in self.skips if s.barriers >> block.index & 1)
            try:
                handler_of(instruction)(e, instruction)
            except (AssertionError, LookupError, StopIteration, ValueError) as error:
                # A form of the instruction with other operands than its handler knows.
                raise instruction.lacking() from error
        for width, count in (+flops).items():
            e[f"block.flops{width}"] += e["thread.weight"] * count
        self.leave(block)

    def mark_unknown(self, registers: list[Register]) -> None:
        for register in registers:
            self.e.home(register, "marks").store(self.e.ir.constant(r.UNKNOWN, 8))

    def leave(self, block: BasicBlock) -> None:
        e, ir = self.e, self.e.ir
        edges = [ir.label() for _ in block.successors]
        if not edges:
            ir.line(f"ret i64 {r.RETURNED}")
        elif block.choice is None:
            ir.jump(edges[0])
        else:
            e.marks = ir.constant(0, 8)
            is_index = isinstance(block.choice, Register) and block.choice.bits > 1
            choice = e.get(block.choice, "u32" if is_index else "pred")
            join, between = self.joins[block]
            with ir.when(e.marks.compare("ne", 0)):
                e.runtime(
                    "branch_on_marked",
                    e.thread,
                    e.marks,
                    self.join_key(join),
                    self.effects_in(between),
                )
            if is_index:
                assert block.chooser
                with ir.when(choice.compare("ge", len(edges))):
                    e.fail(r.BAD_CALL, block.chooser)
                ir.switch(choice, edges[0], dict(enumerate(edges)))
            else:
                ir.branch(choice, *edges)
        for edge, target in zip(edges, block.successors, strict=True):
            ir.begin(edge)
            for skip in self.skips:
                if skip.source is block and skip.target is target:
                    e["block.taken_skips"] |= skip.bit
            is_backward = target.index <= block.index
            if leap := self.leaps.get(target):
                if is_backward:
                    self.count_turn(leap)
                else:
                    leap.turn.store(e.word(0))
            if is_backward:
                self.burn_fuel()
            ir.jump(f"block{target.index}")

    def count_turn(self, leap: _Leap) -> None:
        e, ir = self.e, self.e.ir
        noting, leaping, landed, done = (ir.label() for _ in range(4))
        turn = leap.turn.load("i64") + e["launch.is_sample"]
        leap.turn.store(turn)
        steady = [
            (e.home(each), noted, each.bits)
            for each, noted in zip(leap.counted.steady, leap.noted, strict=True)
        ]
        ir.switch(turn, done, {_NOTING: noting, _LEAPING: leaping, _LANDED: landed})
        ir.begin(noting)
        leap.last_gap.store(leap.gap.load("i64"))
        for home, noted, bits in steady:
            noted.store(home.load(f"i{bits}"))
        ir.jump(done)
        ir.begin(leaping)
        leap.weight.store(e["thread.weight"])
        effects = self.effects_in(leap.counted.loop.blocks)
        turns = e.runtime(
            "leap", e.thread, leap.gap.load("i64"), leap.last_gap.load("i64"), effects
        )
        with ir.when(turns.compare("ne", 0)):
            for home, noted, bits in steady:
                now = home.load(f"i{bits}")
                home.store(now + (now - noted.load(now.type)) * turns.resized(bits))
            self.mark_unknown(leap.counted.carried)
        ir.jump(done)
        ir.begin(landed)
        e["thread.weight"] = leap.weight.load("i64")
        ir.fall_into(done)
