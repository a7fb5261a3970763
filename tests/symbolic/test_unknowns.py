"""Symbols for the values and sizes that depend on data."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.symbolic import DataDependentError, SymBool, SymFloat, SymInt, known_true


@pytest.mark.parametrize(
    ("dtype", "kind"), [("int8", SymInt), ("uint64", SymInt), ("float32", SymFloat), ("?", SymBool)]
)
def test_item_gives_a_fresh_symbol_of_its_type(env, dtype, kind):
    first, second = (cp.empty((), dtype).item() for _ in range(2))
    assert type(first) is kind and first is not second
    if kind is SymInt:
        assert env.range_of(first) == (np.iinfo(dtype).min, np.iinfo(dtype).max)


def test_known_values_stay_numbers(env):
    assert cp.arange(5).sum().item() == 10
    assert not env.symbols


@pytest.mark.parametrize(
    ("count", "bounds"),
    [
        (lambda x: x.nonzero()[1].size, (0, 24)),
        (lambda x: cp.flatnonzero(x).size, (0, 24)),
        (lambda x: cp.argwhere(x).shape[0], (0, 24)),
        (lambda x: cp.where(x)[0].size, (0, 24)),
        (lambda x: cp.unique(x).size, (1, 24)),
        (lambda x: cp.unique(x, axis=1).shape[1], (1, 6)),
        (lambda x: x[x > 0].size, (0, 24)),
        (lambda x: x[x[:, 0] > 0].shape[0], (0, 4)),
        (lambda x: x[cp.broadcast_to(x[0] > 0, x.shape)].size, (0, 24)),
        (lambda x: cp.extract(x, x).size, (0, 24)),
        (lambda x: cp.compress(x[0], x, 1).shape[1], (0, 6)),
        (lambda x: cp.repeat(x[0], x[1]).size, (0, math.inf)),
        (lambda x: cp.bincount(x[0]).size, (1, math.inf)),
        (lambda x: cp.bincount(x[0], minlength=10).size, (10, math.inf)),
        (lambda x: cp.bincount(x[0].astype("uint8")).size, (1, 256)),
    ],
)
def test_bounds_of_sizes_that_depend_on_data(env, count, bounds):
    size = count(cp.empty((4, 6), "int32"))
    assert isinstance(size, SymInt) and env.range_of(size) == bounds


def test_a_bound_can_be_a_formula_or_be_stated(env):
    n = env.dim("n", min=1)
    x = cp.empty((n, 3), "int32")
    assert known_true(x.nonzero()[0].size <= 3 * n)
    assert known_true(cp.unique(x, axis=0).shape[0] <= n)
    repeated = cp.repeat(x[0], x[0]).size
    gpufake.check(repeated <= 50)
    assert env.range_of(repeated) == (0, 50)


def test_an_empty_input_gives_a_literal_zero(env):
    x = cp.empty((0, 3))
    sizes = [x.nonzero()[0].size, cp.unique(x).size, x[x > 0].size]
    assert [(type(size), size) for size in sizes] == [(int, 0)] * 3


def test_indices_and_counts_are_int64_and_share_the_symbol(env):
    x = cp.empty((4, 6), "float32")
    values, index, inverse, counts = cp.unique(x, True, True, True)
    rows, columns = x.nonzero()
    assert {str(each.dtype) for each in (index, inverse, counts, rows, columns)} == {"int64"}
    assert values.size is index.size is counts.size and rows.size is columns.size
    assert inverse.shape == (4, 6)


def test_an_index_of_unknown_sign_gives_an_unknown_offset(env):
    row = cp.empty((5, 3), "int8")[env.unknown("an index")]
    assert [env.evaluate(row._offset, u0=index) for index in (1, -1)] == [3, 12]
    assert env.satisfied(u0=[-6, -5, 4, 5]).tolist() == [False, True, True, False]


def test_reshaping_an_unknown_size_needs_no_guard_and_no_copy(env):
    x = cp.empty((env.unknown("a count", min=0), 6))
    assert x.reshape(-1, 2, 3).base is x and x.reshape(-1).shape == (6 * x.shape[0],)
    assert {guard.kind for guard in env.guards} <= {"assumption"}


QUESTIONS = {
    "item": lambda x: x[3].item(),
    "nonzero": lambda x: cp.nonzero(x)[0].size,
    "unique": lambda x: cp.unique(x).size,
}
WRITES = {
    "slice": lambda x: x[::2].__imul__(2),
    "reshaped": lambda x: cp.copyto(x.reshape(10, 10).T, cp.empty((10, 10), "int32")),
    "other dtype": lambda x: cp.negative(x.view("uint8"), out=x.view("uint8")),
    "scatter": lambda x: x.__setitem__(cp.empty(2, "int64"), 1),
    "sort": lambda x: x.sort(),
    "pointer": lambda x: x.data.copy_from_device(cp.empty(100, "int32").data, 400),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_memos_last_until_a_write_through_any_view(machine, ask, write):
    x = cp.empty(100, "int32")
    first = ask(x)
    assert ask(x) is first and ask(x[:]) is first
    assert ask(x[1:]) is not first
    write(x)
    assert isinstance(ask(x), SymInt) and ask(x) is not first


def test_check_takes_a_device_scalar_but_not_another_machines(env):
    count = cp.empty((), "int32")
    gpufake.check(count)
    assert known_true(count.item() != 0)
    with gpufake.Machine(values="symbolic"), pytest.raises(RuntimeError, match="another"):
        gpufake.check(count)


def test_branching_names_both_lines_and_the_remedy(env):
    line = sys._getframe().f_lineno + 1
    count = cp.nonzero(cp.empty(100))[0].size
    with pytest.raises(DataDependentError) as caught:
        bool(count > 3)
    message = str(caught.value)
    assert f"test_unknowns.py:{line + 2} branches on whether u0 >= 4" in message
    assert f"made at test_unknowns.py:{line}" in message
    assert "gpufake.check" in message


def run(tmp_path, source):
    (tmp_path / "program.py").write_text(source)
    command = ["run", "--values", "symbolic", "--report", "report.json", "program.py"]
    result = subprocess.run(
        [sys.executable, "-m", "gpufake", *command], cwd=tmp_path, capture_output=True, text=True
    )
    return result, json.loads((tmp_path / "report.json").read_text())


def test_the_command_reports_a_branch_on_data(tmp_path):
    source = "import cupy\nx = cupy.empty(100)\nkept = x[x > 0]\nif kept.size > 3:\n    pass\n"
    result, report = run(tmp_path, source)
    assert result.returncode == 1
    for part in ("program.py:4 branches", "made at program.py:3", "Remedy"):
        assert part in result.stderr and part in report["error"]["message"]
    assert [symbol["name"] for symbol in report["symbols"]] == ["u0"]


def test_a_program_with_no_symbol_never_imports_sympy(tmp_path):
    source = """
import sys, cupy, gpufake
x = cupy.arange(10)
gpufake.check(x[x > 3].sum().item() == 39)
gpufake.assert_tensor(cupy.ones((2000, 2000)) @ cupy.ones(2000), shape=(2000,))
with gpufake.Machine() as other:
    cupy.nonzero(cupy.empty(10))[0].sum().item()
for machine in (gpufake.current_machine(), other):
    str(machine.report()), machine.peak_bytes()
print("sympy" in sys.modules)
"""
    result, report = run(tmp_path, source)
    assert (result.stdout, report["status"]) == ("False\n", "ok")


@pytest.mark.parametrize(("dtype", "steps"), [("uint8", 10_000), ("float32", 500), ("?", 500)])
def test_a_running_total_stays_short(machine, dtype, steps):
    total = 0
    for _ in range(steps):
        total += cp.empty((), dtype).item()
    assert len(str(total)) < 1000
    assert machine.shape_env.guards == ()
    if dtype != "float32":
        assert machine.shape_env.range_of(total) == (0, steps * (255 if dtype == "uint8" else 1))


def test_filtering_in_a_loop(machine):
    x = cp.empty(machine.shape_env.dim("n", hint=1000), "float32")
    for _ in range(20):
        x = x[x > 0]
    assert x.size.estimate() == 1000
    assert "u19" in machine.report().devices[0].peak_formula
