"""PyTorch programs with one race each, and their fixed twins."""

import threading

import pytest
import torch
from support.pairs import DEFAULT, ONE, TWO, pair, remedies
from torch.cuda import Event, Stream, current_stream, stream

import gpufake

N = 1 << 20


def empty(*shape, **options):
    return torch.empty(shape or N, device="cuda", **options)


def two_streams():
    streams = Stream(), Stream()
    for each in streams:
        each.query()  # Streams are numbered as they are first used.
    return streams


# Streams and events


@pair()
def test_one_stream_orders_its_work(fixed):
    one, two = two_streams()
    with stream(one):
        a = torch.ones(N, device="cuda")  # earlier, allocation
    with stream(one if fixed else two):
        a * 2  # later


@pair(count=5)
def test_repeats_are_counted(fixed):
    one, two = two_streams()
    a = torch.empty(N, device="cuda")  # allocation
    for _ in range(5):
        with stream(one):
            a * 2  # earlier
        if fixed:
            two.wait_stream(one)
        with stream(two):
            a.zero_()  # later
        one.wait_stream(two)


@pair()
def test_a_wait_covers_only_what_preceded_the_record(fixed):
    one, two = two_streams()
    two.wait_stream(one)
    with stream(one):
        a = torch.ones(N, device="cuda")  # earlier, allocation
    if fixed:
        two.wait_stream(one)
    with stream(two):
        a * 2  # later


@pair()
def test_recording_again_does_not_move_a_wait(fixed):
    one, two = two_streams()
    event = one.record_event()
    two.wait_event(event)
    with stream(one):
        a = torch.ones(N, device="cuda")  # earlier, allocation
        event.record()
    with stream(two):
        if fixed:
            event.wait()
        a * 2  # later


@pair()
def test_an_event_that_was_never_recorded_covers_nothing(fixed):
    (one, two), event = two_streams(), Event()
    with stream(one):
        a = torch.ones(N, device="cuda")  # earlier, allocation
    if fixed:
        event.record(one)
    two.wait_event(event)
    event.synchronize()
    with stream(two):
        a * 2  # later


@pair(streams=(DEFAULT, ONE))
def test_a_stream_does_not_follow_the_default_stream(fixed):
    a, side = torch.ones(N, device="cuda"), Stream()  # earlier, allocation
    if fixed:
        side.wait_stream(current_stream())
    with stream(side):
        a * 2  # later


@pair(streams=(ONE, DEFAULT))
def test_the_default_stream_does_not_follow_a_stream(fixed):
    with stream(side := Stream()):
        a = torch.ones(N, device="cuda")  # earlier, allocation
    if fixed:
        current_stream().wait_stream(side)
    a.cpu()  # later


# The host


def empty_the_cache(side):
    empty(64 * N)
    torch.cuda.empty_cache()


def time_nothing(side):
    start, end = (side.record_event(Event(enable_timing=True)) for _ in range(2))
    start.elapsed_time(end)


@remedies(
    lambda s: s.synchronize(),
    lambda s: s.query(),
    lambda s: s.record_event().synchronize(),
    lambda s: s.record_event().query(),
    time_nothing,
    lambda s: torch.cuda.synchronize(),
    lambda s: torch.accelerator.synchronize(),
    empty_the_cache,
    lambda s: empty(1).item(),
    lambda s: empty(2).tolist(),
    lambda s: empty(2).cpu(),
    lambda s: repr(empty(2)),
    lambda s: empty(4).nonzero(),
    lambda s: empty(4)[empty(4, dtype=torch.bool)],
    lambda s: torch.equal(empty(4), empty(4)),
    lambda s: torch.ones(4).cuda(),
    lambda s: torch.empty(4).copy_(empty(4), non_blocking=True),
    failures=[
        lambda s: torch.cuda.default_stream().synchronize(),
        lambda s: torch.cuda.synchronize(1),
        lambda s: torch.ones(4).cuda(non_blocking=True),
        lambda s: empty(4).to("cpu", non_blocking=True),
    ],
)
def test_host_synchronisation(remedy):
    one, two = two_streams()
    with stream(one):
        a = torch.ones(N, device="cuda")  # earlier, allocation
        remedy(one)
    with stream(two):
        a * 2  # later


@pair(streams=(ONE, DEFAULT))
def test_a_new_thread_starts_on_the_default_stream(fixed):
    def consume():
        with stream(side if fixed else None):
            a * 2  # later

    with stream(side := Stream()):
        a = torch.ones(N, device="cuda")  # earlier, allocation
        thread = threading.Thread(target=consume)
        thread.start()
        thread.join()


# Devices


@pair(streams=(ONE, DEFAULT))
def test_a_peer_copy_follows_only_the_current_streams(fixed):
    with stream(side := Stream()):
        a = torch.ones(N, device="cuda")  # earlier, allocation
    with stream(side if fixed else None):
        a.to("cuda:1")  # later


@pair(streams=(DEFAULT, ONE))
def test_a_peer_copy_precedes_only_the_current_streams(fixed):
    b = torch.ones(N, device="cuda").to("cuda:1")  # earlier, allocation
    with stream(None if fixed else Stream(1)):
        b * 2  # later


# Autograd


def forward_on_two_streams(weight):
    one, two = two_streams()
    one.wait_stream(current_stream())
    with stream(one):
        hidden = weight.sin()
    two.wait_stream(one)
    with stream(two):
        loss = hidden.cos().sum()
    current_stream().wait_stream(two)
    return hidden, loss


@pair(streams=(ONE, "stream 3"))
def test_backward_runs_on_the_forward_streams_and_only_its_caller_waits(fixed):
    weight = empty(requires_grad=True)
    _hidden, loss = forward_on_two_streams(weight)
    loss.backward()  # earlier, allocation
    with stream(None if fixed else Stream()):
        weight.grad * 2  # later


@pair(streams=(TWO, ONE))
def test_backward_waits_for_a_gradient_only_on_the_callers_stream(fixed):
    (one, two), weight = two_streams(), empty(requires_grad=True)
    with stream(one):
        result = weight * 2
    with stream(two):
        gradient = torch.ones(N, device="cuda")  # earlier, allocation
    with stream(two if fixed else None):
        result.backward(gradient)  # later


# Overlap


@pair()
def test_interleaved_views(fixed):
    one, two = two_streams()
    a = torch.empty(N, device="cuda")  # allocation
    with stream(one):
        a[::2] = 1  # earlier
    with stream(two):
        a[1 :: 2 if fixed else 3] = 2  # later


@pair()
def test_column_blocks(fixed):
    one, two = two_streams()
    a = torch.empty(1024, 1024, device="cuda")  # allocation
    with stream(one):
        a.chunk(2, dim=1)[0].zero_()  # earlier
    with stream(two):
        a.T[512 if fixed else 511 :] * 2  # later


@pair()
def test_a_foreach_operator_writes_each_of_its_tensors(fixed):
    one, two = two_streams()
    tensors = [torch.empty(N, device="cuda") for _ in range(3)]  # allocation
    with stream(one):
        torch._foreach_add_(tensors[:2], [tensors[2]] * 2)  # earlier
    with stream(two):
        tensors[2 if fixed else 1] * 2  # later


# Reuse

CLEARS = (
    lambda a, side, kept: a.record_stream(side),
    lambda a, side, kept: a[1:].record_stream(side),
    lambda a, side, kept: current_stream().wait_stream(side),
    lambda a, side, kept: side.synchronize(),
)
DOES_NOT_CLEAR = (
    lambda a, side, kept: a.record_stream(current_stream()),
    lambda a, side, kept: a.record_stream(Stream()),
    lambda a, side, kept: side.wait_stream(current_stream()),
)


def keep(a, side, kept):
    kept.append(a)


@remedies(*CLEARS, keep, failures=DOES_NOT_CLEAR, kind="reuse-race", streams=(ONE, DEFAULT))
def test_memory_is_reused_while_another_stream_reads_it(remedy):
    a, side, kept = torch.ones(N, device="cuda"), Stream(), []  # allocation
    side.wait_stream(current_stream())
    with stream(side):
        a * 2  # earlier
    remedy(a, side, kept)
    del a
    torch.zeros(N, device="cuda")  # later, reuse


@remedies(*CLEARS, failures=(*DOES_NOT_CLEAR, keep), kind="reuse-race", streams=(ONE, DEFAULT))
def test_storage_resized_to_zero_is_freed(remedy):
    a, side, kept = torch.ones(N, device="cuda"), Stream(), []  # allocation
    side.wait_stream(current_stream())
    with stream(side):
        a * 2  # earlier
    remedy(a, side, kept)
    a.untyped_storage().resize_(0)
    torch.zeros(N, device="cuda")  # later, reuse


@pair(kind="reuse-race", streams=(ONE, DEFAULT))
def test_recording_a_stream_covers_what_that_stream_has_waited_for(fixed):
    a, (user, recorded) = torch.ones(N, device="cuda"), two_streams()  # allocation
    user.wait_stream(current_stream())
    with stream(user):
        a * 2  # earlier
    if fixed:
        recorded.wait_stream(user)
    a.record_stream(recorded)
    del a
    torch.zeros(N, device="cuda")  # later, reuse


@pair(kind="reuse-race", streams=(ONE, DEFAULT))
def test_a_wait_may_come_between_the_allocation_and_its_first_use(fixed):
    a, (user, recorded) = torch.ones(N, device="cuda"), two_streams()  # allocation
    user.wait_stream(current_stream())
    with stream(user):
        a * 2  # earlier
    a.record_stream(recorded)
    del a
    b = torch.empty(N, device="cuda")  # reuse
    if fixed:
        current_stream().wait_stream(user)
    b.zero_()  # later


# Graphs


@pair()
def test_a_replay_runs_on_the_current_stream(fixed):
    (one, two), graph = two_streams(), torch.cuda.CUDAGraph()
    a = torch.empty(N, device="cuda")  # allocation
    with torch.cuda.graph(graph):
        a.zero_()
    with stream(one):
        graph.replay()  # earlier
    with stream(one if fixed else two):
        a * 2  # later


@pair(streams=(DEFAULT, "the graph's branch from stream 2"), count=3)
def test_branches_of_a_graph_race(fixed):
    (one, two), graph = two_streams(), torch.cuda.CUDAGraph()
    a = torch.empty(N, device="cuda")  # allocation
    with torch.cuda.graph(graph, stream=one):
        two.wait_stream(one)
        a.zero_()  # earlier
        if fixed:
            two.wait_stream(one)
        with stream(two):
            b = a * 2  # later
        one.wait_stream(two)
    for _ in range(3):
        b.zero_()
        graph.replay()


def test_an_unjoined_stream_fails_a_capture():
    a, side = empty(), Stream()
    unjoined = pytest.raises(torch.AcceleratorError, match="unjoined work")
    with unjoined, torch.cuda.graph(torch.cuda.CUDAGraph()):
        side.wait_stream(current_stream())
        with stream(side):
            a.zero_()


def test_one_machines_capture_stream_is_not_another_machines_side_stream():
    torch.cuda.graph(torch.cuda.CUDAGraph())
    with gpufake.Machine():
        assert Stream() != torch.cuda.graph(torch.cuda.CUDAGraph()).capture_stream
