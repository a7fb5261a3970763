"""Launches a library's kernel, given what it reads and writes. Its results are unknown."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import torch

from gpufake.machine.dispatcher import launch
from gpufake.meta.dtypes import FLOAT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Engine, Plan, Work
from gpufake.torch._loading import shim
from gpufake.torch._state import enter
from gpufake.torch._tensors import DeviceTensor, as_fake

#: With its mode from rules/plan.py. None is an optional operand that was left out.
Use = tuple[torch.Tensor | DeviceTensor | None, int]


class Kernel(NamedTuple):
    """The fields of a plan that do not come from its operands."""

    name: str
    flops: int
    dtype: DType = FLOAT32
    #: Set for a kernel whose work is products of matrices.
    work: Work | None = None
    traffic: int | None = None


def launch_kernel(kernel: Kernel, uses: Iterable[Use], stream_id: int | None = None) -> None:
    """On the device of its operands, and by default on that device's current stream."""
    with torch._C.DisableTorchFunction():
        given = [(_on_device(kernel, each), mode) for each, mode in uses if each is not None]
    operands = [each for each, _ in given]
    device = operands[0]._storage.device.index if operands else shim.gpufake_current_device()
    plan = _plan(kernel, tuple(each._layout for each in operands), tuple(mode for _, mode in given))
    launch(plan, operands, context=enter(device, stream_id))


def _on_device(kernel: Kernel, operand: torch.Tensor | DeviceTensor) -> DeviceTensor:
    if isinstance(operand, DeviceTensor):
        return operand
    if not operand.is_cuda:
        raise RuntimeError(f"{kernel.name}: expected CUDA tensors, but one is on {operand.device}")
    return as_fake(operand)


@lru_cache(maxsize=4096)
def _plan(kernel: Kernel, metas: tuple[TensorMeta, ...], modes: tuple[int, ...]) -> Plan:
    return Plan(
        kernel.name,
        metas,
        modes=modes,
        flops=kernel.flops,
        traffic=kernel.traffic,
        dtype=kernel.dtype,
        engine=Engine.KERNEL if kernel.work is None else Engine.MATMUL,
        work=kernel.work,
    )
