"""Where gpufake differs from an oracle on purpose. Such cases count as skipped, never as agreed.

Each entry is listed in docs/reference/validate.md, and is as narrow as its cause.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpufake.meta.dtypes import BFLOAT16
from gpufake.validate.cases import Case
from gpufake.validate.comparing import Difference


class KnownDifference(NamedTuple):
    reason: str
    #: Patterns as in `--ops`.
    operations: str
    applies: Callable[[Case, Difference], bool]
    #: The oracles it holds for, separated by spaces.
    oracles: str = "cupy-host cuda"

    def holds_for(self, oracle: str) -> bool:
        """`cupy-nvrtc` is `cupy-host` in all but its compiler."""
        if oracle == "cupy-nvrtc" and self.applies is not _not_compiled:
            oracle = "cupy-host"
        return oracle in self.oracles.split()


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


@known_difference("NVRTC refuses the kernel, and this oracle compiles nothing", "*", "cupy-host")
def _not_compiled(case: Case, difference: Difference) -> bool:
    return difference.aspect == "exception" and difference.actual.startswith("CompileException")


@known_difference("Before 0.7, ml_dtypes promoted bfloat16 with fewer types", "*", "cuda")
def _older_ml_dtypes(case: Case, difference: Difference) -> bool:
    """gpufake follows the installed release, and a corpus may have been recorded with another."""
    if not str(difference.expected).startswith("DTypePromotionError"):
        return False
    types = {array.dtype for array in case.inputs()}
    if "bfloat16" not in types:
        return False
    try:
        np.promote_types(BFLOAT16.numpy, np.float16)
    except TypeError:
        return False
    return not types <= {"bfloat16", "bool", "int8", "uint8", "float32", "float64"}


@known_difference(
    "Older ml_dtypes promoted bfloat16 and a Python float to float32", "trapezoid,trapz", "cuda"
)
def _older_python_floats(case: Case, difference: Difference) -> bool:
    is_kept = np.result_type(BFLOAT16.numpy, 1.0) == BFLOAT16.numpy
    return is_kept and difference[:4] == ("dtype", "result", "float32", "bfloat16")


@known_difference("Older ml_dtypes cast complex to bfloat16 as `same_kind`", "pointwise", "cuda")
def _older_complex_casts(case: Case, difference: Difference) -> bool:
    refusal = r"TypeError .*from dtype\('complex\d+'\) to dtype\(bfloat16\).*'same_kind'"
    is_refused = not np.can_cast(complex, BFLOAT16.numpy, "same_kind")
    return is_refused and re.match(refusal, str(difference.actual)) is not None
