import pytest
from support.oracle import assert_like_cupy, assert_like_numpy
from support.programs import assert_like_cupy_on_any_array, lines, program

#: Compared with CuPy over layouts, types and shapes, and with NumPy for values.
ON_ANY_ARRAY = lines("""
    xp.flip(a), xp.flip(a, -1), xp.flipud(a)
    xp.fliplr(a)
    [xp.rot90(a, k) for k in range(-1, 4)]
    xp.rot90(a, 1, (-1, 0))
    xp.roll(a, 2)
    xp.roll(a, -1, 0), xp.roll(a, (1, 2), (0, -1)), xp.roll(a, 0, 0)
    xp.roll(a, xp.asarray([1, 2]), (0, -1))
    xp.tile(a, 2)
    xp.tile(a, (2, 1, 3)), xp.tile(a, (1, 1, 1)), xp.tile(a, 0)
    xp.resize(a, (5, 3))
    xp.pad(a, 2)
    xp.pad(a, (1, 2), constant_values=(3, 4))
    xp.pad(a, (1, 2), "edge")
    xp.pad(a, (2, 1), "wrap")
    xp.pad(a, (2, 1), "reflect")
    xp.pad(a, (0, 3), "symmetric")
    xp.pad(a, 2, "reflect", reflect_type="odd")
    xp.pad(a, (1, 2), "maximum")
""")
#: Compared with both, once.
CALLS = lines("""
    xp.tile([1, 2], (2, 2)), xp.resize(3, (2, 2)), xp.resize([1, 2], 5)
    xp.roll(a, (1, 2), 1)
    xp.pad(a, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4)))
    xp.pad(a, 12, "wrap")
    xp.pad(a, 9, "reflect")
    xp.pad(a, 9, "symmetric", reflect_type="odd")
    xp.pad(a[:1], 2, "reflect")
    xp.pad(a, (2, 3), "linear_ramp", end_values=(-1, 20))
    xp.pad(a, 2, "minimum", stat_length=(1, 2))
    xp.pad(s((3, 4), "int32"), 1, "mean")
    xp.pad(a, 1, lambda row, widths, axis, options: row[:1].fill(options["n"]), n=7)
""")
#: Invalid, too large to compute, or not what NumPy does.
CUPY_ONLY = lines("""
    xp.pad(a, 1, "empty")
    xp.pad(a, [[1], [2]])
    xp.pad(a, 1.5)
    xp.pad(a, (1, -1))
    xp.pad(a, -1)
    xp.pad(a, 1, "median")
    xp.pad(a, 1, "edge", stat_length=1)
    xp.pad(np.ones(3), 1)
    xp.pad(xp.empty((3000, 2000)), 5)
    xp.pad(xp.empty((300, 200)), (50, 700), "wrap")
    xp.pad(xp.empty((300, 200)), 70, "symmetric", reflect_type="odd")
    xp.pad(xp.empty((300, 200)), 70, "linear_ramp")
    xp.roll(xp.empty((3000, 2000)).T, 5)
    xp.tile(xp.empty((300, 200)).T, (3, 2))
    xp.flip(a, 2)
    xp.flip(a, [0])
    xp.flip(a, (0, 0))
    xp.rot90(a, 1, (0, -2))
    xp.rot90(a, 1, (0, 2))
    xp.rot90(a, 1, (0,))
    xp.roll(a, 1, 2)
    xp.roll(a, (1, 2, 3), (0, 1))
    xp.roll(a, [[1]], 0)
    xp.tile(a, -1)
    xp.tile(a, 1.5)
    xp.resize(a, -1)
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
