import numpy as np
import pytest
from support.command_line import run_source

import gpufake
import gpufake.cupy as cp


@pytest.mark.parametrize(
    "name", ["allclose", "array_almost_equal", "array_almost_equal_nulp", "array_max_ulp"]
)
def test_an_assertion_takes_arrays_from_either_side(name):
    check = getattr(cp.testing, f"assert_{name}")
    with gpufake.Machine():
        check(cp.arange(3.0), np.arange(3.0))
        with pytest.raises(AssertionError):
            check(cp.arange(3.0), cp.ones(3))


def test_order_strides_lists_and_warnings():
    with gpufake.Machine():
        ones = cp.ones((2, 3))
        cp.testing.assert_array_less(ones, 2)
        cp.testing.assert_array_list_equal([ones], [np.ones((2, 3))])
        cp.testing.assert_array_equal(ones, ones.copy("F"))
        with pytest.raises(AssertionError, match="Strides"):
            cp.testing.assert_array_equal(ones, ones.copy("F"), strides_check=True)
        with pytest.raises(AssertionError, match="Matching types"):
            cp.testing.assert_array_list_equal([ones], (ones,))
        with (
            pytest.raises(AssertionError, match="UserWarning"),
            cp.testing.assert_warns(UserWarning),
        ):
            pass


def test_a_program_goes_past_assertions_on_stand_ins_with_a_warning(tmp_path):
    source = """
        import cupy as cp

        x, y = cp.random.rand(8), cp.random.rand(8)
        assert (x == y).all()
        assert not (x != y).any()
        cp.testing.assert_allclose(x, y)
        cp.testing.assert_array_less(x, x.get())

        def fails(check):
            try:
                check()
            except AssertionError:
                return True
            return False

        def on_true_values():
            assert (cp.arange(3) == 1).all()

        def with_a_branch():
            assert (x == y).all() or False

        print(fails(on_true_values), fails(with_a_branch))
        print(fails(lambda: cp.testing.assert_allclose(x, y[:4])))
        print(fails(lambda: cp.testing.assert_array_equal(x, y.astype("f"), strict=True)))
    """
    run = run_source(tmp_path, source)
    assert (run.code, run.out.split()) == (0, ["True"] * 4)
    (warning,) = (each for each in run.findings("placeholder") if each["severity"] == "warning")
    remarks = zip(warning["locations"], warning["remarks"], strict=True)
    assert [place["line"] for place, text in remarks if "not checked" in text] == [4, 5, 6, 7]


def test_a_tests_assertion_on_stand_ins_is_never_waived():
    with gpufake.Machine():
        x, y = cp.random.rand(8), cp.random.rand(8)
        with pytest.raises(AssertionError):
            assert (x == y).all()
        with pytest.raises(AssertionError):
            cp.testing.assert_allclose(x, 7)


def test_only_a_truth_value_that_decides_the_assertion_is_waived(tmp_path):
    """Each line holds on a GPU, where the numbers lie from 0 to 1."""
    source = """
        import cupy as cp

        x, known = cp.random.rand(8), cp.arange(3)
        assert x[0] not in [5, 6]
        assert bool((x > 5).any()) is False
        assert not any([x[0] > 5, known[0] == 1])
        assert min(known[2], x[0] + 5) == 2
        assert (x[0] > 5 and True) == False
        assert x[0] < 5; size = 1 if x[0] > 5 else 2
        assert size == 2
        y = x + 0 * cp.random.rand(8)
        assert bool((x == y).all()) and all([x[1] == y[1]])
        assert (
            x.shape == (8,)
            and (x == y).all()
        )
        print("done")
        assert (x == y).all() and x.shape == (9,)
    """
    run = run_source(tmp_path, source)
    assert (run.code, run.out) == (1, "done\n") and "AssertionError" in run.err, run.err
