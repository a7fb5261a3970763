"""Races that gpufake reports corrupt data under real CuPy, and their fixed twins do not."""

import numpy as np
import pytest
from support.pairs import races_of

import gpufake.cupy
from gpufake_kernels.delay import LONG_DELAY, Delay

pytestmark = pytest.mark.gpu

N = 4096


def read_too_soon(cp, streams, delay, fixed):
    producer, consumer = streams
    data, result = cp.zeros(N, "int32"), cp.zeros(N, "int32")
    cp.cuda.Device().synchronize()
    with producer:
        delay()
        data.fill(1)
    if fixed:
        consumer.wait_event(producer.record())
    with consumer:
        cp.positive(data, out=result)
    cp.cuda.Device().synchronize()
    return result.get()


def reuse_too_soon(cp, streams, delay, fixed):
    owner, borrower = streams
    with owner:
        data, result = cp.ones(N, "int32"), cp.zeros(N, "int32")
    cp.cuda.Device().synchronize()
    with borrower:
        delay()
        cp.positive(data, out=result)
    del data
    if fixed:
        owner.wait_event(borrower.record())
    with owner:
        cp.zeros(N, "int32")
    cp.cuda.Device().synchronize()
    return result.get()


def run(program, cp, fixed):
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(2)]
    delay = Delay(cp)
    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
        # Loading a kernel or growing the pool may wait for the device, which would hide the race.
        program(cp, streams, lambda: delay(0), True)
        return program(cp, streams, lambda: delay(LONG_DELAY), fixed)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    ("program", "kind"), [(read_too_soon, "race"), (reuse_too_soon, "reuse-race")]
)
def test_data_is_corrupt_where_a_race_is_reported(cupy, needs_real_values, program, kind, fixed):
    verdicts = [(each.kind, each.severity) for each in races_of(run, program, gpufake.cupy, fixed)]
    assert verdicts == ([] if fixed else [(kind, "error")])
    result = run(program, cupy, fixed)
    needs_real_values()
    np.testing.assert_array_equal(result, np.full(N, 1 if fixed else 0))
