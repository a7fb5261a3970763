"""PyTorch's own table of operators and sample inputs. Samples are made on the CPU, then moved."""

from __future__ import annotations

import itertools
import random
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

from gpufake.errors import UnsupportedError
from gpufake.validate.oracles.base import OracleUnavailableError
from gpufake.validate.pytorch.catalogue import BACKWARD, DTYPES, ERRORS, OTHER_DTYPES, Sample

#: Each type but float32 gets this many of an operator's first samples.
_SAMPLES_OF_OTHER_DTYPES = 2
#: Its tensor of indices must stay on the host, and OpInfo leaves it there on every device.
_WITH_HOST_ARGUMENTS = frozenset({"tensor_split"})
TAKING_SOURCE_CODE = "jiterator"


@cache
def operators() -> dict[str, Any]:
    try:
        from torch.testing._internal.common_methods_invocations import op_db
    except ImportError as error:
        raise OracleUnavailableError(
            f"PyTorch's OpInfo samples need `pip install expecttest`: {error}"
        ) from None
    return {each.full_name: each for each in op_db}


def call(operator: str, /, *args: Any, **kwargs: Any) -> Any:
    if operator not in operators() or operator.startswith(TAKING_SOURCE_CODE):
        raise UnsupportedError(f"OpInfo's {operator}", "this PyTorch has no such call to check")
    return operators()[operator](*args, **kwargs)


def list_samples(family: str, operator: str, seed: int) -> list[Sample]:
    return [
        Sample(family, operator, dtype, seed, number)
        for dtype in _dtypes(family, operators()[operator])
        for number in range(len(_inputs(family, operator, dtype, seed)))
    ]


def _dtypes(family: str, info: Any) -> list[str]:
    if family == ERRORS:
        return ["float32"] if info.error_inputs_func else []
    if family == OTHER_DTYPES:
        shared = set(info.supported_dtypes("cpu")) & set(info.supported_dtypes("cuda"))
        return sorted({name for name in DTYPES if getattr(torch, name) in shared} - {"float32"})
    has = info.supported_backward_dtypes if family == BACKWARD else info.supported_dtypes
    return ["float32"] if torch.float32 in has("cpu") else []


@cache
def _inputs(family: str, operator: str, dtype: str, seed: int) -> list[Any]:
    info = operators()[operator]
    # Every process must draw the same values, since some shapes depend on them.
    seed %= 1 << 32
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    # OpInfo's own methods walk the stack for every sample, which takes longer than all the rest.
    if family == ERRORS:
        return [each.sample_input for each in info.error_inputs_func(info, "cpu")]
    made = info.sample_inputs_func(info, "cpu", getattr(torch, dtype), family == BACKWARD)
    return list(
        itertools.islice(made, _SAMPLES_OF_OTHER_DTYPES if family == OTHER_DTYPES else None)
    )


def find(sample: Sample) -> Any:
    """The SampleInput, or None if this version of PyTorch has no such sample."""
    info = operators().get(sample.operator)
    if info is None or sample.dtype not in _dtypes(sample.family, info):
        return None
    inputs = _inputs(*sample[:4])
    return inputs[sample.number] if sample.number < len(inputs) else None


def prepare(sample: Sample, device: str) -> tuple[Callable[[], Any], list[torch.Tensor]]:
    """The call on copies of the sample's tensors, and those copies."""
    found, mover = find(sample), _Mover(device)
    first = mover.move(found.input)
    args = found.args if sample.operator in _WITH_HOST_ARGUMENTS else mover.move(found.args)
    kwargs = mover.move(found.kwargs)
    if "device" in kwargs and str(kwargs["device"]) == "cpu":
        kwargs["device"] = device
    info = operators()[sample.operator]
    return lambda: info(first, *args, **kwargs), list(mover.tensors.values())


class _Mover:
    """Unlike `Tensor.to`, it keeps strides, offsets and which tensors share memory."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._storages: dict[int, torch.Tensor] = {}
        self.tensors: dict[int, torch.Tensor] = {}

    def move(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.move(item) for name, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.move, value))
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self.tensors:
            self.tensors[id(value)] = self._copy(value.detach()).requires_grad_(value.requires_grad)
        return self.tensors[id(value)]

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta:
            return tensor
        if tensor.layout != torch.strided:
            return tensor.to(self._device, copy=True)
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            whole = torch.empty(0, dtype=torch.uint8).set_(storage)
            self._storages[storage._cdata] = whole.to(self._device, copy=True)
        copy = torch.empty(0, dtype=tensor.dtype, device=self._device).set_(
            self._storages[storage._cdata].untyped_storage(),
            tensor.storage_offset(),
            tensor.shape,
            tensor.stride(),
        )
        torch._C._set_conj(copy, tensor.is_conj())
        torch._C._set_neg(copy, tensor.is_neg())
        return copy


def outline(sample: Sample) -> str:
    """The arguments in words, without the tensors' values."""
    found = find(sample)
    named = (f"{name}={_outline(value)}" for name, value in found.kwargs.items())
    return ", ".join([*map(_outline, (found.input, *found.args)), *named])


def fingerprint(text: str) -> int:
    return zlib.crc32(text.encode())


def _outline(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple):
        items: Iterator[str] = map(_outline, value)
        return f"({', '.join(items)})"
    is_plain = isinstance(value, int | float | complex | str | slice | torch.dtype | None)
    return repr(value) if is_plain else type(value).__name__
