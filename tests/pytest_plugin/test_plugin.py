"""Runs pytest on the files in suite/, as a project that uses CuPy would."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run_pytest(folder, *options, before=()):
    return run_python(folder, "-m", "pytest", *before, "-p", "gpufake.pytest_plugin", *options)


def run_python(folder, *arguments):
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "kernels", folder)))
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=300,
    )


def outcomes(path):
    names = {"failure": "failed", "error": "error", "skipped": "skipped"}
    for case in ElementTree.parse(path).iter("testcase"):
        verdict = next((each for each in case if each.tag in names), None)
        outcome = "passed" if verdict is None else names[verdict.tag]
        is_expected = verdict is not None and verdict.get("type") == "pytest.xfail"
        yield case.get("name"), "xfailed" if is_expected else outcome


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["one process", "xdist"])
def test_every_case_has_the_outcome_that_it_names(tmp_path, options):
    for source in (HERE / "suite").iterdir():
        (tmp_path / source.stem).write_text(source.read_text())
    done = run_pytest(tmp_path, "--gpufake", "--junitxml=out.xml", "-rs", *options)
    found = set(outcomes(tmp_path / "out.xml"))
    assert ("test_lacking_module", "skipped") in found, done.stdout + done.stderr
    found.remove(("test_lacking_module", "skipped"))
    assert len(found) >= 30
    assert [each for each in found if each[0].split("_")[1] != each[1]] == [], done.stdout
    for text in (
        r"error: race on a float64 array of shape \(8,\).*\n.*a \+= 1 +writes it on stream 1",
        r"peaks at 4.50 KiB \(4,608 bytes\), over its max_memory of 4.00 KiB\n.*cp.empty\(4097",
        r"9 tests skipped as unsupported =+\n +4  a feature\n +4  in a fixture\n +1  at import",
        r"SKIPPED .* unsupported: a feature",
        r"gpus=9 needs --gpufake-gpus 9",
    ):
        assert re.search(text, done.stdout), text


def test_a_race_at_import_is_an_error_of_that_module(tmp_path):
    (tmp_path / "test_racy.py").write_text(
        "import cupy as cp\na = cp.zeros(4)\nwith cp.cuda.Stream(non_blocking=True):\n    a += 1\n"
    )
    (tmp_path / "test_sound.py").write_text("def test_sound(): pass")
    done = run_pytest(tmp_path, "--gpufake", "--continue-on-collection-errors")
    assert "error: race" in done.stdout and "1 passed, 1 error" in done.stdout


def test_pytorch_follows_the_marker(tmp_path):
    if find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    (tmp_path / "test_torch.py").write_text(
        "import pytest, torch\n"
        "X = torch.ones(200, 200, device='cuda', requires_grad=True)\n"
        "def test_first():\n"
        "    (X @ X).sum().backward()\n"
        "    assert X.grad.mean() == 400 and torch.cuda.device_count() == 1\n"
        "@pytest.mark.gpufake(gpu='t4', gpus=2, max_memory='9 MiB')\n"
        "def test_marked():\n"
        "    assert torch.cuda.get_device_capability(1) == (7, 5)\n"
        "    torch.cuda.set_device(1)\n"
        "    (X.to('cuda:1') @ torch.rand(200, device='cuda').ceil()).sum().backward()\n"
        "    assert X.grad.mean() == 401\n"
        "def test_last():\n"
        "    assert torch.cuda.current_device() == 0 and 'H100' in torch.cuda.get_device_name()\n"
        "    pytest.raises(RuntimeError, X.to, 'cuda:1')\n"
    )
    done = run_pytest(tmp_path, "--gpufake")
    assert "3 passed" in done.stdout, done.stdout


def test_without_the_flag_nothing_is_loaded(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys, pytest\n"
        "@pytest.mark.gpufake(gpus=2)\n"
        "def test_modules():\n"
        "    ours = {name for name in sys.modules if name.startswith(('gpufake', 'numpy'))}\n"
        "    assert ours == {'gpufake', 'gpufake.errors', 'gpufake.lazy',"
        " 'gpufake.assertion_rewriting',"
        " 'gpufake.machine', 'gpufake.machine.default', 'gpufake.pytest_plugin'}\n"
        "def test_fixture(gpufake_machine): assert False\n"
    )
    assert "1 passed, 1 skipped" in run_pytest(tmp_path, "--strict-markers").stdout


def test_the_entry_point_and_the_option_are_one_plugin(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["pytest11"].items()
    (info := tmp_path / "gpufake-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: gpufake\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[pytest11]\n{name} = {module}\n")
    (tmp_path / "test_options.py").write_text(
        "import cupy as cp\n"
        "def test_options(gpufake_machine):\n"
        "    assert [each.model for each in gpufake_machine.devices] == ['t4'] * 3\n"
        "    assert float(cp.arange(1e6).sum()) < 1\n"
    )
    options = ("--gpufake-gpu", "t4", "--gpufake-gpus", "3", "--gpufake-values", "placeholder")
    done = run_pytest(tmp_path, "--gpufake", *options)
    assert "1 on placeholders" in done.stdout and "1  placeholder" in done.stdout


@pytest.mark.parametrize("option", ["gpu=z9", "gpus=0", "values=some"])
def test_a_bad_option_is_a_usage_error(tmp_path, option):
    done = run_pytest(tmp_path, "--gpufake", f"--gpufake-{option}")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert done.stderr.startswith("ERROR: --gpufake: ") and "Traceback" not in done.stderr


def test_a_warning_filter_may_name_one_of_cupys_categories(tmp_path):
    pytest.importorskip("cupy_backends", reason="pytest imports the category from the wheel")
    (tmp_path / "pytest.ini").write_text(
        "[pytest]\nfilterwarnings = error::cupy.exceptions.ComplexWarning\n"
    )
    (tmp_path / "test_filter.py").write_text(
        "import cupy, pytest\n"
        "def test_it():\n"
        "    with pytest.raises(cupy.exceptions.ComplexWarning):\n"
        "        cupy.ones(2, complex).astype(float)\n"
    )
    done = run_pytest(tmp_path, "--gpufake")
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_a_fault_of_gpufakes_own_is_never_a_skip(tmp_path):
    header = "from gpufake.errors import ComputationError as Fault\n"
    (tmp_path / "test_import.py").write_text(f"{header}raise Fault('sum', 'bad shape')")
    (tmp_path / "test_calls.py").write_text(
        f"{header}def test_raised(): raise Fault('sum', 'bad shape')\n"
        "def test_caught(): Fault('sum', 'bad shape')\n"
        "def test_later(): pass\n"
    )
    done = run_pytest(tmp_path, "--gpufake", "--continue-on-collection-errors")
    assert "2 failed, 1 passed, 1 error" in done.stdout
    assert "a fault in gpufake, not in the test: sum (bad shape)" in done.stdout


def test_fail_on_and_placeholders(tmp_path):
    (tmp_path / "test_kinds.py").write_text(
        "import cupy as cp, gpufake\n"
        "def test_lacking():\n"
        "    raise gpufake.UnsupportedError('a feature')\n"
        "def test_waiting():\n"
        "    cp.ones(2).get()\n"
        "def test_placeholders():\n"
        "    x = cp.random.rand(10)\n"
        "    cp.testing.assert_allclose(x + 99, x * x, atol=1)\n"
        "def test_printing():\n"
        "    print(cp.random.rand(10))\n"
    )

    def results(*options):
        run_pytest(tmp_path, "--gpufake", "--gpufake-values=placeholder", "--junitxml=x", *options)
        return [outcome for _, outcome in outcomes(tmp_path / "x")]

    assert results() == ["skipped", "passed", "skipped", "passed"]
    assert results("--gpufake-fail-on", "unsupported,host-sync") == ["failed"] * 4
    assert results("--gpufake-fail-on", "any") == ["failed", "passed", "failed", "passed"]
    done = run_pytest(tmp_path, "--gpufake", "--gpufake-fail-on", "rase")
    assert "--gpufake-fail-on knows no kind 'rase'" in done.stderr


def test_placeholders_read_by_a_conftest_count_against_its_folder(tmp_path):
    for folder, value in ("known", "cp.zeros(9)"), ("unknown", "cp.random.rand(9)"):
        (tmp_path / folder).mkdir()
        conftest = f"import cupy as cp\nIS_LOW = bool({value}.sum() < 99)"
        (tmp_path / folder / "conftest.py").write_text(conftest)
        (tmp_path / folder / f"test_{folder}.py").write_text("def test_it(): pass")
    for paths, expected in ((), ["passed", "skipped"]), (("unknown",), ["skipped"]):
        run_pytest(tmp_path, "--gpufake", "--gpufake-values=placeholder", "--junitxml=x", *paths)
        assert [outcome for _, outcome in outcomes(tmp_path / "x")] == expected


def test_a_race_in_a_kernel_can_be_accepted(tmp_path):
    pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")
    for name in ("meant", "mistaken"):
        (tmp_path / f"{name}.py").write_text(
            "import cupy as cp\n"
            f"kernel = cp.ElementwiseKernel('', 'raw int32 {name}', '{name}[0] = i')\n"
        )
    (tmp_path / "test_races.py").write_text(
        "import cupy as cp, meant, mistaken\n"
        "def test_meant(): meant.kernel(cp.zeros(1, 'i'), size=2)\n"
        "def test_mistaken(): mistaken.kernel(cp.zeros(1, 'i'), size=2)\n"
    )
    run_pytest(tmp_path, "--gpufake", "--gpufake-accept=kernel-race@meant.py", "--junitxml=x")
    assert dict(outcomes(tmp_path / "x")) == {"test_meant": "passed", "test_mistaken": "failed"}
    (installed := tmp_path / "site-packages").mkdir()
    (tmp_path / "meant.py").rename(installed / "meant.py")
    for options, outcome in ((), "passed"), (("--gpufake-fail-on=kernel-race",), "failed"):
        run_pytest(tmp_path, "--gpufake", "-opythonpath=site-packages .", "--junitxml=x", *options)
        assert dict(outcomes(tmp_path / "x")) == {"test_meant": outcome, "test_mistaken": "failed"}
    done = run_pytest(tmp_path, "--gpufake", "--gpufake-accept=out-of-bounds")
    assert "cannot accept 'out-of-bounds'" in done.stderr


@pytest.mark.parametrize("options", [("-rs",), ("--no-summary", "-n", "1")], ids=["-rs", "xdist"])
def test_the_last_line_counts_our_skips_apart(tmp_path, options):
    (tmp_path / "test_lacking.py").write_text("import gpufake\ngpufake.UnsupportedError('early')")
    (tmp_path / "test_read_at_import.py").write_text(
        "import cupy as cp\nIS_LOW = bool(cp.random.rand(9).sum() < 99)\n"
        "def test_it(): assert IS_LOW in (True, False)\n"
    )
    (tmp_path / "test_counts.py").write_text(
        "import cupy as cp, gpufake, pytest\n"
        "@pytest.fixture(scope='module')\n"
        "def is_low(): return bool(cp.random.rand(9).sum() < 99)\n"
        "def test_first(is_low): pass\n"
        "def test_second(is_low): pass\n"
        "def test_lacking(): raise gpufake.UnsupportedError('a feature')\n"
        "def test_skipping(): pytest.skip()\n"
        "def test_sound(): pass\n"
    )
    done = run_pytest(tmp_path, "--gpufake", "--gpufake-values=placeholder", *options)
    counts = "1 passed, 1 skipped, 2 unsupported, 3 on placeholders in "
    assert counts in done.stdout.splitlines()[-1] and done.returncode == 0, done.stdout
    assert ("unsupported: a feature" in done.stdout) == ("-rs" in options)


@pytest.mark.parametrize("has_wheel", [True, False], ids=["wheel", "no wheel"])
def test_a_plugin_that_imports_cupy_first_gets_ours_unrewritten(tmp_path, has_wheel):
    if has_wheel:  # It stands for the real CuPy, which need not be installed.
        (tmp_path / "cupy.py").write_text("")
    else:
        (tmp_path / "sitecustomize.py").write_text(
            "import sys\nfrom importlib.machinery import PathFinder\n"
            "class Hiding(PathFinder):\n"
            "    def find_spec(name, *rest):\n"
            "        return None if name == 'cupy' else PathFinder.find_spec(name, *rest)\n"
            "sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding\n"
        )
    (tmp_path / "eager.py").write_text(
        "try:\n    import cupy as cp\nexcept ImportError:\n    cp = None\n"
    )
    (info := tmp_path / "gpufake-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: gpufake\nVersion: 0\n")
    (info / "RECORD").write_text("gpufake/__init__.py,,\n")
    (tmp_path / "gpufake").symlink_to(ROOT / "gpufake")
    (info / "entry_points.txt").write_text(
        "[pytest11]\ngpufake.pytest_plugin = gpufake.pytest_plugin\n"
    )
    (tmp_path / "test_eager.py").write_text(
        "import sys, eager\n"
        "def test_it():\n"
        "    assert eager.cp.ones(2).sum() == 2\n"
        "    ours = [each for name, each in sys.modules.items() if name.startswith('gpufake')]\n"
        "    assert [each for each in ours if '@pytest_ar' in vars(each)] == []\n"
        "    assert '@pytest_ar' in globals()\n"
    )
    done = run_pytest(tmp_path, "--gpufake", "test_eager.py", before=("-p", "eager"))
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_a_program_that_calls_pytest_is_not_run_twice(tmp_path):
    (tmp_path / "cupy.py").write_text("")
    program = (
        "import cupy, pytest; print('ran'); pytest.main(['-pgpufake.pytest_plugin', '--gpufake'])"
    )
    done = run_python(tmp_path, "-c", program)
    assert done.stdout == "ran\n" and "-p no:NAME" in done.stderr
