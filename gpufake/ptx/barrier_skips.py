"""Ways around a barrier. A thread may exit while others wait at one, but not go on beyond it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gpufake.ptx.flow import BasicBlock, Flow, set_of
from gpufake.ptx.statements import Instruction

_MOST_SKIPS = 63


class Skip(NamedTuple):
    bit: int
    #: A thread that is here has either passed these blocks' barriers, or never will.
    join: BasicBlock
    barriers: int


def is_block_barrier(i: Instruction) -> bool:
    return i.name in ("bar", "barrier") and "warp" not in i


def _is_work(i: Instruction) -> bool:
    """A store on line 0 was merged from several, of which one may come just before a `return`."""
    return i.name in ("st", "atom", "red") and not (i.place and i.place[0][1] == 0)


def skips(flow: Flow, joins: Iterable[tuple[BasicBlock | None, int]]) -> list[Skip]:
    """`joins` has, for each choice, where its paths meet and the blocks on the way."""
    waiting = set_of(b for b in flow.blocks if any(map(is_block_barrier, b.instructions)))
    found: dict[BasicBlock, int] = {}
    # Another function may be called again, so to be beyond its barrier says nothing.
    for join, between in joins if flow.body.function.is_kernel else ():
        if join and between & waiting:
            later = flow.reached_from(join)
            if any(map(_is_work, flow.instructions(later))):
                found[join] = found.get(join, 0) | between & waiting & ~later
    return [Skip(1 << n, *each) for n, each in enumerate(found.items()) if n < _MOST_SKIPS]
