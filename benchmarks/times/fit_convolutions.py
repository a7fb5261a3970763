"""Fits the model of convolutions on ordinary cores, and prints its errors on held-out shapes.

    python -m benchmarks.times.fit_convolutions DATA_FOLDER [--leave-out]

It writes its part of vision.json. It needs SciPy.
"""

from __future__ import annotations

import argparse
import csv
import dataclasses
import gzip
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.times.errors import left_out
from benchmarks.times.fit import Free
from benchmarks.times.vision_fits import HEADING, fit, show, write
from gpufake.analysis.cost import predict
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.meta.dtypes import FLOAT32
from gpufake.rules.plan import Engine, Plan, Work

FILE_NAME = "convolution_times.csv.gz"
GROUP = "convolution_plain"
SPEED = f"{GROUP}.speed"
TIMINGS_FOR_EACH_GPU = 400
CONSTANTS = {
    f"{GROUP}.drain": Free(1, 4),
    f"{GROUP}.half_tile": Free(0.85, 1),
    f"{GROUP}.fused": Free(0.7, 1),
    f"{GROUP}.staged": Free(0.85, 1),
    f"{GROUP}.transforms": Free(0.7, 1),
    f"{GROUP}.prologue": Free(20, 200),
    # The host's time between the events, at most the shortest timing. It is fitted, then dropped.
    "overhead": Free(45e-6, 59e-6),
}


class Timing(NamedTuple):
    plan: Plan
    seconds: float
    is_held_out: bool


def read_timings(folder: Path) -> dict[str, list[Timing]]:
    """By GPU. A hash of the sizes holds out a quarter, the same ones for every GPU."""
    timings: dict[str, list[Timing]] = {}
    with gzip.open(folder / FILE_NAME, "rt", newline="") as file:
        for row in csv.DictReader(file):
            sizes = [int(row[name]) for name in ("batch", "inputs", "outputs", "size")]
            is_held_out = zlib.crc32(str(sizes).encode()) % 4 == 0
            timing = Timing(plan_of(*sizes), float(row["ms"]) / 1e3, is_held_out)
            timings.setdefault(row["gpu"], []).append(timing)
    return {load_profile(name).key: part for name, part in timings.items()}


def plan_of(batch: int, inputs: int, outputs: int, side: int) -> Plan:
    """Every timing is of a padded 3 x 3 window with unit steps. It is taken to have no bias."""
    positions, weights = batch * side**2, 9 * inputs * outputs
    sizes = (1, batch, positions, positions, inputs, outputs, 9, 3, 1, 0, 1, 0, 0)
    return Plan(
        "aten::convolution",
        (),
        flops=2 * positions * weights,
        traffic=4 * (positions * (inputs + outputs) + weights),
        dtype=FLOAT32,
        engine=Engine.MATMUL,
        work=Work("convolution", sizes),
    )


def ratios(
    timings: Sequence[Timing], profile: GpuProfile, values: Mapping[str, float]
) -> np.ndarray:
    trial = dataclasses.replace(profile, measured={**profile.measured, SPEED: 1.0, **values})
    overhead = values.get("overhead", 0.0)
    return np.array([(predict(t.plan, trial).seconds + overhead) / t.seconds for t in timings])


def fit_pooled(parts: Mapping[str, Sequence[Timing]]) -> dict[str, float]:
    def of_all(values: dict[str, float]) -> np.ndarray:
        return np.concatenate([ratios(parts[gpu], load_profile(gpu), values) for gpu in parts])

    return fit(CONSTANTS, of_all)


def fit_own(timings: Sequence[Timing], gpu: str, pooled: dict[str, float]) -> dict[str, float]:
    return fit({SPEED: Free(1, 2)}, lambda own: ratios(timings, load_profile(gpu), pooled | own))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help=f"the folder that holds {FILE_NAME}")
    parser.add_argument("--leave-out", action="store_true", help="also fit without each GPU")
    arguments = parser.parse_args()
    seen, unseen = {}, {}
    for gpu, timings in read_timings(arguments.data).items():
        rest = [each for each in timings if not each.is_held_out]
        seen[gpu] = rest[:: len(rest) // TIMINGS_FOR_EACH_GPU]
        unseen[gpu] = [each for each in timings if each.is_held_out]
    pooled = fit_pooled(seen)
    print(f"The host's time, which the errors leave out: {pooled['overhead'] * 1e6:.0f} µs")
    own = {gpu: fit_own(seen[gpu], gpu, pooled) for gpu in seen}
    host = {"overhead": pooled.pop("overhead")}
    fitted = {gpu: {key.partition(".")[2]: own[gpu][key] for key in own[gpu]} for gpu in own}
    write(pooled | {SPEED: 1.0}, {GROUP: fitted})

    print(HEADING)
    results: dict[str, list[np.ndarray]] = {}
    for gpu, timings in unseen.items():
        profile = load_profile(gpu)
        trials = {"fitted": (profile, pooled | own[gpu])}
        trials["with the host's time"] = (profile, pooled | own[gpu] | host)
        if arguments.leave_out:
            others = fit_pooled({key: part for key, part in seen.items() if key != gpu})
            del others["overhead"]
            trials["left out"] = (profile, others)
            trials["its products left out too"] = (left_out(profile), others)
        for title, trial in trials.items():
            results.setdefault(title, []).append(ratios(timings, *trial))
            show(f"`{gpu}`, {title}", results[title][-1])
    for title, parts in results.items():
        show(f"All, {title}", np.concatenate(parts))


if __name__ == "__main__":
    main()
