"""One rank of a modelled job. Expected bytes are worked out from the models' shapes."""

import importlib.util
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from support.command_line import run_source
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from gpufake.errors import UnsupportedError
from gpufake.machine import torchrun
from gpufake.machine.events import Collective, Launch, Record, Wait
from gpufake.machine.runtime import current
from gpufake.rules.plan import READ, UPDATE, WRITE

RANKS = 4


@pytest.fixture
def job(machine, monkeypatch):
    for name, value in torchrun.environment(RANKS, 2, 0).items():
        monkeypatch.setenv(name, value)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def nccl(job):
    dist.init_process_group("nccl", device_id=0)


@pytest.fixture
def log(machine):
    """A function that returns the entries since it was last called."""

    class Recorder(list):
        consume = list.extend

    recorder = Recorder()
    machine._runtime.log.consumers.append(recorder)

    def take():
        machine._runtime.log.flush()
        entries, recorder[:] = recorder[:], []
        return entries

    return take


def plans(entries):
    return [current().log.tables.plans[each.plan] for each in entries if type(each) is Launch]


def collectives(entries):
    return [plan for plan in plans(entries) if plan.name.startswith("nccl::")]


def ones(*shape, **options):
    return torch.ones(*shape, device="cuda", **options)


def blocks(nbytes):
    return -(-nbytes // 512) * 512


@pytest.mark.filterwarnings("ignore:barrier")
@pytest.mark.parametrize("backend", ["nccl", None, "cpu:gloo,cuda:nccl"])
@pytest.mark.parametrize("device_id", [None, 0])
def test_groups_and_meshes(job, backend, device_id):
    dist.init_process_group(backend, device_id=device_id)
    assert dist.is_nccl_available()
    assert (dist.get_rank(), dist.get_world_size()) == (0, RANKS)
    assert dist.new_group([0, 2]).size() == 2
    assert dist.new_group([1, 3]) == dist.GroupMember.NON_GROUP_MEMBER
    mesh = dist.init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
    assert dist.get_process_group_ranks(mesh.get_group("dp")) == [0, 2]
    dist.barrier()


def test_an_asynchronous_collective_is_ordered_by_events(nccl, log):
    x = ones(8)
    log()
    handle = dist.all_reduce(x, async_op=True)
    record, wait, launch, *_ = [e for e in log() if type(e) in (Launch, Record, Wait)]
    default = current().gpu.default_stream.id
    assert (record.stream, wait.mark, wait.stream) == (default, record.mark, launch.stream)
    assert launch.stream != default and plans([launch])[0].modes == (UPDATE,)
    handle.wait()
    (wait,) = [e for e in log() if type(e) is Wait]
    assert (wait.stream, wait.source) == (default, launch.stream)
    assert handle.is_completed()


def test_collectives_are_numbered_within_their_groups(nccl, log):
    pair = dist.new_group([0, 1])
    for group in (None, pair, None):
        dist.all_reduce(ones(8), group=group)
    found = [(each.group, each.sequence) for each in log() if type(each) is Collective]
    assert [sequence for _, sequence in found] == [0, 0, 1]
    assert found[0][0] == found[2][0] != found[1][0]


def test_inputs_live_until_the_wait(nccl):
    output = ones(1024)
    handle = dist.reduce_scatter_tensor(output, ones(4096), async_op=True)
    assert torch.cuda.memory_allocated() == 4 * (1024 + 4096)
    handle.wait()
    assert torch.cuda.memory_allocated() == 4 * 1024


def test_ranks_that_do_not_run_hold_this_ranks_values(nccl, machine):
    summed, sent, received, whole = ones(2), ones(2), ones(2), ones(8) * 7
    parts = [ones(2) * 7 for _ in range(RANKS)]
    dist.all_reduce(summed)
    dist.broadcast(sent, 0)
    dist.broadcast(received, 1)
    dist.all_gather_into_tensor(whole, sent)
    dist.all_gather(parts, sent)
    assert summed.tolist() == [RANKS] * 2
    assert sent.tolist() == received.tolist() == whole[6:].tolist() == parts[1].tolist() == [1, 1]
    assert "placeholder" in {each.kind for each in machine.report().findings}
    dist.all_reduce(sent, group=dist.new_group([0]))
    assert sent.tolist() == [1, 1]


def test_unknown_weights_from_another_rank_are_ordinary_numbers_and_a_flag_is_zero(nccl):
    weights, flag = torch.empty(4, 4, device="cuda"), torch.empty(1, device="cuda")
    dist.broadcast(weights, 1)
    dist.broadcast(flag, 1)
    assert 0 < weights.square().mean().item() < 1
    assert flag.item() == 0


@pytest.mark.skipif(not hasattr(torch.ops.c10d, "gather_into_tensor_"), reason="new in 2.14")
def test_gathering_into_one_tensor(nccl, log):
    whole = ones(2 * RANKS) * 7
    dist.gather_single(ones(2), whole, dst=0)
    dist.gather_single(ones(2), None, dst=1)
    assert [plan.name[6:] for plan in collectives(log())] == ["gather", "send"]
    assert whole.tolist() == [1, 1] * RANKS  # The others mirror this rank.


def test_reduce_scatter_does_not_look_at_strides(nccl, log):
    dist.reduce_scatter_tensor(ones(2, 3), ones(3, 2 * RANKS).t())
    assert [plan.name[6:] for plan in collectives(log())] == ["reduce_scatter"]


def test_nccls_settings_start_unset():
    assert dist.ProcessGroupNCCL.Options().config.max_ctas == -(2**31)


def test_nccls_version_is_the_wheels():
    if torch.__version__ != "2.14.1+cu130":
        pytest.skip("the version of this wheel's NCCL has not been recorded")
    assert torch.cuda.nccl.version() == (2, 30, 7)


def test_reads_and_writes(nccl, log):
    from torch.distributed import _functional_collectives as functional

    dist.all_to_all_single(ones(8), ones(8))
    dist.reduce_scatter(ones(2), [ones(2)] * RANKS)
    pair = [dist.P2POp(dist.isend, ones(2), 1), dist.P2POp(dist.irecv, ones(2), 3)]
    for handle in dist.batch_isend_irecv(pair):
        handle.wait()
    with dist._coalescing_manager(device=torch.device("cuda")):
        dist.all_reduce(ones(2))
        dist.all_reduce(ones(3))
    assert (functional.all_gather_tensor(ones(2, 3), 0, dist.group.WORLD) + 1).shape == (8, 3)
    assert [(plan.name[6:], plan.modes) for plan in collectives(log())] == [
        ("all_to_all", (READ, WRITE)),
        ("reduce_scatter", (READ, WRITE)),
        ("send", (READ,)),
        ("recv", (WRITE,)),
        ("all_reduce", (UPDATE, UPDATE)),
        ("all_gather", (READ, WRITE)),
    ]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: dist.all_reduce(torch.ones(2)), RuntimeError, "No backend type"),
        (lambda: dist.all_reduce(ones(4, 4).t()), ValueError, "contiguous"),
        (lambda: dist.all_reduce(ones(2), dist.ReduceOp.BAND), ValueError, "BAND"),
        (lambda: dist.all_gather_into_tensor(ones(6), ones(2)), ValueError, "world_size"),
        (lambda: dist.all_gather_into_tensor(ones(8).half(), ones(2)), TypeError, "same type"),
        (lambda: dist.all_reduce(ones(2).to(torch.float8_e4m3fnuz)), RuntimeError, "Float8"),
        (lambda: dist.all_to_all_single(ones(6), ones(6)), RuntimeError, "divide equally"),
        (lambda: dist.broadcast_object_list([None], 1), UnsupportedError, "does not run"),
    ],
)
def test_bad_calls(nccl, call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_other_ranks_objects_are_placeholders(nccl, machine):
    sent, gathered = [{"a": 1}], [None] * RANKS
    dist.broadcast_object_list(sent)
    assert "placeholder" not in {each.kind for each in machine.report().findings}
    dist.all_gather_object(gathered, sent[0])
    assert gathered == [{"a": 1}] * RANKS
    assert "placeholder" in {each.kind for each in machine.report().findings}


def transformer():
    layers = (nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers).cuda()


def settled_bytes():
    torch._C._cuda_clearCublasWorkspaces()
    return torch.cuda.memory_allocated()


@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize("find_unused", [False, True])
def test_ddp(nccl, log, as_view, find_unused):
    model = nn.parallel.DistributedDataParallel(
        transformer(), gradient_as_bucket_view=as_view, find_unused_parameters=find_unused
    )
    sizes = [each.numel() * 4 for each in model.parameters()]
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        log()
        model(ones(2, 8, 64)).sum().backward()
        optimizer.step()
    reduced = [plan.given[0] for plan in collectives(log())]
    assert sum(meta.nbytes for meta in reduced if meta.dtype.kind == "f") == sum(sizes)
    copies = 1 if as_view else 2
    used_map = 512 if find_unused else 0
    assert settled_bytes() == copies * sum(map(blocks, sizes)) + blocks(sum(sizes)) + used_map
    with model.no_sync():
        model(ones(2, 8, 64)).sum().backward()
    assert not collectives(log())


def test_fsdp_with_mixed_precision(nccl, log):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    model = transformer()
    counts = [each.numel() for each in model.parameters()]
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for module in (*model, model):
        fully_shard(module, mp_policy=policy)
    shards = sum(blocks(4 * count // RANKS) for count in counts)
    assert settled_bytes() == shards
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        log()
        model(ones(2, 8, 64)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    plans = collectives(log())
    gathered = sum(plan.given[1].nbytes for plan in plans if plan.name == "nccl::all_gather")
    scattered = sum(plan.given[0].nbytes for plan in plans if plan.name == "nccl::reduce_scatter")
    assert (gathered, scattered) == (2 * 2 * sum(counts), 4 * sum(counts))
    assert settled_bytes() == 3 * shards


def races(machine):
    return [each for each in machine.report().findings if "race" in each.kind]


@pytest.mark.parametrize("waits", [False, True])
def test_reading_a_result_before_the_wait_is_a_race(nccl, machine, waits):
    x = ones(8)
    handle = dist.all_reduce(x, async_op=True)
    if waits:
        handle.wait()
    x * 2
    assert [(each.kind, each.severity) for each in races(machine)] == [("race", "error")][waits:]


@pytest.mark.parametrize("sharded", [False, True])
def test_training_has_no_race(nccl, machine, log, sharded):
    from torch.distributed.fsdp import fully_shard

    model = transformer()
    for module in (*model, model) if sharded else ():
        fully_shard(module)
    model = model if sharded else nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.05)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(4):
        model(ones(2, 8, 64)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    assert len({each.stream for each in log() if type(each) is Launch}) > 1
    assert not races(machine), str(machine.report())


def kinds_of_races(machine):
    return {(each.kind, each.severity) for each in races(machine)}


def test_a_dropped_handle_keeps_its_memory_from_reuse(nccl, machine):
    x = ones(8)
    address = x.data_ptr()
    dist.all_reduce(x, async_op=True)
    del x
    assert ones(8).data_ptr() != address
    torch.cuda.synchronize()
    assert ones(8).data_ptr() == address
    assert not races(machine)


def test_a_dropped_handle_orders_nothing(nccl, machine):
    x = ones(8)
    dist.all_reduce(x, async_op=True)
    dist.all_reduce(ones(8), async_op=True)
    x * 2
    assert kinds_of_races(machine) == {("race", "error")}


def test_a_wait_in_native_code_frees_the_memory_at_once(nccl):
    x = ones(8)
    address = x.data_ptr()
    handle = dist.all_reduce(x, async_op=True)
    handle.get_future().wait()
    del x, handle
    assert ones(8).data_ptr() == address


def test_join_has_no_race(nccl, machine):
    model = nn.parallel.DistributedDataParallel(nn.Linear(32, 2).cuda(), device_ids=[0])
    with model.join():
        for _ in range(3):
            model(ones(4, 32)).sum().backward()
    assert not races(machine), str(machine.report())


@pytest.mark.filterwarnings("ignore:The AccumulateGrad")
@pytest.mark.parametrize(
    ("habit", "severities"),
    [
        ("", {"warning"}),
        ("waits", set()),
        ("writes before", {"warning", "error"}),
        ("writes after", {"warning", "error"}),
    ],
)
def test_ddp_built_on_a_side_stream(nccl, machine, habit, severities):
    layer, x, side = nn.Linear(32, 2).cuda(), ones(4, 32), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        if habit == "writes before":
            nn.init.zeros_(layer.weight)
        model = nn.parallel.DistributedDataParallel(layer, device_ids=[0])
    if habit == "waits":
        torch.cuda.current_stream().wait_stream(side)
    if habit == "writes after":
        nn.init.zeros_(layer.weight)
    model(x).sum().backward()
    assert kinds_of_races(machine) == {("race", severity) for severity in severities}


LIGHTNING = """
    import lightning, torch
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(32, 8), torch.nn.BatchNorm1d(8))
        def training_step(self, batch, index):
            return self.layers(batch).sum()
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())
    trainer = lightning.Trainer(devices=2, strategy="ddp", max_epochs=1, barebones=True)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(32, 32), batch_size=4))
"""


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs Lightning")
def test_lightnings_races_are_warnings_that_name_it(tmp_path):
    done = run_source(tmp_path, LIGHTNING, "--world-size", "2")
    assert done.ending == ("ok", 0), done.err
    assert done.findings("race")
    assert all("that lightning made" in each["message"] for each in done.findings("race"))


@pytest.mark.parametrize("keeps_parameters", [False, True])
def test_fsdp1_trains_and_evaluates_with_mixed_precision(nccl, machine, keeps_parameters):
    from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    model = FullyShardedDataParallel(
        nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)),
        device_id=0,
        auto_wrap_policy=ModuleWrapPolicy([nn.Linear]),
        mixed_precision=MixedPrecision(torch.bfloat16, torch.bfloat16),
        use_orig_params=keeps_parameters,
    )
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        with torch.no_grad():
            assert model.eval()(ones(8, 64)).dtype is torch.bfloat16
        model.train()(ones(8, 64)).sum().backward()
        optimizer.step()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    assert sum(each.numel() for each in gradients) == 2 * (64 * 64 + 64) // RANKS
    assert not races(machine), str(machine.report())


FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.parametrize("backend", FUSED)
def test_attention_on_sharded_heads(nccl, backend):
    from torch.distributed.tensor import DTensor, Shard

    mesh = dist.init_device_mesh("cuda", (RANKS,))
    local = ones(2, 4, 256, 64, dtype=torch.bfloat16, requires_grad=True)
    q = DTensor.from_local(local, mesh, [Shard(1)])
    with sdpa_kernel(backend):
        result = scaled_dot_product_attention(q, q, q, is_causal=True)
    assert (result.shape, result.placements) == ((2, 4 * RANKS, 256, 64), (Shard(1),))
    result.to_local().sum().backward()
    assert local.grad.shape == local.shape


@pytest.mark.parametrize("backend", FUSED)
def test_context_parallelism(nccl, machine, log, backend):
    from torch.distributed.tensor.experimental import context_parallel

    mesh = dist.init_device_mesh("cuda", (RANKS,))
    x = ones(2, 4, 256, 64, dtype=torch.bfloat16)
    scale = ones(64, dtype=torch.bfloat16, requires_grad=True)
    with sdpa_kernel(backend), context_parallel(mesh, buffers=[x], buffer_seq_dims=[2]):
        q = x * scale
        result = nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
        result.sum().backward()
    assert result.shape == (2, 4, 256 // RANKS, 64) and scale.grad is not None
    # Each rank's queries meet every rank's keys, forward and backward.
    names = [plan.name for plan in plans(log())]
    assert sum("attention" in name for name in names) == 2 * RANKS
    assert not races(machine), str(machine.report())


def run(tmp_path, *options):
    script = tmp_path / "train.py"
    script.write_text("from os import environ as e\nprint(e['WORLD_SIZE'], e['LOCAL_WORLD_SIZE'])")
    command = [sys.executable, "-m", "gpufake", "run", *options, str(script)]
    clean = {name: value for name, value in os.environ.items() if "WORLD_SIZE" not in name}
    return subprocess.run(command, capture_output=True, text=True, env=clean, check=False)


def test_the_flag_sets_torchruns_variables(tmp_path):
    assert run(tmp_path, "--world-size", "16", "--ranks", "0").stdout == "16 8\n"
    assert run(tmp_path, "--world-size", "0").returncode == 2


def test_a_missing_variable_gets_a_hint(tmp_path):
    result = run(tmp_path)
    assert result.returncode == 1
    assert "KeyError" in result.stderr and "--world-size" in result.stderr


def test_each_communicator_takes_memory_until_its_group_is_destroyed(job):
    x = ones(4)
    free = torch.cuda.mem_get_info()[0]

    def taken_mib():
        return (free - torch.cuda.mem_get_info()[0]) / 2**20

    dist.init_process_group("nccl")
    pair = dist.new_group([0, 1])
    assert taken_mib() == 0
    for group, expected in ((None, 390), (None, 390), (pair, 780)):
        dist.all_reduce(x, group=group)
        assert taken_mib() == expected
    assert torch.cuda.memory_reserved() == 2 * 2**20
    dist.destroy_process_group(pair)
    assert taken_mib() == 390
    dist.destroy_process_group()
    assert taken_mib() == 0


def test_nccl_cannot_use_what_the_allocator_has_cached(job, machine):
    dist.init_process_group("nccl")
    x = ones(4)
    torch.empty(torch.cuda.mem_get_info()[0] - 2**27, dtype=torch.uint8, device="cuda")
    with pytest.raises(dist.DistBackendError, match="out of memory"), machine:
        dist.all_reduce(x)
    assert machine.report().status == "out-of-memory"
    torch.cuda.empty_cache()
    dist.all_reduce(x)
