"""Structured types, against real CuPy on the null device and against NumPy."""

import numpy as np
import pytest
from support.oracle import assert_like_cupy

import gpufake
import gpufake.cupy as cp

PAIR = np.dtype([("count", "i8"), ("mean", "f8")])
ROWS = np.array([(1, 2.5), (3, 4.5), (1, 2.5), (7, 0.5)], PAIR)


def update_fields(xp):
    records = xp.zeros(4, PAIR)
    records["count"] = xp.arange(4)
    records["mean"] += 0.5
    records[1] = ROWS[3]
    return records


PROGRAMS = {
    "field": lambda xp: xp.asarray(ROWS)["mean"],
    "fields": lambda xp: xp.asarray(ROWS)[["mean"]],
    "update": update_fields,
    "upload with a list of fields": lambda xp: xp.array(ROWS, PAIR.descr),
    "ones": lambda xp: xp.ones(3, PAIR),
    "copy": lambda xp: xp.asarray(ROWS)[::-2].copy(),
    "cast": lambda xp: xp.asarray(ROWS).astype("f4,f4"),
    "compare": lambda xp: xp.asarray(ROWS) == xp.asarray(ROWS[:1]),
    "join": lambda xp: xp.concatenate([xp.asarray(ROWS), xp.asarray(ROWS)]),
    "take": lambda xp: xp.asarray(ROWS)[xp.asarray([3, 0])],
    "dates": lambda xp: xp.arange(3).view("M8[s]"),
}
MISTAKES = {
    "arithmetic": lambda xp: xp.asarray(ROWS) + 1,
    "sum": lambda xp: xp.asarray(ROWS).sum(),
    "compare with a number": lambda xp: xp.asarray(ROWS) == xp.ones(4),
    "no such field": lambda xp: xp.asarray(ROWS)["total"],
    "unaligned field": lambda xp: xp.zeros(3, "?,f8")["f1"],
    "unaligned kernel": lambda xp: xp.ones(3, "f8,?"),
    "a list of fields": lambda xp: xp.empty_like(xp.ones(2), PAIR.descr),
    "a view by a list of fields": lambda xp: xp.ones(2).view(PAIR.descr),
    "references": lambda xp: xp.empty(3, "q,O"),
    "copy of dates": lambda xp: xp.arange(3).view("M8[s]").copy(),
}


@pytest.mark.parametrize("name", [*PROGRAMS, *MISTAKES])
def test_layouts_memory_and_errors_are_cupys(name):
    assert_like_cupy((PROGRAMS | MISTAKES)[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_are_numpys(name):
    with gpufake.Machine(values="real"):
        np.testing.assert_array_equal(PROGRAMS[name](cp).get(), PROGRAMS[name](np), strict=True)
