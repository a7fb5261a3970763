"""cuDNN's recurrent networks, as the matrix products that they come down to."""

from __future__ import annotations

from gpufake.analysis.cost.matmul import matmul
from gpufake.analysis.cost.prediction import Cost, sizes_of
from gpufake.analysis.cost.terms import in_turn, pass_over
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan, Work


def recurrent(plan: Plan, profile: GpuProfile) -> Cost:
    """One product takes the inputs of all steps. Each step then has a product and a cell."""
    chains, steps, batch, gates, width, inputs, products = sizes_of(plan)
    assert plan.dtype is not None
    itemsize, tokens = plan.dtype.itemsize, steps * batch

    def over_all_steps(depth: int) -> Cost:
        traffic = itemsize * (tokens * (gates + depth) + gates * depth)
        return _product(plan, profile, traffic, 1, tokens, gates, depth)

    # The weights stay in the cache from step to step, as far as they fit.
    uncached = max(itemsize * gates * width - profile.l2_bytes // 2, 0)
    step = in_turn(
        [
            _product(plan, profile, uncached, 1, batch, gates, width),
            pass_over(3 * itemsize * batch * gates, profile),
        ],
        Basis.SCALED,
    )
    parts = [step._replace(seconds=step.seconds * steps * chains)]
    parts += [over_all_steps(inputs), *[over_all_steps(width)] * (chains - 1)] * products
    parts += [over_all_steps(width)] * (chains * (products - 1))
    return in_turn(parts, Basis.SCALED)


def _product(plan: Plan, profile: GpuProfile, traffic: int, *sizes: int) -> Cost:
    work = Work("matmul", sizes)
    product = Plan(plan.name, (), traffic=traffic, dtype=plan.dtype, engine=plan.engine, work=work)
    return matmul(product, profile)
