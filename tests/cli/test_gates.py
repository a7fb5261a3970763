import re
from pathlib import Path

import pytest
from support.command_line import run_source

import gpufake
from gpufake.analysis.findings import Finding
from gpufake.cli import main
from gpufake.machine.quantities import parse_size
from gpufake.report.gates import KINDS, Gates, parse_kinds
from gpufake.report.model import Report

SOURCE = """
    import cupy as cp
    a = cp.ones(2**20, "uint8")
    b = cp.ones(2**21, "uint8")
    cp.cuda.Device().synchronize()
    a[:1].get()
"""


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("12 B", 12),
        ("2GB", 2 * 10**9),
        ("2gib", 2**31),
        ("2Gi", 2**31),
        (" 1.5 G ", 3 * 2**29),
        ("4.35MB", 4_350_000),
        (".5k", 512),
        ("8e9", 8 * 10**9),
        *((bad, None) for bad in ("", "GB", "-1G", "1.5", "1,5G", "2 iB", "nan", "1e999", "80%")),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_max_memory_is_exact_to_the_byte(tmp_path):
    assert run_source(tmp_path, SOURCE, "--max-memory", "3MiB").ending == ("ok", 0)
    done = run_source(tmp_path, SOURCE, "--quiet", "--max-memory", 3 * 2**20 - 1)
    assert done.ending == ("findings", 1)
    (finding,) = done.findings("max-memory")
    assert [each["line"] for each in finding["locations"]] == [3, 2]
    assert "(3,145,728 bytes), over --max-memory 3.00 MiB (3,145,727 bytes)" in done.err


def test_fail_on_spares_what_is_accepted(tmp_path):
    flags = ["--fail-on", "race,Host-Sync", "--fail-on=kept", "--accept", "host-sync@program.py:4"]
    done = run_source(tmp_path, SOURCE, "--quiet", *flags)
    assert done.ending == ("findings", 1)
    assert [each["severity"] for each in done.findings("host-sync")] == ["note", "error"]
    assert "program.py:5" in done.err
    assert "--fail-on host-sync makes this an error" in done.err
    done = run_source(tmp_path, SOURCE, *flags, "--accept", "host-sync@program.py:5")
    assert done.ending == ("ok", 0)


def test_fail_on_any_raises_warnings_and_leaves_notes():
    findings = (Finding("overlap", "warning", "", ()), Finding("host-sync", "note", "", ()))
    report = Gates(fail_on=parse_kinds(["Any"])).applied_to(Report((), 1, findings=findings))
    assert [each.severity for each in report.findings] == ["error", "note"]


@pytest.mark.parametrize("gates", [Gates(max_memory=0), Gates(fail_on=frozenset(["race"]))])
def test_no_gate_passes_on_missing_figures(gates):
    assert gates.applied_to(Report((), operations=1)).status == "ok"
    assert gates.applied_to(Report((), operations=1, figures="lost")).status == "findings"


@pytest.mark.parametrize(
    ("figures", "limit", "errors"),
    [("lost", None, 1), ("lost", "timeout", 1), ("partial", None, 1), ("partial", "timeout", 1)],
)
def test_missing_figures_fail_a_run_with_no_gate(figures, limit, errors):
    findings = Gates().applied_to(Report((), figures=figures, limit=limit)).findings
    assert [(each.kind, each.severity) for each in findings] == [("unchecked", "error")] * errors


def reasons(done):
    return [each["message"].partition(", since ")[2] for each in done.findings("unchecked")]


@pytest.mark.parametrize("gate", ["--max-memory=1GiB", "--fail-on=race"])
def test_no_gate_passes_when_nothing_ran(tmp_path, gate):
    done = run_source(tmp_path, "import cupy", gate)
    assert (done.ending, reasons(done)) == (("findings", 1), ["no operation ran on a GPU"])
    assert run_source(tmp_path, "import cupy; cupy.empty(9)", gate).ending == ("ok", 0)


def test_no_gate_passes_when_the_timeout_comes_before_the_work(tmp_path):
    source = "import time, cupy; time.sleep(60); cupy.zeros(2**35, 'uint8')"
    done = run_source(tmp_path, source, "--timeout=1", "--max-memory=1GiB")
    assert (done.ending, reasons(done)) == (("limit", 1), ["no operation ran on a GPU"])


def test_a_caught_out_of_memory_fails_only_max_memory(tmp_path):
    source = "import cupy\ntry: cupy.empty(2**40)\nexcept MemoryError: cupy.ones(3)"
    done = run_source(tmp_path, source, "--max-memory=1GiB")
    assert (done.code, reasons(done)) == (1, ["the program caught an out-of-memory error"])
    assert run_source(tmp_path, source, "--fail-on=race").ending == ("ok", 0)


@pytest.mark.parametrize(
    ("rows", "skips", "gaps"),
    [
        (4, "False", []),
        (4, "not torch.isfinite(loss)", []),
        (4, "loss > 0", ["no optimizer step"]),
        (2**30, "False", ["no optimizer step", "caught an out-of-memory"]),
    ],
)
def test_no_gate_passes_on_a_loop_that_skips_its_steps(tmp_path, rows, skips, gaps):
    pytest.importorskip("torch")
    source = f"""
        import torch
        model = torch.nn.Linear(4096, 4096, device="cuda")
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            try: loss = model(torch.randn({rows}, 4096, device="cuda")).square().mean()
            except torch.cuda.OutOfMemoryError: continue
            if {skips}: continue
            loss.backward(); optimizer.step()
    """
    done = run_source(tmp_path, source, "--max-steps=2", "--max-memory=1GiB")
    assert done.code == bool(gaps)
    assert all(gap in reason for gap, reason in zip(gaps, reasons(done), strict=True))


def test_quiet_still_names_a_placeholder_read(tmp_path):
    source = "import cupy\nif cupy.random.rand(2**22).sum() > 1: cupy.ones(2**30)"
    done = run_source(tmp_path, source, "--quiet")
    assert (done.code, done.err) == (
        0,
        "warning: the program's path may have depended on a placeholder, read at program.py:2\n",
    )


def test_a_failed_gate_is_explained_once_and_shows_in_the_last_line():
    waits = tuple(Finding("host-sync", "note", "waits", (), advice=each) for each in ("Pin.", ""))
    report = Report((), findings=waits, figures="lost", limit="timeout")
    text = str(Gates(fail_on=frozenset(["host-sync"])).applied_to(report))
    assert (text.count("makes this an error"), text.count("Pin.")) == (1, 1)
    assert text.endswith("gpufake: limit, with errors (host-sync, unchecked)")


def test_every_kind_can_be_failed_on():
    package = Path(gpufake.__file__).parent
    made = re.compile(r'(?:note|[fF]inding)\(\s*"([a-z-]+)",')
    found = {kind for path in package.rglob("*.py") for kind in made.findall(path.read_text())}
    assert found - set(KINDS) == {"backing"}  # Only a Machine in Python can be backed.
    page = (Path(__file__).parents[2] / "docs/reference/report.md").read_text()
    assert [kind for kind in KINDS if f"`{kind}`" not in page] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-steps 0", "--max-steps: give a whole number"),
        ("--max-steps 2.5", "not '2.5'"),
        ("--timeout -1", "--timeout: give a time above 0"),
        ("--timeout nan", "not 'nan'"),
        ("--timeout 1e999", "up to a year"),
        ("--max-memory lots", "--max-memory: give a size such as 20GiB"),
        ("--fail-on race,races", "no kind 'races'; give barrier-divergence, "),
        ("--fail-on=", "no kind ''"),
        ("--fail-on race --accept race", "nothing to fail on"),
    ],
)
def test_bad_values(capsys, flags, message):
    assert main(["run", *flags.split(), "missing.py"]) == 2
    assert message in capsys.readouterr().err
