"""Each buggy program has a fixed twin, which differs by one synchronisation."""

import copy
import pickle
import random
import resource

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.machine import host_copies

N = 64


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100") as machine:
        yield machine


def races(machine):
    return [each for each in machine.report().findings if each.kind == "host-race"]


def stream():
    return cp.cuda.Stream(non_blocking=True)


def ones():
    array = cp.ones(N, np.float32)
    cp.cuda.Device().synchronize()
    return array


def pinned(size=N):
    return cupyx.zeros_pinned(size, np.float32)


def from_buffer():
    return np.frombuffer(cp.cuda.alloc_pinned_memory(4 * N), np.float32, N)


def registered():
    array = np.zeros(N, np.float32)
    cp.cuda.runtime.hostRegister(array.ctypes.data, array.nbytes, 0)
    return array


UPLOADS = {
    "set": lambda device, host, on: device.set(host, stream=on),
    "asarray": lambda device, host, on: cp.asarray(host),
    "raw": lambda device, host, on: device.data.copy_from_host_async(host.ctypes.data, 4 * N, on),
    "memcpyAsync": lambda device, host, on: cp.cuda.runtime.memcpyAsync(
        device.data.ptr, host.ctypes.data, 4 * N, cp.cuda.runtime.memcpyHostToDevice, on.ptr
    ),
}
DOWNLOADS = {
    "get": lambda device, host, on: device.get(stream=on, out=host, blocking=False),
    "asnumpy": lambda device, host, on: cp.asnumpy(device, out=host, blocking=False),
    "raw": lambda device, host, on: device.data.copy_to_host_async(host.ctypes.data, 4 * N, on),
}
READS = [
    lambda a: a[3],
    lambda a: a[[1, 2]],
    lambda a: a.reshape(8, 8).T[1, 2],
    lambda a: a.sum(),
    lambda a: a + 1,
    lambda a: a.item(-1),
    lambda a: a.tolist(),
    lambda a: a.copy(),
    lambda a: a.astype(int),
    lambda a: np.concatenate([a, a]),
    lambda a: np.copyto(np.empty(N), a),
    np.mean,
    np.argmax,
    np.linalg.norm,
    list,
    str,
    copy.deepcopy,
    pickle.dumps,
]
both = pytest.mark.parametrize("fixed", [False, True])


@both
@pytest.mark.parametrize("allocate", [pinned, from_buffer])
@pytest.mark.parametrize("start", [*UPLOADS.values(), *DOWNLOADS.values()])
def test_a_write_during_a_copy(machine, start, allocate, fixed):
    device, host = ones(), allocate()
    with stream() as on:
        start(device, host, on)
    if fixed:
        on.synchronize()
    host[5] = 7
    on.synchronize()
    assert [each.count for each in races(machine)] == ([] if fixed else [1])


@both
@pytest.mark.parametrize("read", READS)
def test_a_read_during_a_download(machine, read, fixed):
    device, host, on = ones(), pinned(), stream()
    device.get(stream=on, out=host, blocking=False)
    done = on.record()
    if fixed:
        done.synchronize()
    read(host)
    assert len(races(machine)) == (not fixed)


@pytest.mark.parametrize("read", READS)
def test_reads_during_an_upload_are_safe_and_give_what_numpy_gives(machine, read):
    host = pinned()
    host[:] = np.arange(N)
    ones().set(host, stream())
    found, expected = read(host), read(np.arange(N, dtype=np.float32))
    assert type(found) is type(expected)
    assert np.array_equal(found, expected)
    assert not races(machine)


def test_views_and_metadata_are_not_reads(machine):
    host = pinned()
    ones().get(stream=stream(), out=host, blocking=False)
    views = [host[2:], host.reshape(8, 8)[1], np.split(host, 2)[0], host.view(np.int32), host.T]
    assert [np.size(each) for each in views] == [N - 2, 8, N // 2, N, N]
    assert type(np.zeros_like(host)) is np.ndarray
    assert not races(machine)


@pytest.mark.parametrize("start", [*UPLOADS.values(), *DOWNLOADS.values()])
def test_pageable_memory_is_safe(machine, start):
    host = np.zeros(N, np.float32)
    with stream() as on:
        start(ones(), host, on)
    host += 1
    assert not races(machine)


def test_a_finding_names_the_lines_the_stream_and_the_wait(machine):
    device, on = ones(), stream()
    host = cupyx.empty_pinned(N, np.float32)
    for _ in range(5):
        device.get(stream=on, out=host, blocking=False)
        host.sum()
    (race,) = races(machine)
    copied, read, allocated = (site.line for site in race.locations)
    assert (read - copied, copied - allocated) == (1, 2)
    assert (race.severity, race.count, race.streams) == ("error", 5, ("stream 1", "the host"))
    assert f"Before line {read}, synchronize stream 1" in race.advice


def test_a_write_is_found_at_the_next_copy_and_at_the_end(machine):
    device, host, on = ones(), from_buffer(), stream()
    for value in range(1, 5):
        device.set(host, on)
        host[:] = value
    assert [each.count for each in races(machine)] == [4]
    assert [each.count for each in races(machine)] == [4]


def test_registered_memory(machine):
    host, on = registered(), stream()
    ones().set(host, on)
    host[0] = 1
    on.synchronize()
    cp.cuda.runtime.hostUnregister(host.ctypes.data)
    assert len(races(machine)) == 1


@pytest.mark.parametrize(
    ("key", "overlaps"),
    [
        (np.s_[0], False),
        (np.s_[::2], False),
        (np.s_[[0, 2], 1], False),
        (np.s_[np.array([True, False, True])], False),
        (np.s_[[0, 1], 1], True),
        (np.s_[:, 3], True),
        (np.s_[1, -1], True),
    ],
)
def test_only_true_overlap_races(machine, key, overlaps):
    host = pinned((3, N))
    ones().get(stream=stream(), out=host[1], blocking=False)
    host[key] = 9
    assert len(races(machine)) == overlaps


def test_an_upload_that_cupy_stages_is_safe(machine):
    host = pinned(2 * N)
    ones().set(host[::2], stream())
    cp.asarray(host, np.float64)
    host[:] = 1
    assert not races(machine)


@both
@pytest.mark.parametrize(("first", "second"), [("get", "get"), ("get", "set"), ("set", "get")])
def test_two_copies_on_unordered_streams(machine, first, second, fixed):
    copies, host, one, other = {**UPLOADS, **DOWNLOADS}, from_buffer(), stream(), stream()
    a, b = ones(), ones()
    copies[first](a, host, one)
    if fixed:
        other.wait_event(one.record())
    copies[second](b, host, other)
    cp.cuda.Device().synchronize()
    assert [each.streams for each in races(machine)] == [("stream 1", "stream 2")] * (not fixed)


@both
def test_a_callback_follows_only_its_own_stream(machine, fixed):
    host, on = pinned(), stream()
    ones().get(stream=on, out=host, blocking=False)
    (on if fixed else stream()).launch_host_func(lambda array: array.fill(array.sum()), host)
    on.synchronize()
    assert len(races(machine)) == (not fixed)


@pytest.mark.parametrize(("start", "is_held"), [("asarray", True), ("set", False)])
def test_the_pool_holds_back_only_what_asarray_uses(machine, start, is_held):
    device = ones()
    with stream() as on:
        UPLOADS[start](device, pinned(), on)
    pinned()[:] = 1
    found = races(machine)
    assert bool(found) != is_held
    assert all("keep the array alive" in each.advice for each in found)


@both
@pytest.mark.parametrize("allocate", [pinned, from_buffer])
def test_double_buffering(machine, allocate, fixed):
    lanes = [(ones(), allocate(), allocate(), stream(), cp.cuda.Event()) for _ in range(2)]
    for step in range(20):
        device, source, result, on, done = lanes[step % 2]
        if fixed:
            done.synchronize()
        result.sum()
        source[:] = step
        with on:
            device.set(source)
            device *= 2
            device.get(out=result, blocking=False)
            done.record()
    assert bool(races(machine)) != fixed


def test_a_huge_buffer_is_sampled(machine):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    host, on = np.asarray(cupyx.empty_pinned(1 << 33, np.uint8)), stream()
    cp.empty(1 << 33, np.uint8).set(host, on)
    host[-1] = 1
    on.synchronize()
    assert len(races(machine)) == 1
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 1 << 19


def test_outstanding_copies_are_bounded(machine, monkeypatch):
    monkeypatch.setattr(host_copies, "MAX_COPIES", 100)
    device, host, on = ones(), pinned((300, N)), stream()
    for row in host:
        device.get(stream=on, out=row, blocking=False)
    host[-1].sum()
    assert sum(map(len, machine._runtime.host_copies.pending.values())) == 100
    assert len(races(machine)) == 1
    assert any("host races leaves out" in each.message for each in machine.report().findings)


def test_a_callback_in_a_graph_follows_earlier_copies(machine):
    host, on = pinned(), stream()
    on.begin_capture()
    on.launch_host_func(np.sum, host)
    graph = on.end_capture()
    ones().get(stream=on, out=host, blocking=False)
    graph.launch(on)
    assert not races(machine)


@pytest.mark.parametrize("seed", range(100))
def test_the_first_race_is_where_explicit_sets_put_it(machine, seed):
    draw = random.Random(seed)
    host, streams = pinned(), [stream() for _ in range(3)]
    devices = [cp.arange(N, dtype=np.float32) + 100 * lane for lane in range(3)]
    cp.cuda.Device().synchronize()
    copies, done, before = [], set(), [set() for _ in streams]
    for step in range(40):
        lane, other, low = draw.randrange(3), draw.randrange(3), draw.randrange(N)
        action = draw.choice(["get", "set", "read", "write", "wait", "synchronize"])
        on, is_copy, writes = streams[lane], action in ("get", "set"), action in ("get", "write")
        key = slice(low, low + draw.randint(1, 12), 1 if is_copy else draw.randint(1, 4))
        elements = set(range(N)[key])
        if action == "wait":
            on.wait_event(streams[other].record())
            before[lane] |= before[other]
        elif action == "synchronize":
            on.synchronize()
            done |= before[lane]
        elif action == "get":
            devices[lane][key].get(stream=on, out=host[key], blocking=False)
        elif action == "set":
            devices[lane][key].set(host[key], on)
        elif action == "write":
            host[key] = -step
        else:
            host[key].sum()
        ordered = done | before[lane] if is_copy else done
        is_race = action not in ("wait", "synchronize") and any(
            number not in ordered and used & elements and (writes or wrote)
            for number, used, wrote in copies
        )
        assert bool(races(machine)) == is_race
        if is_race:
            break
        if is_copy:
            copies.append((step, elements, writes))
            before[lane].add(step)
