"""What a child process does and finds reaches the verdict."""

import resource

import pytest
from support.command_line import run_source

WORK = """
import multiprocessing, os, subprocess, sys, threading, time
def idle():
    import cupy
    cupy.cuda.runtime.getDeviceCount()
def clean():
    import cupy
    cupy.zeros(2**31, "uint8")
def race():
    import cupy
    a = cupy.zeros(2**31, "uint8")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True): a += 1
    with cupy.cuda.Stream(non_blocking=True): a += 1
def exhaust():
    import cupy
    cupy.empty(2**40, "uint8")
def recover():
    try: exhaust()
    except MemoryError: pass
def process(method, target, *arguments):
    child = multiprocessing.get_context(method).Process(target=target, args=arguments)
    child.start()
    return child
def fork_and_exit(work):
    if not os.fork():
        try: work()
        finally: os._exit(0)
    os.wait()
def fork(work):
    if not os.fork():
        work()
        sys.exit()
    os.wait()
def python(work, **options):
    subprocess.run([sys.executable, "-c", f"import program; program.{work.__name__}()"], **options)
def thread(work):
    threading.Thread(target=work).start()
def linger(work, pipe):
    work()
    pipe.send("done")
    time.sleep(100)
def lingering(work):
    ours, theirs = multiprocessing.Pipe()
    child = process("fork", linger, work, theirs)
    ours.recv()
    return child
def become(work):
    work()
    os.execvp("true", ["true"])
if __name__ == "__main__":
    """
STARTS = {
    "fork": "process('fork', {}).join()",
    "spawn": "process('spawn', {}).join()",
    "forkserver": "process('forkserver', {}).join()",
    "os.fork": "fork({})",
    "os._exit": "fork_and_exit({})",
    "subprocess": "python({})",
    "grandchild": "process('spawn', fork_and_exit, {}).join()",
    "thread": "process('spawn', thread, {}).join()",
}
OTHER_ENDS = {
    "pool": "with multiprocessing.Pool(2) as pool: pool.apply({})",
    "terminated": "lingering({}).terminate()",
    "exec": "process('fork', become, {}).join()",
}
GATES = ("--max-memory", "1GiB", "--fail-on", "child-process")


@pytest.mark.parametrize("start", STARTS | OTHER_ENDS)
def test_a_race_in_a_child_fails_the_run(tmp_path, start):
    done = run_source(tmp_path, WORK + (STARTS | OTHER_ENDS)[start].format("race"))
    assert done.ending == ("findings", 1), done.err
    errors = [each for each in done.report["findings"] if each["severity"] == "error"]
    assert [(each["kind"], each["count"]) for each in errors] == [("race", 1)]
    assert done.report["operations"] == 3


@pytest.mark.parametrize("start", STARTS)
def test_a_child_that_runs_out_of_memory_fails_the_run(tmp_path, start):
    done = run_source(tmp_path, WORK + STARTS[start].format("exhaust"))
    assert done.ending == ("out-of-memory", 1), done.err
    assert done.report["error"]["out_of_memory"]["requested"] == 2**40


def test_the_parents_error_does_not_hide_its_cause(tmp_path):
    done = run_source(tmp_path, WORK + "python(exhaust, check=True)")
    assert done.ending == ("out-of-memory", 1)


@pytest.mark.parametrize("start", ["fork", "subprocess", "os._exit"])
def test_a_child_may_catch_its_out_of_memory(tmp_path, start):
    done = run_source(tmp_path, WORK + STARTS[start].format("recover"))
    assert done.ending == ("ok", 0), done.err
    assert done.findings("out-of-memory")


@pytest.mark.parametrize(("most", "code"), [("1GiB", 1), ("3GiB", 0)])
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_gates_see_a_childs_work(tmp_path, start, most, code):
    source = WORK + "import cupy; cupy.ones(3); " + STARTS[start].format("clean")
    done = run_source(tmp_path, source, "--max-memory", most)
    assert done.code == code and not done.findings("unchecked")
    assert [each["devices"][0]["peak_allocated"] for each in done.report["processes"]] == [
        512,
        2**31,
    ]


def test_processes_on_one_gpu_share_its_memory(tmp_path):
    hold = "def hold():\n    global a\n    import cupy\n    a = cupy.empty(50 << 30, 'uint8')\n"
    first = "child = lingering(hold); child.terminate(); child.join(); "
    done = run_source(tmp_path, hold + WORK + first + "child = lingering(hold); child.terminate()")
    assert done.ending == ("ok", 0), done.err
    assert done.report["devices"][0]["peak_allocated"] == 50 << 30
    both = "child = lingering(hold); process('fork', hold).join(); child.terminate()"
    assert run_source(tmp_path, hold + WORK + both).ending == ("out-of-memory", 1)


@pytest.mark.parametrize("start", ["fork", "spawn", "os._exit", "pool"])
def test_a_child_that_does_no_gpu_work_passes(tmp_path, start):
    source = WORK + "import cupy; cupy.ones(3)\n    " + (STARTS | OTHER_ENDS)[start].format("idle")
    done = run_source(tmp_path, source, *GATES)
    assert (done.ending, done.report["findings"]) == (("ok", 0), [])


def test_a_forked_child_does_not_repeat_its_parents_findings(tmp_path):
    done = run_source(tmp_path, WORK + "race(); fork(clean)")
    assert [each["count"] for each in done.findings("race")] == [1]


def test_a_childs_race_can_be_accepted(tmp_path):
    done = run_source(tmp_path, WORK + "fork(race)", "--accept", "race@program.py:13")
    assert done.ending == ("ok", 0)


def test_a_child_that_is_killed_outright_is_not_taken_for_clean(tmp_path):
    done = run_source(tmp_path, WORK + "lingering(race).kill()")
    assert done.ending == ("findings", 1)
    assert "killed outright" in done.findings("unchecked")[0]["message"]


def test_a_child_that_cannot_write_is_not_taken_for_clean(tmp_path):
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (0, 0))"
    done = run_source(tmp_path, WORK + f"fork(lambda: (exec({limit!r}), race()))")
    assert done.ending == ("findings", 1)
    assert done.findings("unchecked")


def test_a_terminated_child_still_dies_of_the_signal(tmp_path):
    source = "child = lingering(clean); child.terminate(); child.join(); print(child.exitcode)"
    done = run_source(tmp_path, WORK + source)
    assert (done.ending, done.out) == (("ok", 0), "-15\n")


def test_a_childs_daemon_thread_may_work_to_the_end(tmp_path):
    child = (
        "import atexit, threading, time; atexit.register(time.sleep, 0.2); import cupy\n"
        "def spin():\n while True: cupy.ones(3)\n"
        "cupy.ones(3); threading.Thread(target=spin, daemon=True).start()"
    )
    done = run_source(tmp_path, WORK + f"subprocess.run([sys.executable, '-c', {child!r}])")
    assert done.ending == ("ok", 0), done.err


def test_a_limit_keeps_what_a_child_had_found(tmp_path):
    done = run_source(tmp_path, WORK + "lingering(race).join()", "--timeout", "5")
    assert done.ending == ("limit", 1)
    assert (len(done.findings("race")), done.findings("unchecked")) == (1, [])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pytorch_in_a_child(tmp_path, method):
    pytest.importorskip("torch")
    source = f"""
        import multiprocessing, torch
        def work():
            torch.zeros(2**31, dtype=torch.uint8, device="cuda")
            torch.zeros(2**40, dtype=torch.uint8, device="cuda")
        if __name__ == "__main__":
            multiprocessing.get_context("{method}").Process(target=work).start()
    """
    done = run_source(tmp_path, source, "--max-memory", "1GiB")
    assert done.ending == ("out-of-memory", 1), done.err
    assert done.report["devices"][0]["peak_allocated"] == 2**31


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_workers_pass(tmp_path, method):
    pytest.importorskip("torch")
    source = f"""
        import torch
        if __name__ == "__main__":
            total = torch.zeros(4, device="cuda")
            options = dict(num_workers=1, multiprocessing_context="{method}", pin_memory=True)
            for batch in torch.utils.data.DataLoader(torch.ones(8), 4, **options):
                total += batch.cuda()
    """
    done = run_source(tmp_path, source, *GATES)
    assert done.ending == ("ok", 0), done.err


def test_a_child_that_is_terminated_as_it_is_forked_dies(tmp_path):
    source = """
import os, signal, time
ends = set()
for _ in range(30):
    if not (pid := os.fork()):
        time.sleep(2)
        os._exit(0)
    os.kill(pid, signal.SIGTERM)
    ends.add(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    if 0 in ends:
        break
print(ends, signal.pthread_sigmask(signal.SIG_BLOCK, ()))
"""
    assert "{-15} set()" in run_source(tmp_path, source).out
