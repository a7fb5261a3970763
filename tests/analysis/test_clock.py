from dataclasses import replace

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.machine.profiles import load_profile

ELEMENTS = 10**9
HOST_ELEMENTS = 2**22


def report_of(program, gpu="h100"):
    with gpufake.Machine(gpu) as machine:
        program(cp.empty(ELEMENTS, "float32"))
    return machine.report()


def seconds_of(program, gpu="h100"):
    return report_of(program, gpu).predicted_seconds


def on(stream, array):
    with stream:
        cp.negative(array)
    return stream


def side():
    return cp.cuda.Stream(non_blocking=True)


def pinned():
    return np.frombuffer(cp.cuda.alloc_pinned_memory(4 * HOST_ELEMENTS), "f", HOST_ELEMENTS)


def with_host(**constants):
    measured = {f"host.{name}": value for name, value in constants.items()}
    return replace(load_profile("h100"), measured=measured)


def test_two_kernels_that_fill_the_device_take_the_sum_of_their_times():
    together = seconds_of(lambda a: (on(side(), a), on(side(), a)))
    assert together == pytest.approx(2 * seconds_of(lambda a: -a), rel=0.02)


def test_two_small_kernels_overlap():
    instant = with_host(launch_seconds=1e-9, allocation_seconds=1e-9)
    together = seconds_of(lambda a: (on(side(), a[:64]), on(side(), a[:64])), instant)
    assert together == pytest.approx(seconds_of(lambda a: -a[:64], instant), rel=0.02)


def test_a_small_kernel_does_not_wait_for_another_streams_backlog():
    def program(a):
        on(side(), a)
        stream = side()
        start, end = stream.record(), on(stream, a[:64]).record()
        assert cp.cuda.get_elapsed_time(start, end) < 0.05

    assert seconds_of(program) > 2e-3


def test_each_direction_of_copy_runs_beside_kernels_and_the_other():
    def upload(a):
        a[:HOST_ELEMENTS].set(pinned(), stream=side())

    def download(a):
        a[-HOST_ELEMENTS:].get(side(), out=pinned(), blocking=False)

    def kernel(a):
        on(side(), a[10**8 : 2 * 10**8])

    longest = max(map(seconds_of, (upload, download, kernel)))
    assert seconds_of(lambda a: (upload(a), download(a), kernel(a))) < 1.1 * longest
    assert seconds_of(lambda a: (upload(a), upload(a))) > 1.9 * seconds_of(upload)


def test_events_order_streams_and_measure_time():
    one = seconds_of(lambda a: -a)

    def program(array):
        first, second = side(), side()
        start = first.record()
        second.wait_event(on(first, array).record())
        end = on(second, array).record()
        assert cp.cuda.get_elapsed_time(start, end) == pytest.approx(2000 * one, rel=0.02)

    assert seconds_of(program) == pytest.approx(2 * one, rel=0.02)


def host_seconds_in(call, gpu="h100"):
    """Events on a stream with no work show the host's own time."""
    with gpufake.Machine(gpu):
        a, idle = cp.empty(ELEMENTS, "float32"), side()
        start = idle.record()
        call(a)
        return cp.cuda.get_elapsed_time(start, idle.record()) / 1000


def test_only_a_pageable_upload_holds_the_host():
    pageable, least = np.empty(HOST_ELEMENTS, "f"), 4 * HOST_ELEMENTS / 64e9  # PCIe 5's peak.
    assert host_seconds_in(lambda a: a[:HOST_ELEMENTS].set(pageable)) > least
    assert host_seconds_in(lambda a: cp.asarray(pageable)) > least
    assert host_seconds_in(lambda a: a[:HOST_ELEMENTS].set(pinned())) < least / 10
    assert host_seconds_in(lambda a: (-a, a[:8].set(pageable[:8]))) < least / 5


def test_the_host_runs_ahead_only_as_far_as_the_launch_queue():
    one = report_of(lambda a: a.fill(1)).devices[0].kernel_seconds
    ahead = host_seconds_in(lambda a: [a.fill(1) for _ in range(1524)])
    assert ahead == pytest.approx(500 * one, rel=0.01)


def small_steps(a):
    for _ in range(200):
        a[:64].fill(1)


def test_small_launches_are_bound_by_the_host_at_the_profiles_own_pace():
    report = report_of(small_steps, with_host(launch_seconds=50e-6))
    document = report.to_dict()
    assert document["predicted_seconds"] == pytest.approx(200 * 50e-6, rel=0.01)
    assert document["time"]["host_bound"]
    assert "the profile" in document["time"]["host_basis"]
    (gpu,) = document["devices"]
    assert gpu["idle_share"] == pytest.approx(1 - gpu["kernel_seconds"] / 0.01, rel=0.01)
    assert "Bound by the host" in str(report)


def test_a_graph_costs_the_host_one_call():
    def program(a):
        with side() as stream:
            stream.begin_capture()
            small_steps(a)
            stream.end_capture().launch(stream)

    report = report_of(program, with_host(launch_seconds=50e-6))
    assert report.predicted_seconds == pytest.approx(report.devices[0].kernel_seconds, rel=0.05)
    assert not report.to_dict()["time"]["host_bound"]


def test_the_report_has_time_by_line_and_operation_and_the_critical_path():
    def program(a):
        a[:HOST_ELEMENTS].set(pinned(), stream=side())  # Hidden behind the kernels.
        for _ in range(3):
            cp.negative(a[HOST_ELEMENTS:])
        cp.negative(a[ELEMENTS // 2 :])

    document = report_of(program).to_dict()
    time, first = document["time"], program.__code__.co_firstlineno
    lines = [(row["line"] - first, row["count"]) for row in time["by_line"]]
    assert lines == [(3, 3), (4, 1), (1, 1)]
    kernels, upload = time["by_operation"]
    assert (kernels["name"], kernels["count"], upload["name"]) == ("cupy_negative", 4, "upload")
    assert kernels["seconds"] == pytest.approx(document["devices"][0]["kernel_seconds"])
    total = kernels["seconds"] + upload["seconds"]
    assert time["basis"][upload["basis"]] >= upload["seconds"] / total * 0.999
    assert sum(time["basis"].values()) == pytest.approx(1)
    path = time["critical_path"]
    assert [row["line"] - first for row in path["lines"] if row["device_seconds"]] == [3, 4]
    assert path["device_seconds"] == pytest.approx(kernels["seconds"])
    assert path["host_seconds"] + path["device_seconds"] == pytest.approx(
        document["predicted_seconds"]
    )
    assert not time["host_bound"]


def test_a_run_with_no_launches_has_an_empty_breakdown():
    report = report_of(lambda a: None)
    document = report.to_dict()
    assert (document["predicted_seconds"], document["devices"][0]["idle_share"]) == (0, 1)
    assert document["time"]["by_line"] == [] and "Bound by" not in str(report)


@pytest.mark.parametrize("hint", [None, 4096])
def test_the_summary_names_the_bound_only_if_every_size_is_known(hint):
    with gpufake.Machine("h100", values="symbolic") as machine:
        n = machine.shape_env.dim("n", min=2, max=8192, hint=hint)
        cp.empty((n, n), "float32") @ cp.empty((n, n), "float32")
    text = str(machine.report())
    assert ("Bound by the" in text) == (hint is not None)
    assert ("cannot say what bounds" in text) == (hint is None)


def test_a_profile_can_say_that_the_host_is_slower():
    def program(a):
        for _ in range(100):
            cp.negative(a[:64])

    usual = seconds_of(program)
    assert seconds_of(program, with_host(slowdown=3)) == pytest.approx(3 * usual, rel=0.01)
