"""How long each call keeps the host busy."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Final

from gpufake.analysis.cost import family_of
from gpufake.analysis.cost.copies import PAGEABLE
from gpufake.analysis.cost.parameters import ParameterGroup, traced_constant
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Engine, Plan

#: The launches that may be unfinished on one device. The next blocks the host.
QUEUE_DEPTH: Final = 1024
FITTED_PATH: Final = Path(__file__).with_name("host.json")
#: A profile's `measured` may have this factor on all of the host's times.
SLOWDOWN: Final = "host.slowdown"

_LAUNCH: Final = traced_constant("host.launch_seconds")

HOST: Final = ParameterGroup(
    "host",
    {
        # Medians of profiled PyTorch passes. CuPy has no trace, and is taken to be as fast.
        "launch_seconds": _LAUNCH,
        "torch_launch_seconds": _LAUNCH,
        "library_launch_seconds": traced_constant("host.library_launch_seconds"),
        "allocation_seconds": traced_constant("host.allocation_seconds"),
        # No measurement shows these, so they are assumptions.
        "event_seconds": 2e-6,
        "graph_launch_seconds": _LAUNCH,
        "compiled_call_seconds": 60e-6,
        "listed_tensor_seconds": 0.5e-6,
        **json.loads(FITTED_PATH.read_text(encoding="utf-8"))["constants"],
    },
)


class HostTimes:
    def __init__(self, profile: GpuProfile) -> None:
        slowdown = profile.measured.get(SLOWDOWN, 1.0)
        self._values = {name: each * slowdown for name, each in HOST.of(profile).values.items()}
        self.basis = "published timings on other hosts"
        if any(name.startswith("host.") for name in profile.measured):
            self.basis = f"the profile where it has them, else {self.basis}"
        self.allocation = self._values["allocation_seconds"]
        self.event = self._values["event_seconds"]
        self.graph_launch = self._values["graph_launch_seconds"]
        self.staging_bandwidth = PAGEABLE.of(profile).values["bandwidth"]
        #: By phase, for a launch in another scope than the last: a module has been called, or
        #: autograd has come to its nodes.
        self.new_scope = self._values["module_seconds"], self._values["autograd_seconds"], 0.0

    def launch(self, plan: Plan) -> tuple[float, float]:
        """Without its allocations. The second is what the views and Python of a module add."""
        family, values = family_of(plan), self._values
        if family.startswith("triton"):
            return values["triton_launch_seconds"], 0.0
        # A library such as cuBLAS first has to choose a kernel, and cuDNN to describe its tensors.
        is_library = plan.engine is Engine.MATMUL
        if "::" not in plan.name:
            return values["library_launch_seconds" if is_library else "launch_seconds"], 0.0
        if family == "convolution" or "batch_norm" in plan.name:
            return values["torch_cudnn_launch_seconds"], 0.0
        if family == "collective":
            return values["launch_seconds"], 0.0
        if is_library:
            return values["torch_library_launch_seconds"], 0.0
        listed = len(plan.given) * (family == "tensor lists") * values["listed_tensor_seconds"]
        return values["torch_launch_seconds"] + listed, values["views_seconds"]

    def compiled_call(self, inputs: int) -> float:
        """Dynamo's guards, and the wrappers' checks of each input."""
        return (
            self._values["compiled_call_seconds"] + inputs * self._values["listed_tensor_seconds"]
        )
