"""Kernels over the dense parts of sparse tensors. Values may decide sizes, so callers do."""

from __future__ import annotations

from typing import NamedTuple

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.plan import Plan, Work
from gpufake.rules.registry import register


class Needs(NamedTuple):
    """The fields of a plan that its operands do not give."""

    flops: int = 0
    traffic: int | None = None
    work: Work | None = None
    scratch: tuple[int, ...] = ()
    workspace: tuple[int, ...] = ()


@register("aten.sparse")
def sparse(
    name: str,
    given: tuple[TensorMeta, ...],
    modes: tuple[int, ...],
    outputs: tuple[TensorMeta, ...],
    needs: Needs,
) -> Plan:
    """Its result is its last operand, whose type is that of the arithmetic."""
    result = (*given, *outputs)[-1]
    return Plan(
        name,
        given,
        outputs,
        modes,
        dtype=opmath_type(result.dtype),
        is_empty=all(each.is_empty for each in outputs or (result,)),
        **needs._asdict(),
    )
