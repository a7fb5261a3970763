"""Time for a warm training step, against PyTorch's FakeTensorMode in the same run.

    python benchmarks/torch_step.py

The model is a Llama of 12 layers, trained with foreach AdamW. gpufake runs it on `cuda`, with its
allocator, log and analyses on, and the time includes draining the log. FakeTensorMode runs it on
fake CPU tensors. Exits with status 1 if the target is missed.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

import gpufake
from gpufake.torch import _import_hook

_import_hook.install_import_hook()

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402
from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.nn import functional  # noqa: E402

LAYERS, WIDTH, HEADS, HIDDEN, VOCABULARY = 12, 1024, 16, 2816, 32_000
BATCH, LENGTH = 4, 512
ROUNDS = 7
TARGET = 15


class RMSNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RMSNorm(), RMSNorm()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k, v = (
            project(normed).view(BATCH, LENGTH, HEADS, -1).transpose(1, 2)
            for project in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            rotate(q, cos, sin), rotate(k, cos, sin), v, is_causal=True
        )
        x = x + self.o(mixed.transpose(1, 2).reshape(BATCH, LENGTH, WIDTH))
        normed = self.mlp_norm(x)
        update: Tensor = self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return x + update


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = RMSNorm()
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        size, device = WIDTH // HEADS, tokens.device
        frequencies = 10_000 ** -(torch.arange(0, size, 2, device=device) / size)
        angles = torch.arange(LENGTH, device=device)[:, None] * frequencies
        angles = torch.cat((angles, angles), dim=-1)
        x, cos, sin = self.embedding(tokens), angles.cos(), angles.sin()
        for block in self.blocks:
            x = block(x, cos, sin)
        logits: Tensor = self.head(self.norm(x))
        return logits


def training_step(device: str) -> Callable[[], None]:
    with torch.device(device):
        model = Llama()
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def step() -> None:
        loss = functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds(*actions: Callable[[], object]) -> float:
    start = time.process_time()
    for action in actions:
        action()
    return time.process_time() - start


def main() -> int:
    mode = FakeTensorMode()
    with gpufake.Machine("h100") as machine:
        ours = training_step("cuda")
        with mode:
            theirs = training_step("cpu")
        # Rounds alternate, so that both meet the same machine. The first makes AdamW's state.
        timings = []
        for _ in range(1 + ROUNDS):
            fake = seconds(ours, machine._runtime.log.flush)
            with mode:
                timings.append((fake, seconds(theirs)))
    fake, peer = map(min, zip(*timings[1:], strict=True))
    print(f"{'gpufake ms':>11} {'FakeTensorMode ms':>18} {'ratio':>7}")
    print(f"{fake * 1e3:11.1f} {peer * 1e3:18.1f} {peer / fake:6.1f}x (target {TARGET}x)")
    return 0 if peer / fake >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
