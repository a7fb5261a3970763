"""Counts each project's outcomes, and writes the table with the causes of what did not pass."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

from gpufake.report.formatting import counted
from outcomes import Outcome, Results
from projects import Project

_LEFT_OUT = {"missing": "left out, as it needs", "project": "left out, as it fails on a GPU too:"}


@dataclass
class Tally:
    project: Project
    drawn_from: int | None
    ran: int
    programs: int
    passed: int = 0
    counted: int = 0
    left_out: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    unexplained: list[Outcome] = field(default_factory=list)

    @property
    def share(self) -> float:
        return 100 * self.passed / self.counted if self.counted else 0

    @property
    def is_good(self) -> bool:
        return not self.unexplained and self.share >= self.project.floor


def count(project: Project, results: Results) -> Tally:
    programs = sum(each.test in project.programs for each in results.outcomes)
    tally = Tally(project, results.drawn_from, len(results.outcomes), programs)
    for each in results.outcomes:
        if each.outcome in ("skipped", "no-gpu"):
            continue
        cause = None if each.outcome == "passed" else project.cause_of(each.test, each.error)
        if cause and cause.blame in _LEFT_OUT:
            tally.left_out += 1
            tally.causes[f"{_LEFT_OUT[cause.blame]} {cause.why}"] += 1
            continue
        tally.counted += 1
        if each.outcome == "passed":
            tally.passed += 1
        elif cause:
            tally.causes[cause.why] += 1
        elif each.outcome == "unsupported":
            tally.causes[re.sub(r"\s+", " ", each.error)[:110]] += 1
        else:
            tally.unexplained.append(each)
    return tally


def table(tallies: list[Tally]) -> str:
    rows = [("Project", "Uses", "What ran", "Passed", "Share", "Left out"), ("---",) * 6]
    for tally in tallies:
        project = tally.project
        tests = f"A sample of its {tally.drawn_from:,} tests" if tally.drawn_from else "Its tests"
        has_tests = tally.ran > tally.programs
        parts = [tests] * has_tests + [counted(tally.programs, "program")] * bool(tally.programs)
        rows.append(
            (
                f"{project.name} {project.version}",
                project.library,
                ", and ".join(parts),
                f"{tally.passed:,} of {tally.counted:,}",
                f"{int(tally.share * 10) / 10}%",  # Rounded down, so that 100% means all.
                f"{tally.left_out:,}",
            )
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def causes(tally: Tally) -> str:
    lines = [f"{number:6}  {why}" for why, number in tally.causes.most_common()]
    lines += [f"  NO STATED CAUSE: {each.test}: {each.error}" for each in tally.unexplained]
    if tally.share < tally.project.floor:
        lines.append(f"  UNDER ITS FLOOR of {tally.project.floor}%")
    return "\n".join([tally.project.name, *lines]) if lines else ""
