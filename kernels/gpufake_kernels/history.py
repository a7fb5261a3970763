"""The accesses that later ones may race with, indexed so that few need to be looked at.

Accesses are kept by address, within each segment that the driver handed out, so that they outlive
their storage. A *lane* holds one stream's accesses of one mode to one segment, and is passed over
whole if its latest access is ordered before the new one. A lane has a *group* for each rough size
of view, and a group files its *records* by *cell*: where a view starts, in units of that size.
Views with a period, such as columns, are also filed by where they lie within the period. Row 0 of
every table is unused, so 0 ends a list.
"""

from __future__ import annotations

from typing import Any, Final, NamedTuple

from gpufake_kernels.diophantine import NO
from gpufake_kernels.on_demand import jitable
from gpufake_kernels.overlap import overlap_verdict

# A layout is RUN bytes, repeated along RANK axes; it is a row of `layouts`, as long as it needs.
#: Its lowest byte, from element zero.
START: Final = 0
SPAN: Final = 1
RUN: Final = 2
#: Its outermost stride, or 0 if it is not filed by period.
PERIOD: Final = 3
#: The span is at most 1 << SPAN_BITS, and what lies within one period at most 1 << WIDTH_BITS.
SPAN_BITS: Final = 4
WIDTH_BITS: Final = 5
RANK: Final = 6
#: Then the sizes, and then the strides, which are positive.
AXES: Final = 7

LANE_NEXT, LANE_SEGMENT, LANE_STREAM, LANE_MODE, LANE_EPOCH, LANE_GROUPS = range(6)
LANE_COLUMNS: Final = 6
_GROUP_NEXT, _GROUP_SHAPE, _GROUP_NEWEST, _GROUP_COUNT, _GROUP_LOW, _GROUP_HIGH = range(6)
GROUP_COLUMNS: Final = 6
_NEXT_IN_CELL, _NEWER, _OLDER, _GROUP, _SPAN_CELL, _WIDTH_CELL = range(6)
LANE, LOW, LAYOUT, EPOCH, STORAGE, SITE, REPORTED_FOR = range(6, 13)
RECORD_COLUMNS: Final = 13
#: The places in `counts` of how many rows of each table are in use.
LANES_USED, GROUPS_USED, RECORDS_USED = range(3)

#: An overlap that takes more steps than this to settle counts as one.
_OVERLAP_BUDGET: Final = 1_000_000


class History(NamedTuple):
    layouts: Any
    lanes: Any
    groups: Any
    records: Any
    #: Hash tables, whose lengths are powers of two: segment to lanes, and cell to records.
    first_lane: Any
    first_in_cell: Any
    counts: Any


@jitable
def mix(value: int) -> int:
    """A hash that cannot overflow, so that it is the same compiled or not."""
    folded = (value ^ (value >> 31)) & 0x7FFFFFFF
    return (folded * 0x9E3779B1) >> 24


@jitable
def _cell_hash(group: int, span_cell: int, width_cell: int) -> int:
    return mix(mix(span_cell) + group * 0x1F351 + width_cell * 0x3D4D)


@jitable
def remember(
    history: History, segment: int, stream: int, mode: int,
    low: int, layout: int, epoch: int, storage: int, site: int,
) -> int:  # fmt: skip
    """File an access, and return its record. There must be a spare row in each table."""
    layouts, lanes, groups, records, first_lane, first_in_cell, counts = history
    bucket = mix(segment) & (len(first_lane) - 1)
    lane = first_lane[bucket]
    while lane and not (
        lanes[lane, LANE_SEGMENT] == segment
        and lanes[lane, LANE_STREAM] == stream
        and lanes[lane, LANE_MODE] == mode
    ):
        lane = lanes[lane, LANE_NEXT]
    if not lane:
        lane = counts[LANES_USED] = counts[LANES_USED] + 1
        lanes[lane, LANE_NEXT], first_lane[bucket] = first_lane[bucket], lane
        lanes[lane, LANE_SEGMENT], lanes[lane, LANE_STREAM] = segment, stream
        lanes[lane, LANE_MODE], lanes[lane, LANE_GROUPS] = mode, 0
    lanes[lane, LANE_EPOCH] = epoch

    period, high = layouts[layout + PERIOD], low + layouts[layout + SPAN]
    span_bits, width_bits = layouts[layout + SPAN_BITS], layouts[layout + WIDTH_BITS]
    shape = (period << 12) + (span_bits << 6) + width_bits
    group = lanes[lane, LANE_GROUPS]
    while group and groups[group, _GROUP_SHAPE] != shape:
        group = groups[group, _GROUP_NEXT]
    if not group:
        group = counts[GROUPS_USED] = counts[GROUPS_USED] + 1
        groups[group, _GROUP_NEXT], lanes[lane, LANE_GROUPS] = lanes[lane, LANE_GROUPS], group
        groups[group, _GROUP_SHAPE], groups[group, _GROUP_NEWEST] = shape, 0
        groups[group, _GROUP_COUNT], groups[group, _GROUP_LOW], groups[group, _GROUP_HIGH] = (
            0,
            low,
            high,
        )
    groups[group, _GROUP_LOW] = min(groups[group, _GROUP_LOW], low)
    groups[group, _GROUP_HIGH] = max(groups[group, _GROUP_HIGH], high)

    span_cell, width_cell = low >> span_bits, (low % period) >> width_bits if period else 0
    bucket = _cell_hash(group, span_cell, width_cell) & (len(first_in_cell) - 1)
    # Whatever races with an earlier access of the lane that this one covers races with this too.
    record = first_in_cell[bucket]
    while record:
        if records[record, _GROUP] == group and records[record, _SPAN_CELL] == span_cell:
            old_low, old_layout = records[record, LOW], records[record, LAYOUT]
            if old_low == low and old_layout == layout:
                break
            is_inside = low <= old_low and old_low + layouts[old_layout + SPAN] <= high
            if is_inside and not layouts[layout + RANK]:
                break
        record = records[record, _NEXT_IN_CELL]
    if not record:
        record = counts[RECORDS_USED] = counts[RECORDS_USED] + 1
        records[record, _NEXT_IN_CELL], first_in_cell[bucket] = first_in_cell[bucket], record
        records[record, _GROUP], records[record, LANE] = group, lane
        records[record, _SPAN_CELL], records[record, _WIDTH_CELL] = span_cell, width_cell
        groups[group, _GROUP_COUNT] += 1
    elif records[record, _NEWER]:
        newer, older = records[record, _NEWER], records[record, _OLDER]
        records[newer, _OLDER], records[older, _NEWER] = older, newer
    newest = groups[group, _GROUP_NEWEST]
    if newest != record:
        records[record, _NEWER], records[record, _OLDER] = 0, newest
        records[newest, _NEWER], groups[group, _GROUP_NEWEST] = record, record
    records[record, LOW], records[record, LAYOUT], records[record, EPOCH] = low, layout, epoch
    records[record, STORAGE], records[record, SITE], records[record, REPORTED_FOR] = (
        storage,
        site,
        0,
    )
    return int(record)


@jitable
def find_overlap(
    history: History, lane: int, ordered: int, low: int, layout: int, storage: int
) -> int:
    """A record of the lane, later than epoch `ordered`, that shares a byte with an access; else 0.

    One of the same storage is preferred. One of another storage is found once for each newcomer.
    """
    layouts, lanes, groups, records, _, first_in_cell, _ = history
    high = low + layouts[layout + SPAN]
    found = 0
    group = lanes[lane, LANE_GROUPS]
    while group:
        current, record, group = group, groups[group, _GROUP_NEWEST], groups[group, _GROUP_NEXT]
        unordered = min(records[record, EPOCH] - ordered, groups[current, _GROUP_COUNT])
        if (
            unordered <= 0
            or high <= groups[current, _GROUP_LOW]
            or groups[current, _GROUP_HIGH] <= low
        ):
            continue
        shape = groups[current, _GROUP_SHAPE]
        period, span_bits, width_bits = shape >> 12, (shape >> 6) & 63, shape & 63
        first_cell, last_cell = (low >> span_bits) - 1, (high - 1) >> span_bits
        first_width, width_count, widths = 0, 1, 1
        if period:
            widths = ((period - 1) >> width_bits) + 1
            first_width = ((low - (1 << width_bits)) % period) >> width_bits
            # The last cell of a period may be short, hence the spare one.
            width_count = min((_reach(layouts, layout, period) >> width_bits) + 4, widths)
        if (last_cell - first_cell + 1) * float(width_count) >= unordered:
            while record and records[record, EPOCH] > ordered:
                if _meets(layouts, records, record, low, layout, storage):
                    if records[record, STORAGE] == storage:
                        return int(record)
                    found = record
                record = records[record, _OLDER]
            continue
        for span_cell in range(first_cell, last_cell + 1):
            for step in range(width_count):
                cell = _cell_hash(current, span_cell, (first_width + step) % widths)
                record = first_in_cell[cell & (len(first_in_cell) - 1)]
                while record:
                    is_live = (
                        records[record, _GROUP] == current and records[record, EPOCH] > ordered
                    )
                    if is_live and _meets(layouts, records, record, low, layout, storage):
                        if records[record, STORAGE] == storage:
                            return int(record)
                        found = record
                    record = records[record, _NEXT_IN_CELL]
    return int(found)


@jitable
def _reach(layouts: Any, layout: int, period: int) -> int:
    """How far a view spreads within a period. Axes that step by whole periods add nothing."""
    rank, reach = layouts[layout + RANK], layouts[layout + RUN]
    for axis in range(layout + AXES, layout + AXES + rank):
        reach += (layouts[axis] - 1) * (layouts[axis + rank] % period)
    return int(reach)


@jitable
def _meets(layouts: Any, records: Any, record: int, low: int, layout: int, storage: int) -> bool:
    other_low, other = records[record, LOW], records[record, LAYOUT]
    shift = other_low - low
    if shift >= layouts[layout + SPAN] or -shift >= layouts[other + SPAN]:
        return False
    if records[record, REPORTED_FOR] == storage:
        return False
    rank, other_rank = layouts[layout + RANK], layouts[other + RANK]
    if shift == 0 or rank + other_rank == 0:
        return True
    period = layouts[other + AXES + other_rank] if other_rank else layouts[layout + AXES + rank]
    gap = shift % period  # Interleaved views and column blocks part here, with no search.
    if _reach(layouts, layout, period) <= gap <= period - _reach(layouts, other, period):
        return False
    ours, theirs = layout + AXES, other + AXES
    verdict = overlap_verdict(
        layouts[ours : ours + rank], layouts[ours + rank : ours + 2 * rank],
        layouts[layout + RUN], 0,
        layouts[theirs : theirs + other_rank],
        layouts[theirs + other_rank : theirs + 2 * other_rank],
        layouts[other + RUN], shift,
        _OVERLAP_BUDGET,
    )  # fmt: skip
    return bool(verdict != NO)
