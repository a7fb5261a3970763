"""`torch.cuda` and its neighbours. Expected values are from PyTorch's documentation and source."""

import ast
import os
import warnings
from pathlib import Path

import pytest
import torch

import gpufake

MIB = 2**20


def empty(nbytes, device="cuda"):
    return torch.empty(nbytes, dtype=torch.uint8, device=device)


def test_devices_follow_the_active_machine():
    assert torch.cuda.is_available() and torch.backends.cuda.is_built() and torch.version.cuda
    torch.cuda.set_device(1)
    assert (torch.cuda.device_count(), torch.cuda.get_device_capability()) == (2, (9, 0))
    with gpufake.Machine("t4"):
        assert (torch.accelerator.device_count(), torch.cuda.current_device()) == (1, 0)
        assert torch.cuda.get_device_name() == "Tesla T4"
        assert torch.cuda.get_device_properties(0).multi_processor_count == 40
        assert not torch.cuda.is_bf16_supported(including_emulation=False)
        assert len(torch.cuda.default_generators) == 1
    assert empty(1).device == torch.device("cuda:1")


def test_classes_have_the_members_that_pytorch_declares():
    """timm, for one, chunks its optimizers' steps only if it finds `L2_cache_size` on the class."""
    stub = ast.parse(Path(torch.__file__).with_name("_C").joinpath("__init__.pyi").read_text())
    classes = {each.name: each for each in stub.body if isinstance(each, ast.ClassDef)}
    for name in ("_CudaDeviceProperties", "_CUDAGraph"):
        members = {each.name for each in classes[name].body if isinstance(each, ast.FunctionDef)}
        members |= {each.target.id for each in classes[name].body if hasattr(each, "target")}
        assert members
        assert {each for each in members if not hasattr(getattr(torch._C, name), each)} == set()


def test_the_device_context_and_bad_ordinals():
    with torch.cuda.device(1):
        assert torch.cuda.Stream().device.index == torch.accelerator.current_device_index() == 1
    assert torch.cuda.current_device() == 0
    for call in (torch.cuda.set_device, torch.cuda.synchronize, torch.cuda.mem_get_info):
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            call(2)
    with pytest.raises(AssertionError, match="Invalid device id"):
        torch.cuda.get_device_properties(2)


def test_seeds_are_kept_and_restored():
    torch.cuda.init()
    torch.manual_seed(7)
    saved = torch.cuda.get_rng_state_all()
    torch.cuda.manual_seed(8)
    assert [each.initial_seed() for each in torch.cuda.default_generators] == [8, 7]
    torch.cuda.set_rng_state_all(saved)
    assert torch.cuda.initial_seed() == 7


def test_streams():
    default, side = torch.cuda.default_stream(), torch.cuda.Stream(priority=-1)
    assert (default.cuda_stream, default.priority, side.priority) == (0, 0, -1)
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != default
        assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1)
    with side:
        assert torch.accelerator.current_stream().stream_id == side.stream_id
    assert torch.cuda.current_stream() == default
    assert torch.cuda.ExternalStream(side.cuda_stream) == side
    pool = [torch.cuda.Stream() for _ in range(33)]
    assert len(set(pool)) == 32 and pool[0] == pool[32]


def test_events_time_the_work_between_them():
    start, end, untimed = torch.cuda.Event(True), torch.cuda.Event(True), torch.cuda.Event()
    start.record()
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    empty(2**30).clone()
    end.record()
    untimed.record()
    end.synchronize()
    assert start.elapsed_time(end) >= 2 * 2**30 / 3.35e12 * 1000  # An H100's bandwidth.
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(untimed)


@pytest.mark.parametrize("api", [torch.cuda, torch.accelerator])
def test_memory_figures(api):
    free, total = torch.cuda.mem_get_info()
    small, large = empty(1), empty(3 * MIB)
    assert (api.memory_allocated(), api.memory_reserved()) == (512 + 3 * MIB, 22 * MIB)
    assert torch.cuda.mem_get_info() == (free - 22 * MIB, total)
    assert api.memory_allocated(1) == 0
    del large
    api.empty_cache()
    assert (api.memory_reserved(), api.max_memory_reserved()) == (2 * MIB, 22 * MIB)
    api.reset_peak_memory_stats()
    assert api.max_memory_allocated() == 512
    assert "512 B" in torch.cuda.memory_summary()
    (segment,) = torch.cuda.memory_snapshot()
    assert (segment["address"], segment["stream"]) == (small.data_ptr(), 0)


def test_memory_fraction_and_settings():
    torch.cuda.set_per_process_memory_fraction(0.01)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        empty(1024 * MIB)
    assert empty(1024 * MIB, "cuda:1").numel()
    torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")
    assert torch.cuda.memory_stats()["max_split_size"] == 64 * MIB


def test_sync_debug_mode():
    x = torch.ones(1, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing"):
        x.item()
    torch.cuda.set_sync_debug_mode("warn")
    with pytest.warns(UserWarning, match="synchronizing"):
        x.item()


def test_legacy_tensor_types():
    x = torch.cuda.LongTensor([1, 2])
    assert (x.tolist(), x.type()) == ([1, 2], "torch.cuda.LongTensor")
    assert torch.cuda.FloatTensor(2, 3).shape == (2, 3)
    assert isinstance(torch.ones(1).type(torch.cuda.HalfTensor), torch.cuda.HalfTensor)
    assert not isinstance(x.cpu(), torch.cuda.LongTensor)
    with warnings.catch_warnings(action="ignore"):
        torch.set_default_tensor_type("torch.cuda.DoubleTensor")
        made = torch.zeros(1)
        torch.set_default_tensor_type(torch.FloatTensor)
    assert (made.type(), torch.zeros(1).type()) == ("torch.cuda.DoubleTensor", "torch.FloatTensor")


def test_pinned_memory():
    host = torch.arange(4).pin_memory()
    assert host.is_pinned() and host[2:].is_pinned() and not torch.ones(4).is_pinned()
    assert torch.empty(4, pin_memory=True).is_pinned()
    assert host.cuda(non_blocking=True).tolist() == [0, 1, 2, 3]


def test_calls_for_outside_profilers_are_harmless():
    with torch.cuda.profiler.profile(), torch.autograd.profiler.emit_nvtx():
        assert (torch.cuda.nvtx.range_push("a"), torch.cuda.nvtx.range_pop()) == (0, 0)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: torch.cuda.utilization(), "utilization"),
        (lambda: torch.cuda.cudart().cudaHostRegister(0, 0, 0), "cudaHostRegister"),
        (lambda: torch.cuda.Event(interprocess=True).ipc_handle(), "ipc_handle"),
        (lambda: torch.cuda.ExternalStream(1234), "ExternalStream"),
        (lambda: torch.cuda.current_blas_handle(), "BlasHandle"),
        (lambda: torch.cuda.MemPool(allocator=object()), "MemPool with an allocator"),
    ],
)
def test_what_needs_a_driver_is_unsupported(call, name):
    with pytest.raises(gpufake.UnsupportedError, match=name):
        call()


def test_cuda_extensions_are_unsupported(tmp_path):
    extensions = pytest.importorskip("torch.utils.cpp_extension")
    with pytest.raises(gpufake.UnsupportedError, match="CUDA extension"):
        extensions.load_inline("f", "", "__global__ void f() {}", build_directory=str(tmp_path))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_use_cuda():
    x = empty(4)
    if not (child := os.fork()):
        refused = 0
        try:
            torch.manual_seed(0)  # As a DataLoader's worker does.
            for call in (lambda: empty(4), x.neg, torch.cuda.synchronize):
                try:
                    call()
                except RuntimeError as error:
                    refused += "forked subprocess" in str(error)
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
