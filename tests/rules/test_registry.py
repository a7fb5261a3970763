import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.machine.dispatcher import infer
from gpufake.rules import DECLINE, register, unregister


def test_a_rule_is_found_memoised_and_removed():
    calls = []

    @register("test.double")
    def double(value):
        calls.append(value)
        return value * 2

    try:
        assert [repr(infer("test.double", v)) for v in (1, 1, 1.0, True)] == ["2", "2", "2.0", "2"]
        assert list(map(repr, calls)) == ["1", "1.0", "True"]
        with pytest.raises(ValueError, match=r"already registered for test\.double"):
            register(["test.other", "test.double"])(double)
    finally:
        assert unregister("test.double") is double
    for name in ("test.double", "test.other"):
        with pytest.raises(gpufake.UnsupportedError, match=name):
            infer(name, 1)
    with pytest.raises(KeyError):
        unregister("test.double")


def test_a_rule_for_several_operators_is_told_which():
    register(["test.a", "test.b"])(lambda name, value: DECLINE if value < 0 else (name, value))
    try:
        assert infer("test.b", 3) == ("test.b", 3)
        with pytest.raises(gpufake.UnsupportedError):
            infer("test.a", -1)
    finally:
        unregister("test.a")
        unregister("test.b")


def test_a_predicate_overrides_a_built_in_rule_or_declines():
    def accepts(name):
        return name == "cupy.transpose"

    with gpufake.Machine():
        square, wide = cp.empty((2, 2), "int8"), cp.empty((2, 3), "int8")
        assert square.T.strides == (1, 2)
        register(accepts)(lambda name, meta: meta if meta.shape == (2, 2) else DECLINE)
        try:
            assert (square.T.strides, wide.T.shape) == ((2, 1), (3, 2))
        finally:
            unregister(accepts)
        assert square.T.strides == (1, 2)
