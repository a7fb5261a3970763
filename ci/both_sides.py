"""Runs one PyTorch script under gpufake and on the GPU. Its last line of output is JSON."""

from __future__ import annotations

import json
import subprocess
import sys
from typing import Any

_NAME_THE_GPU = "import torch; print(torch.cuda.get_device_name())"


def measured_on_both_sides(script: list[str], is_rehearsal: bool) -> dict[str, Any]:
    """By side: "gpufake" and, unless it is a rehearsal, "gpu"."""
    # In another process, so that this one holds no context on the GPU while that is measured.
    asking = [sys.executable, "-c", _NAME_THE_GPU]
    gpu = "h100" if is_rehearsal else subprocess.check_output(asking, text=True).strip()
    commands = {"gpufake": ["-m", "gpufake", "run", "--quiet", "--gpu", gpu, *script]}
    commands |= {} if is_rehearsal else {"gpu": script}
    running = {
        name: subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE)
        for name, words in commands.items()
    }
    return {
        name: json.loads(process.communicate()[0].splitlines()[-1])
        for name, process in running.items()
    }
