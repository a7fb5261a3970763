"""Which PyTorch cases a run takes, and in what order."""

from __future__ import annotations

import bisect
import random
from collections import Counter
from collections.abc import Iterable

from gpufake.validate.cases import Case
from gpufake.validate.operations import generate, name_matches
from gpufake.validate.pytorch.backends import ListSamples
from gpufake.validate.pytorch.catalogue import OPINFO_FAMILIES, generated_operations
from gpufake.validate.pytorch.oracle import TorchOracle

#: How many cases of each operation have run when each round ends.
_ROUND_ENDS = (4, 25, 100)


class NoSuchOperationError(LookupError):
    """The argument is the pattern."""


def families() -> list[str]:
    return sorted({*OPINFO_FAMILIES, *(each.family for each in generated_operations().values())})


def check_patterns(patterns: str, families_by_name: Iterable[tuple[str, str]]) -> None:
    known = list(families_by_name)
    for pattern in patterns.split(","):
        if not any(name_matches(name, family, pattern) for name, family in known):
            raise NoSuchOperationError(pattern)


def choose_cases(
    oracle: TorchOracle, patterns: str, seed: int, count: int | None, shuffle: bool
) -> list[Case]:
    """Every chosen sample and a share of generated cases, or a seeded `count` of them.

    `shuffle` is for a run that may be cut short, so that it still covers the operations evenly.
    """
    everything = oracle.operations()
    operators = oracle.opinfo_operators() if _may_choose_samples(patterns) else []
    tables = {
        f"{family}.{operator}": ListSamples(family, operator, seed)
        for family in OPINFO_FAMILIES
        for operator in operators
    }
    names = [(name, table.family) for name, table in tables.items()]
    check_patterns(patterns, [*names, *((each.name, each.family) for each in everything)])

    wanted = [table for name, table in tables.items() if name_matches(name, table.family, patterns)]
    samples = oracle.samples(wanted)
    operations = [each for each in everything if name_matches(each.name, each.family, patterns)]
    usual = oracle.generated_cases_each * sum(each.weight for each in operations)
    cases = [*generate(operations, seed, max(usual, (count or 0) - len(samples))), *samples]
    if shuffle or (count is not None and count < len(cases)):
        random.Random(seed).shuffle(cases)
        return _in_rounds(oracle.fit_to_run(cases, seed, count))
    return oracle.fit_to_run(cases, seed, count)


def _in_rounds(cases: list[Case]) -> list[Case]:
    """A few cases of each operator at a time: one worker then makes its samples and kernels."""
    taken: Counter[str] = Counter()
    turns: dict[str, int] = {}

    def place(case: Case) -> tuple[int, int]:
        taken[case.operation] += 1
        turn = turns.setdefault(case.operation.partition(".")[2], len(turns))
        return bisect.bisect_left(_ROUND_ENDS, taken[case.operation]), turn

    return sorted(cases, key=place)


def _may_choose_samples(patterns: str) -> bool:
    """Loading OpInfo's table takes seconds, which a run of only our generators is spared."""
    ours = {each.family for each in generated_operations().values()}
    return not ours.issuperset(map(str.strip, patterns.split(",")))
