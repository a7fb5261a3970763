"""What the shim repeats by itself, against the same calls when they all go through Python."""

import contextlib
import itertools

import pytest
import torch
from torch import nn

import gpufake
from gpufake.machine.dispatcher import infer
from gpufake.machine.events import Allocate, Free, Launch
from gpufake.sites import SITES
from gpufake.torch import _execution


@contextlib.contextmanager
def python_alone():
    _execution.suspensions.append(None)
    try:
        yield
    finally:
        _execution.suspensions.pop()


def train(device):
    layer = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True, device=device)
    model = nn.Sequential(
        nn.Embedding(999, 256, device=device), layer, nn.LayerNorm(256).to(device)
    )
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for step in range(4):
        torch.backends.cuda.matmul.allow_tf32 = step == 2
        with torch.autocast("cuda", torch.bfloat16, enabled=step % 2 == 1):
            loss = model(torch.randint(999, (8, 128), device=device))[..., 1:].pow(step + 1).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return [each._version for each in model.parameters()], torch.cuda.memory_stats(device)


def seen(device):
    rows, first = [], {}

    def watch(event):
        if type(event) is Launch:
            plan = log.tables.plans[event.plan]
            offsets = [a - s for s, a in zip(event.places[1::3], event.places[2::3], strict=True)]
            storages = [first[each] for each in event.places[::3] if each in first]
            rows.append((plan.name, repr(plan), plan.dtype, storages, offsets, event.scope))
        elif type(event) in (Allocate, Free):
            number = first.setdefault(event.storage, len(first))
            rows.append((type(event), number, event.nbytes, event.device, SITES[event.site]))

    with gpufake.Machine(gpus=2) as machine:
        (log := machine._log).watchers.append(watch)
        outcome = train(device)
        # Autocast drops its cache in the order of a hash of addresses.
        runs = itertools.groupby(rows[:], lambda row: row[0] is Free)
        return [sorted(run) if are_frees else list(run) for are_frees, run in runs], outcome


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_a_training_run_has_the_same_events_versions_and_statistics(device):
    results, counts = [], []
    for mode in (python_alone, contextlib.nullcontext):
        before = sum(infer.cache_info()[:2])
        with mode():
            results.append(seen(device))
        counts.append(sum(infer.cache_info()[:2]) - before)
    for ours, theirs in zip(results[0][0], results[1][0], strict=True):
        assert ours == theirs
    assert results[0][1] == results[1][1]
    assert counts[1] < 0.75 * counts[0]


def test_a_repeated_call_still_fails_as_the_first_would():
    x = torch.rand(1 << 33, device="cuda")
    x.exp()
    x[1:].add_(x.clone()[:-1])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    with pytest.raises(RuntimeError, match="same device"):
        x[1:].add_(torch.rand(1 << 33, device="cuda:1")[:-1])
    kept = x.exp()
    with pytest.raises(torch.OutOfMemoryError):
        kept.exp()


def test_a_repeated_call_on_known_values_computes_them():
    torch.rand(4, device="cuda").neg()
    assert torch.ones(4, device="cuda").neg().tolist() == [-1] * 4


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_a_fused_optimizer_leaves_versions_alone_at_every_step(kind):
    weight = nn.Parameter(torch.rand(1 << 20, device="cuda"))
    optimizer = kind([weight], fused=True)
    for _ in range(3):
        weight.grad = torch.rand_like(weight)
        loss = (weight * weight).sum()
        optimizer.step()
        loss.backward()
    assert weight._version == 0
