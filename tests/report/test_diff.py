"""`gpufake diff`. `earlier/` has what two earlier releases wrote for the first two arrays below."""

import codecs
import json
from pathlib import Path

import pytest
from support.command_line import run_source

from gpufake import cli

EARLIER = Path(__file__).parent / "earlier"
MIB = 1 << 20
SOLVE = """
    import cupy as cp

    a = cp.zeros(1 << 20, dtype=cp.float32)
    b = cp.ones(1 << 21, dtype=cp.float32)
    for _ in range(6):
        a += 1
"""
EDITED = """
    import cupy as cp

    # Two lines
    # of comment.
    a = cp.zeros(1 << 20, dtype=cp.float32)
    extra = cp.zeros(1 << 26, dtype=cp.float32)
    b = cp.ones(1 << 21, dtype=cp.float32)
    for _ in range(6):
        a += 1
        extra += 1
"""


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return run_source(tmp_path_factory.mktemp("base"), SOLVE).report


@pytest.fixture
def diff(tmp_path, capsys):
    """The exit status, and the lines of output with single spaces."""

    def run(old, new, *flags):
        paths = [tmp_path / "old.json", tmp_path / "new.json"]
        for path, content in zip(paths, (old, new), strict=True):
            path.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        status = cli.main(["diff", *flags, *map(str, paths)])
        return status, [" ".join(each.split()) for each in "".join(capsys.readouterr()).split("\n")]

    return run


def device(held, name="cuda:0", gpu="h100"):
    """`held` has mebibytes by "file:line", or by "caller > file:line"."""

    def place(text):
        file, _, line = text.rpartition(":")
        return {"file": file, "line": int(line)}

    def holder(text, size):
        caller, _, own = text.rpartition(" > ")
        return {**place(own), "bytes": size * MIB, **({"caller": place(caller)} if caller else {})}

    return {
        "name": name,
        "gpu": gpu,
        "peak_allocated": sum(held.values()) * MIB,
        "peak_holders": [holder(*each) for each in held.items()],
        "kernel_seconds": 0,
    }


def report(held=None, seconds=1.0, **changes):
    return {
        "format": "gpufake-report",
        "version": 1,
        "status": "ok",
        "figures": "complete",
        "predicted_seconds": 9.0,
        "time_model": "cost model",
        "devices": [device(held or {"train.py:1": 100})],
        "findings": [],
        "step": {"seconds": seconds, "by_line": []},
        **changes,
    }


def rows(lines, heading):
    start = next(at for at, line in enumerate(lines) if line.startswith(heading)) + 1
    return lines[start : lines.index("", start)]


def test_an_edit_in_another_checkout_is_blamed_on_its_own_lines(tmp_path, diff, solved):
    status, lines = diff(solved, run_source(tmp_path, EDITED).report, "--max-growth", "10")
    assert status == 1
    assert "peak memory 12.00 MiB 268.00 MiB +256.00 MiB (+2133.3%)" in lines
    assert rows(lines, "Peak memory by line") == ["program.py:6 - 256.00 MiB +256.00 MiB"]
    assert rows(lines, "Step time by line")[0].startswith("program.py:10 - ")
    assert "step time grew by more than 10%" in lines[-2]
    assert diff(solved, solved, "--max-growth", "0")[0] == 0


@pytest.mark.parametrize(
    ("new", "limit", "status"),
    [
        (report({"train.py:1": 107}, 1.07), "7", 0),
        (report({"train.py:1": 107}), "6.99%", 1),
        (report(seconds=1.07), "6.99", 1),
        (report({"train.py:1": 50}, 0.5), "0", 0),
    ],
)
def test_the_limit(diff, new, limit, status):
    assert diff(report(), new, "--max-growth", limit)[0] == status
    assert diff(report(), new)[0] == 0


def test_growth_on_a_gpu_that_is_not_the_fullest_counts(diff):
    old, new = (
        report(devices=[device({"a.py:1": 100}), device({"a.py:2": size}, "cuda:1")])
        for size in (10, 20)
    )
    status, lines = diff(old, new, "--max-growth", "50")
    assert status == 1
    assert "peak memory on cuda:1 10.00 MiB 20.00 MiB +10.00 MiB (+100.0%)" in lines


def finding(kind):
    return {"findings": [{"kind": kind, "message": ""}]}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"status": "error"}, "failed"),
        ({"status": "out-of-memory"}, "ran out of memory"),
        ({"status": "unsupported"}, "gpufake lacks"),
        ({"status": "from-the-future"}, "from-the-future"),
        ({"figures": "lost"}, "lost figures"),
        ({"figures": "partial"}, "partial figures"),
        ({"status": "limit", "limit": "timeout"}, "--timeout"),
        ({"status": "limit", "limit": "max-steps", "steps": 3}, "same step"),
        (finding("few-steps"), "second optimizer step"),
        (finding("out-of-memory"), "caught an out-of-memory"),
        ({"devices": [device({})]}, "no work on a GPU"),
        ({"devices": [device({"train.py:1": 100}, gpu="l4")]}, "on l4"),
        ({"devices": [device({"a:1": 100}), device({"a:1": 100}, "cuda:1")]}, "number of GPUs"),
        ({"step": None}, "no steady step"),
        ({"step": {"seconds": 1, "by_line": [], "kind": "loop"}}, "kind of step"),
    ],
)
def test_no_gate_passes_on_what_was_not_compared(diff, changes, reason):
    for pair in ((report(), report(**changes)), (report(**changes), report())):
        status, lines = diff(*pair, "--max-growth", "1000")
        assert status == 1
        assert any(line.startswith("Not compared") and reason in line for line in lines)


def test_a_new_leak_and_another_batch_are_told(diff):
    old, new = (
        report(step={"seconds": 1, "by_line": [], "samples": n + 8, "growth_bytes": n * MIB})
        for n in (0, 8)
    )
    text = " ".join(diff(old, new)[1])
    assert "memory grows by 8.00 MiB each step" in text
    assert "from 8 samples to 16" in text


def test_the_whole_run_stands_for_a_step_that_neither_has(diff):
    slower = report(step=None, predicted_seconds=18)
    status, lines = diff(report(step=None), slower, "--max-growth", "99")
    assert (status, lines[2]) == (1, "run time 9 s 18 s +9 s (+100.0%)")


@pytest.mark.parametrize("release", ["3e204bb", "621a37f"])
def test_reports_of_earlier_releases(diff, solved, release):
    old = (EARLIER / f"{release}.json").read_bytes()
    assert diff(old, old, "--max-growth", "0")[0] == 0
    assert diff(old, solved)[0] == 0
    status, lines = diff(old, solved, "--max-growth", "50")
    assert "peak memory 12.00 MiB 12.00 MiB no change" in lines
    assert not any("by line" in line for line in lines)
    assert (status, lines[-2]) == (1, "gpufake: failed: step time was not compared")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (  # Everything moves and grows, and a line comes between.
            {"/a/t.py:3": 1, "/a/t.py:5": 4, "/a/t.py:9": 16},
            {"/b/t.py:13": 2, "/b/t.py:15": 8, "/b/t.py:16": 3, "/b/t.py:19": 32},
            ["t.py:19 (was 9) 16", "t.py:15 (was 5) 4", "t.py:16 -", "t.py:13 (was 3) 1"],
        ),
        (  # A line goes, and the next takes its number.
            {"t.py:1": 1, "t.py:2": 2, "t.py:3": 3},
            {"t.py:1": 1, "t.py:2": 3},
            ["t.py:2 (old line) 2"],
        ),
        (  # Two files have one name.
            {"/a/x/u.py:1": 1, "/a/y/u.py:1": 2},
            {"/b/c/y/u.py:1": 5, "/b/c/x/u.py:1": 1},
            ["y/u.py:1 2"],
        ),
        (  # The user's line tells a library's line apart, in another environment.
            {f"/a/t.py:{n} > /e/site-packages/lib/m.py:7": n for n in (1, 2)},
            {f"/b/t.py:{n} > /f/site-packages/lib/m.py:7": n * n for n in (1, 2)},
            ["t.py:2 > lib/m.py:7 2"],
        ),
        (  # An earlier release gives no caller.
            {"/e/site-packages/lib/m.py:7": 3},
            {f"/b/t.py:{n} > /f/site-packages/lib/m.py:7": 2 for n in (1, 2)},
            ["lib/m.py:7 3"],
        ),
    ],
)
def test_lines_are_matched(diff, old, new, expected):
    found = rows(diff(report(old), report(new))[1], "Peak memory by line")
    assert [row[: len(start)] for row, start in zip(found, expected, strict=True)] == expected


def test_modules_count_once_and_like_layers_are_folded(diff):
    def model(mlp):
        seconds = {"": 3 * (mlp + 2) + 1, "layers": 3 * (mlp + 2), "head": 1}
        for n in range(3):
            seconds |= {f"layers.{n}": mlp + 2, f"layers.{n}.mlp": mlp, f"layers.{n}.attention": 2}
        figures = {"model": "Net", "backward_seconds": 0, "saved_bytes": 0, "peak_bytes": 0}
        return report(
            modules=[{"name": k, "forward_seconds": v, **figures} for k, v in seconds.items()]
        )

    assert rows(diff(model(1), model(5))[1], "Step time by module") == [
        "layers.0-2.mlp 3 s 15 s +12 s"
    ]


def test_names_stay_text_in_markdown(diff):
    name = "`a`|@b\n<i>.py"
    new = report({f"{name}:1": 200}, status="[link](x)")
    _, lines = diff(report({f"{name}:1": 100}), new, "--markdown")
    assert r"| `` `a`\|@b\n<i>.py:1 `` | 100.00 MiB | 200.00 MiB | +100.00 MiB |" in lines
    assert any(r"\[link\](x)" in line for line in lines)


def test_a_bom_and_crlf_read_the_same(diff):
    saved = codecs.BOM_UTF8 + json.dumps(report(), indent=1).replace("\n", "\r\n").encode()
    assert diff(saved, report(seconds=2)) == diff(report(), report(seconds=2))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"", (), "new.json: the file is empty"),
        (b"[]", (), "expected `object`"),
        (report(format="gpufake-fit"), (), 'expected "gpufake-report"'),
        (report(version=2), (), "upgrade gpufake"),
        (report(seconds=float("nan")), (), "step.seconds"),
        (report({"a.py:1": -1}), (), "devices[0].peak_allocated"),
        (report(), ("--max-growth", "nan"), "a percentage"),
        (report(), ("--max-growth=-1",), "a percentage"),
    ],
)
def test_bad_input(diff, content, flags, message):
    status, lines = diff(report(), content, *flags)
    assert status == 2
    assert message in lines[0]
