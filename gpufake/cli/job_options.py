"""The options of `gpufake run` that describe a distributed job."""

from __future__ import annotations

import argparse
import re

from gpufake.cli.usage import UsageError
from gpufake.machine.quantities import parse_quantity

#: Each process takes about 100 MB of its own.
_MAX_RANKS_RUN = 256
_MAX_WORLD_SIZE = 1 << 20
_EXAMPLES = "such as 400Gb/s or 25GB/s"


def add_job_flags(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument
    return [
        add("--world-size", type=int, metavar="N", help="run it as a torchrun job of N ranks"),
        add(
            "--ranks",
            type=_ranks,
            metavar="all|N[,N]",
            help="the ranks that run (all of up to 8, or else one of each role)",
        ),
        add(
            "--network",
            type=_rate,
            metavar="RATE",
            help=f"between nodes, for each GPU, {_EXAMPLES}",
        ),
        add("--scheduler", metavar="ADDRESS", help="run the ranks on this Dask cluster"),
    ]


def check_job_options(options: argparse.Namespace) -> None:
    if (size := options.world_size) is None:
        return
    if size < 1:
        raise UsageError(f"--world-size must be at least 1, not {size}")
    if size > _MAX_WORLD_SIZE:
        raise UsageError(f"--world-size can be at most {_MAX_WORLD_SIZE:,}, not {size:,}")
    check_ranks(options.ranks, size)


def check_ranks(ranks: list[int] | str | None, size: int) -> None:
    if isinstance(ranks, list) and ranks[-1] >= size:
        raise UsageError(f"--ranks names rank {ranks[-1]}, but the last rank is {size - 1}")
    if (size if ranks == "all" else len(ranks or ())) > _MAX_RANKS_RUN:
        raise UsageError(f"at most {_MAX_RANKS_RUN} ranks can run; name fewer with --ranks")


def _ranks(text: str) -> list[int] | str:
    if text.strip().lower() == "all":
        return "all"
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        raise argparse.ArgumentTypeError(f"give `all`, or ranks such as 0,7, not {text!r}")
    return sorted(set(map(int, words)))


def _rate(text: str) -> int:
    """In bytes a second. Here the case matters: a small b is a bit."""
    rate = parse_quantity(text, "(?:bit|b)(?:/s|ps)")
    if rate is None or (per_second := rate / (8 if "b" in text else 1)) < 1:
        raise argparse.ArgumentTypeError(f"give a rate {_EXAMPLES}, not {text!r}")
    return round(per_second)
