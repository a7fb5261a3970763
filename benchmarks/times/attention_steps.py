"""Whole training steps with one attention back end: the only timings of a backward pass."""

from __future__ import annotations

import csv
import gc
import runpy
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from gpufake import Machine, install
from gpufake.analysis.cost import predict
from gpufake.analysis.cost.families import family_of
from gpufake.analysis.cost.prediction import sizes_of, traffic_of
from gpufake.bench.predicting import LaunchTap
from gpufake.machine.profiles import load_profile

PROGRAM = "llama_backends.py"
HELD_OUT_TOKENS = 4096


class Step(NamedTuple):
    gpu: str
    backend: str
    tokens: int
    seconds: float
    #: The predicted time of every kernel but attention.
    other_seconds: float
    #: The family, sizes and traffic of each attention kernel, and how often it is launched.
    kernels: dict[tuple[str, tuple[int, ...], int], int]


def read_steps(folder: Path) -> list[Step]:
    """Runs each row of measured.csv once, and keeps what it takes to price it again.

    It needs PyTorch 2.14, whose efficient back end takes shared keys.
    """
    install()
    with (folder / "measured.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["program"] == PROGRAM]
    with patch.object(sys, "argv", [PROGRAM]), patch.object(sys, "path", [str(folder), *sys.path]):
        program = runpy.run_path(str(folder / PROGRAM))
    return [_step(row, program["case"]) for row in rows]


def _step(row: dict[str, str], case: Any) -> Step:
    options = dict(pair.split("=") for pair in row["arguments"].split(","))
    profile, tokens = load_profile(row["gpu"]), int(options["tokens"])
    machine = Machine(replace(profile, memory_bytes=2**50))
    tap = LaunchTap(machine)

    def timed(step: Any, warm: int) -> None:
        tap.take()
        step()

    case.__globals__["timed"] = timed
    with machine:
        case(options["backend"], int(options["batch"]), tokens)
        plans = tap.take()
        gc.collect()
    fused = [plan for plan in plans if family_of(plan).endswith("attention")]
    other = sum(predict(plan, profile).seconds for plan in plans if plan not in fused)
    kernels = Counter((family_of(plan), sizes_of(plan), traffic_of(plan)) for plan in fused)
    return Step(profile.key, options["backend"], tokens, float(row["real"]) / 1e3, other, kernels)
