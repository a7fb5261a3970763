"""Errors of whole programs against published measurements, and the fit of the host's constants.

    python -m benchmarks.times.programs MEASURED_FOLDER RECORDINGS_FOLDER [--fit]

Each program runs once, and the events of its timed part are kept in RECORDINGS_FOLDER, so that
later calls only price them again. Those files are pickles: use only your own. `--fit` writes
host.json, and gives each row's error under constants that were fitted without its source.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import pickle
import re
import runpy
import subprocess
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import gpufake
from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.clock.host import FITTED_PATH
from gpufake.analysis.times import TimeBreakdown
from gpufake.ids import Table
from gpufake.machine import torchrun
from gpufake.machine.log import Tables
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.sites import UNKNOWN_SITE

CREDIT = (
    "Written by benchmarks/times/programs.py. Fitted to step times published by huggingface/"
    "transformers, rasbt/LLMs-from-scratch (both Apache-2.0) and ryujaehun/pytorch-gpu-benchmark "
    "(MIT)."
)
#: Where the fit starts, and what it is pulled towards: typical calls in the two profiled passes,
#: less a third for the profiler. Those have no convolution, compiled kernel or backward pass.
PRIORS = {
    "views_seconds": 9e-6,
    "torch_library_launch_seconds": 28e-6,
    "torch_cudnn_launch_seconds": 28e-6,
    "triton_launch_seconds": 9e-6,
    "module_seconds": 10e-6,
    "autograd_seconds": 10e-6,
}
#: All may move together, as hosts differ. This is the weight of a constant's own move, where a
#: row's error has a weight of 1.
_PULL = 0.6
_MAX_PARTS = 4


@dataclass
class Row:
    fields: Mapping[str, str]
    profile: GpuProfile
    #: The timed spans of the program, each with its weight in the published figure.
    parts: Sequence[tuple[float, dict[str, Any]]]

    @property
    def source(self) -> str:
        return re.split("[@ ]", self.fields["source"])[0]

    def breakdowns(self, constants: Mapping[str, float]) -> Iterator[tuple[float, TimeBreakdown]]:
        profile = replace(self.profile, measured={f"host.{k}": v for k, v in constants.items()})
        for weight, part in self.parts:
            tables = Tables(defaultdict(lambda: UNKNOWN_SITE), Table(), Table(), Table())
            tables.streams.update(part["streams"])
            tables.plans.update(part["plans"])
            clock = ClockAnalysis([profile], tables)
            clock.consume(iter(part["events"]))
            yield weight, clock.breakdown()

    def ratio(self, constants: Mapping[str, float]) -> float:
        """Predicted over real."""
        seconds = sum(weight * each.seconds for weight, each in self.breakdowns(constants))
        return 1e3 * seconds / float(self.fields["real"])


def record(gpu: str, ranks: str, program: str, *cases: str) -> None:
    """In the programs' folder. Each case is the path to write, and the program's arguments."""
    machine = gpufake.install(gpu, gpus=min(int(ranks), 8))
    if ranks != "1":
        os.environ.update(torchrun.environment(int(ranks), min(int(ranks), 8), 0))
    sys.path.insert(0, os.getcwd())
    common: Any = __import__("common")
    paths, log, main = iter(cases[::2]), machine._log, common.main
    parts: list[dict[str, Any]] = []

    def timed(step: Callable[[], object], warm: int = 1, repeat: int = 1) -> Any:
        """A unit vector, so that the program's own arithmetic gives each part's weight."""
        parts.append(kept := {"events": [], "plans": {}, "streams": {}})

        def keep(event: Any) -> None:
            kept["events"].append(event)
            kept["streams"].update(log.tables.streams)
            if (plan := getattr(event, "plan", None)) is not None:
                kept["plans"][plan] = log.tables.plans[plan]

        for _ in range(warm):
            step()
        log.watchers.append(keep)
        for _ in range(repeat):
            step()
        log.watchers.remove(keep)
        return np.eye(_MAX_PARTS)[len(parts) - 1] / repeat

    def save(case: Callable[..., Any], **options: Any) -> dict[str, Any]:
        path, parts[:] = Path(next(paths)), []
        weights = case(**options)["ms"]
        path.write_bytes(pickle.dumps(list(zip(weights.tolist(), parts, strict=False))))
        return {}

    common.timed, common.main = timed, lambda case: main(partial(save, case))
    sys.argv[1:] = cases[1::2]
    runpy.run_path(program, run_name="__main__")


def load(measured: Path, recordings: Path) -> list[Row]:
    with (measured / "measured.csv").open() as file:
        table = [each for each in csv.DictReader(file) if each["metric"] == "ms"]
    rows, missing = [], defaultdict(list)
    for fields in table:
        run = fields["gpu"], fields["ranks"], fields["program"]
        path = recordings / f"{zlib.crc32(repr((run, fields['arguments'])).encode()):08x}.pickle"
        rows.append((fields, path))
        missing[run] += () if path.exists() else (str(path), fields["arguments"])
    recordings.mkdir(exist_ok=True)
    start = f"import sys; from {__spec__.name} import record; record(*sys.argv[1:])"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    commands = [[sys.executable, "-c", start, *run, *new] for run, new in missing.items() if new]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(partial(subprocess.run, cwd=measured, env=variables, check=True), commands))
    gpufake.install()
    __import__("torch")  # Plans refer to the front end, which loads with it.
    return [
        Row(fields, _profile(fields["gpu"], measured), pickle.loads(path.read_bytes()))
        for fields, path in rows
    ]


def _profile(gpu: str, folder: Path) -> GpuProfile:
    return load_profile(str(folder / gpu) if gpu.endswith(".json") else gpu)


def fit(rows: Sequence[Row]) -> dict[str, float]:
    def moved(moves: Any) -> dict[str, float]:
        return dict(zip(PRIORS, np.exp(moves) * [*PRIORS.values()], strict=True))

    def residuals(moves: Any) -> Any:
        errors = np.log([each.ratio(moved(moves)) for each in rows])
        return np.r_[errors, _PULL * (moves - moves.mean())]

    best = least_squares(residuals, np.full(len(PRIORS), 0.3), diff_step=0.05, max_nfev=20)
    return {name: float(f"{value:.3g}") for name, value in moved(best.x).items()}


def without_their_sources(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Writes the fit to all rows. Returns, for each source, the fit to the others."""
    slow = {name: 2 * value for name, value in PRIORS.items()}
    telling = [each for each in rows if each.ratio(slow) > 1.25 * each.ratio(PRIORS)]
    document = {"credit": CREDIT, "constants": fit(telling)}
    FITTED_PATH.write_text(json.dumps(document, indent=1) + "\n")
    sources = {each.source for each in telling}
    fits = {name: fit([each for each in telling if each.source != name]) for name in sources}
    return defaultdict(lambda: document["constants"], fits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measured", type=Path)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    rows = load(options.measured.resolve(), options.recordings.resolve())
    constants = without_their_sources(rows) if options.fit else defaultdict(dict)
    groups = defaultdict(list)
    for row in rows:
        group, own = row.fields["group"], constants[row.source]
        parts = [(w * t.seconds, *(w * np.array(t.range))) for w, t in row.breakdowns(own)]
        predicted, low, high = 1e3 * np.sum(parts, axis=0) / float(row.fields["real"])
        print(f"{predicted - 1:+7.1%} {low:.2f}-{high:.2f} {group} {row.fields['gpu']}", end=" ")
        print(row.fields["arguments"])
        kinds = ["all eager programs"] * (group not in ("compiled", "layer"))
        for name in (group, *kinds, "all rows"):
            groups[name].append(
                (abs(predicted - 1), low <= 1 <= high, (high - low) / 2 / predicted)
            )
    for name, results in sorted(groups.items()):
        errors, inside, widths = np.transpose(results)
        print(
            f"{name:20} {len(errors):3} rows, median {np.median(errors):.1%}, "
            f"90th {np.quantile(errors, 0.9):.1%}; {inside.mean():.0%} within a range whose "
            f"median is ±{np.median(widths):.0%}"
        )


if __name__ == "__main__":
    main()
