"""Operators over lists, whose positions may be on different devices, and GradScaler's update."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gpufake.machine import values
from gpufake.machine.assumptions import assumptions_of
from gpufake.machine.runtime import current
from gpufake.rules.aten.base import NAMESPACE
from gpufake.rules.aten.foreach import count_positions
from gpufake.rules.plan import WRITE, Plan
from gpufake.rules.registry import operators
from gpufake.torch._execution import handler, run, run_as_passed
from gpufake.torch._operators import Operator, operator_named
from gpufake.torch._tensors import as_fake, known

_CPU = -1
_device_of = Tensor.get_device


def _overloads() -> set[str]:
    """Every `_foreach_*` that has a rule, and its form in place. Not all of those exist."""
    names = {name.removeprefix(NAMESPACE) for name in operators() if "::_foreach_" in name}
    parts = [name.partition(".") for name in names]
    return names | {f"{packet.rstrip('_')}_{dot}{overload}" for packet, dot, overload in parts}


@handler(*_overloads())
def over_lists(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    devices: set[int] = set()
    for each in args:
        if type(each) is list and each and isinstance(each[0], Tensor):
            devices.update(map(_device_of, each))
    if len(devices) == 1 and _CPU not in devices:
        result = run_as_passed(operator, *args, **kwargs)
    else:
        result = _one_by_one(operator, args, kwargs)
    if operator.bumps_versions:
        torch._C._increment_version(args[0])
    return result


def _one_by_one(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    results: list[Tensor] = []
    for position in range(count_positions(args)):
        row = [each[position] if isinstance(each, list) else each for each in args]
        if operator.name == "_foreach_copy_":
            Tensor.copy_(*row)
            continue
        singles = [
            [item] if isinstance(each, list) else item for item, each in zip(row, args, strict=True)
        ]
        if any(isinstance(item, Tensor) and item.is_cuda for item in row):
            results += run(operator, *singles, **kwargs) or []
        else:
            results += operator.overload(*singles, **kwargs) or []
    return None if operator.form == "in-place" else results


@handler(*(f"_foreach_{name}.Tensor" for name in ("addcmul", "addcmul_", "addcdiv", "addcdiv_")))
def with_factors_in_a_tensor(operator: Operator, /, *args: Any) -> Any:
    *lists, factors = args
    if not factors.is_cpu or factors.ndim != 1:
        raise RuntimeError(
            f"Expected scalars to be on CPU and of dimension 1, got {factors.device} and "
            f"dimension {factors.ndim} instead."
        )
    by_list = operator_named(operator.name.replace(".Tensor", ".ScalarList"))
    return over_lists(by_list, *lists, factors.tolist())


@handler("_amp_foreach_non_finite_check_and_unscale_")
def unscale(operator: Operator, grads: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> Any:
    """Unknown gradients are finite, so the flag stays as it was."""
    flag = as_fake(found_inf) if found_inf.is_cuda else None
    before = None if flag is None else values.held_values(flag)
    before = None if before is None else before.copy()
    result = run(operator, grads, found_inf, inv_scale)
    if flag is not None and before is not None:
        assumptions_of(current().runtime).stand_in(flag, before)
    return result


@handler("_amp_update_scale_")
def update_scale(
    operator: Operator, scale: Tensor, tracker: Tensor, found_inf: Tensor, *factors: float
) -> Any:
    """`found_inf` is only assumed to be zero, so steps are taken. The scale follows those steps."""
    before = [each.clone() for each in map(known, (scale, tracker)) if each is not None]
    result = run(operator, scale, tracker, found_inf, *factors)
    if len(before) == 2 and known(found_inf) is None and not current().runtime.limits.is_real:
        operator.overload(*before, torch.zeros((), dtype=torch.float32, device="cpu"), *factors)

        def store(*views: values.HostArray) -> None:
            for view, value in zip(views, before, strict=True):
                view[...] = value.item()

        runtime = current().runtime
        fakes = [as_fake(scale), as_fake(tracker)]
        plan = Plan(
            operator.qualified_name, tuple(each._layout for each in fakes), (), (WRITE,) * 2
        )
        values.update(plan, fakes, store, (), runtime.limits)
        runtime.note("estimate", "note", "GradScaler's scale assumes that no gradient overflows")
    return result
