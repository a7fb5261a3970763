"""Whole jobs under `gpufake run`. Expected values are real gloo's, or follow from the shapes."""

import json
import os
import subprocess
import sys
from random import Random

import psutil
import pytest
import torch
from support.collective_programs import correct_program, damage, groups_of, verdict
from support.command_line import run, run_source, write_script

PRELUDE = """import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("cpu:gloo,cuda:nccl")
rank, size = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
def say(*words): os.write(1, f"{rank} {' '.join(map(str, words))}\\n".encode())
"""
#: Plays the programs of `collective_programs`, on gloo or on NCCL, and prints what each rank got.
PLAYER = """
import json, os, sys, torch, torch.distributed as dist
groups, program = json.load(open("steps.json"))
rank = int(os.environ["RANK"])
def play(device, backend):
    made, got = {tuple(each): dist.new_group(each, backend=backend) for each in groups}, []
    for at, (members, name, size, dtype, other) in enumerate(program[rank]):
        group, n = made[tuple(members)], len(members)
        values = torch.arange(size * n, device=device) * (rank + 2) + at
        whole = values.to(getattr(torch, dtype))
        x = whole[:size].clone()
        op = getattr(dist.ReduceOp, ["SUM", "MAX", "MIN", "PRODUCT"][size % 4])
        if name == "all_reduce": dist.all_reduce(x, op, group)
        if name == "broadcast": dist.broadcast(x, other, group)
        if name == "all_gather": dist.all_gather(list(whole.chunk(n)), x, group); x = whole
        if name == "reduce_scatter": dist.reduce_scatter(x, list(whole.chunk(n)), group=group)
        if name == "all_to_all": dist.all_to_all_single(x := whole.clone(), whole, group=group)
        if name == "barrier": dist.barrier(group)
        if name == "send": dist.send(x, other, group)
        if name == "recv": dist.recv(x, other, group)
        got.append(x.tolist())
    os.write(1, f"{rank} {got}\\n".encode())
dist.init_process_group("gloo", sys.argv[1], rank=rank, world_size=len(program))
for device in sys.argv[2:]:
    if device == "cuda": torch.cuda.set_device(rank)
    play(device, "nccl" if device == "cuda" else "gloo")
dist.destroy_process_group()
"""


def lines(done):
    return sorted(done.out.splitlines())


def left_behind(folder):
    """Processes that were started in the folder."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]


def test_values_equal_real_gloos(tmp_path):
    groups = groups_of(random := Random(1), 3)
    program = correct_program(random, 3, groups, 100)
    (tmp_path / "steps.json").write_text(json.dumps([groups, program]))
    write_script(tmp_path, PLAYER)
    command = [sys.executable, "program.py", f"file://{tmp_path}/store", "cpu"]
    variables = [os.environ | {"RANK": str(n), "GLOO_SOCKET_IFNAME": "lo"} for n in range(3)]
    real = [subprocess.Popen(command, cwd=tmp_path, env=each, stdout=-1) for each in variables]
    expected = [each.communicate(timeout=100)[0].decode().strip() for each in real]
    assert all(len(each) > 300 for each in expected)
    done = run(tmp_path, "--world-size", 3, "program.py", "env://", "cpu", "cuda")
    assert done.ending == ("ok", 0), done.err
    assert lines(done) == sorted(expected * 2)
    assert not done.findings("placeholder")


@pytest.mark.parametrize(("kind", "device"), [("hang", "cuda"), ("collective-mismatch", "cpu")])
def test_a_damaged_program_gets_the_checkers_verdict(tmp_path, kind, device):
    groups, program = groups_of(random := Random(2), 3), None
    while program is None or verdict(program) != kind:
        damage(random, program := correct_program(random, 3, groups, 12))
    (tmp_path / "steps.json").write_text(json.dumps([groups, program]))
    write_script(tmp_path, PLAYER)
    done = run(tmp_path, "--world-size", 3, "program.py", "env://", device)
    assert done.ending == ("findings", 1), done.err
    assert [each["kind"] for each in done.report["findings"] if each["severity"] == "error"] == [
        kind
    ]
    assert not left_behind(tmp_path)


def test_a_hang_names_each_ranks_line(tmp_path):
    source = """x, other = torch.ones(4, device="cuda"), dist.new_group([0, 1])
if rank == 0: dist.all_reduce(x)
if rank == 1: dist.all_reduce(x, group=other)
x.sum().item()
say("went on")
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 2)
    (finding,) = done.findings("hang")
    assert [each["line"] for each in finding["locations"]] == [7, 8]
    assert (finding["ranks"], done.out) == ([0, 1], "")


def test_mirrored_ranks_count_and_a_straggler_is_waited_for(tmp_path):
    source = """n = torch.tensor(100, device="cuda")
got = n.new_empty(size)
a = torch.empty(8192, 8192, device="cuda")
for _ in range(rank): a @ a
dist.all_reduce(n)
dist.all_to_all_single(got, torch.full_like(got, 5))
say(n.item(), got.sum().item())
"""
    flags = "--world-size", 32, "--html", "page.html", "--timeline", "trace.json"
    done = run_source(tmp_path, PRELUDE + source, *flags)
    assert lines(done) == ["0 3200 160", "31 3200 160"], done.err
    assert "Of 32 ranks, ranks 0, 31 ran" in done.err and "slowest rank 31" in done.err
    assert "on 32 x h100" in done.err
    first, last = done.report["processes"]
    assert first["waiting_seconds"] == pytest.approx(last["devices"][0]["kernel_seconds"], rel=0.05)
    assert last["waiting_seconds"] < 0.01 * first["waiting_seconds"]
    assert [each["devices"][0]["name"] for each in (first, last)] == ["cuda:0", "node3/cuda:7"]
    assert "rank 31" in (tmp_path / "page.html").read_text()
    assert "rank 31" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_torchrun_as_typed_averages_real_gradients(tmp_path):
    source = """model = torch.nn.Linear(2, 1, device="cuda")
model.unused = torch.nn.Linear(2, 2, device="cuda")
ddp = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
ddp(torch.full((1, 2), rank + 1.0, device="cuda")).sum().backward()
say(model.weight.grad.tolist(), model.unused.weight.grad)
with ddp.join():
    for _ in range(1 + rank): ddp(torch.ones(1, 2, device="cuda")).sum().backward()
"""
    write_script(tmp_path, PRELUDE + source)
    launcher = "torchrun", "--nproc-per-node", 2, "--master-addr", "cluster.invalid"
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = run(tmp_path, "--values", "real", *launcher, "program.py", env={"PATH": path})
    assert done.ending == ("ok", 0), done.err
    assert lines(done) == [f"{rank} [[1.5, 1.5]] None" for rank in range(2)]
    assert [each["name"] for each in done.report["devices"]] == ["cuda:0", "cuda:1"]


def test_spawned_ranks_meet_and_listen_nowhere(tmp_path):
    source = """
        import os, psutil, torch, torch.distributed as dist, torch.multiprocessing as mp
        def work(rank):
            os.environ.update(MASTER_ADDR="cluster.invalid", MASTER_PORT="29617")
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", rank=rank, world_size=2)
            kept, names = torch.empty(2**20 << rank, dtype=torch.uint8, device="cuda"), [None] * 2
            dist.all_gather_object(names, f"rank {rank}")
            assert names == ["rank 0", "rank 1"] and not psutil.Process().net_connections()
        if __name__ == "__main__":
            mp.spawn(work, nprocs=2)
    """
    done = run_source(tmp_path, source, "--max-memory", "1.5MiB")
    peaks = [each["peak_allocated"] >> 20 for each in done.report["devices"]]
    assert (done.ending, peaks) == (("findings", 1), [1, 2]), done.err


def test_one_ranks_failure_ends_the_job(tmp_path):
    source = """if rank == 1: torch.empty(2**40, device="cuda")
if rank == 2: time.sleep(100)
dist.barrier()
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 3)
    assert done.ending == ("out-of-memory", 1), done.err
    assert done.report["error"]["rank"] == 1 and not done.findings("hang")
    assert not left_behind(tmp_path)


def test_max_steps_ends_every_rank(tmp_path):
    source = """model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.ones(1, 4, device="cuda")).sum().backward()
    optimizer.step()
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 2, "--max-steps", 3)
    assert done.ending == ("limit", 0), done.err
    assert [each["steps"] for each in done.report["processes"]] == [3, 3]
    assert not left_behind(tmp_path)


def test_every_stage_of_a_large_pipeline_runs_and_the_last_waits(tmp_path):
    source = """from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
group = dist.init_device_mesh("cuda", (4, 4), mesh_dim_names=("pp", "dp")).get_group("pp")
number, device = group.rank(), torch.device("cuda", torch.cuda.current_device())
stage = PipelineStage(torch.nn.Linear(4096, 4096, device=device), number, 4, device, group=group)
schedule, x = ScheduleGPipe(stage, 4, torch.nn.MSELoss()), torch.randn(2**16, 4096, device=device)
schedule.step(*[x][number:], **{"target": x} if number == 3 else {})
say(number)
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 16)
    assert done.ending == ("ok", 0), done.err
    assert {each.split()[1] for each in lines(done)} == set("0123")
    assert len(done.report["processes"]) < 16
    # GPipe's bubble is (stages - 1) / (microbatches + stages - 1) of the step.
    products = max(each["devices"][0]["kernel_seconds"] for each in done.report["processes"])
    assert done.report["predicted_seconds"] > 1.4 * products


def test_a_checkpoint_is_saved_and_loaded_by_all_ranks(tmp_path):
    source = """import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
model = fully_shard(torch.nn.Linear(4, 4, bias=False), offload_policy=CPUOffloadPolicy())
torch.nn.init.constant_(model.weight.to_local(), rank + 1)
model(torch.ones(1, 4, device="cuda")).sum().backward()
norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
dcp.save(model.state_dict(), checkpoint_id="saved")
whole = {"weight": torch.zeros(4, 4)}
dcp.load(whole, checkpoint_id="saved")
say(whole["weight"][:, 0].tolist(), norm.item())
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 2)
    assert done.ending == ("ok", 0), done.err
    assert lines(done) == [f"{rank} [1.0, 1.0, 2.0, 2.0] 4.0" for rank in range(2)]
    assert not (tmp_path / "saved").exists()


def test_a_group_that_only_some_ranks_made_hangs(tmp_path):
    source = """x = torch.ones(2, device="cuda")
if rank == 0: dist.new_group([0], use_local_synchronization=True)
dist.all_reduce(x, group=dist.new_group([0, 1]))
say(x.tolist())
if rank == 0: dist.new_group([0])
dist.all_reduce(x, group=dist.new_group([0, 1]))
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 2)
    (finding,) = done.findings("hang")
    # From 2.14, a group that is made locally also shifts the names of later ones.
    line = 8 if torch.__version__ >= "2.14" else 11
    assert [each["line"] for each in finding["locations"]] == [line, line]
    assert "every rank make every group" in done.err


def test_polls_do_not_block_and_futures_bring_values(tmp_path):
    source = """for device, backend in ("cpu", "gloo"), ("cuda", "gloo"), ("cuda", "nccl"):
    kept, free = torch.ones(1, device="cuda"), torch.cuda.mem_get_info()[0]
    groups = [dist.new_group(backend=backend) for _ in range(2)]
    pairs = [(torch.tensor([n + rank], device=device), g) for n, g in zip((1, 5), groups)]
    handles = [dist.all_reduce(x, group=g, async_op=True) for x, g in pairs[:: 1 - 2 * rank]]
    for each in handles: each.get_future().wait()
    assert [x.item() for x, _ in pairs] == [3, 11]
    assert (torch.cuda.mem_get_info()[0] < free) == (backend == "nccl")
for device in "cpu", "cuda":
    x = torch.tensor([rank], device=device)
    handle = dist.irecv(x, 1) if rank == 0 else None
    for _ in range(110):
        assert rank or not handle.is_completed()
        dist.all_reduce(torch.ones(1))
    if rank == 1: dist.send(x, 0)
    while handle and not handle.is_completed(): pass
    say(x.item())
handle = dist.irecv(x := x * 7, 1) if rank == 0 else dist.isend(x := x * 9, 0)
torch.cuda.synchronize()
assert x.item() == 9
handle = dist.irecv(torch.ones(1), 1 - rank)
while not handle.is_completed(): pass
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 2)
    assert lines(done) == ["0 1", "0 1", "1 1", "1 1"], done.err
    assert len(done.findings("hang")) == 1 and not done.findings("placeholder")


def test_ranks_that_start_late_give_no_false_hang(tmp_path):
    source = """x, y = torch.ones(2, device="cuda"), torch.ones(2, device="cuda")
ring = dist.P2POp(dist.isend, x, (rank + 1) % size), dist.P2POp(dist.irecv, y, (rank - 1) % size)
for each in dist.batch_isend_irecv(list(ring)): each.wait()
dist.barrier()
few, n = dist.new_group([0, 1, 5]), torch.tensor([rank])
if rank == 0: say(sorted(dist.recv(n, group=few) for _ in range(2)))
if rank in (1, 5): dist.send(n, 0, few)
dist.barrier()
if rank == 0: dist.recv(n)
"""
    done = run_source(tmp_path, PRELUDE + source, "--world-size", 64)
    assert done.out == "0 [1, 5]\n" and not done.findings("hang"), done.err
    assert "receiving from any rank" in done.findings("unsupported")[0]["message"]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [("os._exit(3)", "SystemExit"), ("os.kill(os.getpid(), 9)", "SIGKILL"), ("(", "SyntaxError")],
)
def test_a_rank_that_ends_with_no_word_is_named(tmp_path, ending, kind):
    source = f"import os\nif os.environ['RANK'] == '1': {ending}\n"
    done = run_source(tmp_path, source, "--world-size", 2)
    error = done.report["error"]
    assert error["type"] == kind, done.err
    assert error["rank"] in ((0, 1) if kind == "SyntaxError" else (1,))
    assert "The fullest" not in done.err


def test_an_exit_handler_from_before_the_import_may_use_the_gpu(tmp_path):
    source = """
        import atexit
        atexit.register(lambda: print((x + 1).sum().item()))
        import torch
        x = torch.ones(3, device="cuda")
    """
    done = run_source(tmp_path, source)
    assert (done.ending, done.out) == (("ok", 0), "6.0\n"), done.err
