"""numba.cuda's arrays, streams, events and devices, on a machine."""

import numpy as np
import pytest
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError

import gpufake
from gpufake import UnsupportedError
from gpufake import cupy as cp
from gpufake.report.failures import is_out_of_memory

GIB = 1 << 30


@cuda.jit
def double(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= 2


def test_arrays_make_the_round_trip():
    host = np.arange(12.0).reshape(3, 4)
    array = cuda.to_device(host)
    array[1, 1] = host[1, 1] = -1
    other = cuda.device_array_like(array)
    other.copy_to_device(array)
    np.testing.assert_array_equal(other.copy_to_host(), host)
    np.testing.assert_array_equal(other[1:].copy_to_host(), host[1:])


def test_memory_is_charged_to_the_programs_line():
    with gpufake.Machine("h100") as machine:
        free = cuda.current_context().get_memory_info().free
        kept = cuda.device_array((GIB, 2), np.float32)
        assert free - cuda.current_context().get_memory_info().free == kept.nbytes == 8 * GIB
    [(site, held)] = machine.report().devices[0].peak_holders.items()
    assert (site.source(), held) == ("kept = cuda.device_array((GIB, 2), np.float32)", 8 * GIB)


def test_numba_frees_late_but_before_it_fails():
    with gpufake.Machine("h100") as machine:
        cuda.device_array(10 * GIB, np.uint8)
        memory = cuda.current_context().get_memory_info()
        # It is under a fifth of the GPU, so numba has not freed it yet.
        assert machine.live_bytes() == 0 and memory.total - memory.free > 10 * GIB
        kept = cuda.device_array(75 * GIB, np.uint8)
        assert machine.live_bytes() == kept.nbytes and not machine.report().findings
        with pytest.raises(CudaAPIError, match="CUDA_ERROR_OUT_OF_MEMORY") as failure:
            cuda.device_array(10 * GIB, np.uint8)
    assert is_out_of_memory(failure.value)


@pytest.mark.parametrize("make", [cuda.managed_array, cuda.mapped_array])
@pytest.mark.parametrize("values", ["real", "placeholder"])
def test_the_host_shares_managed_and_mapped_memory(make, values):
    with gpufake.Machine("h100", values=values) as machine:
        array = make(4)
        array[:] = [1, 2, 3, 4]
        double[1, 4](array)
        cuda.synchronize()
        array[0] += 1
        cp.asarray(array)[1] = 0
        double[1, 4](array)
        cuda.synchronize()
        assert array.tolist() == [6, 0, 12, 16]
    assert {each.severity for each in machine.report().findings} <= {"note"}


def test_a_large_managed_result_is_said_to_be_a_placeholder():
    with gpufake.Machine("h100") as machine:
        array = cuda.managed_array(1 << 20)
        double[1 << 12, 256](array)
        cuda.synchronize()
    assert "placeholder" in {each.kind for each in machine.report().findings}


def test_host_memory_can_be_mapped_for_a_while():
    host = np.arange(4.0)
    with cuda.mapped(host) as mapped:
        double[1, 4](mapped)
        cuda.synchronize()
    assert host.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("waits", [False, True])
def test_streams_race_unless_an_event_orders_them(errors, waits):
    array, first, second = cuda.to_device(np.ones(64)), cuda.stream(), cuda.stream()
    double[1, 64, first](array)
    if waits:
        event = cuda.event()
        event.record(first)
        event.wait(second)
    double[1, 64, second](array)
    assert [each.kind for each in errors()] == ([] if waits else ["race"])


@pytest.mark.parametrize("waits", [False, True])
def test_reading_a_pinned_download_too_soon_is_a_race(errors, waits):
    array, pinned, stream = cuda.to_device(np.ones(4)), cuda.pinned_array(4), cuda.stream()
    array.copy_to_host(pinned, stream=stream)
    if waits:
        stream.synchronize()
    assert pinned[0] == 1
    assert len(errors()) == (not waits)


def test_events_time_a_kernel_by_its_traffic():
    with gpufake.Machine("h100"):
        array, start, end = cuda.device_array(GIB, np.float32), cuda.event(), cuda.event()
        start.record()
        double[GIB // 256, 256](array)
        end.record()
        end.synchronize()
        least = 1000 * 2 * array.nbytes / 3.35e12  # At the bandwidth on the data sheet.
        assert least < cuda.event_elapsed_time(start, end) < 1.5 * least


def test_the_current_device_is_cupys_too(machine):
    assert len(cuda.gpus) == 2 and cuda.get_current_device().id == 0
    with cuda.gpus[1]:
        kept = cuda.device_array(1024, np.uint8)
        assert cp.cuda.Device().id == 1
    assert [machine.live_bytes(0), machine.live_bytes(1)] == [0, kept.nbytes]
    with cp.cuda.Device(1):
        assert cuda.get_current_device().id == 1
    assert cuda.get_current_device().id == 0


def test_devices_follow_the_machine(machine):
    assert cuda.get_current_device().compute_capability == (9, 0)
    with gpufake.Machine("a100-80") as other:
        assert (len(cuda.gpus), cuda.get_current_device().MULTIPROCESSOR_COUNT) == (1, 108)
        other._refit(machine.devices[0].profile, 1)
        assert cuda.get_current_device().MULTIPROCESSOR_COUNT == 132
    assert len(cuda.gpus) == 2


def test_closing_frees_everything(machine):
    array = cuda.to_device(np.ones(4))
    double[1, 4](array)
    cuda.close()
    assert machine.live_bytes() == 0
    host = np.ones(4)
    double[1, 4](host)
    assert host.tolist() == [2] * 4


def test_arrays_pass_to_and_from_cupy(errors):
    array = cp.arange(6.0)
    cuda.synchronize()
    with cp.cuda.Stream(non_blocking=True):
        array += 1
        double[1, 4](array[::2])  # The kernel's stream waits for CuPy's.
        cuda.synchronize()
    assert cuda.as_cuda_array(array).copy_to_host().tolist() == [2, 2, 6, 4, 10, 6]
    assert cp.asarray(cuda.to_device(np.arange(4))[1:]).sum() == 6
    assert not errors()


def test_arrays_pass_to_and_from_pytorch(errors):
    from gpufake.torch._import_hook import install_import_hook

    install_import_hook()
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.arange(4.0, device="cuda")
        double[1, 4](tensor[1:])
    torch.cuda.synchronize()
    assert cuda.as_cuda_array(tensor).copy_to_host().tolist() == [0, 2, 4, 6]
    array = cuda.to_device(np.arange(4.0))
    torch.as_tensor(array[2:], device="cuda").add_(10)
    assert array.copy_to_host().tolist() == [0, 1, 12, 13]
    assert not errors()


def test_what_is_lacking_is_named():
    with pytest.raises(UnsupportedError, match="between processes"):
        cuda.to_device(np.ones(4)).get_ipc_handle()
    with pytest.raises(UnsupportedError, match="device attribute GENERIC_COMPRESSION"):
        _ = cuda.get_current_device().GENERIC_COMPRESSION_SUPPORTED


def test_arrays_that_wait_to_be_freed_are_no_growth():
    with gpufake.Machine("h100") as machine:
        for _ in range(8):
            array = cuda.device_array(1 << 20)
            double[1, 1](array)
    report = machine.report()
    assert "memory-growth" not in {each.kind for each in report.findings}
    device = report.devices[0]
    assert (device.peak_allocated, device.peak_reserved) == (2 * array.nbytes, 8 * array.nbytes)
