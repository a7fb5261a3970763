import random

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core.elementwise import UncompiledKernel
from gpufake.machine.storage_bytes import held_bytes
from gpufake.machine.values import PLACEHOLDER_LIMITS, known_values

FILL = UncompiledKernel("", "T y", "y = 1", "opaque")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine() as machine:
        yield machine


def kinds(machine):
    return {finding["kind"] for finding in machine.report().to_dict()["findings"]}


def test_varied_floats_are_kept_up_to_64_kib(machine):
    assert cp.arange(8192.0).max().item() == 8191
    assert "placeholder" not in kinds(machine)
    assert 0 < cp.arange(8193.0).max().item() < 1
    assert "placeholder" in kinds(machine)


def test_work_is_capped():
    rows = cp.broadcast_to(cp.arange(2), (2**28, 2))
    assert known_values(rows.sum()) is None
    assert known_values(rows[: 2**20].sum()) == 2**20


def test_a_constant_is_known_at_any_size(machine):
    x = cp.full((1 << 16, 1 << 16), 3, "f")
    assert ((x.T[::2] + 1).sum().item(), (x == 3).all().item(), x.min().item()) == (2**33, True, 3)
    assert "placeholder" not in kinds(machine)


def test_all_values_together_stay_within_a_budget():
    before, host = held_bytes(), np.arange(8000.0)
    arrays = [cp.asarray(host) for _ in range(4000)]
    assert held_bytes() <= PLACEHOLDER_LIMITS.total_bytes
    assert known_values(arrays[0]) is not None and known_values(arrays[-1]) is None
    assert (cp.ones(8000).sum().item(), cp.arange(3).tolist()) == (8000, [0, 1, 2])
    del arrays
    assert held_bytes() <= before


def test_choices_among_unknown_values_are_drawn():
    scores = cp.random.rand(4096, 8)
    assert cp.bincount(scores.argmax(1)).tolist() == [512] * 8
    assert (cp.sort(scores.argsort(1), 1) == cp.arange(8)).all()
    assert (scores.argsort(1)[:, -1] == scores.argmax(1)).all()


def test_an_unknown_float_is_an_ordinary_number():
    x = cp.random.rand(100_000)
    assert cp.isfinite(x).all() and not cp.isnan(x).any() and x.sum() != 0
    assert not cp.allclose(x, x / 2) and abs(x).max() > 1e-6
    assert len(x[x < 1e-6]) == len(x)
    assert len(cp.flatnonzero(x[:9] < 1e-6)) == len(x[:9][x[:9] > 0]) == 9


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
    double = cp.ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")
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


def test_a_result_left_for_later_is_that_of_its_operands_then():
    x = cp.ones(1 << 20, int)
    doubled = x * 2
    total = (doubled + cp.arange(1 << 20)).sum()
    x += 5
    doubled[:2] = 0
    assert (int(total), int(doubled.sum()), int(x.max())) == (2**39 + 3 * 2**19, 2**21 - 4, 6)
    assert cp.isfinite(cp.arange(1 << 20) * 0.5).all()


def test_a_long_chain_that_nobody_reads_is_given_up():
    x = cp.zeros(1 << 20)
    for _ in range(900):
        x = x + 1
    assert x.max().item() == 900
    for _ in range(1100):
        x = x + 1
    assert known_values(x) is None
