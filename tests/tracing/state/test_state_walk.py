import contextlib
import datetime
import functools
import io
import itertools
import json
import os
import random
import sys
import threading
import time
import types
from time import perf_counter

import numpy as np
import pytest
from support.state_cache import StateCache, snapshot_of

from gpufake import cupy
from gpufake.tracing.state import Handler, register_handler
from gpufake.tracing.state.inventory import MAX_PLACES
from gpufake.tracing.state.walk import MAX_DEPTH

COUNTER = itertools.count()
LOCK = threading.Lock()
GENERATOR = np.random.default_rng(0)
SOURCE = random.Random(0)
BUFFER = io.StringIO()
SETTINGS = types.ModuleType("settings")


@functools.cache
def memoised():
    return 1


def imports_a_clock():
    import time as clock

    return clock.monotonic()


@pytest.mark.parametrize(
    ("function", "path", "reason"),
    [
        (lambda: next(COUNTER), "COUNTER", "iterator"),
        (lambda: time.time(), "time.time", "clock"),
        (lambda: perf_counter(), "perf_counter", "clock"),
        (lambda: datetime.datetime.now(), "datetime.datetime", "clock"),
        (imports_a_clock, "time.monotonic", "clock"),
        (lambda: open("f"), "open", "input or output"),  # noqa: SIM115
        (lambda: os.environ["A"], "os.environ", "input or output"),
        (lambda: np.load("f"), "np.load", "input or output"),
        (lambda: np.save("f", 1), "np.save", "input or output"),
        (lambda: cupy.load("f"), "cupy.load", "input or output"),
        (lambda: cupy.savez("f"), "cupy.savez", "input or output"),
        (lambda: BUFFER.write("a"), "BUFFER", "input or output"),
        (lambda: eval("1"), "eval", "reflection"),
        (lambda: globals()["A"], "globals", "reflection"),
        (lambda: sys._getframe(), "sys._getframe", "reflection"),
        (lambda name="a": getattr(SETTINGS, name), "SETTINGS", "reflection"),
        (lambda: np.random.rand(), "np.random.rand", "generator"),
        (lambda: GENERATOR.random(), "GENERATOR", "not known"),
        (lambda: SOURCE.random(), "SOURCE", "generator"),
        (lambda: LOCK.locked(), "LOCK", "outside the snapshot"),
        (lambda: memoised(), "memoised", "cache"),
        (lambda: (yield), "<lambda>", "after it has returned"),
    ],
)
def test_what_cannot_be_vouched_for_has_a_path_and_a_reason(function, path, reason):
    doubts = snapshot_of(function).doubts
    assert any(doubt.path.startswith(path) and reason in doubt.reason for doubt in doubts), doubts


def test_pure_library_code_raises_no_doubt():
    def function():
        print(json.dumps(sys.maxsize), np.finfo(np.float32), os.path.join("a"), random.random())
        return functools.reduce(max, itertools.chain()), np.add, np.linalg.norm, sys.version_info

    assert snapshot_of(function).doubts == []


def test_user_code_behind_a_library_decorator_is_walked():
    state = {"gain": 1}

    @contextlib.contextmanager
    def gain():
        yield state["gain"]

    @functools.singledispatch
    def shifted(value):
        return value

    def function():
        with gain() as value:
            return shifted(value)

    cache = StateCache(function)
    assert (cache(), cache(), cache.hits) == (1, 1, 1)
    state["gain"] = 2
    assert cache() == 2
    shifted.register(int, lambda value: value + 10)
    assert cache() == 12


def test_a_method_that_nothing_names_is_left_out_until_a_library_calls_it():
    gain = [2]

    class Number:
        def save(self):
            return time.time()

        def sqrt(self):
            return gain[0]

    root = np.sqrt
    cache = StateCache(lambda number: root(number))
    assert cache(Number()) == 2
    assert [doubt.path for doubt in cache.doubts] == ["Number.sqrt"]
    gain[0] = 3
    assert (cache(Number()), cache(Number()), cache.hits) == (3, 3, 1)
    gain[0] = 4
    assert cache(Number()) == 4
    assert type(vars(Number)["save"]) is types.FunctionType


def test_an_initialiser_counts_only_where_an_object_can_be_made():
    class Model:
        def __init__(self):
            super().__init__()
            self.born = time.time()

    assert snapshot_of(lambda model: model.born, Model()).doubts == []
    assert snapshot_of(lambda: Model()).doubts[0].path == "time.time"
    cache, model = StateCache(lambda model: type(model)().born), Model()
    cache(model), cache(model)
    assert cache.entries == []


def test_cycles_are_walked_once():
    ring = [1]
    ring.append({"ring": ring, "pair": (ring, ring)})
    cache = StateCache(lambda: ring[1]["ring"][0])
    assert (cache(), cache(), cache.hits) == (1, 1, 1)


def test_large_and_deep_state_is_bounded_and_explained():
    wide = snapshot_of(lambda rows: rows, [[] for _ in range(MAX_PLACES + 1)])
    assert [str(doubt) for doubt in wide.doubts] == ["rows: more than 50,000 values can be reached"]
    nested = functools.reduce(lambda inner, _: (inner,), range(5000), ())
    deep = snapshot_of(lambda rows: rows, nested)
    assert f"more than {MAX_DEPTH} references deep" in deep.doubts[0].reason
    assert len(deep.objects) < 2 * MAX_DEPTH


def test_a_long_table_of_literals_is_one_guard():
    table = {str(i): i for i in range(2 * MAX_PLACES)}
    cache = StateCache(lambda: table["7"])
    assert (cache(), cache(), cache.hits) == (7, 7, 1)
    table["7"] = 8
    assert cache() == 8


def test_a_handler_says_what_state_matters():
    class Connection:
        def __init__(self):
            self.lock, self.gain, self.mode = threading.Lock(), 1, ["a"]

    class Pooled(Connection):
        pass

    connection = Pooled()
    cache = StateCache(lambda: connection.mode * connection.gain)
    cache()
    assert [doubt.path for doubt in cache.doubts] == ["connection.lock"]
    register_handler(Connection, Handler(attributes=("gain",), state=lambda c: c.mode))
    assert (cache(), cache(), cache.hits) == (["a"], ["a"], 1)
    connection.gain = 2
    assert cache() == ["a", "a"]
    connection.mode[0] = "b"
    assert cache() == ["b", "b"]
    register_handler(Connection, Handler(ignore=("lock",)))
    assert snapshot_of(cache.function).doubts == []
    register_handler(Pooled, Handler(doubt="it talks to a server"))
    assert str(snapshot_of(cache.function).doubts[0]) == "connection: it talks to a server"


@pytest.mark.parametrize("arguments", [(1, Handler()), (int, len), (int, Handler(ignore="ab"))])
def test_a_bad_registration_is_refused(arguments):
    with pytest.raises(TypeError, match="register_handler"):
        register_handler(*arguments)
