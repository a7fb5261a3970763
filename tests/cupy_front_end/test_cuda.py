import ctypes
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.oracle import assert_like_cupy, null_device

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.cupy.cuda import _constants, runtime


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(gpus=2) as machine:
        yield machine


def host_waits(machine):
    machine._runtime.log.flush()
    return sum(f.count for f in machine._reporter.notes.findings({}) if f.kind == "host-sync")


def status_of(call, *args):
    with pytest.raises(runtime.CUDARuntimeError) as caught:
        call(*args)
    return caught.value.status


def pool_history(xp, seed):
    """Stops once equal free blocks could compete, since CuPy's choice among them varies."""
    chance, pool = random.Random(seed), xp.cuda.MemoryPool()
    streams = [xp.cuda.Stream.null, xp.cuda.Stream(), xp.cuda.Stream(non_blocking=True)]
    live = []
    while True:
        roll, stream, refused = chance.random(), chance.choice(streams), False
        if roll < 0.5:
            try:
                with stream:
                    live.append(pool.malloc(chance.randrange(1 << chance.randrange(24, 29))))
            except xp.cuda.memory.OutOfMemoryError as error:
                refused = str(error)
        elif roll < 0.9 and live:
            del live[chance.randrange(len(live))]
        elif roll < 0.96:
            pool.free_all_blocks(chance.choice([stream, None]))
        else:
            pool.set_limit(chance.choice([0, 1 << 27, 1 << 30]))
        if xp is cp and has_equal_free_blocks(pool._pool()):
            return
        yield pool.used_bytes(), pool.total_bytes(), pool.n_free_blocks(), refused


def has_equal_free_blocks(pool):
    pool.used_bytes()
    return any(len(b) > 1 for arena in pool._arenas.values() for b in arena.by_size.values())


@pytest.mark.parametrize("seed", range(6))
def test_pool_figures_equal_cupys(seed, monkeypatch):
    cupy, _ = null_device()
    monkeypatch.setattr("gc.collect", lambda: 0)  # Slow, and there are no cycles to find.
    steps = list(zip(range(400), pool_history(cp, seed), pool_history(cupy, seed), strict=False))
    assert len(steps) > 100
    assert [ours for _, ours, _ in steps] == [theirs for _, _, theirs in steps]


def nested_streams(xp):
    outer, inner, seen = xp.cuda.Stream(), xp.cuda.Stream(), []
    with outer:
        inner.use()
        seen.append(xp.cuda.get_current_stream() is inner)
        with xp.cuda.Stream.ptds:
            seen.append(xp.cuda.get_current_stream().ptr)
        seen.append(xp.cuda.get_current_stream() is outer)
        with xp.cuda.Device(1):
            seen.append(xp.cuda.get_current_stream().ptr)
    return [*seen, repr(xp.cuda.get_current_stream())]


def stream_on_wrong_device(xp):
    stream = xp.cuda.Stream()
    with xp.cuda.Device(1), stream:
        pass


@pytest.mark.parametrize(
    "program",
    [
        nested_streams,
        stream_on_wrong_device,
        lambda xp: (xp.cuda.Device(0) < xp.cuda.Device(1), xp.cuda.Device() == 0),
        lambda xp: hash(xp.cuda.Device()),
        lambda xp: xp.cuda.Device().compute_capability,
        lambda xp: xp.cuda.Event(interprocess=True),
        lambda xp: xp.cuda.Stream.from_external(3),
        lambda xp: xp.cuda.Stream().synchronize(),
        lambda xp: xp.cuda.MemoryPool().set_limit(1, 0.5),
        lambda xp: xp.cuda.alloc(-1),
        lambda xp: xp.cuda.alloc(700).mem.size,
        lambda xp: xp.ndarray((3,), "f", xp.cuda.alloc(100) + 8),
        lambda xp: xp.cuda.PinnedMemoryPool().malloc(1500).size(),
        lambda xp: xp.result_type(xp.empty((), "f"), 1.0, "i2"),
        lambda xp: xp.common_type(xp.empty(1, "e"), xp.empty(1, "F")),
        lambda xp: xp.min_scalar_type([xp.empty(1, "i2"), xp.empty(1, "f")]),
        lambda xp: xp.may_share_memory(np.ones(1), np.ones(1)),
    ],
)
def test_like_cupy(program):
    assert_like_cupy(program)


def test_constants_equal_cupys():
    real = null_device()[0].cuda.runtime
    ours = {name: value for name, value in vars(_constants).items() if name[0].isalpha()}
    assert ours == {name: getattr(real, name, "absent") for name in ours}


def test_device_facts():
    assert status_of(cp.cuda.Device(2).use) == 101
    assert runtime.getDeviceProperties(1)["multiProcessorCount"] == 132
    assert runtime.deviceGetAttribute(75, 0) == 9
    assert runtime.getDeviceProperties(0).get("gcnArchName") is None
    assert "Typo" not in cp.cuda.Device().attributes


@pytest.mark.parametrize("gpu", ["t4", "h200"])
def test_every_attribute_has_a_value(gpu):
    numbers = [value for name, value in vars(_constants).items() if name.startswith("cudaDevAttr")]
    with gpufake.Machine(gpu) as machine:
        assert all(type(runtime.deviceGetAttribute(number, 0)) is int for number in numbers)
        facts = runtime.getDeviceProperties(0)
        assert bool(facts["persistingL2CacheMaxSize"]) == (facts["major"] >= 8)
    notes = [finding["message"] for finding in machine.report().to_dict()["findings"]]
    assert any("persistingL2CacheMaxSize'] is nominal" in note for note in notes)


def test_places_on_the_bus():
    device = cp.cuda.Device
    assert device.from_pci_bus_id(device(1).pci_bus_id) == device(1)
    assert status_of(lambda: device.from_pci_bus_id("fake:id")) == 1
    assert status_of(lambda: device.from_pci_bus_id("FFFF:FF:FF.F")) == 101


def test_what_a_pointer_points_to():
    with cp.cuda.Device(1):
        x = cp.ones(4)
    facts = runtime.pointerGetAttributes(x.data.ptr + 8)
    assert (facts.type, facts.device) == (runtime.memoryTypeDevice, 1)
    assert cp.cuda.device.from_pointer(x.data.ptr).id == 1
    pinned, managed, host = cp.cuda.PinnedMemory(8), cp.cuda.ManagedMemory(8), np.ones(1)
    assert runtime.pointerGetMemoryType(pinned.ptr) == runtime.memoryTypeHost
    assert runtime.pointerGetMemoryType(managed.ptr) == runtime.memoryTypeManaged
    assert runtime.pointerGetMemoryType(host.ctypes.data) == runtime.memoryTypeUnregistered


def test_limits_and_nominal_facts():
    """The figures are those that deviceQuery prints for a T4."""
    with gpufake.Machine("t4"):
        facts, attributes = runtime.getDeviceProperties(0), cp.cuda.Device().attributes
        assert facts["globalL1CacheSupported"] == 1
        assert (facts["maxTexture1D"], facts["maxTexture2D"]) == (131072, (131072, 65536))
        assert attributes["MaxTexture2DLayeredLayers"] == 2048
        assert runtime.deviceGetAttribute(runtime.cudaDevAttrGlobalMemoryBusWidth, 0) == 256
        assert facts["memoryClockRate"] == pytest.approx(5_001_000, rel=0.001)
        assert "pciBusID" in facts


def test_device_and_stream_are_per_thread():
    seen = []
    with cp.cuda.Device(1), cp.cuda.Stream():
        thread = threading.Thread(
            target=lambda: seen.extend([runtime.getDevice(), cp.cuda.get_current_stream()])
        )
        thread.start()
        thread.join()
    assert seen == [0, cp.cuda.Stream.null]


def test_environment_variables(monkeypatch):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", "1024")
    monkeypatch.setenv("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "1")
    with gpufake.Machine():
        assert cp.cuda.get_current_stream() is cp.cuda.Stream.ptds
        assert cp.empty(1).__cuda_array_interface__["stream"] == 2
        with pytest.raises(cp.cuda.memory.OutOfMemoryError, match="limit set to: 1,024"):
            cp.empty(129)


def test_events_time_work_and_queries_are_not_waits(machine):
    start, end = cp.cuda.Event(), cp.cuda.Event()
    assert status_of(cp.cuda.get_elapsed_time, start, end) == 400
    start.record()
    cp.empty(1 << 28).fill(1)
    end.record()
    assert end.done
    assert cp.cuda.get_elapsed_time(start, end) > 0
    assert host_waits(machine) == 0
    end.synchronize()
    assert host_waits(machine) == 1
    untimed = cp.cuda.Stream.null.record(cp.cuda.Event(disable_timing=True))
    assert status_of(cp.cuda.get_elapsed_time, start, untimed) == 400
    with cp.cuda.Device(1):
        assert status_of(start.record) == 400
        assert status_of(cp.cuda.get_elapsed_time, start, cp.cuda.Stream.null.record()) == 400


def test_raw_copies_carry_values(machine):
    host, back = np.arange(4, dtype="i4"), cupyx.empty_pinned(4, "i4")
    first = cp.empty(4, "i4")
    with cp.cuda.Device(1):
        second = cp.empty(4, "i4")
    first.data.copy_from_async(host.ctypes.data_as(ctypes.c_void_p), 16)
    (first.data + 4).memset(0xFF, 4)
    runtime.memcpyPeer(second.data.ptr, 1, first.data.ptr, 0, 16)
    second.data.copy_to_host_async(back.ctypes.data, 16)
    assert back.tolist() == [0, -1, 2, 3]
    assert host_waits(machine) == 0
    second.data.copy_to_host_async(host.ctypes.data, 16)
    assert host_waits(machine) == 1
    assert status_of(first.data.memset, 0, 513) == 1
    assert status_of(first.data.copy_to_host, 0, 4) == 1


def test_a_dropped_pool_gives_its_memory_back():
    free = runtime.memGetInfo()[0]
    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
        kept, dropped = cp.empty(1024, "b"), cp.empty(4096, "b")
        del dropped
    assert runtime.memGetInfo()[0] == free - 1024
    del kept
    assert runtime.memGetInfo()[0] == free


def test_other_allocators():
    cp.cuda.set_allocator(cp.cuda.MemoryPool(cp.cuda.malloc_managed).malloc)
    oversubscribed = cp.empty(200 << 30, "b")
    cp.cuda.set_allocator(None)
    assert status_of(cp.empty, oversubscribed.size, "b") == 2
    arena, offsets = cp.cuda.Memory(4096), iter(range(0, 4096, 512))
    cp.cuda.set_allocator(lambda size: cp.cuda.MemoryPointer(arena, next(offsets)))
    first, second = cp.asarray([1, 2]), cp.asarray([3, 4])
    assert second.data.ptr - first.data.ptr == 512
    assert (first + second).tolist() == [4, 6]
    assert cp.get_default_memory_pool().total_bytes() == 0


def test_pinned_memory_lives_as_long_as_its_array_and_is_zeroed_on_reuse():
    pool = cp.get_default_pinned_memory_pool()
    array = np.frombuffer(cp.cuda.alloc_pinned_memory(10_000), "u1")
    array[:] = 7
    address = array.ctypes.data
    assert pool.n_free_blocks() == 0
    del array
    again = cupyx.zeros_pinned(10_000, "u1")
    assert again.ctypes.data == address
    assert not again.any()
    like = np.empty((2, 3, 4)).transpose(1, 0, 2)
    assert cupyx.zeros_like_pinned(like).strides == np.zeros_like(like).strides
    assert isinstance(cupyx.empty_like_pinned(like).base, cp.cuda.PinnedMemoryPointer)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_pinned_memory_takes_no_ram():
    program = (
        "from gpufake.cupy import _cupyx\n"
        "array = _cupyx.zeros_pinned(40 << 30, 'u1')\n"
        "print(open('/proc/self/status').read().split('VmRSS:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 150_000


def test_memory_sharing_and_memoize():
    array = cp.empty(1 << 30, "f")
    assert cp.may_share_memory(array[::2], array[1::2])
    assert not cp.shares_memory(array[::2], array[1::2])
    assert cp.shares_memory(cp.from_dlpack(array[::2]), array[::3])
    make = cp.memoize(for_each_device=True)(object)
    first = make()
    assert make() is first
    with cp.cuda.Device(1):
        assert make() is not first
    cp.clear_memo()
    assert make() is not first


def test_dlpack_passes_through_a_wrapper_and_orders_the_streams():
    class Wrapper:
        def __init__(self, array):
            self.array, self.producer = array, cp.cuda.get_current_stream()

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, **options):
            with self.producer:
                return self.array.__dlpack__(**options)

    with gpufake.Machine() as machine:
        with cp.cuda.Stream(non_blocking=True):
            wrapper = Wrapper(cp.arange(3))
        assert cp.from_dlpack(wrapper).tolist() == [0, 1, 2]
        assert np.from_dlpack(wrapper.array, device="cpu").tolist() == [0, 1, 2]
        assert [f for f in machine.report().to_dict()["findings"] if "race" in f["kind"]] == []
        with pytest.raises(gpufake.UnsupportedError, match="DLPack"):
            np.from_dlpack(wrapper.array)
