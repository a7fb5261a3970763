"""PyTorch's own checks of values. Known values are checked, and unknown ones pass."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpufake.machine.dispatcher import infer
from gpufake.machine.storage_bytes import hold
from gpufake.torch._execution import handler
from gpufake.torch._handlers import _sizes
from gpufake.torch._handlers.transfers import download
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import as_fake, certain, known, meta_of

#: These check with `allclose` that the loss does not depend on the phases of complex vectors.
_CHECKING_PHASES = frozenset({"LinalgEigBackward0", "LinalgEighBackward0", "LinalgSvdBackward0"})


class _Expected(threading.local):
    answers: Iterator[bool] = iter(())


_expected = _Expected()


@contextmanager
def expecting(answers: Iterable[bool]) -> Iterator[None]:
    """For a composite that validates with `torch.equal`: the answers that pass, in order."""
    outer, _expected.answers = _expected.answers, iter(answers)
    try:
        yield
    finally:
        _expected.answers = outer


def read_verdict(verdict: Tensor) -> bool:
    """`bool(verdict)`, except that PyTorch's own checks pass where it is unknown."""
    node = torch._C._current_autograd_node()
    is_of_phases = node is not None and node.name() in _CHECKING_PHASES
    answer = True if is_of_phases else next(_expected.answers, None)
    if answer is None or known(verdict) is not None:
        return bool(verdict)
    download(verdict, "Tensor.item")
    return answer


@handler("_assert_async", "_assert_async.msg")
def assert_async(operator: Operator, condition: Tensor, message: str = "") -> None:
    if condition.numel() != 1:
        amount = "more than one value" if condition.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    _sizes.carry_out(infer("aten.check", operator.qualified_name, meta_of(condition)), [condition])
    if (value := certain(condition)) is not None and not value:
        _sizes.note_failed_assertion(message or "torch._assert_async got a false value")


@handler("_is_all_true")
def is_all_true(operator: Operator, conditions: Tensor) -> Tensor:
    """PyTorch uses this only to validate, as distributions do with their arguments."""
    if conditions.dtype is not torch.bool:
        raise RuntimeError(f"_is_all_true needs a bool tensor, but got {conditions.dtype}")
    verdict = conditions.all()
    if certain(verdict) is None:
        storage = as_fake(verdict)._storage
        hold(storage, np.ones(storage.nbytes, np.uint8))
    return verdict


@handler("_linalg_check_errors")
def check_linalg_errors(operator: Operator, info: Tensor, api_name: str, **kwargs: Any) -> None:
    _sizes.wait_for_summary(api_name.removeprefix("torch."), info)
    if (codes := known(info)) is not None:
        operator.overload(codes, api_name, **kwargs)


@handler("_validate_compressed_sparse_indices")
def check_sparse_indices(
    operator: Operator, is_by_rows: bool, compressed: Tensor, plain: Tensor, *sizes: int
) -> None:
    _sizes.carry_out(infer("aten.check", operator.qualified_name, meta_of(plain)), [plain])
    indices = known(compressed), known(plain)
    if all(each is not None for each in indices):
        try:
            operator.overload(is_by_rows, *indices, *sizes)
        except RuntimeError as error:
            _sizes.note_failed_assertion(error)
