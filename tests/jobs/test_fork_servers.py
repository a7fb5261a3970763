"""Runs that share their imports must equal those of `gpufake run`."""

import json
import os
import signal
import subprocess

import psutil
import pytest
from support.cluster import descendants, is_alive, wait_until
from support.command_line import GPUFAKE, gpufake, read_report, write_script

from gpufake.cli.program import path_program
from gpufake.cli.shared_imports import leading_steps
from gpufake.jobs import OUTPUT, Command, open_pool

# It stands in for a library that is imported ahead, and logs each import.
LIBRARY = """
    import atexit, os
    with open(os.environ["IMPORT_LOG"], "a") as log:
        log.write("x")
    from time import perf_counter
    import cupy
    setting = os.environ.get("SETTING")
    print("importing")
    atexit.register(cupy.empty, 2**30, "uint8")
    def now():
        return perf_counter()
"""


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Runs a program on each GPU, in a pool and afresh. Gives the pool's count of imports."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("IMPORT_LOG", str(log := tmp_path / "log"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)

    def run(source, library="", gpus=("l4", "t4", "l4")):
        write_script(tmp_path, LIBRARY + library, "site/einops.py")
        write_script(folder, source)
        commands = [["run", "--gpu", gpu, f"--write={log}", "--report"] for gpu in gpus]
        with open_pool(jobs=2) as pool:
            futures = [pool.submit("", Command([*c, OUTPUT, "program.py"])) for c in commands]
            results = [future.result() for future in futures]
        imports = len(log.read_text())
        for command, result in zip(commands[:2], results, strict=False):
            fresh = gpufake(folder, *command, "report.json", "program.py")
            assert (result.status, result.stdout) == (fresh.returncode, fresh.stdout)
            assert json.loads(result.output) == read_report(folder)
        return imports

    return run


def test_variables_files_clocks_and_exit_handlers_are_those_of_a_fresh_run(compare):
    source = """
        import os
        os.environ["SETTING"] = "early"
        import einops, cupy
        os.environ["SETTING"] = "late"
        print(einops.setting, os.path.exists("made"))
        open("made", "w").close()
        start = einops.now()
        for _ in range(100):
            cupy.ones(2**28)
        cupy.cuda.Device().synchronize()
        print(einops.now() - start > 0.3)
        exit(7)
    """
    assert compare(source) == 1
    assert not os.path.exists("made")


def test_an_import_that_reads_the_gpu_is_made_once_for_each(compare):
    library = "    kind = cupy.cuda.Device().compute_capability"
    assert compare("import einops\nprint(einops.kind)", library) == 2


@pytest.mark.parametrize("library", ["    held = cupy.ones(999)", "    import neighbour"])
def test_imports_that_a_fork_would_get_wrong_are_not_shared(compare, tmp_path, library):
    write_script(tmp_path, "print('installed')", "site/neighbour.py")
    write_script(tmp_path, "print('mine')", "project/neighbour.py")
    assert compare("import einops", library, gpus=["l4"]) == 2


def test_pytorch_starts_cuda_and_forks_as_in_a_fresh_run(compare):
    pytest.importorskip("torch")
    source = """
        import einops, os, torch
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        x = torch.ones(3 * 2**20, device="cuda")
        print(torch.cuda.memory_reserved(), flush=True)
        if not os.fork():
            os._exit(torch.cuda._is_in_bad_fork())
        print(os.wait()[1])
    """
    assert compare(source, "    import torch; torch.cuda.is_available()", gpus=["l4"]) == 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os, tqdm, numpy\nprint()\nimport scipy", ["numpy"]),
        ("import numpy, unsloth, scipy", ["numpy"]),
        ("import settings, scipy", ["numpy"]),
        ("import os\nos.environ['A'] = os.sep\nimport scipy", []),
        ("import torch\ntorch.optim.SGD", ["torch", "torch._dynamo"]),
        ("import os, torch\nos.environ.update(A='1')\ntorch.optim.SGD", ["torch"]),
    ],
)
def test_nothing_is_imported_ahead_of_what_might_change_it(tmp_path, source, expected):
    write_script(tmp_path, "import os, numpy\nos.environ.update(A='1')", "settings.py")
    program = path_program(str(write_script(tmp_path, source)), [])
    assert [step.name for step in leading_steps(program)] == expected


WAITS = """
    import os, time
    if not os.path.exists("started"):
        open("started", "w").close()
        time.sleep(600)
"""


def test_a_job_whose_server_is_killed_runs_again(tmp_path, monkeypatch):
    monkeypatch.chdir(write_script(tmp_path, WAITS).parent)
    before = set(descendants(None))
    with open_pool() as pool:
        future = pool.submit("", Command(["run", "--write=started", "program.py"]))
        wait_until((tmp_path / "started").exists)
        started = set(descendants(None)) - before
        (server,) = [each for each in started if each.ppid() == os.getpid() and each.children()]
        server.kill()
        assert future.result(60).status == 0
    wait_until(lambda: not any(map(is_alive, started)), seconds=5)


def test_no_process_outlives_a_command_that_is_killed(tmp_path):
    write_script(tmp_path, WAITS)
    words = ["fit", "--vary=n=1..9", "--write=started", "--", "program.py", "{n}"]
    with subprocess.Popen([*GPUFAKE, *words], cwd=tmp_path) as process:
        wait_until((tmp_path / "started").exists)
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, started)), seconds=10)
