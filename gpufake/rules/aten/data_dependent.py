"""Operators whose sizes depend on values. Handlers find a size, and these plan the work for it."""

from __future__ import annotations

import math
from typing import Any

from gpufake.meta.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import (
    Call,
    Result,
    aten_rule,
    contiguous_copies,
    dense,
    no_kernel,
    strided,
)
from gpufake.rules.aten.checks import require
from gpufake.rules.aten.sort_buffers import radix_sort, selection
from gpufake.rules.plan import WRITE, Plan, Work
from gpufake.rules.registry import register

_MAX_CATEGORIES = 1 << 24


@register("aten.summary")
def summary(name: str, source: TensorMeta) -> Plan:
    """A pass that leaves one number for the host to read, such as a count or a maximum."""
    return Plan(name, (source,), (dense((), INT64),), flops=source.size, dtype=source.dtype)


@register("aten.nonzero")
def nonzero(source: TensorMeta, count: int) -> Plan:
    output = strided((count, source.ndim), (1, max(count, 1)), INT64)
    scratch = contiguous_copies(source)
    return Plan("aten::nonzero", (source,), (output,), scratch=scratch, is_empty=output.is_empty)


@aten_rule("nonzero_static")
def nonzero_static(call: Call, source: TensorMeta, size: int, fill_value: int) -> Result:
    require(size >= 0, "nonzero_static: 'size' must be an non-negative integer")
    output = dense((size, source.ndim), INT64, (1, 0))
    return Result((output,), source.size, source.dtype, scratch=contiguous_copies(source))


@register("aten.bincount")
def bincount(bins: int, source: TensorMeta, weights: TensorMeta | None = None) -> Plan:
    dtype: DType = INT64
    scratch: tuple[Any, ...] = ()
    if weights is not None and not source.is_empty:
        dtype = FLOAT32 if weights.dtype is FLOAT32 else FLOAT64
        scratch = () if weights.dtype is dtype else (8 * weights.size,)
    given = (source,) if weights is None else (source, weights)
    output = dense((bins,), dtype)
    return Plan("aten::bincount", given, (output,), flops=source.size, dtype=dtype, scratch=scratch)


@aten_rule("repeat_interleave.Tensor")
def repeat_interleave(call: Call, repeats: TensorMeta, output_size: int) -> Result:
    if repeats.ndim != 1:
        raise RuntimeError("repeat_interleave only accept 1D vector as repeat")
    if repeats.dtype not in (INT32, INT64):
        raise no_kernel("repeat_interleave_cuda", repeats.dtype)
    output = dense((0 if repeats.is_empty else output_size,), repeats.dtype)
    scratch = (*contiguous_copies(repeats), 8 * repeats.size)
    return Result((output,), flops=repeats.size, dtype=INT64, scratch=scratch)


@aten_rule("histc")
def histc(call: Call, source: TensorMeta, bins: int, low: float, high: float) -> Result:
    if source.dtype.kind in "bc" or (source.dtype.kind == "f" and source.dtype.itemsize < 4):
        raise no_kernel("histc", source.dtype)
    if bins <= 0:
        raise RuntimeError("bins must be > 0")
    if not (math.isfinite(low) and math.isfinite(high)):
        raise RuntimeError(f"range of [{low}, {high}] is not finite")
    if low > high:
        raise RuntimeError("max must be larger than min")
    scratch = contiguous_copies(source) if low == high else ()  # To find the range.
    return Result((dense((bins,), source.dtype),), source.size, source.dtype, scratch=scratch)


@aten_rule("multinomial")
def multinomial(
    call: Call, weights: TensorMeta, samples: int, replacement: bool, generator: None
) -> Result:
    if weights.ndim not in (1, 2):
        raise RuntimeError("prob_dist must be 1 or 2 dim")
    if weights.dtype.kind != "f":
        raise RuntimeError(
            f"multinomial only supports floating-point dtypes for input, got: {weights.dtype}"
        )
    if samples <= 0:
        raise RuntimeError("cannot sample n_sample <= 0 samples")
    if samples > weights.shape[-1] and not replacement:
        raise RuntimeError(
            "cannot sample n_sample > prob_dist.size(-1) samples without replacement"
        )
    if weights.shape[-1] > _MAX_CATEGORIES:
        raise RuntimeError("number of categories cannot exceed 2^24")
    # One draw races exponential noise. Several, with replacement, search a normalised running sum.
    copies = 3 if replacement and samples > 1 else 1
    scratch = (weights.nbytes,) * copies
    if samples > 1 and not replacement:
        scratch += selection(call, weights, weights.shape[-1])
    return Result(
        (dense((*weights.shape[:-1], samples), INT64),),
        flops=4 * weights.size,
        dtype=weights.dtype,
        traffic=(2 + 3 * copies) * weights.nbytes,
        scratch=scratch,
    )


@register("aten.randperm")
def randperm(target: TensorMeta) -> Plan:
    """It sorts random keys, wide enough that nine times in ten no two are equal."""
    count = int(target.size)
    distinct_keys = count - (6 * count * count + 1) / (12 * math.log(0.9))
    key_bytes = 4 if distinct_keys <= 1 << 32 else 8
    keys = count * key_bytes
    return Plan(
        "aten::randperm",
        (target,),
        modes=(WRITE,),
        traffic=2 * (1 + key_bytes) * (target.nbytes + keys),
        work=Work("sort", (5 + key_bytes,)),
        scratch=(target.nbytes, keys, keys, radix_sort(count, key_bytes, target.dtype.itemsize)),
        is_empty=target.is_empty,
    )


@register("aten.check")
def check(name: str, source: TensorMeta) -> Plan:
    """A kernel that only reads, and fails an assertion if it must."""
    return Plan(name, (source,), is_empty=source.is_empty)


@aten_rule("_padded_dense_to_jagged_forward")
def padded_to_jagged(
    call: Call, padded: TensorMeta, offsets: tuple[TensorMeta, ...], total: int
) -> Result:
    output = dense((total, *padded.shape[len(offsets) + 1 :]), padded.dtype)
    return Result((output,), traffic=2 * output.nbytes)


@aten_rule("_jagged_to_padded_dense_forward")
def jagged_to_padded(
    call: Call,
    values: TensorMeta,
    offsets: tuple[TensorMeta, ...],
    lengths: tuple[int, ...],
    padding: float,
) -> Result:
    if not offsets or len(offsets) != len(lengths):
        raise RuntimeError(f"got {len(lengths)} maximum lengths for {len(offsets)} jagged axes")
    return Result((dense((offsets[0].size - 1, *lengths, *values.shape[1:]), values.dtype),))
