"""`cupy.cuda.driver`. tests/machine/test_occupancy.py checks the arithmetic of occupancy."""

import threading

import numpy as np
import pytest
from support.oracle import null_device

import gpufake
import gpufake.cupy as cp
from gpufake.cupy.cuda import _driver_constants, driver

pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")

SOURCE = """extern "C" __global__ void scale(float factor, float* x, int n) {
    if (threadIdx.x < n) x[threadIdx.x] *= factor;
}"""
PTX = b""".version 7.0
.target sm_70
.address_size 64
.global .align 4 .u32 counter = 41;
.visible .entry count() {
    .reg .b32 %r<3>;
    ld.global.u32 %r1, [counter];
    add.s32 %r2, %r1, 1;
    st.global.u32 [counter], %r2;
    ret;
}
"""


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", gpus=2, values="real") as machine:
        yield machine


def status_of(function, *args):
    with pytest.raises(driver.CUDADriverError) as caught:
        function(*args)
    return caught.value.status


def launch(x, count, blocks=1, threads=32, *, cooperates=False):
    values = [np.array(3, "f"), np.array(x.data.ptr, "L"), np.array(count, "i")]
    table = np.array([each.ctypes.data for each in values], "L")
    args = (cp.RawKernel(SOURCE, "scale").kernel.ptr, blocks, 1, 1, threads, 1, 1, 0, 0)
    if cooperates:
        driver.launchCooperativeKernel(*args, table.ctypes.data)
    else:
        driver.launchKernel(*args, table.ctypes.data, 0)


def test_constants_equal_cupys():
    real = null_device()[0].cuda.driver
    ours = {name: value for name, value in vars(_driver_constants).items() if name[0] == "C"}
    assert "CU_FUNC_ATTRIBUTE_NUM_REGS" in ours
    assert ours == {name: getattr(real, name) for name in ours}


def test_contexts():
    cp.ones(1)
    with cp.cuda.Device(1):
        second, stream = driver.ctxGetCurrent(), cp.cuda.Stream()
    assert driver.ctxGetCurrent() not in (0, second)
    assert driver.streamGetCtx(stream.ptr) == second
    seen = []

    def work():
        seen.extend([driver.ctxGetCurrent(), driver.ctxGetCurrent()])
        driver.ctxSetCurrent(second)
        seen.extend([driver.ctxGetCurrent(), cp.ones(1).device.id])

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [0, 0, second, 1]


def test_a_launch_computes_and_is_checked(machine):
    x = cp.arange(4, dtype="f")
    launch(x, 3)
    assert x.tolist() == [0, 3, 6, 3]
    assert status_of(launch, x, 3, 0) == status_of(launch, x, 3, 1, 1025) == 1
    assert status_of(lambda: launch(x, 3, 132 * 32 + 1, cooperates=True)) == 720
    launch(x, 5)
    assert "out-of-bounds" in [each["kind"] for each in machine.report().to_dict()["findings"]]


def test_a_module_of_ptx(tmp_path):
    (path := tmp_path / "count.ptx").write_bytes(PTX)
    for module in (driver.moduleLoadData(PTX + b"\0"), driver.moduleLoad(str(path))):
        function = driver.moduleGetFunction(module, "count")
        args = (function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
        driver.launchKernel(*args)
        value = np.zeros(1, "I")
        cp.cuda.runtime.memcpy(value.ctypes.data, driver.moduleGetGlobal(module, "counter"), 4, 2)
        assert value == 42
        assert status_of(driver.moduleGetFunction, module, "typo") == 500
        with pytest.raises(gpufake.UnsupportedError, match="occupancy of the kernel count"):
            driver.occupancyMaxActiveBlocksPerMultiprocessor(function, 32, 0)
        with cp.cuda.Device(1):
            assert status_of(driver.launchKernel, *args) == 400
        driver.moduleUnload(module)
        assert status_of(driver.launchKernel, *args) == 400
    assert status_of(driver.moduleLoadData, b"text") == 200


def test_a_module_object_loads_ptx():
    module = cp.cuda.Module()
    assert module.ptr == 0
    module.load(PTX)
    assert driver.moduleGetFunction(module.ptr, "count") == module.get_function("count").ptr


def test_attributes_and_occupancy():
    """An H100 has 132 multiprocessors, each with 2048 threads and 228 KiB of shared memory."""
    kernel = cp.RawKernel(SOURCE, "scale")
    handle, blocks = kernel.kernel.ptr, driver.occupancyMaxActiveBlocksPerMultiprocessor
    assert 0 < driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_NUM_REGS, handle) <= 32
    assert (blocks(handle, 256, 0), blocks(handle, 256, 100 << 10)) == (8, 0)
    assert driver.occupancyMaxPotentialBlockSize(handle, 0, 0) == (264, 1024)
    driver.funcSetAttribute(handle, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 17)
    assert (kernel.max_dynamic_shared_size_bytes, blocks(handle, 256, 100 << 10)) == (1 << 17, 2)
    assert status_of(driver.funcSetAttribute, handle, driver.CU_FUNC_ATTRIBUTE_NUM_REGS, 8) == 1
    assert status_of(blocks, handle, 0, 0) == 1


def test_named_barriers_limit_occupancy():
    """An H100's multiprocessor has 64 barriers."""
    kernel = cp.RawKernel('extern "C" __global__ void k() { asm volatile("bar.sync 7;"); }', "k")
    assert driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, 32, 0) == 8
