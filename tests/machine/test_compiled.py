"""Compiled dispatch, against the Python functions that it stands in front of."""

import pytest
from support.command_line import run_source

PROGRAM = """
import random, sys
import cupy as cp
from gpufake.machine import dispatcher

print(type(dispatcher.launch).__name__, file=sys.stderr)
draw = random.Random({seed})
streams = [cp.cuda.Stream.null, *(cp.cuda.Stream(non_blocking=n % 2) for n in range({streams}))]
arrays = [cp.ones(20_000, "f")]
for step in range(3000):
    a, choice = draw.choice(arrays), draw.random()
    with draw.choice(streams) if choice < 0.05 else cp.cuda.get_current_stream():
        if choice < 0.25:
            make = draw.choice([cp.empty, cp.ones, cp.random.rand])
            arrays.append(make(draw.choice([3, 700, 20_000, 20_001, 300_000, 5_000_000])))
        elif choice < 0.4:
            arrays.append(cp.exp(a) + a)
        elif choice < 0.5:
            a[1:] += 1
        elif choice < 0.6:
            a.sum()
        elif choice < 0.62:
            float(a[0] * 2)
        elif choice < 0.63:
            cp.get_default_memory_pool().free_all_blocks()
        elif len(arrays) > 1:
            arrays.pop(draw.randrange(len(arrays)))
    print(a.data.ptr, cp.get_default_memory_pool().total_bytes())
"""


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize(("seed", "streams"), [(0, 0), (1, 0), (2, 2)])
def test_a_machine_with_no_compiler_gives_the_same_addresses_and_report(tmp_path, seed, streams):
    source = PROGRAM.format(seed=seed, streams=streams)
    bare = {"CXX": "absent", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    compiled, plain = (run_source(tmp_path, source, "--write", "/", env=env) for env in ({}, bare))
    assert (compiled.err.split()[0], plain.err.split()[0]) == (
        "builtin_function_or_method",
        "function",
    )
    assert compiled.out == plain.out
    assert compiled.report == rounded(plain.report)
