"""The work of operators that have no rule, where it is far more than one pass over the operands."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from gpufake.meta.dtypes import FLOAT32
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Result, wrap_axis
from gpufake.rules.aten.lines import scan_work, selection_effort, sort_effort
from gpufake.rules.plan import UNKNOWN_WORK, Effort, Engine

_Arguments = dict[str, Any]

#: Words in the names of the other operators that multiply matrices, or iterate.
_HEAVY = re.compile(r"conv(?!ert)|attention|_mm|matmul|_linear$|[cp]dist")


def with_work(name: str, arguments: _Arguments, result: Result) -> Result:
    """`result` counts one operation for each element of the largest operand."""
    name = name.partition(".")[0]
    if name in _OTHERS:
        return _OTHERS[name](arguments, result)
    return result._replace(work=UNKNOWN_WORK) if _HEAVY.search(name) else result


def _taking(effort: Effort, result: Result) -> Result:
    return result._replace(flops=effort.flops, traffic=effort.traffic, work=effort.work)


def _first(result: Result) -> TensorMeta:
    first: TensorMeta = result.outputs[0]
    return first


def _scan(arguments: _Arguments, result: Result) -> Result:
    tensor = arguments["self"]
    return result._replace(work=scan_work(tensor, wrap_axis(arguments["dim"], tensor.ndim)))


def _along_lines(effort: Callable[[TensorMeta, int], Effort]) -> Callable[..., Result]:
    def describe(arguments: _Arguments, result: Result) -> Result:
        tensor = arguments["self"]
        length = (
            tensor.shape[arguments["dim"]] if tensor.ndim and "dim" in arguments else tensor.size
        )
        return _taking(effort(tensor, length), result._replace(dtype=FLOAT32))

    return describe


def _product(left: str, terms: int = 1) -> Callable[..., Result]:
    """Each element of the `left` operand meets each column of the result."""

    def describe(arguments: _Arguments, result: Result) -> Result:
        first = arguments[left]
        packed = 2 if first.dtype.name == "float4_e2m1fn_x2" else 1  # Numbers in an element.
        flops = 2 * terms * packed * first.size * _first(result).shape[-1]
        engine = Engine.MATMUL if terms == 1 else Engine.KERNEL
        return result._replace(flops=flops, dtype=first.dtype, engine=engine)

    return describe


def _search(arguments: _Arguments, result: Result) -> Result:
    table = arguments.get("sorted_sequence") or arguments["boundaries"]
    halvings = table.shape[-1].bit_length() if table.ndim else 1
    # Each halving is a load, a comparison and the arithmetic of two 64-bit bounds.
    return result._replace(flops=32 * halvings * _first(result).size, dtype=FLOAT32)


_OTHERS: dict[str, Callable[[_Arguments, Result], Result]] = {
    **dict.fromkeys(("cumsum", "cumprod"), _scan),
    **dict.fromkeys(("median", "nanmedian", "kthvalue"), _along_lines(selection_effort)),
    **dict.fromkeys(("searchsorted", "bucketize"), _search),
    **dict.fromkeys(("addbmm", "addbmm_"), _product("batch1")),
    **dict.fromkeys(("_scaled_mm", "_scaled_mm_v2", "_weight_int8pack_mm"), _product("self")),
    "mode": _along_lines(sort_effort),
    "_cdist_forward": _product("x1", terms=2),
}
