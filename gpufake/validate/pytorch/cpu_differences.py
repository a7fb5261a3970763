"""Where CUDA differs from the CPU, and gpufake follows CUDA. None applies against `torch-cuda`.

Such cases count as skipped, never as agreed. Each is listed in docs/validating-pytorch.md.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpufake.validate.cases import Case
from gpufake.validate.comparing import Difference
from gpufake.validate.observing import Observation
from gpufake.validate.operations import name_matches
from gpufake.validate.pytorch.catalogue import family_of


class CpuDifference(NamedTuple):
    reason: str
    #: Patterns as in `--ops`.
    operations: str
    #: Takes the difference and gpufake's observation.
    applies: Callable[[Difference, Observation], bool]


CPU_DIFFERENCES = [
    CpuDifference(
        "An index out of range raises on the CPU, and fails an assertion later on a GPU",
        "*",
        lambda difference, ours: difference.aspect == "exception" and "asserts" in ours,
    ),
]


def reason_for(case: Case, difference: Difference, ours: Observation) -> str | None:
    family = family_of(case.operation)
    for known in CPU_DIFFERENCES:
        if name_matches(case.operation, family, known.operations) and known.applies(
            difference, ours
        ):
            return known.reason
    return None
