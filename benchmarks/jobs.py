"""What 8 ranks of an 8B Llama's FSDP step cost, against one rank.

    python benchmarks/jobs.py

RAM is the peak of the processes' proportional set sizes, added up, so a shared page counts once.
Exits with status 1 if a target is missed. Arguments replace the job, as in
`--world-size 1024 -m torchtitan.train ...`.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

CPU_TARGET, RAM_TARGET = 6, 4
PROGRAM = """
import os
import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
sizes = dict(vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_key_value_heads=8)
with torch.device("meta"):
    model = LlamaForCausalLM(LlamaConfig(**sizes, use_cache=False))
for module in (*model.model.layers, model):
    fully_shard(module, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(128256, (1, 4096), device="cuda")
model(tokens, labels=tokens).loss.backward()
optimizer.step()
dist.destroy_process_group()
"""


def cost(*arguments: str) -> tuple[float, float, float]:
    """Seconds of CPU, gigabytes of RAM, and seconds on the clock."""
    start, before, peak = time.monotonic(), os.times(), 0
    process = psutil.Popen([sys.executable, "-m", "gpufake", "run", "--quiet", *arguments])
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.3)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return sum(os.times()[2:4]) - sum(before[2:4]), peak / 1e9, time.monotonic() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(PROGRAM)
        job = sys.argv[1:] or ["--world-size", "8", str(script)]
        one, whole = cost("--ranks", "0", *job), cost(*job)
    for name, (cpu, ram, wall) in {"rank 0": one, "the job": whole}.items():
        print(f"{name}: {cpu:.1f} s of CPU, {ram:.2f} GB, {wall:.1f} s")
    cpu, ram = whole[0] / one[0], whole[1] / one[1]
    print(
        f"{cpu:.1f}x the CPU time (target {CPU_TARGET}x), {ram:.1f}x the RAM (target {RAM_TARGET}x)"
    )
    return 0 if cpu <= CPU_TARGET and ram <= RAM_TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
