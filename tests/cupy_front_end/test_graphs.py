"""Stream capture. Errors are those of CUDA's programming guide and of CuPy's own tests."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy.cuda import Device, Event, Stream, runtime
from gpufake.cupy.cuda.driver import CUDADriverError
from gpufake.cupy.cuda.runtime import CUDARuntimeError


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", gpus=2) as machine:
        yield machine


@contextmanager
def capturing(non_blocking=True, mode=None):
    with Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture(mode)
        yield stream


def raises(name):
    return pytest.raises(CUDARuntimeError, match=f"^cudaError{name}:")


def test_work_runs_at_each_replay_and_not_at_capture(machine):
    a = cp.arange(3)
    before = machine.report().operations
    with capturing() as stream:
        assert stream.is_capturing() and not Stream.null.is_capturing()
        a += a * 2 + 1
        total = a.sum()
        graph = stream.end_capture()
    graph.upload()
    assert not stream.is_capturing() and machine.report().operations == before
    assert a.tolist() == [0, 1, 2]
    graph.launch()
    graph.launch()
    assert (a.tolist(), int(total)) == ([4, 13, 22], 39)
    assert machine.report().placeholder_read is None


def test_a_replay_overwrites_the_next_owner_of_a_temporary(machine):
    a = cp.arange(3)
    with capturing() as stream:
        address = (a * 2).data.ptr
        graph = stream.end_capture()
        assert cp.get_default_memory_pool().used_bytes() == 512
        victim, bystander = cp.ones(3), cp.ones(3)
        assert victim.data.ptr == address
        graph.launch()
        assert bystander.tolist() == [1, 1, 1] and machine.report().placeholder_read is None
        victim.get()
    assert machine.report().placeholder_read is not None


def test_host_functions_run_at_replay():
    calls = []
    with capturing() as stream:
        stream.launch_host_func(calls.append, "called")
        graph = stream.end_capture()
    assert calls == []
    graph.launch()
    assert calls == ["called"]


def test_a_graph_can_be_launched_on_another_devices_stream():
    a = cp.zeros(2)
    with capturing() as stream:
        a += 1
        graph = stream.end_capture()
    Device().synchronize()
    with Device(1):
        graph.launch()
        Stream.null.synchronize()
    assert a.tolist() == [1, 1]


def test_the_runtime_calls():
    a, stream = cp.ones(2, "uint8"), runtime.streamCreate()
    runtime.streamBeginCapture(stream, runtime.streamCaptureModeGlobal)
    assert runtime.streamIsCapturing(stream)
    runtime.memsetAsync(a.data.ptr, 7, 2, stream)
    graph = runtime.streamEndCapture(stream)
    executable = runtime.graphInstantiate(graph)
    runtime.graphDestroy(graph)
    runtime.graphUpload(executable, stream)
    runtime.graphLaunch(executable, stream)
    assert a.tolist() == [7, 7]
    runtime.graphExecDestroy(executable)
    with raises("InvalidValue"):
        runtime.graphLaunch(executable, stream)


def wait_from_another_capture(stream):
    other = Stream(non_blocking=True)
    other.begin_capture()
    other.wait_event(stream.record())


def end_on_a_branch(stream):
    branch = Stream()
    branch.wait_event(stream.record())
    branch.end_capture()


@pytest.mark.parametrize(
    ("mistake", "name"),
    [
        (lambda s: s.synchronize(), "StreamCaptureUnsupported"),
        (lambda s: Device().synchronize(), "StreamCaptureUnsupported"),
        (lambda s: s.add_callback(print, None), "StreamCaptureUnsupported"),
        (lambda s: s.record().synchronize(), "CapturedEvent"),
        (lambda s: s.wait_event(Stream(non_blocking=True).record()), "StreamCaptureIsolation"),
        (wait_from_another_capture, "StreamCaptureMerge"),
        (end_on_a_branch, "StreamCaptureUnmatched"),
        (lambda s: Stream.null.synchronize(), "StreamCaptureImplicit"),
        (lambda s: Stream.null.record(), "StreamCaptureImplicit"),
        (lambda s: cp.empty(1).data.memset_async(0, 1, Stream.null), "StreamCaptureImplicit"),
    ],
)
def test_mistakes_that_invalidate_a_capture(mistake, name):
    with capturing(non_blocking=False) as stream:
        with raises(name):
            mistake(stream)
        with pytest.raises(RuntimeError, match="invalidated"):
            stream.is_capturing()
        with pytest.raises(CUDADriverError, match="CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"):
            cp.empty(2) + 1
        with raises("StreamCaptureInvalidated"):
            stream.end_capture()
        assert cp.ones(1).tolist() == [1]


@pytest.mark.parametrize("poll", [lambda s: s.done, lambda s: s.record().done])
def test_a_poll_fails_silently(poll):
    with capturing() as stream:
        assert not poll(stream)
        with raises("StreamCaptureInvalidated"):
            stream.end_capture()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda a: a.get(), RuntimeError, "D2H"),
        (lambda a: cp.where(a > 0), RuntimeError, "is capturing"),
        (lambda a: cp.asarray(np.ones(2)), RuntimeError, "H2D"),
        (lambda a: a.data.memset(0, 8), RuntimeError, "synchronous"),
        (lambda a: a @ a, NotImplementedError, "cuBLAS"),
        (lambda a: cp.linalg.eigh(a), NotImplementedError, "cuSOLVER"),
        (lambda a: cp.random.random(4), NotImplementedError, "cuRAND"),
        (lambda a: Stream.null.is_capturing(), CUDARuntimeError, "CaptureImplicit"),
        (lambda a: cp.cuda.get_current_stream().begin_capture(), CUDARuntimeError, "IllegalState"),
    ],
)
def test_refusals_that_leave_the_capture_valid(call, error, words):
    a = cp.ones((2, 2))
    with capturing(non_blocking=False) as stream:
        with pytest.raises(error, match=words):
            call(a)
        assert isinstance(stream.end_capture(), cp.cuda.Graph)


def test_other_streams_and_devices_go_on_working():
    with capturing() as stream:
        stream.wait_event(Event())
        with Stream.null:
            assert cp.ones(1).tolist() == [1]
        Device(1).synchronize()
        stream.end_capture()


def test_a_branch_must_be_joined_after_its_last_work():
    a, branch = cp.ones(2), Stream(non_blocking=True)
    with capturing() as stream:
        branch.wait_event(stream.record())
        stream.wait_event(branch.record())
        with branch:
            assert branch.is_capturing()
            a += 1
        with raises("StreamCaptureUnjoined"):
            stream.end_capture()
    assert not branch.is_capturing()


def test_where_a_capture_cannot_begin_or_end():
    with pytest.raises(RuntimeError, match="legacy"):
        Stream.null.begin_capture()
    with raises("StreamCaptureUnsupported"):
        runtime.streamBeginCapture(runtime.streamLegacy)
    with raises("IllegalState"):
        Stream().end_capture()
    with raises("InvalidValue"):
        Stream().begin_capture(3)


def test_a_strict_mode_allows_only_cached_memory():
    with Stream() as stream:
        cp.empty(2)
        stream.begin_capture(runtime.streamCaptureModeThreadLocal)
        cp.empty(2)
        with raises("StreamCaptureUnsupported"):
            cp.empty(1000)


def test_a_strict_capture_ends_on_its_own_thread():
    statuses = []

    def end():
        with pytest.raises(CUDARuntimeError) as caught:
            stream.end_capture()
        statuses.append(caught.value.status)

    with capturing(mode=runtime.streamCaptureModeGlobal) as stream:
        thread = threading.Thread(target=end)
        thread.start()
        thread.join()
    assert statuses == [908]


def test_cusparse_cannot_be_captured():
    pytest.importorskip("scipy")
    from gpufake.cupy._cupyx.scipy import sparse

    a, x = sparse.csr_matrix(cp.eye(2)), cp.ones(2)
    a.sum_duplicates()
    with capturing() as stream:
        with pytest.raises(NotImplementedError, match="cuSPARSE"):
            a @ x
        stream.end_capture()
