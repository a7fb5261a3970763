"""What a user chooses about a machine. Checking it needs no NumPy, so a bad choice fails fast."""

from __future__ import annotations

import json
from dataclasses import dataclass

from gpufake.machine.profiles import GpuProfile

VALUE_MODES = ("placeholder", "real", "symbolic")
MAX_GPUS = 64
#: Set under `--no-weights`, so that child processes and ranks have it too.
NO_WEIGHTS_VARIABLE = "GPUFAKE_NO_WEIGHTS"


@dataclass(frozen=True)
class Settings:
    gpu: GpuProfile
    gpus: int
    values: str

    def __post_init__(self) -> None:
        if type(self.gpus) is not int or not 1 <= self.gpus <= MAX_GPUS:
            raise ValueError(f"gpus must be a whole number from 1 to {MAX_GPUS}, not {self.gpus!r}")
        if self.values not in VALUE_MODES:
            raise ValueError(f"values must be one of {', '.join(VALUE_MODES)}, not {self.values!r}")

    def to_json(self) -> str:
        gpu = {**vars(self.gpu), "flops": dict(self.gpu.flops), "measured": dict(self.gpu.measured)}
        return json.dumps({**vars(self), "gpu": gpu})

    @classmethod
    def from_json(cls, text: str) -> Settings:
        """Read back what `to_json` wrote."""
        members = json.loads(text)
        gpu = members.pop("gpu")
        gpu["compute_capability"] = tuple(gpu["compute_capability"])
        return cls(GpuProfile(**gpu), **members)
