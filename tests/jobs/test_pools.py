import contextlib
import gzip
import json
import pickle
import shutil
import signal
import socket
import subprocess
import sys

import pytest

pytest.importorskip("distributed")

import psutil
from support.cluster import (
    Cluster,
    descendants,
    fail_to_open,
    is_alive,
    kill_own_worker,
    loaded_modules,
    wait_until,
)
from support.command_line import GPUFAKE, read_report, write_script

from gpufake import __version__
from gpufake.cli import main
from gpufake.jobs import (
    OUTPUT,
    Command,
    JobLostError,
    PoolClosedError,
    PoolError,
    open_pool,
    remote,
)
from gpufake.jobs import cluster as cluster_pool

VALIDATE = ["validate", "--against", "numpy", "--ops", "cupy.zeros", "--report", "report.json"]
HANGS_ONCE = """
    import os, sys, time
    import cupy
    x = cupy.empty(int(sys.argv[1]) << 30, "uint8")
    if x.size > 1 << 30 and os.path.exists("hang"):
        os.remove("hang")
        time.sleep(600)
"""
STUBBORN = """
    import pathlib, subprocess, sys
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; sleep 600"], stdout=subprocess.PIPE)
    child.stdout.readline()
    pathlib.Path("started").touch()
    child.wait()
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def doomed(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture(params=["local", "cluster"])
def place(request):
    """The scheduler's address, and a way to list the processes of jobs."""
    if request.param == "local":
        before = set(descendants(None))
        return None, lambda: list(set(descendants(None)) - before)
    cluster = request.getfixturevalue("shared")
    return cluster.address, cluster.job_processes


def refusal(capsys, address):
    assert main([*VALIDATE, "--scheduler", address]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_closing_ends_every_process_and_keeps_finished_results(tmp_path, monkeypatch, place):
    address, processes = place
    monkeypatch.setenv("CUPY_SEED", "7")
    write_script(tmp_path, "import os; print(os.getcwd(), os.environ['CUPY_SEED']); exit(5)")
    write_script(tmp_path, STUBBORN, "stubborn.py")
    with open_pool(address, jobs=2) as pool:
        quick = pool.submit("quick", Command(["run", "--report", OUTPUT, "program.py"]))
        slow = pool.submit(
            "slow", Command(["run", "--write=.", "stubborn.py"], needs=["stubborn.py"])
        )
        wait_until(lambda: quick.done() and (tmp_path / "started").exists())
        started = processes()
        assert "sh" in [process.name() for process in started]
    wait_until(lambda: not any(map(is_alive, started)), seconds=2)
    assert isinstance(slow.exception(), PoolClosedError)
    assert (quick.result().status, quick.result().stdout) == (5, f"{tmp_path} 7\n")
    assert json.loads(quick.result().output)["format"] == "gpufake-report"


def test_a_worker_without_the_users_files_says_which(tmp_path, monkeypatch, shared):
    script = write_script(tmp_path, "pass", "project/train.py")
    monkeypatch.chdir(script.parent)
    command = Command(["run", "train.py"], needs=["train.py"])
    monkeypatch.chdir(tmp_path)
    with open_pool(shared.address) as pool:
        for spoil, message in [
            (lambda: script.write_text("1"), "train.py on .* differs"),
            (script.unlink, "train.py cannot be read on"),
            (lambda: shutil.rmtree(script.parent), "the working folder .*project is not on"),
        ]:
            spoil()
            with pytest.raises(PoolError, match=message):
                pool.submit("train.py", command).result()


def _oracle_at_work(cluster):
    """A Dask worker, and the oracle's process that it has started."""
    for worker in cluster.workers:
        for process in descendants(worker.pid):
            with contextlib.suppress(psutil.Error, OSError):
                if "gpufake.validate.oracles.serving" in process.cmdline():
                    return worker, process
    return None


def test_validation_is_the_same_on_a_cluster_that_loses_a_worker(tmp_path, doomed):
    corpus = tmp_path / "corpus.jsonl.gz"
    flags = ["--cases", "600", "--record", corpus.name]

    def results():
        return read_report(tmp_path) | {"seconds": 0}, gzip.decompress(corpus.read_bytes())

    assert main([*VALIDATE, *flags]) == 0
    local = results()
    corpus.unlink()
    with subprocess.Popen([*GPUFAKE, *VALIDATE, *flags, "--scheduler", doomed.address]) as run:
        worker, oracle = wait_until(lambda: _oracle_at_work(doomed))
        wait_until(lambda: oracle.io_counters().write_count > 20)
        # Stopping the oracle holds its job open, so that the worker dies with one.
        oracle.suspend()
        assert run.poll() is None
        worker.kill()
        assert run.wait(60) == 0
    assert results() == local
    wait_until(lambda: not is_alive(oracle), seconds=10)
    doomed.workers.remove(worker)
    assert not doomed.job_processes()
    with open_pool(doomed.address) as pool:
        modules = pool.submit("modules", loaded_modules).result()
    assert "gpufake.validate.oracles.pooled" in modules
    assert "gpufake.validate.oracles.plain_numpy" not in modules


def _is_running_a_job(worker):
    """An idle worker may have a fork server, but that has no children."""
    return any(process.ppid() != worker.pid for process in descendants(worker.pid))


def test_a_sweep_is_the_same_on_a_cluster_that_loses_a_worker(tmp_path, doomed):
    write_script(tmp_path, HANGS_ONCE)
    fit = ["fit", "--vary", "n=1..64", "--gpu", "l4", "--write=hang", "--report", "report.json"]
    program = ["--", "program.py", "{n}"]
    assert main([*fit, *program]) == 0
    local = read_report(tmp_path)
    assert local["results"][0]["status"] == "found"
    (tmp_path / "report.json").unlink()
    (tmp_path / "hang").touch()
    with subprocess.Popen([*GPUFAKE, *fit, "--scheduler", doomed.address, *program]) as run:
        wait_until(lambda: not (tmp_path / "hang").exists())
        (worker,) = [each for each in doomed.workers if _is_running_a_job(each)]
        orphans = descendants(worker.pid)
        worker.kill()
        assert run.wait(60) == 0
    assert read_report(tmp_path) == local
    wait_until(lambda: not any(map(is_alive, orphans)), seconds=10)


def _cut_short(folder, cluster, disturb):
    """The status and last line of an endless validation, which must keep what it had done."""
    flags = ["--cases", "9000000", "--jobs", "1", "--scheduler", cluster.address]
    with subprocess.Popen([*GPUFAKE, *VALIDATE, *flags], stderr=subprocess.PIPE, text=True) as run:
        try:
            _, oracle = wait_until(lambda: _oracle_at_work(cluster))
            # An oracle writes once for each case, and only 800 cases can be unjudged.
            wait_until(lambda: oracle.io_counters().write_count > 1000)
            disturb(run)
            errors = run.communicate(timeout=60)[1]
        finally:
            run.kill()
    report = read_report(folder)
    assert (report["status"], report["cases"] > 0) == ("interrupted", True)
    assert "Traceback" not in errors
    return run.returncode, errors.splitlines()[-1]


def test_ctrl_c_keeps_the_results_and_leaves_nothing_on_the_workers(tmp_path, shared):
    status, _ = _cut_short(tmp_path, shared, lambda run: run.send_signal(signal.SIGINT))
    assert status == 130
    assert not shared.job_processes()


def test_losing_the_scheduler_keeps_the_results(tmp_path, doomed):
    status, line = _cut_short(tmp_path, doomed, lambda run: doomed.scheduler.kill())
    assert status == 2
    assert line.endswith(f"lost the connection to the scheduler at {doomed.address}")


def test_a_scheduler_that_is_lost_as_a_result_is_fetched(monkeypatch, shared):
    from distributed.comm import CommClosedError

    async def hang_up(*arguments, **options):
        raise CommClosedError

    with open_pool(shared.address) as pool:
        with pytest.raises(FileNotFoundError):
            pool.submit("the job's own error", fail_to_open).result(60)
        monkeypatch.setattr("distributed.Client._gather_remote", hang_up)
        with pytest.raises(PoolError, match="lost the connection to the scheduler"):
            pool.submit("modules", loaded_modules).result(60)


def test_a_worker_ends_the_jobs_of_a_pool_that_has_gone_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 0.2)
    write_script(tmp_path, "import time; time.sleep(30)")
    with pytest.raises(PoolClosedError):
        remote.perform("silent", __version__, pickle.dumps(Command(["run", "program.py"])))


def test_a_cluster_that_goes_from_bad_to_worse(tmp_path, monkeypatch, capsys, doomed):
    monkeypatch.setattr(cluster_pool, "FIRST_WORKER_SECONDS", 0.1)
    monkeypatch.setattr(cluster_pool, "NO_WORKER_SECONDS", 0.5)
    with open_pool(doomed.address) as pool:
        with pytest.raises(JobLostError, match="gave up on poison: 2 workers died"):
            pool.submit("poison", kill_own_worker).result(60)
        with pytest.raises(PoolError, match="every worker was lost while running next"):
            pool.submit("next", loaded_modules).result(60)
        assert "the cluster has no workers" in refusal(capsys, doomed.address)

        write_script(tmp_path, "__version__ = '0.0.1'", "old/gpufake/__init__.py")
        doomed.add_worker(first_on_path=tmp_path / "old")
        assert "has gpufake 0.0.1, not" in refusal(capsys, doomed.address)


def test_an_unreachable_scheduler(monkeypatch, capsys):
    monkeypatch.setattr(cluster_pool, "CONNECT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        assert f"cannot reach a Dask scheduler at {address}: " in refusal(capsys, address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "pip install 'gpufake[distributed]'" in refusal(capsys, address)


@pytest.mark.parametrize("address", ["", "tcp://", ":1", "a b:1", "a:x", "a:99999", "http://a:1"])
def test_a_malformed_address(monkeypatch, capsys, address):
    monkeypatch.setitem(sys.modules, "distributed", None)  # Nothing may be dialled.
    assert "is not an address" in refusal(capsys, address)
