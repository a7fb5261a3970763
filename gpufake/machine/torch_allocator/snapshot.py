"""Segments and their blocks, as `torch.cuda.memory_snapshot` lists them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from gpufake.machine.torch_allocator.blocks import (
    ALLOCATED,
    FREE_STATE,
    PENDING,
    UNMAPPED,
    Block,
    PoolGroup,
)
from gpufake.machine.torch_allocator.history import History

_STATE_NAMES = {
    FREE_STATE: "inactive",
    ALLOCATED: "active_allocated",
    PENDING: "active_pending_free",
}


def describe_segments(groups: Iterable[PoolGroup], history: History) -> list[dict[str, Any]]:
    """In order of address. Each mapped stretch of an expandable segment is listed on its own."""
    segments = [
        _describe_segment(list(blocks), history)
        for group in groups
        for pool in group.pools()
        for first in pool.segments.values()
        for is_mapped, blocks in groupby(first.onwards(), lambda block: block.state != UNMAPPED)
        if is_mapped
    ]
    return sorted(segments, key=lambda segment: segment["address"])


def _describe_segment(blocks: list[Block], history: History) -> dict[str, Any]:
    first, pool = blocks[0], blocks[0].pool
    active = [block for block in blocks if block.state != FREE_STATE]
    return {
        "device": pool.stream.device.index,
        "address": first.address,
        "total_size": sum(block.size for block in blocks),
        "allocated_size": sum(block.size for block in active if block.state == ALLOCATED),
        "active_size": sum(block.size for block in active),
        "requested_size": sum(block.requested for block in active),
        "stream": pool.stream.number,
        "segment_type": "small" if pool.is_small else "large",
        "segment_pool_id": pool.group.id,
        "is_expandable": first.base is not None,
        "frames": history.frames_of_segment(first.address),
        "blocks": [
            {
                "address": block.address,
                "size": block.size,
                "requested_size": 0 if block.state == FREE_STATE else block.requested,
                "state": _STATE_NAMES[block.state],
                "frames": history.frames_of_block(block.address),
            }
            for block in blocks
        ],
    }
