import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.analysis.clock.ranges import spread_of
from gpufake.analysis.times import Basis


def width(*parts):
    low, high = spread_of(parts)
    assert low < 1 < high
    return high - low


def test_the_less_a_time_rests_on_the_wider_its_range():
    widths = [
        width(("matmul", each, 1.0)) for each in (Basis.MEASURED, Basis.SCALED, Basis.UNKNOWN)
    ]
    assert widths[0] < widths[1] < widths[2]


def test_repeating_one_model_does_not_narrow_the_range_but_mixing_models_does():
    product, attention = ("matmul", Basis.SCALED, 1.0), ("flash attention", Basis.MEASURED, 1.0)
    assert width(*[product] * 100) == pytest.approx(width(product))
    assert width(product, attention) < min(width(product), width(attention))


def test_a_run_that_the_host_bounds_has_the_wider_range():
    def relative(size):
        with gpufake.Machine() as machine:
            a = cp.empty(size, "float32")
            for _ in range(50):
                a += 1
        report = machine.report().to_dict()
        low, high = report["time"]["range_seconds"]
        assert low < report["predicted_seconds"] < high
        return (high - low) / report["predicted_seconds"]

    assert relative(8) > 1.5 * relative(10**9)
