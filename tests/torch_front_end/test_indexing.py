"""Gathers and scatters, against the same calls on the CPU."""

import itertools

import pytest
import torch

from tests.torch_front_end.observing import extra_bytes, finding_kinds, waits

ALL = slice(None)


def block(device):
    return torch.arange(120.0).view(2, 3, 4, 5).to(device)


def keys(device):
    pair = torch.tensor([1, 0]).to(device)
    grid = torch.tensor([[0, 1], [1, 1]]).to(device)
    mask = torch.tensor([True, False]).to(device)
    yield from [(pair,), (ALL, pair), (pair, ALL, pair), (ALL, grid, pair), (..., grid.t())]
    yield from [(grid.t(), grid.t()), (grid.t(), grid), (pair.int(), None, 1), (pair[:0],)]
    yield from [(pair.cpu(), pair), ([0, 1], ALL, [1, 1]), (ALL, ALL, pair, pair)]
    yield from [(slice(2), mask.new_ones(1).nonzero()[0])]


def assert_same(ours, theirs):
    assert ours.is_cuda
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert torch.equal(ours.cpu(), theirs)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::3])
def test_indexing_matches_the_cpu(order, machine):
    for ours, theirs in zip(keys("cuda"), keys("cpu"), strict=True):
        got, wanted = block("cuda").permute(order)[ours], block("cpu").permute(order)[theirs]
        assert_same(got, wanted)
        strides = [getattr(each, "stride", tuple)() for each in theirs]
        if (1, 2) not in strides or (2, 1) not in strides:  # CUDA makes unlike indices contiguous.
            assert got.stride() == wanted.stride() or not got.numel()
    assert "placeholder" not in finding_kinds(machine)


def assign(x, key, value):
    x[key] = value
    return x


def ints(x, *values):
    return torch.tensor(values).to(x.device)


VALID = [
    lambda x: x[x > 4],
    lambda x: x[x[:, 0] > 0, 1:],
    lambda x: x[(x > 4).cpu()],
    lambda x: assign(x, x > 4, 0),
    lambda x: assign(x, x[:, 0] > 0, -1),
    lambda x: assign(x, x > 9, x[0, :2].clone()),
    lambda x: assign(x, ([0, 2], [1, 1]), 7),
    lambda x: x.index_put((ints(x, 1, 1),), x[0], accumulate=True),
    lambda x: x.index_select(1, ints(x, 3, 0)),
    lambda x: x[0, 0].index_select(0, ints(x, 0)),
    lambda x: x.gather(1, ints(x, [3, 0], [1, 1])),
    lambda x: torch.gather(x, 1, ints(x, [3, 0]), out=x.new_empty(0)),
    lambda x: x.t().scatter(0, ints(x, [3, 0]), x),
    lambda x: x.scatter_(1, ints(x, [3, 0]), 2.5),
    lambda x: x.scatter_add(1, ints(x, [3, 3]), x),
    lambda x: x.scatter_reduce(1, ints(x, [3, 3]), x, "mean", include_self=False),
    lambda x: x.index_add(0, ints(x, 1, 1), x[:2], alpha=2),
    lambda x: x.index_copy(1, ints(x, 1, 0), x[:, :2]),
    lambda x: x.index_fill(1, ints(x, 1), 9),
    lambda x: x.index_fill(1, ints(x, 1), x[1, 1]),
    lambda x: x.masked_scatter(x > 8, -x),
    lambda x: x.masked_select(x[0] > 1),
    lambda x: x.take_along_dim(ints(x, [-1], [0], [2]), 1),
    lambda x: x[(7 % ints(x, 2, 5) + 1).fmod(3) & 3] / 2 - 1,
    lambda x: x.take(ints(x, 11, 2)),
    lambda x: x.put(ints(x, 11, 2), x[0, :2]),
    lambda x: x.select_scatter(torch.ones(4), 0, 1),
]
INVALID = [
    lambda x: x[ints(x, 0, 1), ints(x, 0, 1, 2)],
    lambda x: x[x[0] > 0],
    lambda x: x[x[0]],
    lambda x: x[:0][ints(x, 0)],
    lambda x: assign(x, ints(x, 0, 1), x.clone()),
    lambda x: assign(x, ints(x, 0), x[0].double()),
    lambda x: x.index_select(2, ints(x, 0)),
    lambda x: x.index_select(0, ints(x, [0])),
    lambda x: x.index_select(0, x[0]),
    lambda x: x.gather(0, ints(x, 0)),
    lambda x: x.gather(0, ints(x, [0] * 5)),
    lambda x: x.scatter(0, ints(x, [0]), x.double()),
    lambda x: x.scatter_reduce(0, ints(x, [0]), x, "median"),
    lambda x: x.index_add(0, ints(x, 0), x),
    lambda x: x.index_copy(0, ints(x, 0), x),
    lambda x: x.index_copy(0, ints(x, 0).int(), x[:1]),
    lambda x: x.index_fill(0, ints(x, 0).int(), 1),
    lambda x: x.masked_scatter(x, x),
    lambda x: x.masked_select(x),
    lambda x: x.view(5, -1),
    lambda x: x.t().view(-1),
    lambda x: x[0, 0].select(0, 0),
]


def table(device):
    return torch.arange(12.0).view(3, 4).to(device)


@pytest.mark.parametrize("call", VALID)
def test_values_match_the_cpu(call):
    assert_same(call(table("cuda")), call(table("cpu")))


@pytest.mark.parametrize("call", INVALID)
def test_errors_match_the_cpu(call):
    with pytest.raises((RuntimeError, IndexError)) as wanted:
        call(table("cpu"))
    with pytest.raises(wanted.type):
        call(table("cuda"))


def test_views_and_selections_never_copy():
    x = torch.empty(6, 8, device="cuda")
    viewed, row = x[:, :4].view(2, -1, 4), x.select(0, -1)
    assert (viewed.shape, viewed.stride()) == ((2, 3, 4), (24, 8, 1))
    assert (viewed.data_ptr(), row.storage_offset()) == (x.data_ptr(), 40)


def test_placement():
    x = torch.empty(2, device="cuda:1")
    assert torch.zeros(2).device.type == "cpu"
    assert torch.zeros_like(x).device == x.new_ones(3).device == x.device
    assert torch.zeros_like(x, device="cpu").is_cpu
    assert x.new_ones(3, device="cuda:0").device == x.to("cuda:0").device != x.device
    assert torch.empty(2).pin_memory().is_pinned()
    assert not torch.empty(2).is_pinned()


def test_which_devices_may_mix():
    x, index = table("cuda"), torch.tensor([0, 1])
    assert (x + torch.tensor(1.0)).is_cuda
    x[index] = torch.tensor(3.0)
    x[2] = torch.ones(4)
    assert x[:, 0].tolist() == [3, 3, 1]
    assert assign(torch.zeros(3), index.cuda(), 1).tolist() == [1, 1, 0]
    for tensor, device in [(x.cpu(), "cuda"), (x, "cuda:1")]:
        with pytest.raises(RuntimeError, match="either on cpu or on the same device"):
            tensor[index.to(device)]
    for call in [
        lambda: x + x.cpu(),
        lambda: x + x.to("cuda:1"),
        lambda: x.index_put_((index,), torch.ones(4)),
        lambda: x.index_select(0, index),
        lambda: x.index_select(0, index[0]),
        lambda: x.masked_select(x.cpu() > 0),
    ]:
        with pytest.raises(RuntimeError, match="same device"):
            call()


def test_only_masks_that_size_something_wait(machine):
    x = torch.empty(1000, 100, device="cuda")
    mask, index = x > 0, torch.zeros(5, dtype=torch.long, device="cuda")
    assert waits(machine, lambda: assign(x, mask, 0.0)) == 0
    assert waits(machine, lambda: x[index]) == 0
    assert waits(machine, lambda: x.masked_scatter(mask, x)) == 0
    assert waits(machine, lambda: x[mask]) == 1


def test_an_unknown_mask_fits_what_is_assigned(machine):
    x = torch.empty(1000, 100, device="cuda")
    x[x[:, 0] > 0] = torch.empty(7, 100, device="cuda")
    assert "placeholder" not in finding_kinds(machine)
    with pytest.raises(RuntimeError, match="shape mismatch"):
        x[x[:, 0] > 0] = torch.empty(1001, 100, device="cuda")


def test_accumulating_sorts_the_positions():
    x, values = torch.empty(2, 1024, device="cuda")
    index = torch.empty(1024, dtype=torch.long, device="cuda")
    assert extra_bytes(lambda: x.index_put_((index,), values)) == 0
    assert extra_bytes(lambda: x.index_put_((index,), values, True)) >= 4 * index.nbytes


def test_a_scatter_makes_known_only_what_it_writes(machine):
    x = torch.empty(4, device="cuda")
    x[torch.tensor([1], device="cuda")] = 5.0
    assert x[1].item() == 5
    assert "placeholder" not in finding_kinds(machine)
    x[0].item()
    assert "placeholder" in finding_kinds(machine)


def test_an_index_out_of_range_is_a_finding(machine):
    table("cuda")[torch.tensor([3], device="cuda")]
    assert "device-assert" in finding_kinds(machine)


def test_gradients_flow_through_unknown_masks():
    x = torch.empty(1000, 100, device="cuda", requires_grad=True)
    (x[x > 0].sum() + x.masked_select(x > 0).sum() + x[[1, 2]].sum()).backward()
    assert x.grad.shape == x.shape


def test_an_index_is_reshaped_before_it_orders_the_result():
    """As in PyTorch 2.14.1's host code, where `combinations` depends on it."""
    index = torch.zeros(2, 1, dtype=torch.int64, device="cuda").t()
    assert torch.ones(2, device="cuda")[index].stride() == (2, 1)
    column = torch.zeros(1, 3, dtype=torch.int64, device="cuda").t()
    assert torch.ones(2, device="cuda")[column].stride() == (1, 3)
