"""Backed machines, judged by the calls that they make on the null device."""

import os
import subprocess
import sys
import weakref

import pytest
from support.oracle import null_device

import gpufake
import gpufake.cupy as cp
from gpufake.machine.events import Record, Synchronize, Wait
from gpufake.machine.profiles import load_profile


@pytest.fixture
def cupy():
    return null_device()[0]


@pytest.fixture
def device():
    device = null_device()[1]
    yield device
    device.busy.clear()


@pytest.fixture
def machine(device):
    with gpufake.Machine(backing="cuda") as machine:
        yield machine


@pytest.fixture
def orderings(machine):
    """Gives the kinds of the model's ordering entries so far."""

    class Kinds(list):
        def consume(self, entries):
            self.extend(type(each) for each in entries if type(each) in (Record, Wait, Synchronize))

    kinds = Kinds()
    machine._runtime.log.consumers.append(kinds)
    return lambda: machine._runtime.log.flush() or list(kinds)


def warnings_of(machine):
    return [finding.message for finding in machine.report().findings if finding.kind == "backing"]


def every_call(xp):
    runtime = xp.cuda.runtime
    first, second = xp.cuda.Stream(non_blocking=True, priority=-2), xp.cuda.Stream()
    start, end = xp.cuda.Event(block=True), xp.cuda.Event()
    untimed = xp.cuda.Event(disable_timing=True, interprocess=True)
    with first:
        start.record()
    second.wait_event(start)
    second.record(end).synchronize()
    answers = [first.done, end.done, xp.cuda.get_elapsed_time(start, end)]
    second.synchronize()
    with xp.cuda.Device(1):
        remote, remote_event = xp.cuda.Stream(priority=-1), xp.cuda.Event()
        remote.wait_event(untimed)
        remote_event.record()
        xp.cuda.Stream.ptds.wait_event(remote_event)
        xp.cuda.Stream.null.synchronize()
    xp.cuda.Device(1).synchronize()
    raw, raw_event = runtime.streamCreateWithFlags(1), runtime.eventCreateWithFlags(3)
    runtime.eventRecord(raw_event, raw)
    answers += [runtime.streamQuery(raw), runtime.eventQuery(raw_event)]
    runtime.streamDestroy(raw)
    runtime.eventDestroy(raw_event)
    return answers


def transcript(device, xp):
    """The calls of `every_call`, with handles counted from the first that it makes."""
    origin = device.new_handle()
    with device.recording() as calls:
        answers = every_call(xp)

    def relative(word):
        return int(word) - origin if word.isdigit() and int(word) > origin else word

    lines = [[relative(word) for word in str(call).split()] for call in calls]
    destroyed = sorted(str(line[2:]) for line in lines if line[3].endswith("_destroy"))
    return answers, [line for line in lines if not line[3].endswith("_destroy")], destroyed


def test_the_calls_are_those_that_cupy_makes(cupy, device, machine):
    for _ in range(4):  # Handles must not be mistaken for flags.
        device.new_handle()
    expected = transcript(device, cupy)
    assert len(expected[1]) > 20
    assert transcript(device, cp) == expected
    assert cupy.cuda.runtime.getDevice() == 0


def test_an_unbacked_machine_makes_no_call(device):
    with gpufake.Machine(gpus=2), device.recording() as calls:
        every_call(cp)
    assert calls == []


def test_operations_stay_in_the_model_and_their_waits_do_not(device, machine):
    with cp.cuda.Stream() as stream, device.recording() as calls:
        assert int(cp.arange(4).sum()) == 6
    assert [(call.kind, call.stream) for call in calls] == [("stream_sync", stream.ptr)]


def test_the_default_stream_may_be_the_per_thread_one(device, monkeypatch):
    monkeypatch.setenv("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "1")
    with gpufake.Machine(backing="cuda"), device.recording() as calls:
        cp.cuda.get_current_stream().synchronize()
    assert [(call.kind, call.stream) for call in calls] == [("stream_sync", 2)]


def test_unfinished_real_work_does_not_order_the_host(device, orderings):
    stream = cp.cuda.Stream()
    event = stream.record()
    cp.cuda.Stream.null.wait_event(event)
    device.busy |= {stream.ptr, event.ptr}
    assert (stream.done, event.done) == (False, False)
    assert cp.cuda.runtime.streamQuery(stream.ptr) == cp.cuda.runtime.eventQuery(event.ptr) == 600
    assert orderings() == [Record, Wait]
    device.busy.clear()
    assert event.done
    assert orderings() == [Record, Wait, Synchronize]


def test_a_real_error_is_the_programs_and_orders_nothing(cupy, orderings, monkeypatch):
    def not_ready(start, end):
        raise cupy.cuda.runtime.CUDARuntimeError(600)

    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", not_ready)
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError, match="cudaErrorNotReady"):
        cp.cuda.get_elapsed_time(cp.cuda.Stream.null.record(), cp.cuda.Stream.null.record())
    assert orderings() == [Record, Record]


def test_a_measured_time_that_leaves_out_modelled_work_says_so(machine):
    start = cp.cuda.Stream.null.record()
    assert cp.cuda.get_elapsed_time(start, cp.cuda.Stream.null.record()) == 1.0
    assert not any("measured" in message for message in warnings_of(machine))
    cp.empty(1 << 32).fill(1)
    assert cp.cuda.get_elapsed_time(start, cp.cuda.Stream.null.record()) == 1.0
    assert any("measured" in message for message in warnings_of(machine))


def test_devices_match_a_profile_or_say_that_they_do_not(device, monkeypatch):
    monkeypatch.setattr(device, "names", ["NVIDIA H200", "Null H100"])
    machine = gpufake.Machine(backing="cuda")
    facts = [(gpu.model, gpu.memory_bytes, gpu.compute_capability) for gpu in machine.devices]
    assert facts == [("h200", 80 << 30, (9, 0)), ("Null H100", 80 << 30, (9, 0))]
    rates = [gpu.profile.memory_bandwidth for gpu in machine.devices]
    assert rates == [load_profile(key).memory_bandwidth for key in ("h200", "h100")]
    [warning] = warnings_of(machine)
    assert "matches Null H100" in warning and "rates of h100" in warning


def test_a_chosen_profile_gives_only_the_rates(device):
    machine = gpufake.Machine("t4", gpus=1, backing="cuda")
    [gpu] = machine.devices
    assert (gpu.profile.name, gpu.profile.multiprocessors) == ("Null H100", 132)
    assert gpu.profile.flops == load_profile("t4").flops
    assert warnings_of(machine) == []
    with pytest.raises(gpufake.BackingError, match=r"gpus=3 .* found 2"):
        gpufake.Machine(gpus=3, backing="cuda")


def test_an_adopted_stream_is_one_stream_and_stays_alive(cupy, device, machine):
    with cupy.cuda.Device(1):
        real = cupy.cuda.Stream(non_blocking=True, priority=-3)
    stream, alive = machine.adopt(real), weakref.ref(real)
    assert isinstance(stream, cp.cuda.Stream)
    assert (stream.device_id, stream.is_non_blocking, stream.priority) == (1, True, -3)
    assert machine.adopt(real) is machine.adopt(cupy.cuda.Stream.from_external(real)) is stream
    del real, stream
    with device.recording() as calls:
        machine.adopt(alive()).synchronize()
    assert [(c.kind, c.device, c.stream) for c in calls] == [("stream_sync", 1, alive().ptr)]


def test_default_streams_and_the_machines_own_are_recognised(cupy, machine):
    assert machine.adopt(cupy.cuda.Stream.null) is cp.cuda.Stream.null
    assert machine.adopt(cupy.cuda.Stream.ptds) is cp.cuda.Stream.ptds
    own = cp.cuda.Stream()
    assert machine.adopt(cupy.cuda.Stream.from_external(own))._resolve() is own._resolve()


def test_an_event_recorded_before_adoption_is_really_waited_for(cupy, device, machine):
    real = cupy.cuda.Stream.null.record()
    event, stream = machine.adopt(real), cp.cuda.Stream()
    assert machine.adopt(real) is event
    with device.recording() as calls:
        stream.wait_event(event)
        cp.cuda.runtime.eventSynchronize(real.ptr)
        assert cp.cuda.get_elapsed_time(event, event) == 1.0
    assert [call.kind for call in calls] == ["event_wait", "event_sync", "event_elapsed"]
    assert calls[0].detail == f"event {real.ptr}"


def test_bad_adoptions(cupy, machine):
    for wrong in (3, None, cp.cuda.Stream(), cupy.cuda.Device()):
        with pytest.raises(TypeError, match=r"real cupy\.cuda\.Stream or Event, not"):
            machine.adopt(wrong)
    with pytest.raises(ValueError, match="device 2 is not one of this machine's 2"):
        machine.adopt(cupy.cuda.Event(), device=2)
    with pytest.raises(ValueError, match="already of device 0"):
        machine.adopt(cupy.cuda.Stream(), device=1)
    with pytest.raises(gpufake.BackingError, match='backing="cuda"'):
        gpufake.Machine().adopt(cupy.cuda.Stream())
    with pytest.raises(ValueError, match="not 'rocm'"):
        gpufake.Machine(backing="rocm")


@pytest.mark.parametrize(
    ("preamble", "cause"),
    [
        ("gpufake.Machine(); assert 'cupy' not in sys.modules", "GPU"),
        ("sys.modules['cupy'] = None", "CuPy is not installed"),
        ("gpufake.install()", "`import cupy` gives gpufake's"),
    ],
)
def test_without_real_gpus_there_is_one_clear_error(preamble, cause):
    program = f"import sys, gpufake; {preamble}; gpufake.Machine(backing='cuda')"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", program], env=hidden, capture_output=True, text=True
    )
    last_line = done.stderr.splitlines()[-1]
    assert last_line.startswith('gpufake.errors.BackingError: Machine(backing="cuda")')
    assert cause in last_line
    assert done.stderr.count("Traceback") == 1
