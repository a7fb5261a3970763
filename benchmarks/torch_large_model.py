"""A 7B Llama, built on the host, cast to bfloat16, moved to the GPU and trained for a step.

    python benchmarks/torch_large_model.py

It runs under `gpufake run` in a process of its own, after a short run that builds the shim. The
time is CPU time, imports included. Exits with status 1 if a target is missed.
"""

from __future__ import annotations

import resource
import subprocess
import sys
import time

MAX_SECONDS = 20
MAX_BYTES = 2e9


def train() -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(LlamaConfig()).to(torch.bfloat16).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(32_000, (1, 2048), device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    print(f"{sum(each.numel() for each in model.parameters()):,} parameters")


def main() -> int:
    command = [sys.executable, "-m", "gpufake", "run"]
    subprocess.run(
        [sys.executable, "-c", "import gpufake; gpufake.install(); import torch"], check=True
    )
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([*command, __file__, "train"], check=True)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    nbytes = after.ru_maxrss * 1024
    print(f"{seconds:.1f} s of CPU (target {MAX_SECONDS}), {wall:.1f} s on the clock")
    print(f"{nbytes / 1e9:.2f} GB of RAM at most (target {MAX_BYTES / 1e9:.0f})")
    return int(seconds >= MAX_SECONDS or nbytes >= MAX_BYTES)


if __name__ == "__main__":
    sys.exit(train() if sys.argv[1:] == ["train"] else main())
