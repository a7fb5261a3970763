"""Decides whether gpufake's `cuda` device agrees with PyTorch on one case."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gpufake.validate.cases import Case
from gpufake.validate.comparing import Difference, differences
from gpufake.validate.judging import Verdict
from gpufake.validate.observing import Observation
from gpufake.validate.pytorch.catalogue import HOST, family_of
from gpufake.validate.pytorch.cpu_differences import reason_for
from gpufake.validate.pytorch.oracle import OURS

#: Their results are laid out by code that the CPU and CUDA share.
_FAMILIES_WITH_SHARED_STRIDES = frozenset({"pointwise", "reduction", "creation", "joining"})
_BYTES_TOLERATED = 1 << 20
_SHARE_TOLERATED = 0.02
_ADDED_AFTER_2_11 = frozenset({"torch._foreach_clone"})
_DIFFERENTIABLE_AFTER_2_11 = frozenset({"torch.nextafter", "Tensor.nextafter_"})


def judge(oracle: str, case: Case, truth: Observation) -> Verdict:
    ours = truth[OURS]
    if ours.get("crashed"):
        cause = ours["skipped"].removeprefix("the oracle ")
        return Verdict(difference=Difference("crash", "", "none", f"a process that {cause}"))
    if reason := truth.get("skipped") or ours.get("skipped"):
        return Verdict(skipped=reason)
    if truth.get("inputs") != ours.get("inputs"):
        return Verdict(skipped="OpInfo made another sample here than it did for the oracle")
    is_absent = [side.get("raises") == "AttributeError" for side in (truth, ours)]
    if case.operation in _ADDED_AFTER_2_11 and any(is_absent):
        return Verdict(skipped=f"PyTorch 2.11 has no {case.operation}")
    if _lacked_derivative(case, truth) and "result" in ours:
        return Verdict(skipped=f"PyTorch 2.11 has no derivative of {case.operation}")
    if oracle == HOST:
        return Verdict(difference=next(filter(matters, differences(truth, ours)), None))
    if oracle == "torch-cuda":
        return Verdict(difference=next(differences(truth, ours), None))
    # Every difference needs a reason, or a known one could hide another behind it.
    reason = None
    for difference in _differences_from_cpu(case, truth, ours):
        if (reason := reason_for(case, difference, ours)) is None:
            return Verdict(difference=difference)
    return Verdict(skipped=reason)


def matters(difference: Difference, share: float = _SHARE_TOLERATED) -> bool:
    """Buffers of a few kilobytes depend on occupancy, which the null runtime cannot know."""
    if "bytes" not in difference.aspect:
        return True
    gap = abs(difference.expected - difference.actual)
    return bool(gap > max(_BYTES_TOLERATED, share * difference.expected))


def _lacked_derivative(case: Case, truth: Observation) -> bool:
    """Autograd is the installed PyTorch's, which may be newer than a corpus."""
    return (
        case.operation in _DIFFERENTIABLE_AFTER_2_11
        and case.call.target == "backward"
        and truth.get("raises") == "NotImplementedError"
    )


def _differences_from_cpu(
    case: Case, truth: Observation, ours: Observation
) -> Iterator[Difference]:
    if "raises" in truth and "raises" in ours:
        return
    if "result" in truth:
        has_strides = family_of(case.operation) in _FAMILIES_WITH_SHARED_STRIDES
        truth = {"result": _comparable(truth["result"], has_strides)}
    yield from differences(truth, ours)


def _comparable(described: Any, has_strides: bool) -> Any:
    if isinstance(described, list):
        return [_comparable(item, has_strides) for item in described]
    has_strides = has_strides and 0 not in described.get("shape", ())
    ignored = ("device",) if has_strides else ("device", "strides", "offset")
    return {aspect: value for aspect, value in described.items() if aspect not in ignored}
