"""Operators that turn values into positions. Where the values are unknown, positions are drawn."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gpufake.machine import reads
from gpufake.torch._execution import handler, run
from gpufake.torch._handlers import _sizes
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import as_fake, certain


def _drawn(indices: Tensor, source: Tensor, dim: Any, ranks: bool, is_ascending: bool) -> None:
    """With `ranks`, the result has several positions along the axis, best first."""
    is_flat = dim is None or not source.ndim
    choices = source.numel() if is_flat else source.shape[dim]
    _sizes.promise_below(indices, choices)
    if source.is_cuda:
        axis = dim if ranks and not is_flat else None
        reads.draw(as_fake(indices), as_fake(source), choices, axis, is_ascending=is_ascending)


@handler("argmax", "argmin", "argmax.out", "argmin.out")
def position_of_extreme(operator: Operator, tensor: Tensor, *args: Any, **out: Any) -> Any:
    found = run(operator, tensor, *args, **out)
    _drawn(found, tensor, args[0] if args else None, False, "min" in operator.name)
    return found


@handler(
    *("max.dim", "max.dim_max", "min.dim", "min.dim_min", "mode", "mode.values"),
    *("median.dim_values", "nanmedian.dim_values", "kthvalue.values"),
    *("median.dim", "nanmedian.dim", "kthvalue"),
)
def value_and_position(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    found, given = run(operator, *args, **kwargs), operator.bind(args, kwargs)
    _drawn(found[1], given["self"], given["dim"], False, operator.name.startswith("min"))
    return found


@handler("topk", "topk.values", "sort.stable", "sort.values_stable")
def ranking(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    found, given = run(operator, *args, **kwargs), operator.bind(args, kwargs)
    is_descending = given["largest"] if "largest" in given else given["descending"]
    _drawn(found[1], given["self"], given["dim"], True, not is_descending)
    return found


@handler("multinomial", "multinomial.out")
def multinomial(operator: Operator, weights: Tensor, *args: Any, **kwargs: Any) -> Any:
    drawn = run(operator, weights, *args, **kwargs)
    if (values := certain(weights)) is not None and not (
        values.isfinite().all() and (values >= 0).all() and values.sum(-1).all()
    ):
        _sizes.note_failed_assertion(
            "multinomial needs finite weights, none negative, not all zero"
        )
    as_fake(weights)._storage.draw = None  # Each call draws anew.
    _drawn(drawn, weights, -1, True, False)
    return drawn
