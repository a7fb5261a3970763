"""Products of floats with weights of 4 or 8 bits, as weight-only quantisation makes them."""

from __future__ import annotations

from gpufake.meta.dtypes import FLOAT32, INT32, UINT8
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Borrowed, Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import require, require_dtype
from gpufake.rules.matmul import matmul_work
from gpufake.rules.plan import Engine

#: A tile of 4-bit weights has so many rows and columns, and is spread over a warp.
_TILE_ROWS, _TILE_COLUMNS, _WARP = 8, 16, 32


@aten_rule("_convert_weight_to_int4pack")
def pack(call: Call, weight: TensorMeta, inner_tiles: int) -> Result:
    require_dtype(UINT8, weight)
    require(weight.ndim == 2 and weight.c_contiguous, f"{call.name}: expected a contiguous matrix")
    require(inner_tiles in (2, 4, 8), f"{call.name}: innerKTiles must be 2, 4 or 8")
    groups, rest = divmod(2 * weight.shape[1], inner_tiles * _TILE_COLUMNS)
    require(not rest, f"{call.name}: k must be a multiple of {inner_tiles * _TILE_COLUMNS}")
    shape = (-(-weight.shape[0] // _TILE_ROWS), groups, _WARP, inner_tiles // 2)
    return Result((dense(shape, INT32),))


@aten_rule("_weight_int4pack_mm")
def int4_product(
    call: Call, x: TensorMeta, weight: TensorMeta, group_size: int, scales: TensorMeta
) -> Result:
    require_dtype(INT32, weight)
    require_dtype(x.dtype, scales)
    require(x.dtype.name == "bfloat16", f"{call.name}: expected bfloat16, but got {x.dtype}")
    require(
        (x.ndim, weight.ndim) == (2, 4) and x.c_contiguous and weight.c_contiguous,
        f"{call.name}: expected a contiguous matrix and contiguous packed weights",
    )
    rows, depth = (
        weight.shape[0] * _TILE_ROWS,
        weight.shape[1] * weight.shape[3] * 2 * _TILE_COLUMNS,
    )
    require(x.shape[1] == depth, f"{call.name}: expected {depth} columns, but got {x.shape[1]}")
    require(group_size in (32, 64, 128, 256), f"{call.name}: qGroupSize must be 32, 64, 128 or 256")
    require(
        scales.shape[1:] == (rows, 2),
        f"{call.name}: expected a scale and a zero for each of {rows} rows",
    )
    output = dense((x.shape[0], rows), x.dtype)
    work = matmul_work(x.shape, (depth, rows), output.shape)
    return Result((output,), 2 * output.size * depth, x.dtype, Engine.MATMUL, work=work)


@aten_rule("_weight_int8pack_mm")
def int8_product(call: Call, x: TensorMeta, weight: TensorMeta, scales: TensorMeta) -> Borrowed:
    """The kernel reads and writes only float32."""
    scratch = contiguous_copies(x, weight)
    if x.dtype is not FLOAT32 and x.ndim == weight.ndim == 2:
        sizes = x.size, scales.size, x.shape[0] * weight.shape[0]
        scratch += tuple(size * FLOAT32.itemsize for size in sizes)
    return Borrowed(scratch)
