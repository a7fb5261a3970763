"""What `gpufake advise` costs, against one run, for LoRA on an 8B Llama under the Trainer.

    python benchmarks/advise.py

It needs transformers and peft. Compiling is left out. Exits with status 1 if the target is missed.
Arguments replace the program, as in `--max-steps 3 train.py`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

TARGET = 8
PROGRAM = """
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

sizes = dict(vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_key_value_heads=8)
model = AutoModelForCausalLM.from_config(LlamaConfig(**sizes, use_cache=False), dtype="bfloat16")
model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
tokens = torch.randint(128256, (4096,))
settings = TrainingArguments(
    "out", per_device_train_batch_size=1, bf16=True, gradient_checkpointing=True, max_steps=3
)
Trainer(model, settings, train_dataset=[dict(input_ids=tokens, labels=tokens)] * 8).train()
"""


def cpu_seconds(*arguments: str) -> float:
    """Of the command and all its descendants, even those that their parents do not wait for."""
    process = psutil.Popen([sys.executable, "-m", "gpufake", *arguments])
    before, own = sum(os.times()[2:4]), {}
    while process.poll() is None:
        try:
            for each in (process, *process.children(recursive=True)):
                own[each] = sum(each.cpu_times()[:2])
            process.wait(0.05)
        except psutil.Error:
            continue
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return max(sum(own.values()), sum(os.times()[2:4]) - before)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(PROGRAM)
        program = sys.argv[1:] or [str(script)]
        run = cpu_seconds("run", "--quiet", *program)
        advise = cpu_seconds("advise", "--skip=compile", *program)
    print(f"run {run:.1f} s, advise {advise:.1f} s of CPU: {advise / run:.1f} times, of {TARGET}")
    return advise / run > TARGET


if __name__ == "__main__":
    sys.exit(main())
