"""The dense routines of cuSOLVER and cuBLAS.

A routine works on `count` matrices of `m` by `n`. `k` counts right-hand sides, or the vectors that
a decomposition is asked for.
"""

from __future__ import annotations

from math import prod

from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import READ, UPDATE, WRITE, Plan
from gpufake.rules.registry import register
from gpufake.rules.solvers import solver_effort
from gpufake.symbolic.sizes import Size

_MODES = {"r": READ, "w": WRITE, "u": UPDATE}


@register("cupy.linalg.routine")
def routine(name: str, modes: str, k: Size, matrices: TensorMeta, *others: TensorMeta) -> Plan:
    """`modes` has a letter for each operand: r to read, w to write, u to update."""
    *batch, m, n = matrices.shape
    dtype = matrices.dtype
    effort = solver_effort([(name, m, n, k)], prod(batch), dtype)
    return Plan(
        name,
        (matrices, *others),
        (),
        tuple(_MODES[letter] for letter in modes),
        flops=effort.flops,
        traffic=effort.traffic,
        work=effort.work,
        dtype=dtype,
    )
