"""Reads the timings of collectives and attention, and fits their constants."""

from __future__ import annotations

import csv
import functools
import gzip
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from benchmarks.times.fit import PRIOR_WEIGHT, Free
from gpufake.analysis.cost.attention import ATTENTION, Problem, attention_seconds, is_asynchronous
from gpufake.analysis.cost.collectives import COLLECTIVE, Exchange, exchange_seconds, has_nvlink
from gpufake.analysis.cost.designs import DesignGroup
from gpufake.analysis.cost.prediction import sizes_of, traffic_of
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.meta.dtypes import FLOAT16
from gpufake.rules.aten.base import dense
from gpufake.rules.aten.collectives import collective
from gpufake.rules.plan import UPDATE, Plan

GPUS = {
    "a100_sxm": "a100-80", "b200_sxm": "b200", "h100_sxm": "h100", "h200_sxm": "h200",
    "l40s": "l40s", "rtx_pro_6000_server": "rtxpro6000",
}  # fmt: skip
#: A quarter of the sizes: 2 KiB, 128 KiB, 4 MiB and 64 MiB.
HELD_OUT_ELEMENTS = (2**10, 2**16, 2**21, 2**25)
SHAPE = ("batch", "tokens", "cached", "heads", "groups", "head_size")
MOST_TIMINGS = 2000
#: Errors well beyond this hardly count: some rows ran kernels that PyTorch does not have.
OUTLIER = 0.08


class Timing(NamedTuple):
    gpu: str
    #: The collective's name, ranks and elements, or attention's `SHAPE`.
    case: tuple[Any, ...]
    seconds: float
    is_held_out: bool
    problem: Any


def _rows(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt", newline="") as file:
        return list(csv.DictReader(file))


def collective_plan(name: str, ranks: int, elements: int) -> Plan:
    """As in nccl-tests, `elements` is the size of the larger buffer."""
    return collective(name, ranks, 1, 0, (dense((elements,), FLOAT16),), (UPDATE,))


def read_collectives(folder: Path) -> list[Timing]:
    timings = []
    for row in _rows(folder / "collective_times.csv.gz"):
        case = row["op"].replace("alltoall", "all_to_all"), int(row["ranks"]), int(row["elements"])
        plan, seconds = collective_plan(*case), float(row["ms"]) / 1e3
        exchange = Exchange(traffic_of(plan), *sizes_of(plan))
        timings.append(
            Timing(GPUS[row["gpu"]], case, seconds, case[2] in HELD_OUT_ELEMENTS, exchange)
        )
    return timings


def read_attention(folder: Path) -> list[Timing]:
    """FlashAttention 2 is PyTorch's flash back end. The later kernels stand for cuDNN's."""
    timings = []
    for row in _rows(folder / "attention_times.csv.gz"):
        batch, tokens, cached, heads, groups, width = case = tuple(int(row[n]) for n in SHAPE)
        gpu, keys = GPUS[row["gpu"]], cached + tokens
        family = "cudnn attention" if is_asynchronous(load_profile(gpu)) else "flash attention"
        blocks = (batch * groups, heads // groups) if tokens == 1 else (batch * heads, tokens)
        traffic = 4 * batch * width * (heads * tokens + groups * keys)
        problem = Problem(family, "bfloat16", traffic, (*blocks, keys, width, width, tokens > 1, 0))
        is_held_out = zlib.crc32(",".join(map(str, case)).encode()) % 4 == 0
        timings.append(Timing(gpu, case, float(row["ms"]) / 1e3, is_held_out, problem))
    return timings


class Family(NamedTuple):
    group: DesignGroup
    read: Callable[[Path], list[Timing]]
    model: Callable[[Any, GpuProfile, Mapping[str, float]], float]
    shared: Mapping[str, Free]
    own: Callable[[GpuProfile], Mapping[str, Free]]
    #: Of a GPU's own constants, those that a GPU with no timings takes from its design alone.
    by_design: tuple[str, ...]


_LINK = {
    "start_cycles": Free(11e3, 1e5),
    "step_cycles": Free(2e3, 1e5),
    "efficiency": Free(0.7, 1),
}
COLLECTIVES = Family(
    COLLECTIVE,
    read_collectives,
    exchange_seconds,
    {
        "ll_share": Free(0.4, 0.5),
        "switch_share": Free(0.8, 1),
        "simple_start": Free(2.5, 50),
        "direct_start": Free(2, 50),
        "switch_start": Free(10, 50),
        "fenced_step": Free(1.5, 20),
        "own_part": Free(0.3, 1),
    },
    lambda profile: _LINK if has_nvlink(profile) else {**_LINK, "crowding": Free(2, 8)},
    ("step_cycles", "efficiency"),
)
ATTENTIONS = Family(
    ATTENTION,
    read_attention,
    lambda problem, profile, values: attention_seconds(problem, profile, values)[0],
    {"softmax_cycles": Free(0.06, 1), "tail": Free(0.5, 1), "alone": Free(0.9, 1)},
    lambda profile: {
        "start_cycles": Free(14e3, 1e5),
        "efficiency": Free(0.7, 1),
        "bandwidth": Free(0.85, 1),
        "block_cycles": Free(2000, 1e5),
        "query_cycles": Free(0.2, 10),
        "combining": Free(2e-6, 20e-6),
    },
    ("efficiency", "combining"),
)


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def fit(family: Family, timings: Sequence[Timing]) -> dict[str, Any]:
    """The shared constants, and those of each GPU and design. No held-out timing counts."""
    timings = [each for each in timings if not each.is_held_out]
    timings = timings[:: -(-len(timings) // MOST_TIMINGS)]
    group, profiles = family.group, {each.gpu: load_profile(each.gpu) for each in timings}
    shared = {("", name): each for name, each in family.shared.items()}
    own = {
        gpu: shared | {(gpu, name): each for name, each in family.own(profiles[gpu]).items()}
        for gpu in sorted(profiles)
    }
    gpus = _solve(family, timings, own, dict.fromkeys(own, group.assumed), "cauchy")

    # A GPU's constants make up for each other, so medians of them would not belong together.
    designs = {gpu: group.design_of(profile) for gpu, profile in profiles.items()}
    pooled = {
        gpu: {
            (designs[gpu] if name in family.by_design else "", name): each
            for name, each in family.own(profiles[gpu]).items()
            if name not in group.assumed
        }
        for gpu in own
    }
    fixed = {gpu: {**group.assumed, **gpus[""], **gpus[gpu]} for gpu in own}
    typical = _solve(family, timings, pooled, fixed, "soft_l1")
    common = typical.pop("")
    by_design = {design: common | values for design, values in typical.items()}
    return {"shared": gpus.pop(""), "designs": by_design, "gpus": gpus}


def _solve(
    family: Family,
    timings: Sequence[Timing],
    free: Mapping[str, Mapping[tuple[str, str], Free]],
    fixed: Mapping[str, Mapping[str, float]],
    loss: str,
) -> dict[str, dict[str, float]]:
    """Each GPU's free constants are keyed by their owner and name. The result is by owner."""
    every = {key: each for constants in free.values() for key, each in constants.items()}
    starts, limits = np.array(list(every.values())).T

    @functools.cache  # Most steps of the solver move another GPU's constant.
    def errors(gpu: str, chosen: tuple[tuple[str, float], ...]) -> np.ndarray:
        profile, values = load_profile(gpu), {**fixed[gpu], **dict(chosen)}
        own = (each for each in timings if each.gpu == gpu)
        return np.log([family.model(each.problem, profile, values) / each.seconds for each in own])

    def constants(logs: np.ndarray) -> dict[tuple[str, str], float]:
        return dict(zip(every, (starts * np.exp(logs)).tolist(), strict=True))

    def residuals(logs: np.ndarray) -> np.ndarray:
        values = constants(logs)
        parts = [errors(gpu, tuple((key[1], values[key]) for key in free[gpu])) for gpu in free]
        return np.concatenate([*parts, PRIOR_WEIGHT * logs])

    bounds = (-6, np.log(limits / starts))
    best = least_squares(
        residuals, np.zeros(len(every)), bounds=bounds, loss=loss, f_scale=OUTLIER, ftol=1e-3
    )
    found: dict[str, dict[str, float]] = {}
    for (owner, name), value in constants(best.x).items():
        found.setdefault(owner, {})[name] = rounded(value)
    return found
