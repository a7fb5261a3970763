"""Compares compiled programs' peaks and counts of generated kernels with a real GPU's.

    python ci/compiled_check.py [--rehearse] REPORT.json

Each side runs this file's programs in a process of its own, and measures a warm step. A rehearsal
has no GPU, so it only runs gpufake's side.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from both_sides import measured_on_both_sides

PEAK_TOLERANCE = 0.03


def programs() -> Iterator[tuple[str, Callable[[], object]]]:
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    x = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16)
    chain = torch.compile(lambda x: (x.float() * 3).clamp(-9, 9).softmax(-1).half())
    yield "chain", lambda: chain(x)
    if "--few" in sys.argv:
        return

    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, device="cuda")
    tokens, compiled = torch.randn(16, 1024, 512, device="cuda"), torch.compile(layer)

    def train() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            compiled(tokens).sum().backward()

    yield "training", train

    q = torch.randn(2, 16, 4096, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 4096, 4096)
    attend = torch.compile(flex_attention)
    yield "flex_attention", lambda: attend(q, q, q, block_mask=mask).sum().backward()


def measure() -> None:
    import torch

    figures = {}
    for name, step in programs():
        step(), step()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            step()
            torch.cuda.synchronize()
        kernels = [each.name for each in profile.events() if each.device_type.name == "CUDA"]
        figures[name] = {
            "peak_bytes": torch.cuda.max_memory_allocated() - before,
            "generated_kernels": sum(each.startswith("triton_") for each in kernels),
            "all_kernels": len(kernels),
        }
    print(json.dumps(figures))


def main() -> int:
    is_rehearsal = "--rehearse" in sys.argv
    side = [__file__, "--measure", *["--few"] * is_rehearsal]
    sides = measured_on_both_sides(side, is_rehearsal)
    Path(sys.argv[-1]).write_text(json.dumps(sides))
    differences = 0
    for name, ours in sides["gpufake"].items():
        real = sides.get("gpu", {}).get(name)
        print(f"{name}: gpufake {ours}" + (f", the GPU {real}" if real else ""))
        differences += not ours["generated_kernels"]
        if real is not None:
            differences += ours["generated_kernels"] != real["generated_kernels"]
            differences += abs(ours["peak_bytes"] / real["peak_bytes"] - 1) > PEAK_TOLERANCE
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(measure() if "--measure" in sys.argv else main())
