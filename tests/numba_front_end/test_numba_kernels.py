"""numba.cuda's kernels: their values against NumPy's, and what is found in wrong ones."""

import math

import numpy as np
import pytest
from numba import cuda, float32, guvectorize, types, vectorize
from numba.cuda import random

import gpufake
from gpufake import UnsupportedError

SQUARE = 'extern "C" __device__ int square(float* out, float x) { *out = x * x; return 0; }'
SQUARE_PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .func (.param .b32 status) square(.param .b64 out, .param .b32 x) {
    .reg .f32 %f<2>; .reg .b64 %rd<1>; .reg .b32 %r<1>;
    ld.param.u64 %rd0, [out]; ld.param.f32 %f0, [x];
    mul.f32 %f1, %f0, %f0; st.f32 [%rd0], %f1;
    mov.u32 %r0, 0; st.param.b32 [status], %r0;
    ret;
}
"""


@cuda.jit(device=True)
def following(x, i):
    return x[i + 1]


@cuda.jit
def shift(source, target):
    i = cuda.grid(1)
    target[i] = following(source, i)


def test_host_arrays_scalars_and_records_are_passed():
    @cuda.jit
    def fill(out, record, pair, flag, small, number):
        out[0] = record.a + record.b + pair[0] * pair[1] + flag + small + number.imag

    out, record = np.zeros(1), np.array([(1, 2.5)], np.dtype([("a", "i1"), ("b", "f8")], True))[0]
    fill[1, 1](out, record, (3, np.float32(0.5)), True, np.int8(-7), 2j)
    assert out[0] == 1 + 2.5 + 1.5 + 1 - 7 + 2


@pytest.mark.parametrize("size", [32, 1 << 28])
def test_an_access_past_a_view_is_reported_at_its_line(size):
    with gpufake.Machine("h100") as machine:
        whole = cuda.device_array(2 * size, np.float32)
        cuda.cudadrv.driver.device_memset(whole, 0, whole.nbytes)
        shift[size // 32, 32](whole[:size], cuda.device_array(size, np.float32))
    [finding] = [each for each in machine.report().findings if each.severity == "error"]
    assert (finding.kind, finding.locations[0].source()) == ("out-of-bounds", "return x[i + 1]")
    assert f"element {size:,} of `source`, a float32 array of shape ({size},)" in finding.message


def test_a_missing_barrier_is_a_race(errors):
    @cuda.jit
    def reverse(x, waits):
        tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[i] = x[i]
        if waits:
            cuda.syncthreads()
        x[i] = tile[63 - i]

    x = np.arange(64, dtype=np.float32)
    reverse[1, 64](x, True)
    assert x.tolist() == list(range(63, -1, -1)) and not errors()
    reverse[1, 64](x, False)
    assert "kernel-race" in {each.kind for each in errors()}


def test_debug_kernels_raise():
    @cuda.jit(debug=True, opt=False)
    def check(x):
        if x[cuda.threadIdx.x] < 0:
            raise ValueError("negative")

    check[1, 2](np.array([1, 2]))
    with pytest.raises(ValueError, match=r"tid=\[0, 0, 1\].*negative"):
        check[1, 2](np.array([1, -2]))
    with gpufake.Machine("h100") as machine:
        check[1, 2](cuda.to_device(np.ones(1 << 20)))
    assert any("taken to raise nothing" in each.message for each in machine.report().findings)


@pytest.mark.filterwarnings("error")
def test_ufuncs_and_reductions(errors):
    @vectorize(["float32(float32, float32)"], target="cuda")
    def hypotenuse(a, b):
        return math.sqrt(a * a + b * b)

    @guvectorize(["void(float32[:], float32[:])"], "(n)->()", target="cuda")
    def total(row, out):
        out[0] = 0
        for each in row:
            out[0] += each

    x = np.arange(600, dtype=np.float32).reshape(20, 30)
    np.testing.assert_allclose(hypotenuse(x, x + 1), np.hypot(x, x + 1), rtol=1e-6)
    np.testing.assert_array_equal(total(x), x.sum(axis=1))
    assert cuda.reduce(lambda a, b: a + b)(x.ravel()) == x.sum()
    assert not errors()


def test_random_numbers_are_those_of_the_same_generator_on_the_host():
    @cuda.jit
    def draw(states, out):
        out[cuda.grid(1)] = random.xoroshiro128p_uniform_float64(states, cuda.grid(1))

    states, out = random.create_xoroshiro128p_states(4, seed=1), np.zeros(4)
    on_host = states.copy_to_host()
    draw[1, 4](states, out)
    assert out.tolist() == [random.xoroshiro128p_uniform_float64(on_host, i) for i in range(4)]


@pytest.mark.parametrize("code", [cuda.CUSource(SQUARE), cuda.PTXSource(SQUARE_PTX.encode())])
def test_linked_code_runs(code):
    square = cuda.declare_device("square", "float32(float32)", link=code)

    @cuda.jit
    def apply(x):
        x[0] = square(x[0])

    x = np.float32([3])
    apply[1, 1](x)
    assert x[0] == 9


def test_a_function_that_is_not_linked_is_the_linkers_error():
    absent = cuda.declare_device("absent", "float32()")

    @cuda.jit
    def apply(x):
        x[0] = absent()

    with pytest.raises(Exception, match="Unresolved extern function 'absent'"):
        apply[1, 1](np.float32([3]))


def test_a_kernel_may_use_a_global_device_array(errors):
    table = cuda.to_device(np.array([5.0, 7.0]))

    @cuda.jit
    def look_up(x):
        x[0] = table[1]

    x = np.zeros(1)
    look_up[1, 1](x)
    assert x[0] == 7 and not errors()


@pytest.mark.parametrize("shape", [(1, 1025), ((1, 65536), 1), (1, 1, 0, (48 << 10) + 1)])
def test_the_driver_refuses_oversized_launches(shape):
    x = cuda.device_array(4, np.float32)
    with pytest.raises(Exception, match="CUDA_ERROR_INVALID_VALUE"):
        shift[shape](x, x)


def test_attributes_are_the_assemblers():
    @cuda.jit("void(float32[:], int32)")
    def spill(x, i):
        local, shared = cuda.local.array(1000, float32), cuda.shared.array(100, float32)
        for j in range(1000):
            local[j] = shared[j % 100] = x[j]
        x[0] = local[i] + shared[i]

    assert spill.get_shared_mem_per_block() == 400
    assert spill.get_local_mem_per_thread() >= 4000
    assert 0 < spill.get_regs_per_thread() < 256


def test_grid_groups_are_unsupported():
    @cuda.jit
    def meet():
        cuda.cg.this_grid().sync()

    with pytest.raises(UnsupportedError, match="cooperative groups"):
        meet[1, 1]()


def test_a_gpu_that_the_compiler_has_dropped_still_runs():
    with gpufake.Machine("v100") as machine:
        x, y = np.arange(3.0), np.zeros(2)
        shift[1, 2](x, y)
    assert y.tolist() == [1, 2]
    assert any("sm_75" in each.message for each in machine.report().findings)


def test_a_finding_in_a_linked_file_names_its_line(tmp_path, errors):
    source = tmp_path / "peek.cu"
    source.write_text(
        'extern "C" __device__ int peek(float* out, float* x) {\n*out = x[2];\nreturn 0; }'
    )
    peek = cuda.declare_device("peek", float32(types.CPointer(float32)), link=str(source))

    @cuda.jit(types.void(types.CPointer(float32), float32[::1]))
    def apply(pointer, out):
        out[0] = peek(pointer)

    x = cuda.to_device(np.float32([1, 2]))
    apply[1, 1](x.device_ctypes_pointer.value, np.float32([0]))
    assert [(each.kind, str(each.locations[0])) for each in errors()] == [
        ("out-of-bounds", "peek.cu:2")
    ]


def test_a_kernel_may_allocate(monkeypatch, errors):
    monkeypatch.setattr(cuda.config, "CUDA_ENABLE_NRT", True)

    @cuda.jit
    def total(x):
        x[0] = np.ones(3).sum()

    x = np.zeros(1)
    total[1, 1](x)
    assert x[0] == 3 and not errors()
