"""A value that is not computed must not turn a correct program into a failing one."""

import pytest

import gpufake
import gpufake.cupy as cp


def kinds(machine):
    return {finding["kind"] for finding in machine.report().to_dict()["findings"]}


@pytest.mark.parametrize("count", [0, 1, 3, 10])
def test_an_unknown_mask_takes_as_many_values_as_it_is_given(count):
    with gpufake.Machine() as machine:
        mask = cp.random.rand(10) > 0.5
        flat, rows, columns = cp.ones(10), cp.ones((10, 4)), cp.ones((4, 10))
        flat[mask] = [2.0] * count
        rows[mask] = cp.zeros((count, 4))
        rows[mask] = cp.zeros(4)
        columns[:, mask] = cp.zeros((4, count))
        cp.add.at(flat, mask, cp.ones(count))
        assert "placeholder" not in kinds(machine)
        columns.get()
        assert ("placeholder" in kinds(machine)) == (count > 0)


def test_an_unknown_mask_refuses_values_that_no_mask_could_take():
    with gpufake.Machine():
        mask = cp.random.rand(10) > 0.5
        for shape in [(11, 4), (3, 5)]:
            with pytest.raises(ValueError, match="broadcast"):
                cp.ones((10, 4))[mask] = cp.zeros(shape)


def test_an_unknown_bound_does_not_empty_the_range_of_a_draw():
    with gpufake.Machine():
        unknown = (cp.random.rand(10) > 0.5).sum() + 1
        for draw in (cp.random.randint, cp.random.default_rng(0).integers):
            assert draw(0, unknown, 3).shape == (3,)
            with pytest.raises(ValueError, match="low >= high"):
                draw(0, cp.array(0), 3)
