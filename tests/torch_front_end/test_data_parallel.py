"""One process that uses two GPUs."""

import copy

import pytest
import torch
from torch import nn
from torch.cuda import comm

from tests.torch_front_end.observing import finding_kinds, waits


@pytest.mark.parametrize("source", ["cpu", "cuda"])
@pytest.mark.parametrize("rows", [1, 5])
def test_data_parallel_gives_the_cpus_outputs_and_gradients(machine, source, rows):
    model, batch = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)), torch.randn(rows, 4)
    parallel = nn.DataParallel(copy.deepcopy(model).cuda())
    for _ in range(3):
        expected, found = model(batch), parallel(batch.to(source))
        expected.sum().backward()
        found.sum().backward()
    assert found.device == torch.device("cuda:0")
    torch.testing.assert_close(found.cpu(), expected)
    for ours, theirs in zip(parallel.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad)
    assert "race" not in finding_kinds(machine)


def test_a_replica_and_its_gradients_take_memory_on_the_second_gpu():
    model = nn.Sequential(nn.Linear(8192, 8192, device="cuda"), nn.BatchNorm1d(8192)).cuda()
    batch = torch.randn(4, 8192, device="cuda", requires_grad=True)
    nn.DataParallel(model)(batch).sum().backward()
    assert 2 <= torch.cuda.max_memory_allocated(1) / model[0].weight.nbytes < 3


def test_each_steps_new_threads_take_over_the_old_ones_workspaces():
    model, batch = nn.DataParallel(nn.Linear(4, 4).cuda()), torch.randn(4, 4)
    allocated = []
    for _ in range(4):
        model(batch).sum().backward()
        allocated.append([torch.cuda.memory_allocated(index) for index in range(2)])
    assert allocated[1] == allocated[3]  # Autograd keeps the handles that the first step left.


def test_copies_into_given_tensors():
    whole = torch.arange(5.0).cuda()
    parts = comm.scatter(whole, out=[torch.empty(2, device=1), torch.empty(3, device=0)])
    assert [each.tolist() for each in parts] == [[0, 1], [2, 3, 4]]
    assert comm.gather(parts, out=torch.empty(5, device=1)).tolist() == whole.tolist()
    assert comm.gather(parts, destination="cpu").tolist() == whole.tolist()
    assert comm.broadcast(whole, out=[torch.empty(5, device=1)])[0].tolist() == whole.tolist()
    with pytest.raises(RuntimeError, match="shape"):
        comm.gather([torch.empty(2, 2, device=0), torch.empty(2, 1, device=1)])


@pytest.mark.parametrize("device", ["cuda:1", "cpu"])
def test_fill_reads_a_value_from_another_device(machine, device):
    target, value = torch.zeros(2, device=device), torch.tensor(3.0, device="cuda:0")
    assert waits(machine, lambda: target.fill_(value)) == 1
    assert target.tolist() == [3, 3]
    assert machine.report().placeholder_read is None
    target.fill_(torch.randn((), device="cuda:0")).tolist()
    assert machine.report().placeholder_read is not None


def test_masked_fill_reads_a_value_from_another_gpu():
    target = torch.arange(2.0, device="cuda:1")
    assert target.masked_fill_(target > 0, torch.tensor(3.0, device="cuda:0")).tolist() == [0, 3]
