"""What gpufake takes from NVIDIA's documents, since the null device has no driver to ask."""

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy.cuda import _errors
from gpufake.machine.profiles import builtin_profiles

pytestmark = pytest.mark.gpu

EMPTY = 'extern "C" __global__ void k() {}'
BOUNDED = 'extern "C" __global__ __launch_bounds__(64) void k() {}'


def test_the_built_in_profile_has_the_devices_figures(cupy, needs_real_values):
    real = cupy.cuda.runtime.getDeviceProperties(0)
    real_attributes = cupy.cuda.Device(0).attributes
    named = [p for p in builtin_profiles().values() if p.name.encode() == real["name"]]
    with gpufake.Machine(*named):
        ours, attributes = cp.cuda.runtime.getDeviceProperties(0), cp.cuda.Device(0).attributes
    # Memory varies a little with the driver, and clocks with the board.
    exact = sorted(ours.keys() - {"totalGlobalMem", "clockRate"})
    exact_attributes = sorted((attributes.keys() & real_attributes.keys()) - {"ClockRate"})
    assert len(exact_attributes) > 10
    needs_real_values()
    if not named:
        pytest.skip(f"no built-in profile is for {real['name'].decode()}")
    assert {key: ours[key] for key in exact} == {key: real.get(key) for key in exact}
    assert {key: attributes[key] for key in exact_attributes} == {
        key: real_attributes[key] for key in exact_attributes
    }
    assert ours["totalGlobalMem"] == pytest.approx(real["totalGlobalMem"], rel=0.01)


def test_priorities_are_clamped_alike(cupy, needs_real_values):
    def clamped(xp):
        return [xp.cuda.Stream(priority=priority).priority for priority in (-100, 100)]

    with gpufake.Machine():
        ours, real = clamped(cp), clamped(cupy)
    needs_real_values()
    assert ours == real


@pytest.mark.parametrize("status", _errors._RUNTIME_MESSAGES)
def test_runtime_statuses_read_alike(cupy, status, needs_real_values):
    ours = str(cp.cuda.runtime.CUDARuntimeError(status))
    real = str(cupy.cuda.runtime.CUDARuntimeError(status))
    needs_real_values()
    assert ours == real


@pytest.mark.parametrize("status", _errors._DRIVER_MESSAGES)
def test_driver_statuses_read_alike(cupy, status, needs_real_values):
    ours = str(cp.cuda.driver.CUDADriverError(status))
    needs_real_values()  # The words are the driver's.
    assert ours == str(cupy.cuda.driver.CUDADriverError(status))


def elapsed_time(xp, *, record, **flags):
    events = [xp.cuda.Event(**flags), xp.cuda.Event(**flags)]
    for event in events if record else ():
        event.record()
        event.synchronize()
    xp.cuda.get_elapsed_time(*events)


def register_twice(xp):
    host = np.zeros(1 << 20, "u1")
    xp.cuda.runtime.hostRegister(host.ctypes.data, host.nbytes, 0)
    try:
        xp.cuda.runtime.hostRegister(host.ctypes.data, host.nbytes, 0)
    finally:
        xp.cuda.runtime.hostUnregister(host.ctypes.data)


def unregister_pageable(xp):
    host = np.zeros(1 << 20, "u1")
    xp.cuda.runtime.hostUnregister(host.ctypes.data)


def copy_in_no_direction(xp):
    source, target = xp.empty(8, "u1"), xp.empty(8, "u1")
    xp.cuda.runtime.memcpy(target.data.ptr, source.data.ptr, 8, 99)


def launch(xp, grid=(1,), block=(1,), code=EMPTY, name="k", **options):
    xp.RawKernel(code, name)(grid, block, (), **options)


def opt_in_to_shared_memory(xp):
    xp.RawKernel(EMPTY, "k").max_dynamic_shared_size_bytes = 1 << 20


# CUDA refuses each of these at once, so none spoils the context for later tests.
REFUSED = {
    "no such device": lambda xp: xp.cuda.runtime.deviceGetAttribute(75, 1000),
    "own peer": lambda xp: xp.cuda.runtime.deviceEnablePeerAccess(0),
    "too much memory": lambda xp: xp.cuda.runtime.malloc(1 << 42),
    "stream flags": lambda xp: xp.cuda.runtime.streamCreateWithFlags(0x40),
    "unrecorded events": lambda xp: elapsed_time(xp, record=False),
    "untimed events": lambda xp: elapsed_time(xp, record=True, disable_timing=True),
    "registered twice": register_twice,
    "not registered": unregister_pageable,
    "copy direction": copy_in_no_direction,
    "wide block": lambda xp: launch(xp, block=(1025,)),
    "large block": lambda xp: launch(xp, block=(32, 33)),
    "deep block": lambda xp: launch(xp, block=(1, 1, 65)),
    "tall grid": lambda xp: launch(xp, grid=(1, 65536)),
    "shared memory": lambda xp: launch(xp, shared_mem=(48 << 10) + 1),
    "shared memory opt-in": opt_in_to_shared_memory,
    "launch bounds": lambda xp: launch(xp, block=(65,), code=BOUNDED),
    "no such kernel": lambda xp: launch(xp, name="other"),
}


def refusal(program, xp):
    try:
        program(xp)
    except (xp.cuda.runtime.CUDARuntimeError, xp.cuda.driver.CUDADriverError) as error:
        return (
            "runtime" if isinstance(error, xp.cuda.runtime.CUDARuntimeError) else "driver"
        ), error.status
    return None


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_have_cudas_status(cupy, name, needs_real_values):
    with gpufake.Machine():
        ours = refusal(REFUSED[name], cp)
    real = refusal(REFUSED[name], cupy)
    assert ours is not None
    needs_real_values()
    assert ours == real


def test_launches_at_the_limits_are_accepted(cupy):
    def program(xp):
        launch(xp, grid=(1, 65535), block=(32, 32), shared_mem=48 << 10)
        launch(xp, block=(1, 1, 64))
        launch(xp, block=(64,), code=BOUNDED)
        xp.cuda.Device().synchronize()

    with gpufake.Machine():
        assert refusal(program, cp) == refusal(program, cupy) is None


def pool_history(xp):
    pool, history = xp.cuda.MemoryPool(), []

    def look():
        history.append((pool.used_bytes(), pool.total_bytes(), pool.n_free_blocks()))

    with xp.cuda.using_allocator(pool.malloc):
        large = xp.ones((1000, 1001), "float32")
        look()
        result = (large * 2 + 1).astype("float64")
        look()
        del large
        with xp.cuda.Stream():
            small = xp.zeros(777, "int16")
            look()
        xp.cuda.Device().synchronize()
        del result, small
        look()
        pool.free_all_blocks()
        look()
    return history


def test_pool_figures_are_the_real_ones(cupy):
    with gpufake.Machine():
        assert pool_history(cp) == pool_history(cupy)
