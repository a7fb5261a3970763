"""Ranges and expressions against Python's own arithmetic, at every point of a small grid."""

import itertools
import math
import operator
import random
from contextlib import suppress

import numpy as np
import pytest

import gpufake
from gpufake.symbolic import (
    CheckError,
    GuardError,
    ShapeEnv,
    events_from_json,
    events_to_json,
    replay,
    sym_max,
    sym_min,
)
from gpufake.symbolic.printing import FUNCTIONS
from gpufake.symbolic.ranges import Range
from gpufake_kernels import conditions

NAMES = ("a", "b", "c")
INTEGER = (
    *(operator.add, operator.sub, operator.mul) * 2,
    *(operator.floordiv, operator.mod) * 2,
    sym_min,
    sym_max,
)
FLOAT = (operator.add, operator.sub, operator.mul, operator.truediv, operator.mod)
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def random_range(rng):
    low, high = sorted(rng.randint(-7, 7) for _ in range(2))
    return Range(-math.inf if rng.random() < 0.2 else low, math.inf if rng.random() < 0.2 else high)


def members(span):
    return [n for n in (*range(-9, 10), -(10**400), 10**400) if span.holds(n)]


@pytest.mark.parametrize(
    ("method", "function"),
    [
        (Range.plus, operator.add),
        (Range.times, operator.mul),
        (Range.floor_divided, operator.floordiv),
        (Range.modulo, operator.mod),
        (Range.minimum, min),
        (Range.maximum, max),
    ],
)
def test_a_range_holds_every_result(method, function):
    rng = random.Random(0)
    for _ in range(400):
        first, second = random_range(rng), random_range(rng)
        result = method(first, second)
        for x, y in itertools.product(members(first), members(second)):
            with suppress(ZeroDivisionError):
                assert result.holds(function(x, y)), (first, second, x, y)


def test_powers_and_scaling_of_ranges():
    rng = random.Random(0)
    for _ in range(400):
        span, factor, shift = random_range(rng), rng.choice([-3, -1, 1, 2, 5]), rng.randint(-4, 4)
        for x in members(span):
            assert span.power(2).holds(x**2) and span.power(3).holds(x**3)
            assert span.scaled(factor, shift).holds(factor * x + shift)
        for x in range(-12, 13):
            assert span.unscaled(factor, shift).holds(x) == span.holds(factor * x + shift)


def integer_tree(rng, depth):
    if depth <= 0 or rng.random() < 0.1:
        return rng.choice(NAMES) if rng.random() < 0.65 else rng.choice([-4, -3, -1, 1, 2, 3, 4, 6])
    kind = rng.random()
    if kind < 0.08:
        return rng.choice([abs, operator.neg]), integer_tree(rng, depth - 1)
    if kind < 0.14:
        return rng.choice([math.floor, math.ceil, math.trunc, round]), float_tree(rng, depth - 1)
    if kind < 0.18:
        return operator.add, bool_tree(rng, depth - 1), integer_tree(rng, 0)
    if kind < 0.28:  # What rounding a size to a multiple looks like.
        step = integer_tree(rng, 0)
        return operator.mul, (operator.floordiv, integer_tree(rng, depth - 1), step), step
    return (
        rng.choice(INTEGER),
        integer_tree(rng, depth - 1),
        integer_tree(rng, rng.randrange(depth)),
    )


def float_tree(rng, depth):
    if depth <= 0 or rng.random() < 0.4:
        return operator.truediv, integer_tree(rng, depth), rng.choice([2, 3, -4, 0.1])
    return rng.choice(FLOAT), float_tree(rng, depth - 1), rng.choice([0.5, -1.5, 3])


def bool_tree(rng, depth):
    kind = rng.random()
    if depth > 0 and kind < 0.25:
        connect = rng.choice([operator.and_, operator.or_, operator.xor])
        return connect, bool_tree(rng, depth - 1), bool_tree(rng, depth - 1)
    side = float_tree if kind > 0.85 else integer_tree
    return rng.choice(COMPARISONS), side(rng, depth), integer_tree(rng, rng.randint(0, 1))


def run(tree, values):
    if isinstance(tree, tuple):
        return tree[0](*(run(part, values) for part in tree[1:]))
    return values.get(tree, tree)


def outcomes(tree, points):
    """The points at which the tree is defined, each with its value."""
    found = []
    for point in points:
        with suppress(ZeroDivisionError):
            found.append((point, run(tree, point)))
    return found


def assert_agrees(env, value, expected):
    source = compile(str(value), "<formula>", "eval")
    is_integer = type(expected[0][1]) is int
    for point, wanted in expected:
        assert eval(source, dict(FUNCTIONS), point) == wanted, (value, point)
        assert not is_integer or env.range_of(value).holds(wanted), (value, point)
    for point, wanted in expected[:: len(expected) // 2 + 1]:
        assert env.evaluate(value, **point) == wanted


def assert_guards_admit(env, grid, valid, monkeypatch):
    wanted = [point in valid for point in grid]
    guards = env.compile_guards()
    assert [guards(**point) for point in grid] == wanted
    columns = {name: [point[name] for point in grid] for name in NAMES}
    check_rows = conditions.check_rows
    for compiled in (False, True):
        with monkeypatch.context() as patch:
            patch.setattr(
                conditions, "check_rows", lambda p, r, c=compiled: check_rows(p, r, compiled=c)
            )
            assert env.satisfied(**columns).tolist() == wanted
    with pytest.raises(GuardError):
        env.evaluate(0, **next(point for point in grid if point not in valid))


def assert_replays(env):
    assert env.diff(replay(env.events)) == []
    text = events_to_json(env.events)
    assert env.diff(replay(events_from_json(text))) == []
    assert events_from_json(text) == list(env.events)


@pytest.mark.parametrize("seed", range(30))
def test_expressions_and_assertions(seed, monkeypatch):
    rng = random.Random(seed)
    env = ShapeEnv(check_replay=True)
    spans = {name: range(low := rng.randint(0, 3), low + rng.randint(3, 7)) for name in NAMES}
    # Sizes are never negative, so each stands for a value that is shifted down.
    shifts = {name: rng.choice([0, 0, 3, 6]) for name in NAMES}
    hints = {name: rng.choice(spans[name]) if seed % 2 else None for name in NAMES}
    symbols = {name: env.dim(name, s[0], s[-1], hints[name]) for name, s in spans.items()}
    grid = [dict(zip(NAMES, p, strict=True)) for p in itertools.product(*spans.values())]
    valid, made = list(grid), []

    def shifted(tree):
        if isinstance(tree, tuple):
            return (tree[0], *map(shifted, tree[1:]))
        return (operator.sub, tree, shifts[tree]) if tree in NAMES else tree

    for _ in range(10):
        make = rng.choice([integer_tree, integer_tree, float_tree, bool_tree, bool_tree])
        tree = shifted(make(rng, rng.randint(0, 3)))
        expected = outcomes(tree, valid)
        if not expected or (seed % 2 and not outcomes(tree, [hints])):
            continue
        value = run(tree, symbols)
        made.append((tree, value))
        if make is bool_tree and seed % 2:
            answer = bool(value)
            assert answer == run(tree, hints)
            expected = [pair for pair in expected if pair[1] == answer]
        elif make is bool_tree and any(holds for _, holds in expected):
            gpufake.check(value)
            expected = [pair for pair in expected if pair[1]]
        valid = [point for point, _ in expected]
        for earlier, result in made:
            assert_agrees(env, result, outcomes(earlier, valid))
    outside = dict.fromkeys(NAMES, 50)
    assert_guards_admit(env, [*grid, outside], valid, monkeypatch)
    assert_replays(env)


@pytest.mark.parametrize("seed", range(10))
def test_unbounded_signed_values(seed):
    rng = random.Random(seed)
    env = ShapeEnv(check_replay=True)
    symbols = {name: env.unknown("a value") for name in NAMES}
    renamed = {name: str(symbol) for name, symbol in symbols.items()}
    valid = [dict(zip(NAMES, p, strict=True)) for p in itertools.product(range(-3, 5), repeat=3)]
    for _ in range(8):
        tree = rng.choice([integer_tree, bool_tree])(rng, rng.randint(1, 3))
        if not (expected := outcomes(tree, valid)):
            continue
        value = run(tree, symbols)
        named = [({renamed[k]: v for k, v in p.items()}, wanted) for p, wanted in expected]
        assert_agrees(env, value, named)
        if any(wanted is True for _, wanted in expected):
            gpufake.check(value)
            expected = [pair for pair in expected if pair[1]]
        valid = [point for point, _ in expected]
    assert_replays(env)


def test_candidates_whose_products_pass_int64():
    env = ShapeEnv()
    n = env.dim("n")
    gpufake.check(n * n * n % 7 == 1)
    sizes = [2**40 + k for k in range(14)] + [2**63 - 1]
    assert env.satisfied(n=np.array(sizes)).tolist() == [k**3 % 7 == 1 for k in sizes]
    with pytest.raises(CheckError):
        gpufake.check(n * n * n % 7 == 2)
