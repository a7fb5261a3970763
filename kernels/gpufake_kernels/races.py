"""The race pass: one walk over an encoded log.

The code is a flat array of instructions. A launch is the place of its *usage*, its stream and its
site, then a storage id, a segment and an address for each operand. A usage is a count of operands,
then a layout and a mode for each. Any other instruction is one of `ordering.step`; that for a wait
by the host ends with a site to report if the wait was needless, or 0.
"""

from __future__ import annotations

from typing import Any, Final

from gpufake_kernels import history as past
from gpufake_kernels.history import History, find_overlap, mix, remember
from gpufake_kernels.on_demand import Routine, jitable
from gpufake_kernels.ordering import FINISH_STREAM, begin_action, step

#: Files a record that was kept when the history was compacted. It takes nine arguments.
RESTORE: Final = -7

#: The bit of a mode that makes it a write. The others only keep lanes apart.
WRITES: Final = 1
#: The layout of an operand that has no bytes, or whose bytes are not known.
NO_LAYOUT: Final = -1

#: A hit has these for the earlier access, and then for the later one.
HIT_SITE, HIT_STREAM, HIT_MODE, HIT_STORAGE, HIT_LOW, HIT_HIGH = range(6)
HIT_SIDE: Final = 6
#: Where the later launch is in the code. A needless wait has only that, as -1, and a site.
HIT_POSITION: Final = 12
HIT_COLUMNS: Final = 13
MAX_HITS_EACH: Final = 8


def _check(
    code: Any,
    usages: Any,
    history: History,
    streams: Any,
    clocks: Any,
    host: Any,
    marks: Any,
    hits: Any,
) -> int:
    """Returns the number of hits. There must be room for every operand's record and hits."""
    layouts, lanes = history.layouts, history.lanes
    position = count = 0
    while position < len(code):
        opcode, slot, argument = code[position], code[position + 1], code[position + 2]
        if opcode == RESTORE:
            _restore(history, code, position + 1)
            position += 10
            continue
        position += 3
        if opcode >= 0:
            begin_action(streams, clocks, host, slot)
            clocks[slot, slot] += 1
            launch = position
            for usage in range(opcode + 1, opcode + 1 + 2 * usages[opcode], 2):
                layout, mode = usages[usage], usages[usage + 1]
                storage, segment = code[position], code[position + 1]
                low = code[position + 2] + layouts[layout + past.START]
                position += 3
                if layout == NO_LAYOUT:
                    continue
                last_hit = count + MAX_HITS_EACH
                lane = history.first_lane[mix(segment) & (len(history.first_lane) - 1)]
                while lane and count < last_hit:
                    ordered = clocks[slot, lanes[lane, past.LANE_STREAM]]
                    if (
                        lanes[lane, past.LANE_EPOCH] > ordered
                        and lanes[lane, past.LANE_SEGMENT] == segment
                        and (lanes[lane, past.LANE_MODE] | mode) & WRITES
                    ):
                        record = find_overlap(history, lane, ordered, low, layout, storage)
                        if record:
                            _note_earlier(history, record, storage, hits[count])
                            _note(
                                hits[count, HIT_SIDE:],
                                argument,
                                slot,
                                mode,
                                storage,
                                low,
                                layouts[layout + past.SPAN],
                            )
                            hits[count, HIT_POSITION] = launch
                            count += 1
                    lane = lanes[lane, past.LANE_NEXT]
                remember(
                    history, segment, slot, mode, low, layout, clocks[slot, slot], storage, argument
                )
        else:
            news = step(opcode, slot, argument, streams, clocks, host, marks)
            if opcode <= FINISH_STREAM and argument and not news:
                hits[count, HIT_SITE], hits[count, HIT_POSITION] = argument, -1
                count += 1
    return count


@jitable
def _restore(history: History, code: Any, at: int) -> None:
    record = remember(
        history, code[at], code[at + 1], code[at + 2],
        code[at + 3], code[at + 4], code[at + 5], code[at + 6], code[at + 7],
    )  # fmt: skip
    history.records[record, past.REPORTED_FOR] = code[at + 8]


@jitable
def _note_earlier(history: History, record: int, newcomer: int, hit: Any) -> None:
    row, lane = history.records[record], history.lanes[history.records[record, past.LANE]]
    span = history.layouts[row[past.LAYOUT] + past.SPAN]
    _note(
        hit,
        row[past.SITE],
        lane[past.LANE_STREAM],
        lane[past.LANE_MODE],
        row[past.STORAGE],
        row[past.LOW],
        span,
    )
    if row[past.STORAGE] != newcomer:
        row[past.REPORTED_FOR] = newcomer


@jitable
def _note(side: Any, site: int, stream: int, mode: int, storage: int, low: int, span: int) -> None:
    side[HIT_SITE], side[HIT_STREAM], side[HIT_MODE] = site, stream, mode
    side[HIT_STORAGE], side[HIT_LOW], side[HIT_HIGH] = storage, low, low + span


CHECK: Final = Routine(_check)
