"""Fits the constants of collectives and attention, and writes designs.json.

    python -m benchmarks.times.fit_designs DATA_FOLDER MEASURED_FOLDER

It never sees the held-out rows. It needs SciPy, PyTorch 2.14 and transformers.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.times.attention_steps import HELD_OUT_TOKENS, Step, read_steps
from benchmarks.times.designs import ATTENTIONS, COLLECTIVES, fit, rounded
from gpufake.analysis.cost.attention import BACKENDS, Problem, attention_cost
from gpufake.analysis.cost.designs import DESIGNS_PATH
from gpufake.machine.profiles import load_profile

CREDIT = (
    "Written by benchmarks/times/fit_designs.py. Fitted to timings from ai-dynamo/aiconfigurator "
    "(Apache-2.0), and attention_backends to training steps from NVIDIA/cudnn-frontend (MIT)."
)
SPEEDS = ("hopper", "blackwell", "efficient")


def attention_seconds(step: Step, speeds: Mapping[str, float]) -> float:
    measured = {f"{BACKENDS.name}.{name}": value for name, value in speeds.items()}
    profile = replace(load_profile(step.gpu), measured=measured)
    return sum(
        count * attention_cost(Problem(family, "bfloat16", traffic, sizes), profile).seconds
        for (family, sizes, traffic), count in step.kernels.items()
    )


def fit_speeds(steps: Sequence[Step]) -> dict[str, float]:
    """Each GPU's other work gets a scale, later dropped, so that its error stays out of these."""
    gpus = sorted({step.gpu for step in steps})

    def predicted(step: Step, logs: np.ndarray) -> float:
        values = np.exp(logs).tolist()
        other = step.other_seconds * values[len(SPEEDS) + gpus.index(step.gpu)]
        return float(other + attention_seconds(step, dict(zip(SPEEDS, values, strict=False))))

    fitted = [step for step in steps if step.tokens != HELD_OUT_TOKENS]
    best = least_squares(
        lambda logs: [np.log(predicted(step, logs) / step.seconds) for step in fitted],
        np.zeros(len(SPEEDS) + len(gpus)),
    ).x
    speeds = {name: rounded(np.exp(each)) for name, each in zip(SPEEDS, best, strict=False)}
    for step in steps:
        kernels = step.other_seconds + attention_seconds(step, speeds)
        print(
            f"{step.gpu} {step.backend} {step.tokens}: kernels {kernels / step.seconds - 1:+.1%}, "
            f"with other work scaled {predicted(step, best) / step.seconds - 1:+.1%}"
            + " (held out)"
            * (step not in fitted)
        )
    return speeds


def write(data: Path, steps: Sequence[Step]) -> None:
    groups = {}
    for family in (COLLECTIVES, ATTENTIONS):
        groups[family.group.name] = constants = fit(family, family.read(data))
        family.group.take(constants)
    groups[BACKENDS.name] = {"shared": fit_speeds(steps)}
    DESIGNS_PATH.write_text(json.dumps({"credit": CREDIT, "groups": groups}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the folder that holds attention_times.csv.gz")
    parser.add_argument("measured", type=Path, help="the folder that holds measured.csv")
    arguments = parser.parse_args()
    write(arguments.data, read_steps(arguments.measured))


if __name__ == "__main__":
    main()
