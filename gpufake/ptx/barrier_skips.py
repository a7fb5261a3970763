"""Ways around a barrier. A thread may exit while others wait at one, but not go on beyond it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gpufake.ptx.flow import BasicBlock, Flow, set_of
from gpufake.ptx.statements import Instruction

_MOST_SKIPS = 63


class Skip(NamedTuple):
    bit: int
    source: BasicBlock
    target: BasicBlock
    #: A thread that takes this edge has either passed these blocks' barriers, or never will.
    barriers: int


def is_block_barrier(i: Instruction) -> bool:
    return i.name in ("bar", "barrier") and "warp" not in i


def _is_own_work(flow: Flow, join: BasicBlock, between: int) -> bool:
    """The compiler merges the store in `{ y[i] = 0; return; }` with the kernel's last one.

    That looks like going on, but for the value that is handed to the store.
    """
    later = flow.instructions(flow.reached_from(join))
    reads_shared = any(each.name == "ld" and each.space == "shared" for each in later)
    return reads_shared or not flow.written_in(between) & join.live


def skips(flow: Flow, joins: Mapping[BasicBlock, tuple[BasicBlock | None, int]]) -> list[Skip]:
    """`joins` has, for each choice, where its paths meet and the blocks on the way."""
    waiting = set_of(b for b in flow.blocks if any(map(is_block_barrier, b.instructions)))
    found: dict[tuple[BasicBlock, BasicBlock], int] = {}
    # Another function may be called again, so to be beyond its barrier says nothing.
    for block, (join, between) in joins.items() if flow.body.function.is_kernel else ():
        if join is None or not between & waiting:
            continue
        later = flow.instructions(flow.reached_from(join))
        if not any(each.name in ("st", "atom", "red") for each in later):
            continue
        edges = [(each, join) for each in join.predecessors]
        if not _is_own_work(flow, join, between):
            ends_loop = any(block in loop.latches for loop in flow.loops)
            edges = [(block, each) for each in block.successors] * ends_loop
        for edge in edges:
            if barriers := between & waiting & ~flow.reached_from(edge[1]):
                found[edge] = found.get(edge, 0) | barriers
    return [Skip(1 << n, *edge, found[edge]) for n, edge in enumerate(list(found)[:_MOST_SKIPS])]
