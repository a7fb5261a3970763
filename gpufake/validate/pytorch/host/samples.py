"""OpInfo's samples as cases that spell out their arguments, so that they can be made larger."""

from __future__ import annotations

import random
from typing import Any

import torch

from gpufake.meta.dtypes import BY_NAME
from gpufake.validate.cases import Array, Axis, Call, Case
from gpufake.validate.pytorch import opinfo
from gpufake.validate.pytorch.catalogue import (
    BACKWARD,
    DEVICE,
    ERRORS,
    FORWARD,
    OTHER_DTYPES,
    STEERED_BY_VALUES,
    Sample,
    constant,
    with_backward,
)

#: How many samples of each operator a sweep takes, so that no operator outweighs the others.
_TAKEN = {FORWARD: 4, BACKWARD: 3, OTHER_DTYPES: 2, ERRORS: 2}


class _NotDataError(Exception):
    """An argument, such as a function or a sparse tensor, that a case cannot hold."""


def list_cases(family: str, operator: str, seed: int) -> list[Case]:
    if operator in STEERED_BY_VALUES or operator.startswith(opinfo.TAKING_SOURCE_CODE):
        return []
    samples = opinfo.list_samples(family, operator, seed)
    random.Random(f"{seed}/{family}/{operator}").shuffle(samples)
    cases: list[Case] = []
    for sample in samples:
        try:
            case = _spelled_out(sample)
        except _NotDataError:
            continue
        arrays = case.inputs()
        can_grow = not arrays or any(array.size > 1 for array in arrays)
        if (can_grow or family == ERRORS) and case not in cases:
            cases.append(case)
        if len(cases) == _TAKEN[family]:
            break
    return cases


def _spelled_out(sample: Sample) -> Case:
    found, is_backward = opinfo.find(sample), sample.family == BACKWARD
    arrays: dict[int, Array] = {}

    def spell(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return arrays.setdefault(id(value), _array(value, len(arrays), is_backward))
        if isinstance(value, tuple | list):
            return (list if type(value) is list else tuple)(map(spell, value))
        if isinstance(value, torch.dtype | torch.memory_format):
            return constant(str(value).removeprefix("torch."))
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return DEVICE
        if type(value) in (bool, int, float, complex, str, slice) or value is None or value is ...:
            return value
        raise _NotDataError

    args = spell((found.input, *found.args))
    kwargs = {name: spell(value) for name, value in found.kwargs.items()}
    if not arrays:
        kwargs["device"] = DEVICE
    call = Call("opinfo", sample.operator, *args, **kwargs)
    return Case(sample.case().operation, with_backward(call) if is_backward else call)


def _array(tensor: torch.Tensor, number: int, is_backward: bool) -> Array:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.layout != torch.strided or tensor.is_meta or dtype not in BY_NAME:
        raise _NotDataError
    strides = tensor.stride()
    order = tuple(sorted(range(tensor.ndim), key=lambda axis: -strides[axis]))
    axes, extent = list(map(Axis, tensor.shape)), 1
    for axis in reversed(order):
        if (size := tensor.shape[axis]) > 1 and tensor.numel():
            axes[axis] = Axis(size, 2 if strides[axis] > extent else min(strides[axis], 1))
            extent = max(extent, size * strides[axis])
    takes_no_gradient = is_backward and not tensor.requires_grad
    return Array(number, dtype, tuple(axes), order, "zero" if takes_no_gradient else None)
