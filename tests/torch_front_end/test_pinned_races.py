"""Each buggy program has a fixed twin, which differs by one synchronisation."""

import io

import pytest
import torch
from torch.utils.data import DataLoader

both = pytest.mark.parametrize("fixed", [False, True])

READS = {
    "item": lambda t: t[0].item(),
    "bool": lambda t: bool(t[1]),
    "tolist": lambda t: t.tolist(),
    "numpy": lambda t: t.numpy().sum(),
    "print": str,
    "sum": lambda t: t.sum(),
    "clone": lambda t: t.clone(),
    "cast": lambda t: t.double(),
    "cat": lambda t: torch.cat([t, t]),
    "save": lambda t: torch.save({"t": t}, io.BytesIO()),
}
WRITES = {
    "fill": lambda t: t.fill_(3),
    "item": lambda t: t.__setitem__(2, 5),
    "copy": lambda t: t.copy_(torch.rand(8)),
    "out": lambda t: torch.add(torch.ones(8), 1, out=t),
    "scatter": lambda t: t.index_fill_(0, torch.tensor([1]), 4),
    "numpy": lambda t: t.numpy().fill(2),
    "unseen": lambda t: memoryview(t.numpy()).__setitem__(0, 9.0),
}


def races(machine):
    return [each for each in machine.report().findings if each.kind == "host-race"]


@both
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_of_a_download(machine, read, fixed):
    host = torch.ones(8, device="cuda").to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.current_stream().synchronize()
    read(host)
    assert [each.count for each in races(machine)] == ([] if fixed else [1])


@both
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_during_an_upload(machine, write, fixed):
    host = torch.zeros(8).pin_memory()
    host.cuda(non_blocking=not fixed)
    write(host)
    torch.cuda.synchronize()
    assert [each.count for each in races(machine)] == ([] if fixed else [1])


def test_reads_during_an_upload_and_pageable_memory_are_safe(machine):
    host, pageable = torch.zeros(8, pin_memory=True), torch.zeros(8)
    device = host.cuda(non_blocking=True)
    for read in READS.values():
        read(host)
    device.copy_(pageable, non_blocking=True)
    pageable += 1
    pageable.copy_(device, non_blocking=True).sum()
    assert not races(machine)


def test_views_and_other_bytes_are_safe(machine):
    host = torch.zeros(3, 8, pin_memory=True)
    host[1].copy_(torch.ones(8, device="cuda"), non_blocking=True)
    _ = host.view(-1), host.t(), host.detach(), host.numpy(), host.split(1), host.contiguous()
    _ = torch.zeros_like(host), host.is_pinned(), host.pin_memory(), host.cpu(), host.unbind()
    host[::2] += 1
    host[torch.tensor([0, 2])].sum()
    assert not races(machine)
    host[:, 0].sum()
    assert len(races(machine)) == 1


def test_a_finding_names_the_lines(machine):
    device = torch.ones(8, device="cuda")
    host = torch.empty(8, pin_memory=True)
    host.copy_(device, non_blocking=True)
    host.mean()
    (race,) = races(machine)
    copied, read, allocated = (site.line for site in race.locations)
    assert (read - copied, copied - allocated) == (1, 1)
    assert race.streams == ("the default stream of cuda:0", "the host")


@both
@pytest.mark.parametrize("non_blocking", [False, True])
def test_offloading_and_fetching_back(machine, non_blocking, fixed):
    device, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
    host = device.to("cpu", non_blocking=True)
    if fixed:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert host.cuda(non_blocking=non_blocking).sum().item() == 8
    assert len(races(machine)) == (not fixed)


def test_freed_memory_is_held_back_and_then_forgotten(machine):
    for step in range(200):
        torch.full((8,), step).pin_memory().cuda(non_blocking=True)
    assert sum(map(len, machine._runtime.host_copies.pending.values())) <= 2
    assert not races(machine)


@both
def test_batches_of_a_data_loader(machine, fixed):
    for batch in DataLoader(torch.rand(32, 4), batch_size=8, pin_memory=True):
        if fixed:
            batch *= 2
        batch.cuda(non_blocking=True).sum()
        if not fixed:
            batch *= 2
    assert [each.count for each in races(machine)] == ([] if fixed else [4])


@both
def test_double_buffering(machine, fixed):
    buffers = torch.empty(2, 8, pin_memory=True)
    side, sent = torch.cuda.Stream(), [torch.cuda.Event(), torch.cuda.Event()]
    for step in range(10):
        if fixed:
            sent[step % 2].synchronize()
        buffers[step % 2].fill_(step)
        with torch.cuda.stream(side):
            buffers[step % 2].cuda(non_blocking=True)
            sent[step % 2].record()
    assert [each.count for each in races(machine)] == ([] if fixed else [8])
