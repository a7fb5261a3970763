"""A function's control flow: basic blocks, live registers, joins and loops.

Sets of blocks and of registers are integers, with a bit for each index.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from gpufake.ptx.statements import Body, Instruction, Label, Negated, Register, leaves, registers_in


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def set_of(items: Iterable[Register | BasicBlock]) -> int:
    bits = 0
    for item in items:
        bits |= 1 << item.index
    return bits


@dataclass(eq=False)
class BasicBlock:
    index: int = 0
    instructions: list[Instruction] = field(default_factory=list)
    #: A predicate chooses the first successor if true. An index chooses among them all.
    choice: Register | Negated | None = None
    #: The instruction that makes the choice.
    chooser: Instruction | None = None
    successors: list[BasicBlock] = field(default_factory=list)
    predecessors: list[BasicBlock] = field(default_factory=list)
    writes: int = 0
    live: int = 0


@dataclass(eq=False)
class Loop:
    header: BasicBlock
    latches: list[BasicBlock]
    blocks: int


class Flow:
    def __init__(self, body: Body) -> None:
        self.body = body
        #: In reverse postorder, so each cycle has an edge that does not lead forward.
        self.blocks = _ordered(_split(body))
        for block in self.blocks:
            block.writes = set_of(r for each in block.instructions for r in each.writes)
            for successor in block.successors:
                successor.predecessors.append(block)
        self._find_live()
        #: The registers that anything reads.
        self.read = set_of(r for each in self.instructions() for r in each.reads)
        self.dominators = self._dominance(self.blocks, lambda block: block.predecessors)
        self._after = self._dominance(self.blocks[::-1], lambda block: block.successors)
        self.loops = [loop for block in self.blocks if (loop := self._loop_at(block))]

    def instructions(self, blocks: int = -1) -> Iterator[Instruction]:
        for index in members(blocks & ((1 << len(self.blocks)) - 1)):
            yield from self.blocks[index].instructions

    def written_in(self, blocks: int) -> int:
        written = 0
        for index in members(blocks):
            written |= self.blocks[index].writes
        return written

    def live_across(self, pauses: Callable[[Instruction], bool]) -> int:
        """The registers that must outlast a pause at such an instruction, or on a backward edge."""
        kept = self.blocks[0].live
        for block in self.blocks:
            for successor in block.successors:
                if successor.index <= block.index:
                    kept |= successor.live
            live = self._live_at_end(block)
            for instruction in reversed(block.instructions):
                live = live & ~set_of(instruction.writes) | set_of(instruction.reads)
                if pauses(instruction):
                    kept |= live
        return kept

    def join_of(self, block: BasicBlock) -> tuple[BasicBlock | None, int]:
        """Where the paths from a choice meet again, and the blocks on the way."""
        later = self._after[block.index] & ~(1 << block.index)
        join = next((self.blocks[i] for i in members(later) if self._after[i] == later), None)
        return join, _reach(block.successors, join, lambda each: each.successors)

    def reached_from(self, block: BasicBlock) -> int:
        return _reach([block], None, lambda each: each.successors)

    def _live_at_end(self, block: BasicBlock) -> int:
        live = set_of(registers_in(block.choice)) if block.choice else 0
        for successor in block.successors:
            live |= successor.live
        return live

    def _find_live(self) -> None:
        exposed = []
        for block in self.blocks:
            live = 0
            for instruction in reversed(block.instructions):
                live = live & ~set_of(instruction.writes) | set_of(instruction.reads)
            exposed.append(live)
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks):
                live = exposed[block.index] | self._live_at_end(block) & ~block.writes
                changed |= live != block.live
                block.live = live

    def _dominance(
        self, order: list[BasicBlock], sources: Callable[[BasicBlock], list[BasicBlock]]
    ) -> list[int]:
        everything = (1 << len(order)) - 1
        sets = [everything] * len(order)
        changed = True
        while changed:
            changed = False
            for block in order:
                common = everything if sources(block) else 0
                for source in sources(block):
                    common &= sets[source.index]
                common |= 1 << block.index
                changed |= common != sets[block.index]
                sets[block.index] = common
        return sets

    def _loop_at(self, header: BasicBlock) -> Loop | None:
        latches = [b for b in header.predecessors if self.dominators[b.index] >> header.index & 1]
        if not latches:
            return None
        inside = _reach(latches, header, lambda each: each.predecessors)
        return Loop(header, latches, inside | 1 << header.index)


def _reach(
    starts: list[BasicBlock],
    stop: BasicBlock | None,
    step: Callable[[BasicBlock], list[BasicBlock]],
) -> int:
    reached, waiting = 0, list(starts)
    while waiting:
        block = waiting.pop()
        if block is not stop and not reached >> block.index & 1:
            reached |= 1 << block.index
            waiting += step(block)
    return reached


def _split(body: Body) -> BasicBlock:
    """Give the entry. A guarded instruction becomes a block of its own, and all end at one exit."""
    labelled = {item: BasicBlock() for item in body.items if isinstance(item, Label)}
    entry, current, end = BasicBlock(), BasicBlock(), BasicBlock()
    entry.successors = [current]
    for item in body.items:
        if isinstance(item, Label):
            current.successors = [labelled[item]]
            current = labelled[item]
            continue
        if item.guard is None and item.name not in ("bra", "brx", "ret", "exit"):
            current.instructions.append(item)
            continue
        taken, following = BasicBlock(), BasicBlock()
        targets = [labelled[each] for each in leaves(item.operands) if isinstance(each, Label)]
        if item.name in ("bra", "brx") and not targets:
            raise item.lacking()
        if item.name == "bra":
            taken = targets[0]
        elif item.name == "brx":
            taken.choice, taken.chooser, taken.successors = item.reads[0], item, targets
        elif item.name == "ret":
            taken = end
        else:
            taken.instructions, taken.successors = (
                [item],
                [end if item.name == "exit" else following],
            )
        current.choice, current.chooser = item.guard, item
        current.successors = [taken, following] if item.guard else [taken]
        current = following
    current.successors = [end]
    return entry


def _ordered(entry: BasicBlock) -> list[BasicBlock]:
    finished, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        block, successors = stack[-1]
        following = next((each for each in successors if each not in seen), None)
        if following is None:
            finished.append(block)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(following.successors)))
    finished.reverse()
    for index, block in enumerate(finished):
        block.index = index
    return finished
