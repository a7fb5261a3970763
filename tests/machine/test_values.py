import random

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.machine.values import known_values

FILL = cp.ElementwiseKernel("", "T y", "y = 1", "opaque")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine() as machine:
        yield machine


def kinds(machine):
    return {finding["kind"] for finding in machine.report().to_dict()["findings"]}


def test_values_are_kept_up_to_64_kib(machine):
    assert cp.ones(8192).sum().item() == 8192
    assert "placeholder" not in kinds(machine)
    assert cp.ones(8193).sum().item() == 0
    assert "placeholder" in kinds(machine)


def test_work_is_capped():
    column = cp.broadcast_to(cp.ones(1), (2**25,))
    assert known_values(column.sum()) is None


def test_known_elements_are_tracked_one_by_one():
    generator = random.Random(0)
    for _ in range(50):
        array, model = cp.empty(12), np.full(12, np.nan)
        for step in range(8):
            start = generator.randrange(12)
            part = slice(start, generator.randrange(start, 13), generator.choice([1, 2]))
            choice = generator.choice(["fill", "scatter", "mask", "opaque", "update"])
            chosen = generator.sample(range(12), 3)
            if choice == "fill":
                array[part] = model[part] = step
            elif choice == "scatter":
                array[chosen] = model[chosen] = step
            elif choice == "mask":
                mask = np.isin(np.arange(12), chosen)
                array[mask] = model[mask] = step
            elif choice == "opaque":
                FILL(array[part])
                model[part] = np.nan
            else:
                array[part] += 1
                model[part] += np.nan if np.isnan(model[part]).any() else 1
            seen = [known_values(element) for element in array]
            np.testing.assert_array_equal([np.nan if v is None else v for v in seen], model)


@pytest.mark.parametrize(
    "undefined",
    [
        lambda: cp.array([1e30, np.nan]).astype("int32"),
        lambda: cp.array([-2.0]).astype("uint8"),
        lambda: cp.array([1], "int32") << 40,
        lambda: ((a := cp.zeros(2)).__setitem__([0, 0], cp.array([1.0, 2.0])), a)[1],
        lambda: cp.lib.stride_tricks.as_strided(cp.ones(2), (5,), (8,)) + 1,
    ],
)
def test_what_a_gpu_leaves_undefined_is_unknown(undefined):
    assert known_values(undefined()) is None


def test_a_write_through_any_view_bumps_the_shared_version():
    array = cp.empty((1000, 1000))
    view = array.T[::2]
    before = array._storage.version
    view + 1
    assert array._storage.version == before
    view += 1
    assert array._storage.version == before + 1


def test_a_download_is_a_copy():
    array = cp.ones(3)
    array.get()[0] = 5
    assert array.tolist() == [1, 1, 1]


def test_a_kernel_that_overwrites_its_own_input_is_reported(machine):
    double = cp.ElementwiseKernel("T x", "T y", "y = 2 * x", "double")
    array = cp.empty(10**9)
    double(array, array)
    double(array[::2], array[1::2])
    cp.add(array[1:], 1, out=array[:-1])
    assert "overlap" not in kinds(machine)
    double(array[1:], array[:-1])
    assert "overlap" in kinds(machine)


def test_writing_a_view_that_overlaps_itself_is_reported(machine):
    rows = cp.broadcast_to(cp.zeros(3), (2, 3))
    rows += cp.ones((2, 3))
    assert "overlap" in kinds(machine)
    assert known_values(rows) is None


def test_an_array_can_be_read_but_not_used_after_its_machine():
    with gpufake.Machine():
        array = cp.ones(2)
    assert array.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="another gpufake"):
        array + 1
