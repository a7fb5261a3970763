import pytest

import gpufake
import gpufake.cupy as cp

ELEMENTS = 10**9
#: One read and one write of float32, at the H100's data-sheet 3.35 TB/s.
SECONDS = 8 * ELEMENTS / 3.35e12


def predicted(program):
    with gpufake.Machine("h100") as machine:
        program(cp.empty(ELEMENTS, "float32"))
    return machine.report().to_dict()["predicted_seconds"] / SECONDS


def on(stream, array):
    with stream:
        cp.negative(array)
    return stream


@pytest.mark.parametrize(
    ("program", "passes"),
    [
        (lambda a: -a, 1),
        (lambda a: (-a, -a), 2),
        (lambda a: (on(cp.cuda.Stream(), a), on(cp.cuda.Stream(), a)), 1),
        (lambda a: (on(cp.cuda.Stream(), a), -a, on(cp.cuda.Stream(), a)), 3),
        (lambda a: (on(cp.cuda.Stream(non_blocking=True), a), -a), 1),
        (lambda a: (on(cp.cuda.Stream(non_blocking=True), a).synchronize(), -a), 2),
    ],
)
def test_streams_order_or_overlap(program, passes):
    assert predicted(program) == pytest.approx(passes, rel=0.02)


def test_events_order_streams_and_measure_time():
    def program(array):
        first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
        start = first.record()
        second.wait_event(on(first, array).record())
        end = on(second, array).record()
        end.synchronize()
        assert cp.cuda.get_elapsed_time(start, end) == pytest.approx(2000 * SECONDS, rel=0.02)

    assert predicted(program) == pytest.approx(2, rel=0.02)
