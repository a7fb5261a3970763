"""Recording, replay, comparison, bisection and event files."""

import dataclasses
import json
from pathlib import Path

import pytest

import gpufake
from gpufake.symbolic import (
    ContradictionError,
    EventError,
    ShapeEnv,
    bisect,
    event_files,
    events_from_json,
    events_to_json,
    replay,
)

VERSION_1 = Path(__file__).with_name("events_version_1.json")


def load(text):
    return replay(events_from_json(text))


def with_guard(condition):
    document = json.loads(VERSION_1.read_text())
    arguments = {"kind": "assertion", "condition": condition, "message": ""}
    document["events"].append({"name": "guard", "arguments": arguments, "file": "a.py", "line": 1})
    return json.dumps(document)


def test_only_the_outermost_call_is_recorded(env):
    env.dims("x", (1, 5))
    assert [event.name for event in env.events] == ["create", "dims"]
    assert len(env.guards) == 1


def test_a_failed_call_leaves_nothing(env):
    with pytest.raises(ContradictionError):
        env.dims("x", (1, 5, -1), duck=True)
    assert len(env.events) == 1
    assert env.diff(ShapeEnv()) == []
    assert str(env.dims("x", (5,), duck=True)) == "(x0,)"


def test_replayed_symbols_belong_to_the_copy(env):
    gpufake.check(env.dim("n") > 4)
    copy = replay(env.events)
    gpufake.check(copy.symbol("n") > 8)
    assert (env.range_of(env.symbol("n")).low, copy.range_of(copy.symbol("n")).low) == (5, 9)
    assert copy.guards[0].site is env.guards[0].site


def test_a_failed_replay_names_the_event(env):
    gpufake.check(env.dim("n") > 4)
    create, _, guard = env.events
    with pytest.raises(EventError, match=r"event 1, guard\(.*n >= 5.*test_events.py.*symbol n"):
        replay([create, guard])
    for events in ([], [guard], [create, create], [create, "dim"]):
        with pytest.raises(EventError):
            replay(events)


def test_diff_lists_both_sides_in_order():
    first, second = ShapeEnv(), ShapeEnv()
    for env, divisors in ((first, (2, 3)), (second, (3, 2))):
        n = env.dim("n")
        for divisor in divisors:
            gpufake.check(n % divisor == 0)
    second.dim("m", 1)
    assert first.diff(second) == [
        ("assertion 000000", "n % 2 == 0", "n % 3 == 0"),
        ("assertion 000001", "n % 3 == 0", "n % 2 == 0"),
        ("range of m", None, "[1, inf]"),
        ("symbol m", None, "int, from 1"),
    ]


def test_caches_and_lines_do_not_count(env):
    n = env.dim("n")
    assert str((n * n + 3) // 2 % 5)
    other = ShapeEnv()
    other.dim("n")
    assert env.diff(other) == []


def test_check_mode_finds_an_unrecorded_change(env):
    env.dim("n")
    env._symbols["n"] = dataclasses.replace(env.symbols["n"], hint=3)
    with pytest.raises(EventError, match="replay differs after event 2"):
        env.dim("m")


def test_bisect_finds_the_first_event_that_breaks_a_claim(env):
    n = env.dim("n")
    for most in range(100, 0, -10):
        gpufake.check(n <= most)

    def allows(size):
        return lambda e: "n" not in e.symbols or e.range_of(e.symbol("n")).holds(size)

    assert "n <= 50" in str(env.events[bisect(env.events, allows(55))])
    assert bisect(env.events, allows(5)) is None


def test_a_version_1_file_still_loads():
    env = load(VERSION_1.read_bytes())
    assert [str(guard) for guard in env.guards] == [
        "n % 2 == 0",
        "u0 >= 1 (some rows)",
        "z0 < 0.5",
        "x0 != 1000",
    ]
    assert env.range_of(env.symbol("u0")) == (1, 4096)
    assert events_to_json(env.events) == VERSION_1.read_text()


def test_every_truncation_is_refused():
    text = VERSION_1.read_text().rstrip()
    for end in range(0, len(text), 7):
        with pytest.raises(EventError):
            load(text[:end])


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("junk", [None, True, -1, 0, 1.5, "n", "q", [], {}, ["sum"], 10**400])
def test_any_value_in_any_place_loads_or_is_refused_clearly(junk):
    document, refused = json.loads(VERSION_1.read_text()), 0
    for holder, key in list(places(document)):
        original, holder[key] = holder[key], junk
        try:
            load(json.dumps(document)).compile_guards()
        except EventError:
            refused += 1
        holder[key] = original
    assert refused > 40


def nested(levels, wrap, core="n"):
    for _ in range(levels):
        core = wrap(core)
    return core


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "nested too deeply"),
        ('{"format": "gpufake-shape-events", "version": 2}', "version 2"),
        ('{"format": "gpufake-report", "version": 1}', "format"),
        (with_guard(nested(200, lambda e: ["Not", e])), "nested too deeply"),
        (with_guard(["IsZero", "__import__('os').abort()"]), "no earlier event makes"),
        (with_guard(["eval", "1"]), "not an expression"),
        (with_guard(["IsZero", ["FloorDiv", "n", 0]]), "event 10"),
        (with_guard(["IsZero", ["sum", *[[1, "n"]] * 5000]]), "more than"),
        (
            with_guard(["IsZero", nested(2, lambda e: ["Min", ["sum", [1, *[e] * 20]], 3])]),
            "degree",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files(text, cause):
    with pytest.raises(EventError, match=cause):
        load(text)


def test_a_file_that_is_too_large(monkeypatch):
    monkeypatch.setattr(event_files, "MAX_BYTES", 100)
    with pytest.raises(EventError, match="too large"):
        load(VERSION_1.read_bytes())


def test_substitutions_cannot_multiply_out_without_end(env):
    a, b, c = (env.unknown("a value") for _ in range(3))
    gpufake.check(c == a + b + 1)
    other = ShapeEnv()
    gpufake.check([other.unknown("a value") for _ in range(3)][2] ** 64 > 5)
    with pytest.raises(EventError, match="too large to expand"):
        replay([*env.events, other.events[-1]])
