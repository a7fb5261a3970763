"""Memory in a forward pass of Qwen1.5-0.5B, against a profile from a real H100.

The profile comes from an older transformers, which copied the queries, keys and values before
attention and filled its cache without `cat`. So the model here spells out the profile's operators.
"""

import gzip
import json
from functools import partial
from itertools import accumulate

import pytest
import torch
from support.shared_data import shared_data
from support.torch_layers import empty
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpufake.machine.torch_allocator.allocator import CachedStorage, CachingAllocator
from gpufake.torch._state import enter, state

BATCH, LENGTH, WIDTH, HEAD, INNER, LAYERS, WORDS = 16, 559, 1024, 64, 2816, 24, 151936
MEASURED_RISE = 1_103_766_016
MIB = 1 << 20


def weights(*shape):
    return empty(*shape, dtype=torch.bfloat16)


def rms_norm(x, weight):
    x = x.float()
    variance = x.pow(2).mean(-1, keepdim=True)
    x = x * torch.rsqrt(variance + 1e-6)
    return weight * x.bfloat16()


def rotation(frequencies, positions):
    steps = positions[:, None, :].float()
    angles = (frequencies[None, :, None] @ steps).transpose(1, 2)
    both = torch.cat((angles, angles), -1)
    cos, sin = both.cos(), both.sin()
    cos = cos * 1.0
    sin = sin * 1.0
    return cos.bfloat16(), sin.bfloat16()


def rotate(x, cos, sin):
    return (
        x * cos[:, None] + torch.cat((-x[..., HEAD // 2 :], x[..., : HEAD // 2]), -1) * sin[:, None]
    )


def flash_attention(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    output = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return output.transpose(1, 2).contiguous()


class Layer:
    def __init__(self):
        self.qkv = [(weights(WIDTH, WIDTH), weights(WIDTH)) for _ in range(3)]
        self.out, self.down = weights(WIDTH, WIDTH), weights(WIDTH, INNER)
        self.gate, self.up = weights(INNER, WIDTH), weights(INNER, WIDTH)
        self.norms = weights(WIDTH), weights(WIDTH)

    def attend(self, x, turn, cache):
        q, k, v = (F.linear(x, *each).unflatten(2, (-1, HEAD)).transpose(1, 2) for each in self.qkv)
        q, k = rotate(q, *turn), rotate(k, *turn)
        cache += k, v
        return F.linear(flash_attention(q, k, v).flatten(2), self.out)

    def feed_forward(self, x):
        return F.linear(F.silu(F.linear(x, self.gate)) * F.linear(x, self.up), self.down)

    def __call__(self, x, turn, cache):
        x = x + self.attend(rms_norm(x, self.norms[0]), turn, cache)
        return x + self.feed_forward(rms_norm(x, self.norms[1]))


class Qwen:
    def __init__(self):
        self.table, self.norm = weights(WORDS, WIDTH), weights(WIDTH)
        self.layers, self.frequencies = [Layer() for _ in range(LAYERS)], empty(HEAD // 2)

    def __call__(self, tokens, mask):
        x = embedded = F.embedding(tokens, self.table)
        positions = torch.arange(LENGTH, device="cuda")[None]
        bool((mask == 1).all())
        turn, cache = rotation(self.frequencies, positions), []
        for layer in self.layers:
            x = layer(x, turn, cache)
        return rms_norm(x, self.norm), cache, embedded


@pytest.fixture
def measured():
    """The size of each block taken, and the negative of each one freed."""
    with gzip.open(shared_data("h100_qwen_forward.jsonl.gz"), "rt") as lines:
        return [event["memory"] for event in map(json.loads, lines) if "memory" in event]


@pytest.fixture
def modelled(monkeypatch):
    """The same for the sizes asked for, and the rise of allocated memory."""
    model, events = Qwen(), []
    inputs = empty(BATCH, LENGTH, dtype=torch.int64), empty(BATCH, LENGTH, dtype=torch.int64)
    allocate, free = CachingAllocator.allocate, CachedStorage.__del__

    def noting_allocation(allocator, nbytes, *rest):
        events.extend([nbytes] * bool(nbytes))
        return allocate(allocator, nbytes, *rest)

    def noting_release(storage):
        events.extend([-storage.nbytes] * (storage.allocator is allocator))
        free(storage)

    allocator = state().allocators[0]
    # The PyTorch of the profile preferred flash attention to cuDNN's.
    with torch.no_grad(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        model(*inputs)
        before = state().allocators[0].stats()["allocated_bytes"]["all"]["current"]
        allocator.reset_peak_stats()
        monkeypatch.setattr(enter(0), "allocator", partial(noting_allocation, allocator))
        monkeypatch.setattr(CachedStorage, "__del__", noting_release)
        model(*inputs)
    return events, state().allocators[0].stats()["allocated_bytes"]["all"]["peak"] - before


def test_memory_follows_the_profile(measured, modelled):
    events, rise = modelled
    assert max(accumulate(measured)) == MEASURED_RISE
    assert rise == pytest.approx(MEASURED_RISE, rel=0.005)

    # That PyTorch took cuBLASLt's 1 MiB workspace at each call, where today's keeps one. It also
    # kept flash attention's random state on the host, where today's takes 16 and 8 bytes.
    theirs = [size for size in measured if size > 0 and size != MIB]
    ours = [-(-size // 512) * 512 for size in events if size > 0 and size not in (8, 16)]
    assert len(ours) == len(theirs)
    for asked, block in zip(ours, theirs, strict=True):
        # A large block is not split for a remainder of 1 MiB or less.
        assert asked <= block <= asked + (MIB if asked > MIB else 0)
    assert (
        max(accumulate(size // abs(size) * -(-abs(size) // 512) * 512 for size in events))
        == MEASURED_RISE
    )
