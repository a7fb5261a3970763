"""Backed streams in front of real work."""

import threading

import numpy as np
import pytest

import gpufake.cupy as cp

pytestmark = pytest.mark.gpu

SPIN = """
extern "C" __global__ void spin(long long cycles, int* finished) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
    *finished = 1;
}
"""
# Half a second or more, at any GPU's clock rate.
CYCLES = 1_500_000_000


@pytest.fixture
def spin(cupy):
    """Keeps a real stream busy, and returns the flag that its kernel sets last."""
    kernel, finished = cupy.RawKernel(SPIN, "spin"), cupy.zeros(1, "int32")
    # Compiling, loading and allocating may each wait for the device, so they are done beforehand.
    kernel((1,), (1,), (np.int64(0), finished))
    finished.fill(0)
    cupy.cuda.Device().synchronize()

    def start(stream):
        with stream:
            kernel((1,), (1,), (np.int64(CYCLES), finished))
        return finished

    yield start
    cupy.cuda.Device().synchronize()


def test_devices_are_the_real_ones(cupy, machine):
    assert len(machine.devices) == cupy.cuda.runtime.getDeviceCount()
    for index in range(len(machine.devices)):
        ours, real = (xp.cuda.runtime.getDeviceProperties(index) for xp in (cp, cupy))
        for key in ("name", "totalGlobalMem", "major", "minor", "multiProcessorCount"):
            assert ours[key] == real[key]


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("priority", [0, -1])
def test_the_real_stream_has_the_flags_and_priority(cupy, machine, non_blocking, priority):
    stream = cp.cuda.Stream(non_blocking=non_blocking, priority=priority)
    real = cupy.cuda.Stream.from_external(stream)
    assert (real.is_non_blocking, real.priority) == (non_blocking, priority)


def test_queries_and_waits_see_real_work(cupy, machine, spin, needs_real_values):
    real = cupy.cuda.Stream(non_blocking=True)
    stream, event = machine.adopt(real), cp.cuda.Event(block=True)
    spin(real)
    event.record(stream)
    before = (stream.done, event.done)
    stream.synchronize()
    assert (stream.done, event.done, real.done) == (True, True, True)
    needs_real_values()
    assert before == (False, False)


def test_waiting_for_an_event_orders_real_work(cupy, machine, spin, needs_real_values):
    producer, consumer = cupy.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    finished = spin(producer)
    consumer.wait_event(machine.adopt(producer.record()))
    was_done = consumer.done
    with cupy.cuda.Stream.from_external(consumer):
        seen = finished.get().tolist()
    needs_real_values()
    assert (was_done, seen) == (False, [1])


def test_elapsed_time_is_the_real_one(cupy, machine, spin):
    real_start, real_end = cupy.cuda.Event(), cupy.cuda.Event()
    start, end = machine.adopt(real_start), machine.adopt(real_end)
    start.record()
    spin(cupy.cuda.Stream.null)
    end.record()
    end.synchronize()
    expected = cupy.cuda.get_elapsed_time(real_start, real_end)
    assert cp.cuda.get_elapsed_time(start, end) == pytest.approx(expected)


def test_unfinished_events_have_no_elapsed_time(cupy, machine, spin, needs_real_values):
    start = cp.cuda.Stream.null.record()
    spin(cupy.cuda.Stream.null)
    end = cp.cuda.Stream.null.record()
    needs_real_values()
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError, match="cudaErrorNotReady"):
        cp.cuda.get_elapsed_time(start, end)


def test_a_callback_waits_for_real_work(cupy, machine, spin, needs_real_values):
    real, called = cupy.cuda.Stream(non_blocking=True), threading.Event()
    stream = machine.adopt(real)
    spin(real)
    stream.launch_host_func(threading.Event.set, called)
    was_called_at_once = called.is_set()
    stream.synchronize()
    assert called.is_set()
    needs_real_values()
    assert not was_called_at_once
