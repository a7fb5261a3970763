"""The long tail of operators, whose layouts come from PyTorch's own meta kernels."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Host, Result, dense, steps
from gpufake.rules.aten.borrowed import with_work
from gpufake.torch import _determinism
from gpufake.torch._dtypes import TO_TORCH
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import meta_of


def borrow(operator: Operator, arguments: dict[str, Any]) -> Result:
    if _depends_on_values(operator):
        raise UnsupportedError(operator.qualified_name, "the size of its result depends on values")
    for lender in lenders(operator):
        try:
            with _determinism.suspended():
                return _run_on_meta(lender, arguments)
        except NotImplementedError as error:
            if "not implemented for" in str(error):  # A type that the operator refuses.
                raise
    raise UnsupportedError(operator.qualified_name)


def lenders(operator: Operator) -> Iterator[Operator]:
    """Some `out=` forms lack the meta kernel that their functional form has."""
    yield operator
    if operator.form == "out" and operator.functional:
        yield operator.functional


def _depends_on_values(operator: Operator) -> bool:
    tags = operator.overload.tags
    is_by_integers = operator.name.startswith("index.")  # Its handler has turned masks into those.
    return not is_by_integers and (
        torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags
    )


def _run_on_meta(operator: Operator, arguments: dict[str, Any]) -> Result:
    stand_ins = {name: _stand_in(value) for name, value in arguments.items()}
    passed = [(each, stand_ins[each.name]) for each in operator.arguments]
    args = [value for each, value in passed if not each.kwarg_only]
    kwargs = {
        each.name: value
        for each, value in passed
        if each.kwarg_only and value is not each.default_value
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            returned = operator.overload_for(args)(*args, **kwargs)
    except (AssertionError, ValueError, TypeError, ZeroDivisionError) as error:
        # Meta kernels in Python refuse in Python's ways, where the real kernel has a RuntimeError.
        raise RuntimeError(f"{operator.name}: {error}") from None
    count = len(operator.schema.returns)
    results = [stand_ins[name] for name in operator.outs] or (
        returned if count > 1 else [returned][:count]
    )
    outputs = tuple(map(_layout, results))
    sizes = [meta.size for meta in _tensors([*outputs, *arguments.values()])]
    dtype = next((meta.dtype for meta in _tensors([*arguments.values(), *outputs])), None)
    result = Result(outputs, flops=max(sizes, default=0), dtype=dtype)
    return with_work(operator.name, arguments, result)


def _stand_in(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_stand_in(item) for item in value]
    if isinstance(value, Host):
        return torch.ones((), dtype=TO_TORCH[value.meta.dtype], device="cpu")
    if isinstance(value, torch.device):
        return torch.device("meta")
    if not isinstance(value, TensorMeta):
        return value
    dtype = TO_TORCH[value.dtype]
    return torch.empty_strided(value.shape, steps(value), dtype=dtype, device="meta")


def _layout(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_layout, value))
    if not isinstance(value, torch.Tensor):
        return value
    meta = meta_of(value)
    if meta.is_empty or meta.extent == (0, meta.nbytes):
        return meta
    # A decomposition may return a view where the kernel makes a tensor of its own.
    order = sorted(range(meta.ndim), key=lambda axis: -(meta.strides[axis] or float("inf")))
    return dense(meta.shape, meta.dtype, tuple(order))


def _tensors(values: Any) -> list[TensorMeta]:
    if isinstance(values, list | tuple):
        return [meta for value in values for meta in _tensors(value)]
    return [values] if isinstance(values, TensorMeta) else []
