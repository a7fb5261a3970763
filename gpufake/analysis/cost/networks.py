"""cuDNN's convolutions and recurrent networks, as the matrix products that they come down to."""

from __future__ import annotations

from collections.abc import Iterable
from math import ceil
from typing import Final

from gpufake.analysis.cost.matmul import matmul
from gpufake.analysis.cost.parameters import ParameterGroup
from gpufake.analysis.cost.prediction import Cost, sizes_of, traffic_of
from gpufake.analysis.cost.terms import arithmetic_seconds, kernel_floor, memory_seconds, overlapped
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.aten.cudnn_workspaces import CHANNEL_BYTES
from gpufake.rules.plan import Engine, Plan, Work

CONVOLUTION: Final = ParameterGroup(
    "convolution",
    {
        # Its speed against a plain product of the same sizes, since it gathers its left operand.
        "efficiency": 0.8,
        # The share of the arithmetic peak in a depthwise kernel, which loads for each multiply-add.
        "depthwise_efficiency": 0.12,
    },
)


def convolution(plan: Plan, profile: GpuProfile) -> Cost:
    """An implicit product for each pass: positions by channels, as deep as channels times taps."""
    groups, sources, results, taken, made, taps, is_planar, bias_bytes, *passes = sizes_of(plan)
    values, basis = CONVOLUTION.of(profile)
    count = sum(passes)
    traffic = (traffic_of(plan) - bias_bytes) // max(count, 1)
    parts = [_pass_over(bias_bytes, profile)] if bias_bytes or not count else []
    parts += [_pass_over(2 * int(nbytes), profile) for nbytes in plan.scratch]  # Dense copies.
    if plan.engine is not Engine.MATMUL:
        computing = arithmetic_seconds(plan, profile) / values["depthwise_efficiency"]
        moving = count * memory_seconds(traffic, profile)
        parts.append(overlapped(max(count, 1) * kernel_floor(profile), computing, moving, basis))
        return _in_turn(parts, basis)

    assert plan.dtype is not None
    name = plan.dtype.name
    if profile.peak_flops(name, matmul=True) > profile.peak_flops("float32", matmul=False):
        unit = CHANNEL_BYTES // plan.dtype.itemsize
        taken, made = (ceil(channels / unit) * unit for channels in (taken, made))
        if is_planar:  # Tensor cores want channels last, so cuDNN converts on the way in and out.
            parts += [_pass_over(2 * traffic, profile, kernels=3)] * count
    products = (
        (results, made, taken * taps),
        # With a stride, only some of the taps reach each position of the input.
        (sources, taken, ceil(made * taps * results / max(sources, 1))),
        (made, taken * taps, results),
    )
    for sizes, is_wanted in zip(products, passes, strict=True):
        if is_wanted:
            cost = _product(plan, profile, traffic, groups, *sizes)
            parts.append(cost._replace(seconds=cost.seconds / values["efficiency"]))
    return _in_turn(parts, basis)


def recurrent(plan: Plan, profile: GpuProfile) -> Cost:
    """One product takes the inputs of all steps. Each step then has a product and a cell."""
    chains, steps, batch, gates, width, inputs, products = sizes_of(plan)
    assert plan.dtype is not None
    itemsize, tokens = plan.dtype.itemsize, steps * batch

    def over_all_steps(depth: int) -> Cost:
        traffic = itemsize * (tokens * (gates + depth) + gates * depth)
        return _product(plan, profile, traffic, 1, tokens, gates, depth)

    # The weights stay in the cache from step to step, as far as they fit.
    uncached = max(itemsize * gates * width - profile.l2_bytes // 2, 0)
    step = _in_turn(
        [
            _product(plan, profile, uncached, 1, batch, gates, width),
            _pass_over(3 * itemsize * batch * gates, profile),
        ],
        Basis.SCALED,
    )
    parts = [step._replace(seconds=step.seconds * steps * chains)]
    parts += [over_all_steps(inputs), *[over_all_steps(width)] * (chains - 1)] * products
    parts += [over_all_steps(width)] * (chains * (products - 1))
    return _in_turn(parts, Basis.SCALED)


def _product(plan: Plan, profile: GpuProfile, traffic: int, *sizes: int) -> Cost:
    work = Work("matmul", sizes)
    product = Plan(plan.name, (), traffic=traffic, dtype=plan.dtype, engine=plan.engine, work=work)
    return matmul(product, profile)


def _pass_over(nbytes: int, profile: GpuProfile, kernels: int = 1) -> Cost:
    moving = memory_seconds(nbytes, profile)
    return overlapped(kernels * kernel_floor(profile), 0.0, moving, Basis.SCALED)


def _in_turn(parts: Iterable[Cost], basis: Basis) -> Cost:
    seconds = compute = bandwidth = 0.0
    for part in parts:
        seconds += part.seconds
        compute += part.compute * part.seconds
        bandwidth += part.bandwidth * part.seconds
    return Cost(seconds, compute / seconds, bandwidth / seconds, basis)
