"""CuPy programs with one race each, and their fixed twins."""

import threading

import numpy as np
import pytest
from support.pairs import DEFAULT, ONE, TWO, pair, races_of, remedies

import gpufake.cupy as cp
from gpufake.cupy.cuda import Device, Event, Stream, runtime
from gpufake.machine.runtime import current

N = 1 << 20


def two_streams(non_blocking=True):
    return Stream(non_blocking=non_blocking), Stream(non_blocking=non_blocking)


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


# Streams and events


@pair()
def test_one_stream_orders_its_work(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        a.fill(1)  # earlier
    with one if fixed else two:
        a * 2  # later


@pair()
def test_two_reads_do_not_race(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        a * 2  # earlier
    with two:
        cp.negative(a, out=None if fixed else a)  # later


@pair(count=5)
def test_repeats_are_counted(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    for _ in range(5):
        with one:
            a.fill(1)  # earlier
        if fixed:
            two.wait_event(one.record())
        with two:
            a.fill(2)  # later
        one.wait_event(two.record())


@pair()
def test_a_wait_covers_only_what_preceded_the_record(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        too_soon = one.record()
        a.fill(1)  # earlier
    two.wait_event(one.record() if fixed else too_soon)
    with two:
        a * 2  # later


@pair()
def test_recording_again_does_not_move_a_wait(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        event = one.record()
        two.wait_event(event)
        a.fill(1)  # earlier
        event.record()
    if fixed:
        two.wait_event(event)
    with two:
        a * 2  # later


@pair()
def test_recording_again_replaces_what_an_event_covers(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        a.fill(1)  # earlier
        event = one.record()
    if not fixed:
        event.record(Stream(non_blocking=True))
    two.wait_event(event)
    with two:
        a * 2  # later


@pair()
def test_an_event_that_was_never_recorded_covers_nothing(fixed):
    (one, two), event = two_streams(), Event()
    a = cp.empty(N)  # allocation
    with one:
        a.fill(1)  # earlier
    if fixed:
        event.record(one)
    two.wait_event(event)
    event.synchronize()
    with two:
        a * 2  # later


@pair()
def test_waits_chain_in_the_order_they_are_made(fixed):
    (one, two), between = two_streams(), Stream(non_blocking=True)
    a = cp.empty(N)  # allocation
    with one:
        a.fill(1)  # earlier
    links = [(between, one), (two, between)]
    for waiter, awaited in links if fixed else reversed(links):
        waiter.wait_event(awaited.record())
    with two:
        a * 2  # later


# Default streams


@pair(streams=(DEFAULT, ONE))
def test_only_a_blocking_stream_follows_the_legacy_stream(fixed):
    a = cp.ones(N)  # earlier, allocation
    with Stream(non_blocking=not fixed):
        a * 2  # later


@pair(streams=(ONE, DEFAULT))
def test_the_legacy_stream_follows_only_blocking_streams(fixed):
    with Stream(non_blocking=not fixed):
        a = cp.ones(N)  # earlier, allocation
    a * 2  # later


@remedies(lambda: cp.ones(1), Stream.null.record, Stream.null.synchronize)
def test_blocking_streams_are_ordered_only_through_the_legacy_stream(remedy):
    one, two = two_streams(non_blocking=False)
    with one:
        a = cp.ones(N)  # earlier, allocation
    remedy()
    with two:
        a * 2  # later


@pair(streams=(ONE, "per-thread stream 2"))
def test_a_per_thread_stream_does_not_follow_blocking_streams(fixed):
    with Stream():
        a = cp.ones(N)  # earlier, allocation
    with Stream.null if fixed else Stream.ptds:
        a * 2  # later


@pair(streams=(ONE, "per-thread stream 2"))
def test_a_per_thread_stream_follows_the_legacy_stream(fixed):
    with Stream.null if fixed else Stream(non_blocking=True):
        a = cp.ones(N)  # earlier, allocation
    with Stream.ptds:
        a * 2  # later


# Each thread has one on each of the two devices.
@pair(streams=("per-thread stream 1", "per-thread stream 3"))
def test_threads_share_the_legacy_stream_but_not_per_thread_ones(fixed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0" if fixed else "1")
        a = cp.empty(N)  # allocation
        in_thread(lambda: a.fill(1))  # earlier
        in_thread(lambda: a * 2)  # later


# The host


def free_cached_memory(stream):
    cp.empty(N)
    cp.get_default_memory_pool().free_all_blocks()


def download(pinned, blocking):
    memory = cp.cuda.alloc_pinned_memory(8) if pinned else bytearray(8)
    cp.ones(1).get(out=np.frombuffer(memory, "float64", 1), blocking=blocking)


@remedies(
    lambda s: s.synchronize(),
    lambda s: s.done,
    lambda s: s.record().synchronize(),
    lambda s: s.record().done,
    lambda s: cp.cuda.get_elapsed_time(s.record(), s.record()),
    lambda s: Device().synchronize(),
    lambda s: runtime.deviceSynchronize(),
    lambda s: runtime.streamSynchronize(s.ptr),
    lambda s: runtime.streamQuery(s.ptr),
    lambda s: runtime.free(runtime.malloc(8)),
    free_cached_memory,
    lambda s: cp.ones(1).get(),
    lambda s: cp.asnumpy(cp.ones(1)),
    lambda s: float(cp.ones(())),
    lambda s: bool(cp.ones(1)),
    lambda s: repr(cp.ones(1)),
    lambda s: cp.ones(4).nonzero(),
    lambda s: cp.ones(4)[cp.ones(4, bool)],
    lambda s: cp.asarray(np.ones(4), blocking=True),
    lambda s: download(pinned=False, blocking=False),
    lambda s: download(pinned=True, blocking=True),
    failures=[
        lambda s: Stream.null.synchronize(),
        lambda s: Stream(non_blocking=True).done,
        lambda s: Device(1).synchronize(),
        lambda s: cp.asarray(np.ones(4)),
        lambda s: download(pinned=True, blocking=False),
        lambda s: s.launch_host_func(id, None),
    ],
)
def test_host_synchronisation(remedy):
    one, two = two_streams()
    with one:
        a = cp.ones(N)  # earlier, allocation
        remedy(one)
    with two:
        a * 2  # later


@pair(streams=(ONE, DEFAULT))
def test_a_download_is_a_read(fixed):
    with Stream(non_blocking=True) as one:
        a = cp.ones(N)  # earlier, allocation
    a.get(stream=one if fixed else None)  # later


@pair()
def test_joining_a_thread_does_not_wait_for_its_stream(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation

    def produce():
        with one:
            a.fill(1)  # earlier
        if fixed:
            one.synchronize()

    in_thread(produce)
    with two:
        a * 2  # later


# Devices


@pair()
def test_a_peer_copy_waits_for_no_other_stream(fixed):
    with Stream() as one:
        a = cp.ones(N)  # earlier, allocation
    with Device(1), Stream() as two:
        if fixed:
            two.wait_event(one.record(event_of(0)))
        a.copy()  # later


def event_of(device):
    with Device(device):
        return Event()


@pair(streams=(DEFAULT, ONE))
def test_a_peer_copy_on_the_default_stream_follows_both_devices(fixed):
    a = cp.ones(N)  # earlier, allocation
    with Device(1), Stream.null if fixed else Stream():
        a.copy()  # later


@pair(streams=(ONE, DEFAULT))
def test_a_peer_copy_on_the_default_stream_precedes_both_devices(fixed):
    a = cp.empty(N)  # allocation
    with Device(1), Stream.null if fixed else Stream():
        a.copy()  # earlier
    a.fill(0)  # later


@pytest.mark.filterwarnings("ignore:.*Peer access")
@pair(streams=(DEFAULT, "the default stream of cuda:1"))
def test_default_streams_of_two_devices_are_independent(fixed):
    a = cp.ones(N)  # earlier, allocation
    Device(0 if fixed else 1).synchronize()
    with Device(1):
        a * 2  # later


# Overlap


@pair()
def test_interleaved_views(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        a[::2].fill(1)  # earlier
    with two:
        a[1 :: 2 if fixed else 3].fill(2)  # later


@pair()
def test_column_blocks(fixed):
    one, two = two_streams()
    a = cp.empty((1024, 1024))  # allocation
    with one:
        a[:, :512] = 1  # earlier
    with two:
        a.T[512 if fixed else 511 :] * 2  # later


@pair()
def test_views_of_another_type(fixed):
    one, two = two_streams()
    a = cp.empty(N, "complex64")  # allocation
    with one:
        a.real.fill(1)  # earlier
    with two:
        a.view("uint8")[4 if fixed else 3 :: 8] * 2  # later


def kernel(body):
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    return cp.RawKernel(f'extern "C" __global__ void k(double* x, double* y) {{ {body}; }}', "k")


@pair()
def test_a_kernel_is_seen_to_write_with_no_const(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    k = kernel("y[0] = 1" if fixed else "x[0] = 1")
    k((1,), (1,), (a, cp.empty(N)), stream=one)  # earlier
    with two:
        a * 2  # later


@pair(severity="warning")
def test_a_kernel_that_is_not_compiled_may_write_through_each_pointer(fixed):
    current().runtime.compiles_kernels = False
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    kernel("y[0] = 1")((1,), (1,), (a, cp.empty(N)), stream=one)  # earlier
    with one if fixed else two:
        a * 2  # later


@pair()
def test_a_sure_write_against_a_doubtful_one_is_an_error(fixed):
    current().runtime.compiles_kernels = False
    one, two = two_streams()
    a, b = cp.empty(N), cp.empty(N)  # allocation
    kernel("y[0] = 1")((1,), (1,), (a, b), stream=one)  # earlier
    with one if fixed else two:
        a.fill(0)  # later


@pair()
def test_a_kernel_is_seen_to_read(fixed):
    one, two = two_streams()
    a = cp.zeros(N)  # allocation
    cp.cuda.Device().synchronize()
    kernel("y[0] = x[0]")((1,), (1,), (a, cp.empty(N)), stream=one)  # earlier
    with one if fixed else two:
        a.fill(0)  # later


# Reuse


@remedies(
    lambda a, one, two, kept: kept.append(a),
    lambda a, one, two, kept: one.wait_event(two.record()),
    lambda a, one, two, kept: two.synchronize(),
    failures=[
        lambda a, one, two, kept: two.wait_event(one.record()),
        lambda a, one, two, kept: one.synchronize(),
    ],
    kind="reuse-race",
    streams=(TWO, ONE),
)
def test_memory_is_reused_while_another_stream_reads_it(remedy):
    (one, two), kept = two_streams(), []
    with one:
        a = cp.ones(N)  # allocation
    two.wait_event(one.record())
    with two:
        a * 2  # earlier
    remedy(a, one, two, kept)
    del a
    with one:
        cp.zeros(N // 2)  # later, reuse


# Graphs


def captured(work):
    with Stream(non_blocking=True) as stream:
        stream.begin_capture()
        work()
        return stream.end_capture()


@pair()
def test_a_replay_follows_its_launch_stream(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    graph = captured(lambda: a.fill(0))
    with one:
        a * 2  # earlier
    graph.launch(one if fixed else two)  # later


@pair()
def test_a_replay_precedes_its_launch_streams_later_work(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    captured(lambda: a.fill(0)).launch(one)  # earlier
    with one if fixed else two:
        a * 2  # later


@pair(streams=(DEFAULT, "the graph's branch from stream 2"), count=3)
def test_branches_of_a_graph_race(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    with one:
        one.begin_capture()
        too_soon = one.record()
        a.fill(1)  # earlier
        two.wait_event(one.record() if fixed else too_soon)
        with two:
            b = a * 2  # later
        one.wait_event(two.record())
        graph = one.end_capture()
    for _ in range(3):
        b.fill(0)
        graph.launch()
        b.fill(0)


@pair()
def test_only_replays_of_one_graph_follow_each_other(fixed):
    one, two = two_streams()
    a = cp.empty(N)  # allocation
    first, second = (captured(lambda: a.fill(0)) for _ in range(2))
    first.launch(one)  # earlier
    (first if fixed else second).launch(two)  # later


@pair(kind="reuse-race", streams=(TWO, ONE))
def test_a_replay_uses_a_temporary_that_was_handed_out_again(fixed):
    (one, two), a = two_streams(), cp.empty(N)
    with one:
        one.begin_capture()
        temporary = a * 2  # allocation
        graph = one.end_capture()
        if not fixed:
            del temporary
        graph.launch(two)  # earlier
        cp.ones(N)  # later, reuse


def test_a_replay_after_the_reuse_blames_the_graph():
    def program():
        (one, two), a = two_streams(), cp.empty(N)
        with one:
            one.begin_capture()
            a * 2
            graph = one.end_capture()
            cp.ones(N)
        graph.launch(two)

    [finding] = races_of(program)
    assert finding.kind == "reuse-race" and finding.message.startswith("a graph uses the memory")


def test_captured_work_that_is_never_replayed_races_with_nothing():
    def program():
        a = cp.ones(N)
        captured(lambda: a.fill(0))
        a * 2

    assert races_of(program) == []
