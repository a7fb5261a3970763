"""Constants of libraries whose kernels come in a few designs, each for one class of GPU."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Final

from gpufake.analysis.cost.parameters import ParameterGroup
from gpufake.machine.profiles import GpuProfile, builtin_profiles

DESIGNS_PATH: Final = Path(__file__).with_name("designs.json")


class DesignGroup(ParameterGroup):
    """A group that benchmarks/times/fit_designs.py wrote.

    A GPU with no timings takes constants that were fitted to all timed GPUs at once, a few of them
    for each design. `assumed` holds the constants that were not fitted, and those that do not carry
    over to other chips.
    """

    def __init__(
        self, name: str, design_of: Callable[[GpuProfile], str], assumed: Mapping[str, float]
    ) -> None:
        self.design_of, self.assumed = design_of, assumed
        self.take(designed_constants(name))
        super().__init__(name, self.pooled, self.fitted)

    def take(self, constants: Mapping[str, Any]) -> None:
        """Use these in place of the file's, as a fit does."""
        self.pooled = {**self.assumed, **constants["shared"]}
        self.designs: Mapping[str, Mapping[str, float]] = constants["designs"]
        self.fitted, self._chosen = constants["gpus"], {}

    def carried_over(self, keys: Collection[str], profile: GpuProfile) -> dict[str, float]:
        design = self.design_of(profile)
        alike = [key for key in keys if self.design_of(builtin_profiles()[key]) == design]
        return super().carried_over(alike, profile)

    def _pooled_from(self, gpus: list[GpuProfile], profile: GpuProfile) -> dict[str, float]:
        return {**self.pooled, **self.designs[self.design_of(profile)]}


@functools.cache
def designed_constants(name: str) -> Any:
    return json.loads(DESIGNS_PATH.read_text(encoding="utf-8"))["groups"][name]
