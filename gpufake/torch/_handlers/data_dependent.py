"""Operators whose sizes or results depend on values, with the host waits that they cause."""

from __future__ import annotations

import math
import re
from typing import Any

import torch
from torch import Tensor

from gpufake.machine import reads
from gpufake.machine.dispatcher import infer
from gpufake.machine.runtime import current
from gpufake.rules.aten.base import no_kernel, wrap_axis
from gpufake.rules.aten.sets import is_found_by_sorting
from gpufake.sites import call_site
from gpufake.torch._cpu_draws import host_generator
from gpufake.torch._execution import handler, run
from gpufake.torch._handlers import _sizes
from gpufake.torch._handlers.validation import read_verdict
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import as_fake, known, meta_of

_ASSERTS_CLOSE = re.compile(r"assert\s+(?!not\b)")


@handler("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive")
def unique(operator: Operator, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    given = operator.bind(args, kwargs)
    tensor, axis, sorts = given["self"], given.get("dim"), "consecutive" not in operator.name
    meta = meta_of(tensor)
    if meta.dtype.kind == "c":
        raise no_kernel("unique", meta.dtype)
    if axis is not None:
        if not tensor.ndim:
            raise IndexError(f"Dimension specified as {axis} but tensor has no dimensions")
        axis = wrap_axis(axis, tensor.ndim)
    name = "unique" if sorts else "unique_consecutive"
    wanted = given["return_inverse"], given.get("return_counts", False)
    if tensor.numel() and axis is None:
        _sizes.wait_for_summary(name, tensor)
    elif tensor.numel():
        _sizes.wait_in_thrust(name, tensor, 2 + sorts + 3 * wanted[0] + wanted[1])
    results = None
    if (values := known(tensor)) is not None:
        results = getattr(torch, name)(values, return_inverse=True, return_counts=True, dim=axis)
        count = results[0].shape[axis or 0] if results[0].ndim else 1
    else:
        most = tensor.numel() if axis is None else tensor.shape[axis]
        if sorts and axis is None:
            patterns = 2 if tensor.dtype is torch.bool else 256**tensor.itemsize
            most = min(most, int(reads.promised_limit(as_fake(tensor)) or patterns))
        count = _sizes.unknown_size(name, "distinct elements", tensor, 1, most)
    if tensor.numel():
        _sizes.announce(count)
    plan = infer("aten.unique", meta, axis, count, sorts, *wanted)
    distinct, inverse, counts = _sizes.carry_out(plan, [tensor], results)
    if axis is None:
        distinct.resize_(count)
        counts.resize_(count if wanted[1] else 0)
    return (distinct, _sizes.promise_below(inverse, count), counts)[: len(operator.schema.returns)]


@handler("isin.Tensor_Tensor", "isin.Tensor_Tensor_out")
def is_in(operator: Operator, elements: Tensor, candidates: Tensor, **options: Any) -> Any:
    found = run(operator, elements, candidates, **options)
    if elements.is_cuda and is_found_by_sorting(elements.numel(), candidates.numel()):
        # Each side's `unique` waits, and so does the upload of one flag.
        _sizes.wait_for_summary("isin", found, 1 if options.get("assume_unique") else 3)
    return found


@handler("segment_reduce")
def segment_reduce(operator: Operator, data: Tensor, reduce: str, **options: Any) -> Any:
    lengths = options.get("lengths")
    if lengths is not None and lengths.is_cuda and not options.get("unsafe"):
        # That none is negative, and that they add up to the data's length.
        _sizes.wait_for_summary("segment_reduce", lengths, 2)
    return run(operator, data, reduce, **options)


@handler("searchsorted.Tensor", "searchsorted.Tensor_out")
def search(operator: Operator, table: Tensor, values: Tensor, **options: Any) -> Any:
    if (sorter := options.get("sorter")) is not None and sorter.is_cuda and sorter.numel():
        _sizes.wait_for_summary("searchsorted", sorter, 2)  # Its least and greatest positions.
    return run(operator, table, values, **options)


@handler("bincount")
def bincount(
    operator: Operator, tensor: Tensor, weights: Tensor | None = None, minlength: int = 0
) -> Tensor:
    operands = [tensor] if weights is None else [tensor, weights]
    _sizes.require_one_device(*operands)
    if meta_of(tensor).dtype.kind not in "iu":
        raise no_kernel("bincount_cuda", meta_of(tensor).dtype)
    if minlength < 0:
        raise RuntimeError("minlength should be >= 0")
    values = known(tensor)
    if tensor.ndim != 1 or (values is not None and (values < 0).any()):
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    if tensor.numel():
        if weights is not None and weights.shape != tensor.shape:
            raise RuntimeError("weights should be 1-d and have the same length as input")
        # The maximum, and first the minimum.
        _sizes.wait_for_summary("bincount", tensor, 1 + tensor.dtype.is_signed)
    if values is not None:
        bins = max(int(values.max()) + 1 if len(values) else 0, minlength)
    else:
        limit = _sizes.value_limit(tensor)
        most = None if limit is None else max(limit, minlength)
        least = max(minlength, 1)
        bins = _sizes.unknown_size(
            "bincount", "largest value", tensor, least, most, minlength or None
        )
    if tensor.numel():
        _sizes.announce(bins - 1)
    plan = infer("aten.bincount", bins, *map(meta_of, operands))
    inputs: list[Any] = list(map(known, operands))
    is_small = plan.outputs[0].nbytes <= current().runtime.limits.integer_bytes
    results = None
    if is_small and all(each is not None for each in inputs):
        results = [operator.overload(*inputs, minlength=bins)]
    return _sizes.carry_out(plan, operands, results)[0]


@handler("repeat_interleave.Tensor")
def repeat_interleave(operator: Operator, repeats: Tensor, output_size: int | None = None) -> Any:
    values = known(repeats)
    is_valid = repeats.ndim == 1 and repeats.dtype in (torch.int32, torch.int64)
    if not is_valid or not repeats.numel():
        output_size = 0
    elif output_size is None:
        # The total, and whether any count is negative.
        _sizes.wait_for_summary("repeat_interleave", repeats, 2)
        if values is None:
            limit = _sizes.value_limit(repeats)
            most = None if limit is None else (limit - 1) * len(repeats)
            output_size = _sizes.unknown_size("repeat_interleave", "total", repeats, 0, most)
        elif (values < 0).any():
            raise RuntimeError("repeats can not be negative")
        else:
            output_size = int(values.sum())
        _sizes.announce(output_size)
    elif values is not None and int(values.sum()) != output_size:
        _sizes.note_failed_assertion(
            "the output_size of repeat_interleave is not the sum of repeats"
        )
    return run(operator, repeats, output_size=output_size)


@handler("_padded_dense_to_jagged_forward")
def padded_to_jagged(
    operator: Operator, padded: Tensor, offsets: list[Tensor], total: int | None = None
) -> Any:
    if not 0 < len(offsets) < padded.ndim:
        raise RuntimeError(f"a tensor of {padded.ndim} axes cannot have {len(offsets)} jagged ones")
    if total is None:
        name = "_padded_dense_to_jagged_forward"
        _sizes.require_one_device(padded, *offsets)
        _sizes.wait_for_summary(name, offsets[-1])
        if (values := known(offsets[-1])) is not None:
            total = int(values.max())
        else:
            most = math.prod(padded.shape[: len(offsets) + 1])
            total = _sizes.unknown_size(name, "total length", offsets[-1], 0, most)
    return run(operator, padded, offsets, total)


@handler("histc", "histc.out")
def histc(operator: Operator, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = operator.bind((tensor, *args), kwargs)
    if given["min"] == given["max"] and tensor.is_cuda and tensor.numel():
        # The range comes from the least and the greatest value.
        _sizes.wait_for_summary("histc", tensor, 2)
    return run(operator, tensor, *args, **kwargs)


@handler("equal")
def equal(operator: Operator, first: Tensor, second: Tensor) -> bool:
    _sizes.require_one_device(first, second)
    if first.shape != second.shape:
        return False
    is_same = first.is_set_to(second) and first.dtype is second.dtype
    return not first.numel() or is_same or read_verdict(first.eq(second).all())


@handler("allclose")
def allclose(operator: Operator, first: Tensor, second: Tensor, *args: Any, **kwargs: Any) -> bool:
    """A script that asserts it gets past checking its kernel. A loop that tests it goes on."""
    verdict = torch.isclose(first, second, *args, **kwargs).all()
    if (is_close := read_verdict(verdict)) or known(verdict) is not None:
        return is_close
    if not _ASSERTS_CLOSE.match(call_site().source()):
        return False
    message = "torch.allclose has no values to compare, so this assertion checks nothing"
    current().runtime.note("placeholder", "warning", message)
    return True


@handler("randperm.generator_out")
def randperm(operator: Operator, n: int, *, generator: Any = None, out: Tensor) -> Tensor:
    if n < 0:
        raise RuntimeError(f"n must be non-negative, got {n}")
    if generator is not None and generator.device.type != "cuda":
        raise RuntimeError(
            f"Expected a 'cuda' device type for generator but found '{generator.device.type}'"
        )
    out.resize_(n)
    results = None
    if out.nbytes <= current().runtime.limits.storage_bytes:
        generator = host_generator(generator, out.get_device())
        results = [torch.randperm(n, generator=generator, dtype=out.dtype, device="cpu")]
    _sizes.carry_out(infer("aten.randperm", meta_of(out)), [out], results)
    return _sizes.promise_below(out, n)


@handler("random_.from")
def random_between(
    operator: Operator, tensor: Tensor, low: int, high: Any, **kwargs: Any
) -> Tensor:
    run(operator, tensor, low, high, **kwargs)
    return tensor if low < 0 or high is None else _sizes.promise_below(tensor, high)
