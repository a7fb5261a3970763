"""`gpufake run --scheduler` runs a job's ranks on a Dask cluster."""

import contextlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.cluster import Cluster, is_alive, wait_until
from support.command_line import GPUFAKE, gpufake, run, run_source, write_script

pytest.importorskip("distributed")

TRAINING = """
import os, torch, torch.distributed as dist
dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)
weight = torch.ones(256 * (rank + 1), 256, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
names = [None, None]
dist.all_gather_object(names, f"{os.environ['NAME']}{rank}")
assert not {"FAR", "HF_TOKEN"} <= os.environ.keys()
os.write(1, f"{names}\\n".encode())
while True:
    weight.sum().backward()
    dist.all_reduce(torch.empty(1 << 20, device="cuda"))
    optimizer.step()
"""
# Rank 1's thread makes its call only after longer than the hub waits for an idle job.
HANG = """
import threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
def late():
    end = time.monotonic() + 3
    while time.monotonic() < end: pass
    dist.send(torch.tensor([7]), 0)
value = torch.tensor([0])
if dist.get_rank() == 0:
    dist.recv(value, 1)
    dist.send(value + 1, 1)
    try: dist.distributed_c10d._get_default_store().get("key")
    except Exception as error: print(error, flush=True)
    dist.barrier()
else:
    threading.Thread(target=late).start()
    dist.recv(value, 0)
    print("got", value.item(), flush=True)
"""
SLEEPER = """
import os, subprocess, time, cupy
cupy.zeros(1 << 20)
child = subprocess.Popen(["sleep", "100"], start_new_session=True)
# In one write, or the two ranks could run their numbers together.
os.write(1, b"%d %d" % (os.getpid(), child.pid) + os.linesep.encode())
time.sleep(100)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


def spread(cluster, size=2):
    return "--scheduler", cluster.address, "--world-size", str(size)


@contextlib.contextmanager
def sleeping(folder, cluster, *flags):
    """Once both ranks have started. None of their processes may outlive the block."""
    write_script(folder, SLEEPER)
    command = [*GPUFAKE, "run", "--report", "report.json", *spread(cluster), *flags, "program.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as process:
        try:
            pids = [pid for _ in range(2) for pid in process.stdout.readline().split()]
            started = [psutil.Process(int(pid)) for pid in pids]
            assert len(started) == 4 and set(started) <= set(cluster.job_processes())
            started += cluster.job_processes() + psutil.Process(process.pid).children()
            yield process
            wait_until(lambda: not any(map(is_alive, started)), 10)
        finally:
            process.kill()


def test_torchrun_gives_the_report_of_a_local_run(tmp_path, cluster):
    pytest.importorskip("torch")
    write_script(tmp_path, TRAINING)
    job = "--max-steps", 2, "torchrun", "--nproc-per-node", 2, "program.py"
    flags, env = ("--scheduler", cluster.address, "--timeline", "trace.json"), {"NAME": "n"}
    with ThreadPoolExecutor() as threads:
        threads.submit(gpufake, tmp_path, "run", "--report", "local.json", *job, env=env)
        remote = run(tmp_path, *flags, *job, env=env | {"FAR": "1", "HF_TOKEN": "secret"})
    assert remote.ending == ("limit", 0), remote.err
    assert remote.out == "['n0', 'n1']\n" * 2
    assert remote.report == json.loads((tmp_path / "local.json").read_text())
    trace = json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    assert "rank 0" in trace and "rank 1" in trace
    assert not cluster.job_processes()


def test_only_a_true_hang_is_one_and_the_store_is_refused(tmp_path, cluster):
    pytest.importorskip("torch")
    done = run_source(tmp_path, HANG, *spread(cluster))
    assert "got 8" in done.out, done.err
    assert "unsupported: torch.distributed.Store.get in a rank on a Dask worker" in done.out
    (hang,) = done.findings("hang")
    assert "barrier" in json.dumps(hang)
    assert not cluster.job_processes()


def test_more_ranks_than_threads_run_at_once_and_leave_files_alone(tmp_path, cluster):
    (tmp_path / "weights").write_text("real")
    (tmp_path / "out").mkdir()
    source = """
    import os, time, psutil
    open("weights", "w").write("fake")
    open("out/" + os.environ["RANK"], "w").close()
    while len(os.listdir("out")) < 3: time.sleep(0.02)
    os.write(1, b"%d " % psutil.Process().parent().ppid())
    """
    done = run_source(tmp_path, source, *spread(cluster, 3), "--write", "out")
    assert done.ending == ("ok", 0), done.err
    assert set(map(int, done.out.split())) == {worker.pid for worker in cluster.workers}
    assert (tmp_path / "weights").read_text() == "real"
    assert done.report["discarded"] == {"count": 1, "files": ["weights"]}
    assert "do not see the files" in done.err


def test_a_failure_ends_the_other_ranks(tmp_path, cluster):
    source = "import os, time\ntime.sleep(100) if os.environ['RANK'] == '0' else 1 / 0"
    done = run_source(tmp_path, source, *spread(cluster))
    assert done.ending == ("error", 1)
    assert "[rank1]: ZeroDivisionError" in done.err
    assert not cluster.job_processes()


def test_ranks_that_overfill_one_gpu_are_not_ok(tmp_path, cluster):
    done = run_source(tmp_path, "import cupy\na = cupy.empty(50 << 30, 'uint8')", *spread(cluster))
    assert done.ending == ("unsupported", 3)
    assert "together overfill cuda:0" in done.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(tmp_path, cluster, number):
    with sleeping(tmp_path, cluster) as process:
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(30) in (128 + number, -number)


def test_a_timeout_leaves_nothing_behind(tmp_path, cluster):
    done = run_source(tmp_path, SLEEPER, *spread(cluster, 1), "--timeout", 2)
    assert done.ending == ("limit", 0)
    assert done.report["operations"] >= len(done.out.splitlines())
    assert not any(psutil.pid_exists(int(pid)) for pid in done.out.split())


def test_a_program_with_no_ranks_is_told_so(tmp_path, cluster):
    done = run_source(tmp_path, "pass", "--scheduler", cluster.address)
    assert done.code == 0 and "--scheduler had no effect" in done.err


def test_a_bad_address_is_a_usage_error(tmp_path):
    write_script(tmp_path, "print('ran')")
    done = gpufake(tmp_path, "run", "--scheduler", "no port", "--world-size", 2, "program.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert "is not an address" in done.stderr


def test_a_lost_worker_is_an_error_with_no_figures(tmp_path, cluster):
    """Last, since it spoils the cluster."""
    with sleeping(tmp_path, cluster) as process:
        cluster.workers[1].kill()
        _, err = process.communicate(timeout=30)
    assert process.returncode == 2 and "was lost" in err
    assert not (tmp_path / "report.json").exists()
