"""Checks integer conditions on many rows of candidate sizes, with a small stack machine.

A program is an (n, 2) array of opcodes and their arguments, in postfix order. Division rounds down,
as in Python.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gpufake_kernels.on_demand import Routine

CONSTANT: Final = 0
COLUMN: Final = 1
IS_ZERO: Final = 2
NON_NEGATIVE: Final = 3
#: Pops a value, and fails the row if it is zero.
REQUIRE: Final = 4
ADD: Final = 5
MULTIPLY: Final = 6
FLOOR_DIVIDE: Final = 7
MODULO: Final = 8
MINIMUM: Final = 9
MAXIMUM: Final = 10

FAILS: Final = 0
HOLDS: Final = 1
#: A value reached LIMIT, so the caller must decide the row with larger integers.
OVERFLOWED: Final = 2

#: Values stay below this in size, so that the sum of two cannot wrap.
LIMIT: Final = 1 << 62

# Some tens of milliseconds of Python, against the better part of a second to load numba.
_STEPS_BEFORE_LOADING: Final = 200_000


def check_rows(
    program: NDArray[np.int64], rows: NDArray[np.int64], *, compiled: bool | None = None
) -> NDArray[np.int8]:
    """A verdict for each row. Small batches run uncompiled; `compiled` forces one form."""
    verdicts = np.empty(len(rows), np.int8)
    if compiled is None:
        compiled = _CHECK.is_loaded or len(program) * len(rows) > _STEPS_BEFORE_LOADING
    if compiled:
        _CHECK.compiled(program, rows, np.empty(len(program) + 1, np.int64), verdicts)
    else:
        _CHECK.uncompiled(program.tolist(), rows.tolist(), [0] * (len(program) + 1), verdicts)
    return verdicts


def _check(program: Any, rows: Any, stack: Any, verdicts: Any) -> None:
    for number in range(len(rows)):
        verdict, top = HOLDS, 0
        for step in range(len(program)):
            opcode, argument = program[step][0], program[step][1]
            if opcode <= COLUMN:
                top += 1
                value = argument if opcode == CONSTANT else rows[number][argument]
            elif opcode == REQUIRE:
                top -= 1
                if stack[top + 1] != 0:
                    continue
                verdict = FAILS
                break
            elif opcode <= NON_NEGATIVE:
                value = int(stack[top] == 0 if opcode == IS_ZERO else stack[top] >= 0)
            else:
                top -= 1
                left, right = stack[top], stack[top + 1]
                if opcode == ADD:
                    value = left + right
                elif opcode == MULTIPLY:
                    value = left * right if abs(float(left) * float(right)) < LIMIT else LIMIT
                elif opcode >= MINIMUM:
                    value = min(left, right) if opcode == MINIMUM else max(left, right)
                elif right == 0:
                    verdict = FAILS
                    break
                else:
                    value = left // right if opcode == FLOOR_DIVIDE else left % right
            if not -LIMIT < value < LIMIT:
                verdict = OVERFLOWED
                break
            stack[top] = value
        verdicts[number] = verdict


_CHECK = Routine(_check)
