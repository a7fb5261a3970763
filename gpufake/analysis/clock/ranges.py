"""The range in which four real times out of five lie, from the errors of a run's parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import hypot
from typing import Final

from gpufake.analysis.cost import family_of
from gpufake.analysis.cost.matmul import has_tensor_cores
from gpufake.analysis.times import Basis, Spread
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan

# The 10th and the 90th percentile of real over predicted time, on held-out rows, as the scripts in
# benchmarks/times/ print them: for a GPU that was fitted, and for one that was left out.
_POINTWISE: Final = Spread(0.99, 1.08), Spread(0.96, 1.2)
_SOFTMAX: Final = Spread(0.96, 1.25), Spread(0.89, 1.37)
_ATTENTION: Final = Spread(0.8, 1.32), Spread(0.69, 1.36)
#: These kernels were timed only within whole vision models, so they have those models' errors.
_IN_MODELS: Final = Spread(0.85, 1.1), Spread(0.85, 1.15)
_BY_FAMILY: Final = {
    "matmul": (Spread(0.91, 1.12), Spread(0.89, 1.31)),
    **dict.fromkeys(("pointwise", "reduction", "tensor lists"), _POINTWISE),
    **dict.fromkeys(("softmax", "outer softmax"), _SOFTMAX),
    "layer norm": (Spread(0.98, 1.3), Spread(0.93, 1.32)),
    "convolution": (Spread(0.77, 1.46), Spread(0.74, 1.75)),
    **dict.fromkeys(("flash attention", "cudnn attention", "efficient attention"), _ATTENTION),
    "collective": (Spread(0.87, 1.17), Spread(0.82, 1.55)),
    **dict.fromkeys(("batch norm", "pooling", "triton"), _IN_MODELS),
}
#: Of the programs that the host bounds, each predicted without the timings of its own source.
HOST: Final = Spread(0.65, 1.5)
#: What kernels that are timed alone do not show: cold caches, gaps between them, and heat.
_IN_A_PROGRAM: Final = Spread(0.92, 1.12)
#: Assumptions, for the models that have no timings and for work that is not known.
_UNTIMED: Final = Spread(0.7, 1.6)
_UNKNOWN: Final = Spread(0.5, 10.0)


def model_of(plan: Plan, profile: GpuProfile) -> str:
    """The family whose errors a launch has. Tensor cores do a convolution as products."""
    family = family_of(plan)
    if family == "convolution" and plan.dtype and has_tensor_cores(plan.dtype.name, profile):
        return "matmul"
    return family


def spread_of(parts: Iterable[tuple[str, Basis, float]]) -> Spread:
    """Of seconds by family and basis. One model errs one way, and different ones independently."""
    seconds_by_model: defaultdict[Spread, float] = defaultdict(float)
    for family, basis, seconds in parts:
        spreads = _BY_FAMILY.get(family, (_UNTIMED, _UNTIMED))
        own = _UNKNOWN if basis is Basis.UNKNOWN else spreads[basis is Basis.SCALED]
        seconds_by_model[own] += seconds
    if not (total := sum(seconds_by_model.values())):
        return Spread()
    shares = [(each, seconds / total) for each, seconds in seconds_by_model.items()]
    shares.append((_IN_A_PROGRAM, 1.0))
    return Spread(
        1 - hypot(*(share * (1 - each.low) for each, share in shares)),
        1 + hypot(*(share * (each.high - 1) for each, share in shares)),
    )
