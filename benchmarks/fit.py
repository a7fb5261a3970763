"""What `gpufake fit` costs on the batch size of an 8B Llama's LoRA fine-tune, against one run.

    python benchmarks/fit.py [SCRIPT ARG ...]

It needs transformers and peft. In the arguments of another script, `{batch}` stands for the batch
size. Exits with status 1 if the target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET = 2.5
PROGRAM = """
import sys
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

sizes = dict(vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_key_value_heads=8)
config = LlamaConfig(**sizes, use_cache=False)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
tokens = torch.randint(128256, (4096,))
arguments = TrainingArguments(
    "out", per_device_train_batch_size=int(sys.argv[1]), bf16=True, gradient_checkpointing=True,
    max_steps=50, save_strategy="no", report_to=[], disable_tqdm=True,
)
Trainer(model, arguments, train_dataset=[dict(input_ids=tokens, labels=tokens)] * 10_000).train()
"""


def cpu_seconds(*arguments: str) -> float:
    """Of the command and all its processes."""
    before = os.times()
    done = subprocess.run([sys.executable, "-m", "gpufake", *arguments], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return sum(os.times()[2:4]) - sum(before[2:4])


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        script, report = Path(folder, "train.py"), Path(folder, "fit.json")
        script.write_text(PROGRAM)
        program = sys.argv[1:] or [str(script), "{batch}"]
        search = cpu_seconds("fit", "--vary=batch=1..4096", f"--report={report}", "--", *program)
        (result,) = json.loads(report.read_text())["results"]
        largest = str(result["largest"])
        one = cpu_seconds("run", *(word.replace("{batch}", largest) for word in program))
    runs = ", ".join(f"{run['value']} {run['outcome']}" for run in result["runs"])
    print(f"one run at batch {largest}: {one:.1f} s of CPU")
    print(f"fit: {search:.1f} s of CPU ({runs})")
    print(f"{search / one:.2f}x the CPU time (target {TARGET}x)")
    return 0 if search <= TARGET * one else 1


if __name__ == "__main__":
    sys.exit(main())
