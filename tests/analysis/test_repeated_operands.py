"""An array that is passed to a kernel twice is read once."""

import pytest
from support.costs import plans_of

from gpufake import Machine
from gpufake import cupy as cp
from gpufake.analysis.cost.prediction import traffic_of

CALLS = {
    "product": (lambda x, y: x * x, 2),
    "two arrays": (lambda x, y: x * y, 3),
    "an equal view": (lambda x, y: x * x[:], 2),
    "the transpose": (lambda x, y: x * x.T, 3),
    "in place": (lambda x, y: cp.multiply(x, x, out=x), 2),
    "into an operand": (lambda x, y: cp.multiply(x, y, out=x), 3),
    "a product and then a sum": (lambda x, y: cp.dot(x.ravel(), x.ravel()), 3),
    "a join": (lambda x, y: cp.concatenate([x, x]), 4),
}


@pytest.mark.parametrize(("call", "passes"), CALLS.values(), ids=CALLS)
def test_traffic(call, passes):
    with Machine("h100"):
        x, y = cp.ones((2, 4096, 4096), "f")
        for _ in range(3):  # Later calls take the compiled path.
            traffic = sum(map(traffic_of, plans_of(lambda: call(x, y))))
            assert traffic / x.nbytes == pytest.approx(passes, abs=0.01)
