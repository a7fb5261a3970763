import pytest
from support.oracle import assert_like_cupy, assert_like_numpy
from support.programs import assert_like_cupy_on_any_array, lines, program

#: Compared with CuPy over layouts, types and shapes, and with NumPy for values.
ON_ANY_ARRAY = lines("""
    xp.reshape(a, -1), xp.reshape(a, a.shape[::-1], order="F"), xp.ravel(a), xp.ravel(a, "F")
    xp.transpose(a), xp.permute_dims(a, range(a.ndim)), xp.squeeze(a[None])
    xp.swapaxes(a, 0, -1), xp.matrix_transpose(a), xp.diagonal(a, 1)
    xp.moveaxis(a, 0, -1), xp.moveaxis(a, 0, 0), xp.moveaxis(a, [0, 1], [-1, 0])
    [xp.rollaxis(a, axis, start) for axis in range(a.ndim) for start in range(-1, a.ndim + 1)]
    xp.expand_dims(a, 0), xp.expand_dims(a, -1), xp.expand_dims(a, (-1, 0))
    xp.atleast_1d(a), xp.atleast_2d(a), xp.atleast_3d(a)
    xp.broadcast_to(a, (2, *a.shape))
    xp.broadcast_arrays(a, s((2, 1, 1, 1)))
    xp.shape(a), xp.ndim(a), xp.size(a), xp.size(a, -1)
    xp.lib.stride_tricks.sliding_window_view(a, 2, -1)
""")
#: Compared with both, once.
CALLS = lines("""
    xp.atleast_2d(1, [2, 3], a)
    xp.shape([[1, 2]]), xp.ndim(3)
    (b := xp.broadcast(a, a[0])).shape, b.size, b.nd
    xp.lib.stride_tricks.sliding_window_view(a, (2, 3))
    xp.lib.stride_tricks.as_strided(s((9,))[1:], (3, 2), (8, 4)), xp.lib.stride_tricks.as_strided(a)
""")
#: Invalid, too large to compute, or not what NumPy does.
CUPY_ONLY = lines("""
    xp.moveaxis(a, 2, 0)
    xp.moveaxis(a, [0, 0], [0, 1])
    xp.moveaxis(a, [0, 1], 0)
    xp.moveaxis(np.ones(2), 0, 0)
    xp.rollaxis(a, 2)
    xp.rollaxis(a, 0, 3)
    xp.expand_dims(a, 3)
    xp.expand_dims(a, (0, 0))
    xp.expand_dims(a, [0])
    xp.broadcast(a, a.T)
    xp.broadcast_arrays(a, 2)
    xp.broadcast_to(a, 4)
    xp.broadcast_to(1, 4)
    xp.size(a, 2)
    xp.size([1])
    xp.reshape(np.ones(4), (2, 2))
    xp.reshape([1], 1)
    xp.reshape(a.T, -1, copy=False)
    xp.lib.stride_tricks.sliding_window_view(a, 2)
    xp.lib.stride_tricks.sliding_window_view(a, (9, 1))
    xp.lib.stride_tricks.sliding_window_view(a, -1, 0)
    xp.lib.stride_tricks.sliding_window_view(a, (2, 3), (1, 0))
    xp.lib.stride_tricks.sliding_window_view(a, 2, 0, writeable=True)
    xp.lib.stride_tricks.as_strided(a, (2,))
""")


@pytest.mark.parametrize("source", ON_ANY_ARRAY)
def test_layouts_types_and_shapes(source):
    assert_like_cupy_on_any_array(source)


@pytest.mark.parametrize("source", CALLS + CUPY_ONLY)
def test_calls(source):
    assert_like_cupy(program(source))


@pytest.mark.parametrize("source", ON_ANY_ARRAY + CALLS)
def test_values(source):
    assert_like_numpy(program(source, layout="stepped"))
