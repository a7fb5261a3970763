import json
import re
import subprocess
import sys

import pytest
from support.command_line import gpufake, run_source, write_script
from support.simulated_gpu import simulated_run

from gpufake.bench.records import to_json
from gpufake.cli import main
from gpufake.machine.profiles import ProfileError, load_profile

H100 = load_profile("h100")

#: The null device with NVRTC, and with one library call that fails.
REHEARSE_WITH_NVRTC = """
import sys
from gpufake.cli import main
from gpufake.validate import null_device
device = null_device.install(2, compile_kernels=True)
import cupy
cupy.argsort = None
with device.recording() as calls:
    status = main(["bench", "--rehearse", "--out", "profile.json"])
assert not device.errors
print(*{call.detail.split()[0] for call in calls if call.kind == "launch"}, file=sys.stderr)
sys.exit(status)
"""


@pytest.fixture
def saved(tmp_path):
    """Measurements of a 10 GB/s link, from which nothing is derived yet."""
    seconds = lambda c: 5e-6 + c.nbytes / 1e10 if "pinned" in c.operation else None  # noqa: E731
    path = tmp_path / "saved.json"
    path.write_text(to_json(simulated_run(H100, seconds, ["copies"]), H100))
    return path


def test_with_no_gpu_it_says_so_and_keeps_an_earlier_file(tmp_path, saved):
    before = saved.read_text()
    done = gpufake(tmp_path, "bench", "--out", saved, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2
    assert re.fullmatch("gpufake: error: bench (found no|needs a) GPU.*\n", done.stderr)
    assert saved.read_text() == before


def test_a_rehearsal_compiles_every_kernel_survives_a_failure_and_is_no_profile(tmp_path):
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    from gpufake_kernels.probes import SOURCE

    command = [sys.executable, "-c", REHEARSE_WITH_NVRTC]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert set(re.findall(r"__global__ void (\w+)", SOURCE)) <= set(done.stderr.split())
    lines = done.stdout.splitlines()
    assert lines[0] == lines[-1] and "nothing was measured" in lines[0]
    assert "no prediction" not in done.stdout
    assert not re.search("%|GB/s|FLOP", done.stdout)
    cases = json.loads((tmp_path / "profile.json").read_text())["cases"]
    assert [name.split()[0] for name in cases if cases[name] != "ran"] == ["argsort"]
    assert len(cases) > 140
    with pytest.raises(ProfileError, match="rehearsal"):
        load_profile(tmp_path / "profile.json")


def test_saved_measurements_are_refitted_shown_and_used_with_no_gpu(tmp_path, saved, capsys):
    out = tmp_path / "out.json"
    assert main(["bench", "--refit", str(saved), "--out", str(out)]) == 0
    table = capsys.readouterr().out
    assert re.search(
        r"pinned upload float32 16777216 +6\.\d+ ms +\d% +\d+\.\d GB/s .* -8\d%", table
    )
    assert main(["bench", "--show", str(out)]) == 0
    assert capsys.readouterr().out == table
    source = "import cupy, cupyx; cupy.empty(10**7).set(cupyx.empty_pinned(10**7))"
    report = run_source(tmp_path, source, "--gpu", out).report
    assert report["predicted_seconds"] == pytest.approx(8e7 / 1e10, rel=0.03)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"pinned upload"', '"pinned uplaod"', 'did you mean "pinned upload"'),
        ("[1024]", "[1024, 1099511627776]", "too large"),
        ('"pinned upload"', '"matmul"', "wrong number of sizes"),
        ('"seconds": [', '"seconds": [NaN, ', "measurements[0].seconds[0]: expected `float` >= 0"),
        ('"held": true, ', "", "missing required field `held`"),
    ],
)
def test_damaged_measurements_are_refused_by_name(saved, capsys, old, new, message):
    saved.write_text(saved.read_text().replace(old, new, 1))
    assert main(["bench", "--show", str(saved)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only matmull", 'did you mean "matmul"'),
        ("--out missing/profile.json", "cannot write"),
        ("--show a.json --out b.json", "--show takes no --out"),
        ("--show missing.json", "no such file"),
        ("missing.py", "cannot open the script"),
    ],
)
def test_bad_usage_is_refused_before_any_gpu_is_sought(capsys, arguments, message):
    assert main(["bench", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_scripts_operations_are_listed_by_line_even_if_it_fails(tmp_path):
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    source = """
        import sys, cupy
        a = cupy.ones((2048, 2048), "f")
        for _ in range(60):
            a @ a
        print(sys.argv[1:])
        raise ValueError("late")
    """
    done = gpufake(tmp_path, "bench", "--rehearse", write_script(tmp_path, source), "--out", "x")
    assert (done.returncode, done.stdout) == (1, "['--out', 'x']\n")
    row = re.search(r"program.py:4 +cupy.ndarray.__matmul__ +60 +- +([\d.]+) ms", done.stderr)
    at_peak = 60 * 2 * 2048**3 / H100.flops["float32"] * 1e3
    assert at_peak < float(row[1]) < 2 * at_peak
    assert "The real run ended early: ValueError: late" in done.stderr
