import numpy as np
import pytest
from support.oracle import LAYOUTS, assert_like_cupy, assert_like_numpy, null_device, sample

import gpufake
import gpufake.cupy as cp
from gpufake.cupy.cuda import cufft

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = ["fftn", "ifftn", "rfftn", "irfftn"]


def agree(program):
    assert_like_cupy(program)
    with gpufake.Machine():
        np.testing.assert_allclose(program(cp).get(), program(np), atol=1e-10)


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize(
    "options", [{}, {"n": 3, "norm": "ortho"}, {"n": 9, "axis": 0, "norm": "forward"}]
)
def test_along_one_axis(name, options):
    for layout in LAYOUTS:
        agree(
            lambda xp, layout=layout: getattr(xp.fft, name)(
                sample(xp, (4, 6), "int32", layout), **options
            )
        )


@pytest.mark.parametrize("name", SEVERAL_AXES)
@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 1), (1, 2), (2, 0), (1,)])
@pytest.mark.parametrize("layout", ["C", "F", "stepped"])
def test_along_several_axes(name, axes, layout):
    for sizes in (None, (5, 2, 6)[: len(axes)]):
        agree(
            lambda xp, s=sizes: getattr(xp.fft, name)(
                sample(xp, (3, 4, 5), "float64", layout), s, axes
            )
        )


def test_frequencies_and_shifts():
    for n in (1, 6, 7):
        agree(lambda xp, n=n: xp.fft.fftshift(xp.fft.fftfreq(n, 0.5)))
        agree(lambda xp, n=n: xp.fft.ifftshift(xp.fft.rfftfreq(n), 0))


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: xp.fft.fft(np.ones(4)),
        lambda xp: xp.fft.fft(xp.ones(0)),
        lambda xp: xp.fft.fft(xp.ones(4), norm="both"),
        lambda xp: xp.fft.fftn(xp.ones((2, 2)), s=(2,), axes=(0, 1)),
        lambda xp: xp.fft.rfftn(xp.ones((2, 2)), axes=()),
        lambda xp: xp.fft.config.set_cufft_gpus(1),
        lambda xp: xp.fft.config.get_plan_cache().set_size(-2),
    ],
)
def test_mistakes(program):
    assert_like_cupy(program)


@pytest.mark.parametrize("shape", [(3, 8), (2, 8), (3, 4)])
def test_a_plan_in_a_with_block_must_fit(shape):
    def program(xp):
        with xp.cuda.cufft.Plan1d(8, cufft.CUFFT_Z2Z, 3):
            return xp.fft.fft(xp.ones(shape))

    assert_like_cupy(program)


def test_a_plan_reads_memory_by_its_own_strides():
    def columns(xp):
        data = sample(xp, (4, 3), "complex128")
        plan = cufft.PlanNd((4,), (4,), 3, 1, (4,), 3, 1, cufft.CUFFT_Z2Z, 3, "C", 0, None)
        plan.fft(data, data, cufft.CUFFT_INVERSE)
        return data

    assert_like_numpy(
        columns, numpy_program=lambda xp: 4 * np.fft.ifft(sample(xp, (4, 3), "complex128"), axis=0)
    )


def test_the_cache_evicts_and_reports_as_cupys_does():
    def history(xp):
        cache = xp.fft.config.get_plan_cache()
        cache.clear()
        cache.set_size(3)
        for shape in [(4,), (5,), (4,), (2, 3), (6,)]:
            xp.fft.fftn(xp.ones(shape))
        shown = repr(cache)
        cache.set_size(16)
        return shown

    with gpufake.Machine():
        assert history(cp) == history(null_device()[0])


def test_a_cached_plan_holds_its_work_area_and_the_report_calls_it_an_estimate():
    with gpufake.Machine() as machine:
        pool, cache = cp.get_default_memory_pool(), cp.fft.config.get_plan_cache()
        cp.fft.fft(cp.empty(1 << 20, "complex64"))
        assert pool.used_bytes() == cache.get_curr_memsize() > 0
        cache.clear()
        assert pool.used_bytes() == 0
        cache.set_memsize(1024)
        with pytest.raises(RuntimeError, match="too large"):
            cp.fft.fft(cp.empty(1 << 20, "complex64"))
    assert "estimate" in {finding["kind"] for finding in machine.report().to_dict()["findings"]}
