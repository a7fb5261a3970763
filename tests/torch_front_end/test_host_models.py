"""Models built on the host, and host tensors that hold placeholders."""

import copy
import os
import sys

import pytest
import torch
from torch import nn

from gpufake.torch._patches import initialisation

MIB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def placeholder_findings(machine):
    return [each for each in machine.report().findings if each.kind == "placeholder"]


@pytest.fixture
def no_allowance(monkeypatch):
    monkeypatch.setattr(initialisation, "INITIALISED_BYTES", 0)


def test_a_modest_model_is_initialised_as_pytorch_does(machine):
    torch.manual_seed(0)
    weight = nn.Embedding(1024, 1024).weight
    torch.manual_seed(0)
    assert torch.equal(weight, torch.randn(1024, 1024))
    assert not placeholder_findings(machine)


@on_linux
def test_a_large_model_takes_no_ram_on_its_way_to_the_gpu_and_back(machine, no_allowance):
    before = resident_bytes()
    model = nn.Sequential(
        nn.Embedding(8192, 8192, padding_idx=0), nn.Linear(8192, 8192, bias=False)
    )
    model[1].weight.data.normal_(0, 0.02)
    nn.init.trunc_normal_(model[1].weight)
    twin = copy.deepcopy(model.bfloat16())
    assert resident_bytes() - before < 64 * MIB
    model.cuda()
    assert machine.live_bytes() == 2 * 8192 * 8192 * 2
    assert not placeholder_findings(machine)
    state = {name: value.cpu().float() for name, value in model.state_dict().items()}
    twin.load_state_dict(state)
    model.cpu()
    assert resident_bytes() - before < 64 * MIB


def test_ordinary_host_data_is_never_skipped(no_allowance):
    data = torch.empty(1024, 1024).normal_()
    assert 0.9 < data.bfloat16().float().std() < 1.1
    assert nn.init.uniform_(torch.empty(1024, 1024), 1, 2).min() >= 1


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer(torch.ones(1024)),
        lambda layer: layer.double().weight[3].sum(),
        lambda layer: layer.weight[0, 0].item(),
        lambda layer: layer.weight.detach().numpy(),
        lambda layer: layer.weight[0].tolist(),
    ],
)
def test_using_a_skipped_parameter_on_the_cpu_is_reported(machine, no_allowance, use):
    layer = nn.Linear(1024, 1024)
    torch.zeros_like(layer.weight).type_as(layer.weight).sum()
    assert not placeholder_findings(machine)
    use(layer)
    assert "initialisation was skipped" in placeholder_findings(machine)[0].message


def test_real_weights_replace_skipped_ones(machine, no_allowance):
    layer, real = nn.Linear(1024, 1024, bias=False), torch.randn(1024, 1024)
    layer.load_state_dict({"weight": real})
    assert torch.equal(layer.bfloat16().weight, real.bfloat16())
    assert not placeholder_findings(machine)


@pytest.mark.parametrize(
    "write",
    [
        lambda tensor: tensor[-1:].fill_(7),
        lambda tensor: tensor[-1:].add_(7),
        lambda tensor: tensor[-1:].copy_(torch.tensor([7.0])),
        lambda tensor: tensor.numpy().__setitem__(-1, 7),
    ],
)
def test_what_is_written_among_placeholders_survives_a_copy(write):
    tensor = torch.empty(MIB, device="cuda").cpu()
    write(tensor)
    assert 7 <= tensor.clone()[-1] == tensor[-1]  # `add_` adds to a placeholder.


def test_a_download_leaves_the_rest_of_its_target_alone():
    host = torch.ones(3, MIB + 5)
    host[1].copy_(torch.empty(MIB + 5, device="cuda"))
    assert host.clone().sum(1).tolist() == [MIB + 5, 0, MIB + 5]


def test_placeholders_are_still_unknown_after_an_upload(machine):
    again = (torch.randn(4, device="cuda").cpu() + 1).cuda()
    again.tolist()
    assert sum(each.count for each in placeholder_findings(machine)) == 2


def test_a_data_loader_with_workers_and_pinned_memory():
    data = torch.utils.data.TensorDataset(torch.arange(8.0))
    loader = torch.utils.data.DataLoader(data, batch_size=4, num_workers=2, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() for batch in batches)
    assert [batch.cuda(non_blocking=True).sum().item() for batch in batches] == [6, 22]
