"""A model's constants for one GPU: the profile's own, those fitted to its model, or pooled ones."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Mapping
from math import log
from pathlib import Path
from typing import Any, Final, NamedTuple

from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile, builtin_profiles

FITTED_PATH: Final = Path(__file__).with_name("fitted.json")
TRACED_PATH: Final = Path(__file__).with_name("traced.json")
VISION_PATH: Final = Path(__file__).with_name("vision.json")
_MAX_PROFILES: Final = 64
_POOLED_GPUS: Final = 3
#: From this capability on, a multiprocessor has twice the float32 units, and cannot keep them all
#: busy. Older GPUs' shares of the peak would flatter it.
_DOUBLED_UNITS: Final = (8, 6)
_LIKE_BANDWIDTH: Final = log(4)
_SLOW_TENSOR_RATIO: Final = 2.5

#: Every group, by name.
GROUPS: Final[dict[str, ParameterGroup]] = {}


class Parameters(NamedTuple):
    values: Mapping[str, float]
    basis: Basis


class ParameterGroup:
    """The constants of one model. Rates are shares of the data sheet's, so that they carry over.

    `fitted` is keyed by built-in GPU, and also serves other GPUs with the same chip. `pooled`
    serves the rest. A profile overrides the constant NAME with the entry "GROUP.NAME" of its
    `measured`. Every constant is positive.
    """

    def __init__(
        self,
        name: str,
        pooled: Mapping[str, float],
        fitted: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        self.name, self.pooled, self.fitted = name, pooled, fitted or {}
        # By identity, as hashing a profile costs more than a prediction. The entry keeps it alive.
        self._chosen: dict[int, tuple[GpuProfile, Parameters]] = {}
        GROUPS[name] = self

    def of(self, profile: GpuProfile) -> Parameters:
        entry = self._chosen.get(id(profile))
        if entry is None:
            if len(self._chosen) >= _MAX_PROFILES:
                self._chosen.clear()
            entry = self._chosen[id(profile)] = (profile, self._choose(profile))
        return entry[1]

    def _choose(self, profile: GpuProfile) -> Parameters:
        values, basis = self.carried_over(self.fitted, profile), Basis.SCALED
        if any(_model(builtin_profiles()[key]) == _model(profile) for key in self.fitted):
            basis = Basis.MEASURED
        measured = profile.measured
        own = {name: measured[key] for name in values if (key := f"{self.name}.{name}") in measured}
        return Parameters(values | own, Basis.BENCHED if own else basis)

    def carried_over(self, keys: Collection[str], profile: GpuProfile) -> dict[str, float]:
        """The constants that the fits to these GPUs give for a profile."""
        gpus = _by_likeness(keys, profile)
        same_chip = next((gpu for gpu in gpus if _chip(gpu) == _chip(profile)), None)
        if same_chip is not None:
            return {**self.pooled, **self.fitted[same_chip.key]}
        return self._pooled_from(gpus, profile)

    def _pooled_from(self, gpus: list[GpuProfile], profile: GpuProfile) -> dict[str, float]:
        return dict(self.pooled)


class FittedGroup(ParameterGroup):
    """A group whose constants benchmarks/times/fit.py wrote, for GPUs of several classes."""

    def __init__(self, name: str) -> None:
        traced = {
            key.removeprefix(f"{name}."): value
            for key, value in _traced_constants().items()
            if key.startswith(f"{name}.")
        }
        fitted = {gpu: values | traced for gpu, values in _fitted_groups()[name].items()}
        super().__init__(name, _medians(fitted.values()), fitted)

    def _pooled_from(self, gpus: list[GpuProfile], profile: GpuProfile) -> dict[str, float]:
        return _medians([self.fitted[gpu.key] for gpu in gpus[:_POOLED_GPUS]])


class ArithmeticGroup(FittedGroup):
    """A fitted group whose constants depend on the design of the float32 units."""

    def _pooled_from(self, gpus: list[GpuProfile], profile: GpuProfile) -> dict[str, float]:
        alike = [
            gpu
            for gpu in gpus
            if min(gpu.compute_capability, profile.compute_capability) >= _DOUBLED_UNITS
            and abs(log(gpu.memory_bandwidth / profile.memory_bandwidth)) < _LIKE_BANDWIDTH
        ]
        return super()._pooled_from(alike or gpus, profile)


class TensorGroup(FittedGroup):
    """Tensor cores' constants. Two kinds of card differ from the timed H100 and H200."""

    def _pooled_from(self, gpus: list[GpuProfile], profile: GpuProfile) -> dict[str, float]:
        fitted = vision_constants()["pooled"]["graphics_tensor"]
        return super()._pooled_from(gpus, profile) | graphics_constants(fitted, profile)


def graphics_constants(fitted: Mapping[str, float], profile: GpuProfile) -> dict[str, float]:
    """Slow tensor cores are easy to feed, and a tile's fixed time is worth little depth on them.

    They also draw little power, so the card runs above its data sheet's boost clock. A Max-Q card
    is the opposite: its power limit sets its rate. Only its name says so.
    """
    if has_slow_tensor_cores(profile):
        efficiency = fitted["boosted"]
    elif "max-q" in profile.name.lower():
        efficiency = fitted["power_limited"]
    else:
        return {}
    # Those are the rates of long runs, so nothing is left to throttle.
    return {"efficiency": efficiency, "prologue": fitted["prologue"], "throttle": 1e-3}


def has_slow_tensor_cores(profile: GpuProfile) -> bool:
    """Whether they accumulate in float32 at half rate, as GeForce cards' do.

    That leaves them twice the float32 peak, where others have four times or more.
    """
    ratio = profile.peak_flops("float16", matmul=True) / profile.flops["float32"]
    return profile.compute_capability >= _DOUBLED_UNITS and 1 < ratio < _SLOW_TENSOR_RATIO


def vision_group(name: str) -> ParameterGroup:
    """One whose constants benchmarks/times/fit_convolutions.py or fit_timm.py wrote."""
    constants = vision_constants()
    return ParameterGroup(name, constants["pooled"][name], constants["fitted"].get(name))


@functools.cache
def vision_constants() -> Any:
    return json.loads(VISION_PATH.read_text(encoding="utf-8"))


def traced_constant(key: str) -> float:
    """One that benchmarks/times/fit_trace.py wrote. Few shapes set it, so it counts as pooled."""
    return float(_traced_constants()[key])


@functools.cache
def _traced_constants() -> Any:
    return json.loads(TRACED_PATH.read_text(encoding="utf-8"))["constants"]


@functools.cache
def _fitted_groups() -> Any:
    return json.loads(FITTED_PATH.read_text(encoding="utf-8"))["groups"]


def _medians(fitted: Collection[Mapping[str, float]]) -> dict[str, float]:
    ordered = {name: sorted(each[name] for each in fitted) for name in next(iter(fitted))}
    middle = len(fitted) // 2
    return {name: (values[middle] + values[~middle]) / 2 for name, values in ordered.items()}


def _by_likeness(keys: Collection[str], profile: GpuProfile) -> list[GpuProfile]:
    """Memory bandwidth tells a GPU's class: its kind of memory, and roughly its power limit."""

    def distance(gpu: GpuProfile) -> tuple[float, bool]:
        return abs(log(gpu.memory_bandwidth / profile.memory_bandwidth)), gpu.name != profile.name

    return sorted((builtin_profiles()[key] for key in keys), key=distance)


def _chip(profile: GpuProfile) -> tuple[object, ...]:
    return profile.compute_capability, profile.multiprocessors


def _model(profile: GpuProfile) -> tuple[object, ...]:
    """What sets a GPU's speed. The name stands for its power limit."""
    return (
        profile.name,
        profile.compute_capability,
        profile.multiprocessors,
        profile.memory_bandwidth,
        profile.flops,
    )
