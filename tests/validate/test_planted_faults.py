"""The validator can fail: a fault planted in a rule is caught, and shrunk."""

import contextlib
import copy

import pytest

import gpufake.cupy  # noqa: F401
from gpufake.cupy._core import copies
from gpufake.machine import reads
from gpufake.meta.dtypes import FLOAT64, INT16
from gpufake.meta.layout import tensor_meta
from gpufake.rules import register, unregister
from gpufake.rules.cupy.layout import new_meta
from gpufake.validate.operations import all_operations, generate
from gpufake.validate.rendering import render
from gpufake.validate.running import Validation


@contextlib.contextmanager
def planted(operator, spoil):
    rule = unregister(operator)
    register(operator)(lambda *args: spoil(rule, *args))
    try:
        yield
    finally:
        unregister(operator)
        register(operator)(rule)


def validate(oracle, name):
    validation = Validation(oracle.provenance, seed=0)
    validation.judge_all(oracle.observe(generate([all_operations()[name]], 0, 400)))
    validation.shrink_all(oracle)
    return validation


def with_output(plan, meta):
    plan = copy.copy(plan)
    plan.outputs = (meta,)
    return plan


def wrong_strides(rule, *args):
    plan = rule(*args)
    result = plan.outputs[0]
    return with_output(plan, new_meta(result.shape, result.dtype, "F"))


def wrong_dtype(rule, table, operand):
    plan = rule(table, operand)
    return with_output(plan, new_meta(operand.shape, FLOAT64)) if operand.dtype is INT16 else plan


def wrong_alias(rule, meta, *sizes):
    result, needs_copy = rule(meta, *sizes)
    return result, needs_copy or meta.ndim == 2


def missing_error(rule, meta, axes):
    try:
        return rule(meta, axes)
    except ValueError:
        return tensor_meta((), (), meta.dtype)


@pytest.mark.parametrize(
    ("operator", "spoil", "name", "aspects", "most_elements"),
    [
        ("cupy.ufunc", wrong_strides, "cupy.exp", {"strides"}, 2),
        ("cupy.ufunc", wrong_dtype, "cupy.exp", {"dtype"}, 1),
        ("cupy.reshape", wrong_alias, "ndarray.ravel", {"aliasing", "is view"}, 1),
        ("cupy.squeeze", missing_error, "ndarray.squeeze", {"exception"}, 2),
    ],
)
def test_a_planted_fault_is_caught_and_shrunk(
    cupy_host, operator, spoil, name, aspects, most_elements
):
    assert validate(cupy_host, name).mismatches == []
    with planted(operator, spoil):
        validation = validate(cupy_host, name)
    found = [each for each in validation.mismatches if each.difference.aspect in aspects]
    assert found
    for mismatch in found:
        assert max(array.size for array in mismatch.case.inputs()) <= most_elements
        assert len(render(mismatch.case).splitlines()) <= 4
    report = validation.to_dict()
    assert report["status"] == "mismatch"
    assert sum(each["count"] for each in report["mismatches"]) == validation.total().mismatches


def test_a_missing_temporary_is_caught(cupy_host, monkeypatch):
    monkeypatch.setattr(copies, "contiguous", lambda array, order="C": array)
    aspects = {each.difference.aspect for each in validate(cupy_host, "ndarray.get").mismatches}
    assert "peak bytes" in aspects


@pytest.mark.parametrize(
    "spoil", [lambda low, high: (low + 1, high + 1), lambda low, high: (0, high - 1)]
)
def test_wrong_bounds_on_a_data_dependent_size_are_caught(cupy_host, monkeypatch, spoil):
    unknown_size = reads.unknown_size
    monkeypatch.setattr(
        reads, "unknown_size", lambda *args: unknown_size(*args[:3], *spoil(*args[3:]))
    )
    found = validate(cupy_host, "cupy.nonzero").mismatches
    assert {each.difference.aspect for each in found} == {"size bounds"}
