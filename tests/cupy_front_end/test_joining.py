import pytest
from support.oracle import assert_like_cupy, assert_like_numpy
from support.programs import assert_like_cupy_on_any_array, lines, program

import gpufake
import gpufake.cupy as cp

#: Compared with CuPy over layouts, types and shapes, and with NumPy for values.
ON_ANY_ARRAY = lines("""
    xp.concatenate([a, a]), xp.concat((a, a[..., :1], a), -1)
    xp.concatenate([a, a], None)
    xp.concatenate([a, s(a.shape, "int16")])
    xp.concatenate([a] * 9)
    xp.concatenate([a, a[:1]] * 5)
    xp.concatenate([a, a], dtype="int32", casting="unsafe")
    xp.stack([a, a]), xp.stack([a] * 10, -1)
    xp.vstack([a, a]), xp.hstack([a, a]), xp.dstack([a, a])
    xp.column_stack([a, a])
    xp.append(a, [1, 2])
    xp.append(a, a, 0)
    xp.array_split(a, 2)
    xp.array_split(a, 5, -1)
    xp.split(a, [1, -1, 9])
    xp.split(a, 1)
    xp.hsplit(a, 2)
    xp.vsplit(a, [1])
""")
#: Compared with both, once.
CALLS = lines("""
    xp.concatenate(a)
    xp.concatenate([a, a], out=xp.empty((4, 6)).T)
    xp.stack([a] * 9, out=xp.empty((9, 3, 4), "f"))
    xp.concatenate([a] * 8 + [s((3, 4), "int8")])
    xp.concatenate([a] * 9, dtype="float32")
    xp.concatenate([a, a], np.int8(1))
    xp.hstack([1, a[0]])
    xp.vstack([[1, 2, 3, 4], a])
    xp.column_stack([a[:, 0], a])
    xp.dsplit(s((2, 3, 4)), 2)
    xp.split(a, np.array([1, 2]))
""")
#: Invalid, too large to compute, or not what NumPy does.
CUPY_ONLY = lines("""
    xp.concatenate([xp.empty(2**18)] * 9)
    xp.concatenate([xp.empty(2**18 - 1)] * 9)
    xp.concatenate([a, a[:1]] * 100)
    xp.concatenate([a[2:], a[:2]], out=a)
    xp.concatenate(each for each in (a, a))
    xp.row_stack([a, a])
    xp.concatenate([])
    xp.concatenate([a, 1])
    xp.concatenate([a, np.ones((3, 4))])
    xp.concatenate([a, a[0]])
    xp.concatenate([a, a[0, 0]])
    xp.concatenate([a, a.T])
    xp.concatenate([a], 2)
    xp.concatenate([a], 1.5)
    xp.concatenate(3)
    xp.concatenate([a], dtype=int)
    xp.concatenate([a], out=a, dtype="f")
    xp.concatenate([a, a], out=a)
    xp.concatenate([a], out=a[0])
    xp.concatenate([a], out=np.ones((3, 4)))
    xp.concatenate([a], dtype="d", casting="no")
    xp.concatenate([a], dtype=int, casting="?")
    xp.stack([a, a[1:]])
    xp.stack([])
    xp.hstack([])
    xp.stack([a], 3)
    xp.column_stack([[1]])
    xp.split(a, 2)
    xp.split(a, 0)
    xp.array_split(a, 0)
    xp.array_split(a, -1)
    xp.split(a, 1, 2)
    xp.array_split(a, 1, -3)
    xp.split(a, [2, 1])
    xp.split(a, [])
    xp.split(a, 3.0)
    xp.dsplit(a, 1)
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


def test_pieces_that_share_memory_with_out_are_copied_in_turn():
    with gpufake.Machine():
        a = cp.arange(4)
        assert cp.concatenate([a[2:], a[:2]], out=a).get().tolist() == [2, 3, 2, 3]
