"""Where gpufake differs from an oracle on purpose. Such cases count as skipped, never as agreed.

Each entry is listed in docs/validating.md, and is as narrow as its cause.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpufake.validate.cases import Case
from gpufake.validate.comparing import Difference


class KnownDifference(NamedTuple):
    reason: str
    #: Patterns as in `--ops`.
    operations: str
    applies: Callable[[Case, Difference], bool]
    #: The oracles it holds for, separated by spaces.
    oracles: str = "cupy-host cuda"


KNOWN_DIFFERENCES: list[KnownDifference] = []


def known_difference(
    reason: str, operations: str, oracles: str = "cupy-host cuda"
) -> Callable[[Callable[[Case, Difference], bool]], Callable[[Case, Difference], bool]]:
    """Decorate the test for a known difference, beside the generators of its family."""

    def add(applies: Callable[[Case, Difference], bool]) -> Callable[[Case, Difference], bool]:
        KNOWN_DIFFERENCES.append(KnownDifference(reason, operations, applies, oracles))
        return applies

    return add


@known_difference("NumPy and CuPy promote these types differently", "*", oracles="numpy")
def _promotion(case: Case, difference: Difference) -> bool:
    return difference.aspect == "dtype"
