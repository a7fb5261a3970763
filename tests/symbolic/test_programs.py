"""Random programs over three symbols, against concrete runs wherever the guards hold."""

import random
from collections import Counter

import pytest
from support.symbolic_cases import EVERYTHING, OUTSIDE, Run, compare_runs, concrete_run

import gpufake.cupy as cp
from gpufake.symbolic import replay

NAMES = "abc"
SIZES = [2, 3, 4, 6, 7, 16, 33, 130, 600]

#: Each takes two matrices and a size, and gives a matrix. Some hold only for some sizes.
STEPS = [
    lambda x, y, n: cp.ones((n, x.shape[1]), "float32"),
    lambda x, y, n: cp.arange(n)[:, None] * x[0],
    lambda x, y, n: cp.random.randn(n, 3),
    lambda x, y, n: cp.exp(x) * n + x,
    lambda x, y, n: x.astype("float16"),
    lambda x, y, n: x.T,
    lambda x, y, n: x.copy(),
    lambda x, y, n: x[::-1, ::2],
    lambda x, y, n: x[:n],
    lambda x, y, n: x[:, -n:],
    lambda x, y, n: x[x.shape[0] // 2 :],
    lambda x, y, n: x.reshape(-1, x.shape[0]),
    lambda x, y, n: cp.concatenate([x, x]).reshape(2, -1),
    lambda x, y, n: x - x.mean(1, keepdims=True),
    lambda x, y, n: x / x.var(0),
    lambda x, y, n: x.max(0)[:, None] + y.sum(1),
    lambda x, y, n: x.cumsum(0),
    lambda x, y, n: cp.sort(x),
    lambda x, y, n: x[x[:, 0].argsort()],
    lambda x, y, n: x @ x.T,
    lambda x, y, n: x @ cp.ones((x.shape[1], n), x.dtype),
    lambda x, y, n: cp.hstack([x, cp.zeros((x.shape[0], n))]),
    lambda x, y, n: cp.array_split(x, 2, 1)[0],
    lambda x, y, n: cp.tile(x, (1, 2)),
    lambda x, y, n: cp.pad(x, ((1, n), (0, 2))),
    lambda x, y, n: cp.roll(x, 1, 1),
    lambda x, y, n: cp.repeat(x, 2, 0),
    lambda x, y, n: cp.where(x > 0, x, y.min()),
    lambda x, y, n: cp.vstack([x[x[:, 0] > 0], x]),
    lambda x, y, n: cp.unique(x[0])[None],
    lambda x, y, n: x * 2 if n % 2 == 0 else x.T,
]
BRANCHING_STEPS = 1


def run_program(seed, sizes, steps):
    """Results replace earlier arrays, so memory is freed as well as taken."""
    generator = random.Random(seed)
    a, b, c = sizes
    arrays = [cp.empty((a, b), "float32"), cp.empty((b, c), "int32"), cp.empty((c, 8), "float64")]
    for _ in range(generator.randint(3, 7)):
        step, size = generator.choice(steps), generator.choice(sizes)
        arrays[generator.randrange(3)] = step(*generator.choices(arrays, k=2), size)
    return [], arrays


def check_program(seed, hinted):
    generator = random.Random(-seed)
    hints = generator.sample(SIZES, 3)
    steps = STEPS if hinted else STEPS[:-BRANCHING_STEPS]

    def symbolic(machine):
        sizes = [
            machine.shape_env.dim(name, min=2, hint=hint if hinted else None)
            for name, hint in zip(NAMES, hints, strict=True)
        ]
        return run_program(seed, sizes, steps)

    run = Run(symbolic)
    assert run.error is None, seed
    env = run.machine.shape_env
    assert replay(env.events).diff(env) == [], seed
    holds = env.compile_guards()
    near = [[hint + generator.choice([0, 2, 4]) for hint in hints] for _ in range(2)]
    for sizes in [hints, *near, generator.choices(SIZES, k=3)]:
        values = dict(zip(NAMES, sizes, strict=True))
        concrete = concrete_run(lambda _, sizes=sizes: run_program(seed, sizes, steps), run, values)
        outcome = OUTSIDE if concrete is None else compare_runs(run, concrete, values)
        assert concrete is None or holds(**values) == (outcome == EVERYTHING), (seed, values)
        yield outcome


@pytest.mark.parametrize("hinted", [True, False], ids=["hints", "no hints"])
def test_random_programs_match_concrete_runs(hinted):
    outcomes = Counter(outcome for seed in range(16) for outcome in check_program(seed, hinted))
    assert outcomes[EVERYTHING] > 0.5 * outcomes.total(), outcomes
