import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.cupy._wheel import loader
from gpufake.cupy.cuda import runtime as rt
from gpufake.cupy.cuda import texture as tx

ndimage = pytest.importorskip("scipy.ndimage")
pytestmark = pytest.mark.skipif(loader.obstacle() is not None, reason="needs the CuPy wheel")

SOURCE = """
#define KERNEL(name, T, fetch) extern "C" __global__ \\
    void name(cudaTextureObject_t t, const float* p, T* out) { \\
    int i = threadIdx.x; out[i] = fetch; }
KERNEL(rank1, float, tex1D<float>(t, p[i]))
KERNEL(rank2, float, tex2D<float>(t, p[2 * i + 1], p[2 * i]))
KERNEL(rank3, float, tex3D<float>(t, p[3 * i + 2], p[3 * i + 1], p[3 * i]))
KERNEL(indexed, int, tex1Dfetch<int>(t, (int)p[i]))
KERNEL(four, float4, tex1D<float4>(t, p[i]))
"""
#: SciPy's names for the address modes, in the order of their numbers.
MODES = ("grid-wrap", "nearest", "reflect", "grid-constant")


def format_of(dtype, channels=1):
    bits = [8 * dtype.itemsize] * channels + [0] * (4 - channels)
    return tx.ChannelFormatDescriptor(*bits, "iuf".index(dtype.kind))


def texture_of(data, channels=1, **settings):
    width, *others = data.shape[::-1]
    array = tx.CUDAarray(format_of(data.dtype, channels), width // channels, *others)
    array.copy_from(data)
    resource = tx.ResourceDescriptor(rt.cudaResourceTypeArray, cuArr=array)
    return tx.TextureObject(resource, tx.TextureDescriptor(**settings))


def fetched(name, texture, points, dtype="f", channels=1):
    out = cp.empty(len(points) * channels, dtype)
    cp.RawKernel(SOURCE, name)((1,), (len(points),), (texture, cp.asarray(points, "f"), out))
    return out


def errors(machine):
    return [f["kind"] for f in machine.report().to_dict()["findings"] if f["severity"] == "error"]


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("shape", [(8,), (4, 8), (2, 4, 8)])
def test_a_fetch_interpolates_as_scipy_does(shape, mode, order):
    random = np.random.default_rng(mode)
    data = random.random(shape, "f")
    # Odd sixteenths are exact in 8 bits, and never midway between two texels.
    points = (2 * random.integers(-80, 160, (200, len(shape))) + 1) / 16
    padded = np.pad(data, 32, ("wrap", "edge", "symmetric", "constant")[mode])
    if MODES[mode] == "grid-constant":
        padded = np.pad(data, 32, constant_values=7)
    expected = ndimage.map_coordinates(padded, points.T + 31.5, order=order)
    with gpufake.Machine() as machine:
        settings = {"filterMode": order, "borderColors": [7], "normalizedCoords": 1}
        texture = texture_of(data, addressModes=[mode] * 3, **settings)
        actual = fetched(f"rank{len(shape)}", texture, points / shape).get()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert not errors(machine)


def test_weights_have_eight_bits_and_plain_coordinates_do_not_wrap():
    with gpufake.Machine():
        texture = texture_of(np.array([0, 256], "f"), filterMode=rt.cudaFilterModeLinear)
        assert fetched("rank1", texture, [0.8, -3, 9]).tolist() == [77, 0, 256]


@pytest.mark.parametrize(("dtype", "scale"), [("u1", 255), ("u2", 65535), ("i1", 127), ("f2", 1)])
def test_small_channels_are_read_as_floats(dtype, scale):
    data = (np.arange(8) * 9 - 30 * (dtype[0] != "u")).astype(dtype)
    with gpufake.Machine():
        texture = texture_of(data, 4, readMode=rt.cudaReadModeNormalizedFloat)
        actual = fetched("four", texture, [0.5, 1.5], channels=4).get()
    np.testing.assert_allclose(actual, data / scale, rtol=1e-6)


def test_plain_memory_gives_zero_outside_and_a_false_size_is_a_fault():
    for claimed, found in ((3, []), (5, ["out-of-bounds"])):
        with gpufake.Machine() as machine:
            data = cp.array([-5, 6, 7], "i2")
            resource = tx.ResourceDescriptor(
                rt.cudaResourceTypeLinear, None, data, format_of(data.dtype), 2 * claimed
            )
            texture = tx.TextureObject(resource, tx.TextureDescriptor())
            out = fetched("indexed", texture, [-1, 0, 2, 4], "i")
            assert found or out.tolist() == [0, -5, 7, 0]
        assert errors(machine) == found


def test_pitched_memory_skips_its_padding_and_unknown_texels_give_unknown_results():
    def second_row(data):
        resource = tx.ResourceDescriptor(
            rt.cudaResourceTypePitch2D, None, data, format_of(data.dtype), 0, 3, 2, 32
        )
        texture = tx.TextureObject(resource, tx.TextureDescriptor())
        return fetched("rank2", texture, [[1.5, 0.5], [1.5, 6]])

    with gpufake.Machine() as machine:
        assert second_row(cp.arange(16, dtype="f")).tolist() == [8, 10]
        second_row(cp.random.rand(1 << 24, dtype="f")).get().sum()
    kinds = {each["kind"] for each in machine.report().to_dict()["findings"]}
    assert "placeholder" in kinds and not errors(machine)


def test_a_wrong_handle_is_a_fault():
    with gpufake.Machine() as machine:
        fetched("rank1", np.uint64(5), [0.5])
    assert set(errors(machine)) == {"out-of-bounds"}


def test_what_cuda_refuses_is_refused():
    with gpufake.Machine():
        with pytest.raises(rt.CUDARuntimeError, match="InvalidChannelDescriptor"):
            texture_of(np.ones(6, "f"), 3)
        with pytest.raises(rt.CUDARuntimeError, match="InvalidFilterSetting"):
            texture_of(np.ones(6, "i"), filterMode=rt.cudaFilterModeLinear)
        with pytest.raises(ValueError, match="shape mismatch"):
            tx.CUDAarray(format_of(np.dtype("f")), 4, 2).copy_from(cp.ones((4, 2), "f"))


@pytest.mark.parametrize("shape", [(9, 12), (4, 5, 6)])
def test_an_affine_transform_through_a_texture_is_scipys(shape):
    image = np.random.default_rng(0).random(shape, "f")
    matrix = np.eye(len(shape) + 1, dtype="f")
    matrix[0, 1], matrix[1, -1] = 0.25, -1.5
    options = {"order": 1, "mode": "nearest"}
    with gpufake.Machine() as machine:
        transform = cupyx.scipy.ndimage.affine_transform
        actual = transform(cp.array(image), cp.array(matrix), texture_memory=True, **options).get()
    np.testing.assert_allclose(actual, ndimage.affine_transform(image, matrix, **options), 1e-5)
    assert not errors(machine)
