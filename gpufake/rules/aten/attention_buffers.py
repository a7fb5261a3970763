"""What flash attention and memory-efficient attention add up in memory, in float32."""

from __future__ import annotations

from math import ceil, prod
from typing import NamedTuple

from gpufake.meta.dtypes import FLOAT32
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call

_SUM_BYTES = FLOAT32.itemsize
_MAX_FLASH_SPLITS = 128
#: Efficient attention stops splitting the keys once this many blocks have sums of their own.
_MAX_BLOCKS_WITH_SUMS = 200
#: Each tile of the query's gradient starts with a lock and a counter.
_TILE_HEADER_BYTES = 16


def round_up(size: int, unit: int) -> int:
    return _parts(size, unit) * unit


def _parts(size: int, unit: int) -> int:
    return -(-size // unit)


def flash_forward(call: Call, q: TensorMeta, v: TensorMeta) -> tuple[int, ...]:
    """Too few queries to fill the GPU share out the keys, and each part has its own result."""
    if q.is_empty or v.is_empty:
        return ()
    batch, heads, queries, width = q.shape
    if queries == 1:
        heads, queries = v.shape[1], heads // v.shape[1]
    splits = flash_splits(batch * heads, queries, v.shape[2], width, call.multiprocessors)
    row_sums = splits * batch * heads * queries * _SUM_BYTES
    return (row_sums, row_sums * _flash_width(width)) if splits > 1 else ()


def flash_splits(all_heads: int, queries: int, keys: int, width: int, multiprocessors: int) -> int:
    """The fewest parts of the keys that fill the GPU's last wave nearly as well as any number."""
    blocks, slots = all_heads * _parts(queries, 64), 2 * multiprocessors
    key_tiles = _parts(keys, 256 if width <= 64 else 128 if width <= 128 else 64)
    if not (blocks and key_tiles) or blocks >= 0.8 * slots:
        return 1
    fullness = {}
    for splits in range(1, min(_MAX_FLASH_SPLITS, slots, key_tiles) + 1):
        if splits == 1 or _parts(key_tiles, splits) != _parts(key_tiles, splits - 1):
            waves = blocks * splits / slots
            fullness[splits] = waves / ceil(waves)
    enough = 0.85 * max(fullness.values())
    return next(splits for splits, share in fullness.items() if share >= enough)


def flash_backward(call: Call, all_heads: int, rows: int, width: int) -> tuple[int, int]:
    """A sum for each row, and the query's gradient."""
    row_sums = rows * _SUM_BYTES
    # To avoid atomic additions, each block that works on a head has sums of its own.
    copies = _parts(call.multiprocessors, max(all_heads, 1)) if call.is_deterministic else 1
    return row_sums, copies * row_sums * _flash_width(width)


def _flash_width(width: int) -> int:
    return round_up(width, 32 if width <= 128 else 64)


def efficient_forward(q: TensorMeta, v: TensorMeta) -> tuple[int, ...]:
    """Wide rows do not fit in registers."""
    spills = q.dtype is not FLOAT32 and max(q.shape[3], v.shape[3]) > 128
    return (prod(q.shape[:3]) * v.shape[3] * _SUM_BYTES,) if spills else ()


class _Tile(NamedTuple):
    queries: int
    keys: int


def _efficient_tile(call: Call, is_half: bool, width: int, has_dropout: bool) -> _Tile:
    """The first of PyTorch's backward kernels that fits in the GPU's shared memory."""
    capability = call.capability
    if width <= 64 or capability < (7, 0):
        return _Tile(64, 64)
    is_roomy = capability in ((8, 0), (8, 7)) or capability[0] in (9, 10, 11)
    if not is_half:
        return _Tile(128 if is_roomy else 64, 64)
    if width > 128 or capability < (8, 0):
        return _Tile(128, 64)
    if is_roomy:
        return _Tile(128, 128)
    has_own_kernel = width <= 96 and capability[0] == 8 and not has_dropout
    return _Tile(128 if has_own_kernel else 64, 64)


def efficient_backward(
    call: Call, q: TensorMeta, v: TensorMeta, has_dropout: bool
) -> tuple[int, ...]:
    """The larger of two stages: a sum for each row is found, and then the gradients are."""
    batch, heads, queries, width = q.shape
    all_heads, widths = batch * heads, (width, v.shape[3])
    is_half, can_split = q.dtype is not FLOAT32, call.capability >= (7, 0)
    tile = _efficient_tile(call, is_half, max(widths), has_dropout)
    spills = is_half and max(widths) > tile.queries

    for_head = 0
    if is_half or can_split:
        tiles = _parts(queries, tile.queries) * _parts(width, tile.keys)
        for_head += tiles * (tile.queries * tile.keys * _SUM_BYTES + _TILE_HEADER_BYTES)
    if spills:
        splits = min(_parts(v.shape[2], tile.keys), _MAX_BLOCKS_WITH_SUMS // max(all_heads, 1))
        splits = max(splits, 1) if can_split and not call.is_deterministic else 1
        columns = sum(round_up(each, tile.queries) for each in widths)
        for_head += splits * tile.keys * columns * _SUM_BYTES
    row_sums = all_heads * queries * _SUM_BYTES
    stages: list[tuple[int, ...]] = [(row_sums, all_heads * for_head)]
    if not is_half or (spills and call.capability == (7, 0)):
        # The kernel is handed the rows' sums of the output times its gradient.
        products = (row_sums * widths[1],) * (3 if is_half else 1)
        stages.append((*products, row_sums, *[row_sums] * (heads > 1 and queries > 1)))
    return max(stages, key=sum)
