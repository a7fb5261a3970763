"""`and` and `or`, whose result one known operand can settle.

A generation loop stops on `reached_the_limit | saw_the_last_token`. The first is known and the
second is not, so without this the loop would never end.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpufake.machine import values
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import hold
from gpufake.torch._execution import handler, run
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import as_fake


@handler("bitwise_and.Tensor", "bitwise_and_.Tensor", "logical_and", "logical_and_")
def conjunction(operator: Operator, *operands: Any) -> Tensor:
    is_settled = any(known is not None and not known.any() for known in map(_known, operands))
    result: Tensor = run(operator, *operands)
    return _settle(result, 0) if is_settled else result


@handler("bitwise_or.Tensor", "bitwise_or_.Tensor", "logical_or", "logical_or_")
def disjunction(operator: Operator, *operands: Any) -> Tensor:
    is_settled = any(known is not None and known.all() for known in map(_known, operands))
    result: Tensor = run(operator, *operands)
    return _settle(result, 1) if is_settled and result.dtype is torch.bool else result


def _known(operand: Any) -> values.HostArray | None:
    """Only small ones are looked at, so that large masks stay uncomputed."""
    is_on_device = isinstance(operand, Tensor) and operand.is_cuda
    is_on_device = is_on_device and operand.nbytes <= current().runtime.limits.storage_bytes
    return values.certain_values(as_fake(operand)) if is_on_device else None


def _settle(result: Tensor, byte: int) -> Tensor:
    storage = as_fake(result)._storage
    is_whole = result.nbytes and result.nbytes == storage.nbytes
    if (
        is_whole
        and _known(result) is None
        and values.may_be_known(storage, current().runtime.limits)
    ):
        hold(storage, np.full(result.nbytes, byte, np.uint8))
    return result
