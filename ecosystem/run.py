"""Runs outside projects' GPU tests and programs under gpufake, and prints one table.

It exits with 1 if a failure has no stated cause, or a project is under its floor.
"""

from __future__ import annotations

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec

import table
from environments import prepare
from outcomes import NOT_PASSED, Results, Selection, run_project
from projects import Project, load_projects


def main() -> int:
    projects = {project.name.lower(): project for project in load_projects()}
    parser = argparse.ArgumentParser(prog="ci/ecosystem.sh", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=str.lower, metavar="PROJECT", help=", ".join(projects))
    add("--quick", action="store_true", help="run the small sample that CI runs")
    add("--whole", action="store_true", help="run large suites whole, which takes many hours")
    add("--seed", type=int, default=0, help="draw other samples")
    add("--workers", type=int, default=2, help="how many tests run at once (default: 2)")
    add("--retry", action="store_true", help="run only what did not pass last time")
    add("--saved", action="store_true", help="run nothing, and print the last results")
    add("--home", type=Path, required=True, help="the folder for environments and results")
    add("--cupy-base", type=Path, required=True, help="an environment with gpufake and CuPy")
    add("--pytorch-base", type=Path, required=True, help="one with gpufake and PyTorch")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in projects]:
        parser.error(f"there is no project {unknown[0]!r}; give {', '.join(projects)}")
    chosen = [projects[name] for name in options.names or projects]
    if options.quick:
        chosen = [project for project in chosen if project.quick]

    tallies = [table.count(project, _results(project, options)) for project in chosen]
    print(table.table(tallies), *filter(None, map(table.causes, tallies)), sep="\n\n")
    return 0 if tallies and all(tally.is_good for tally in tallies) else 1


def _results(project: Project, options: argparse.Namespace) -> Results:
    saved = options.home / f"{project.name}{'-quick' if options.quick else ''}.json"
    selection = Selection(options.quick, options.whole, options.seed, options.workers)
    earlier = None
    if options.saved or options.retry:
        if not saved.exists():
            raise SystemExit(f"{project.name} has not been run yet: there is no {saved}")
        earlier = msgspec.json.decode(saved.read_bytes(), type=Results)
        failed = [each.test for each in earlier.outcomes if each.outcome in NOT_PASSED]
        if options.saved or not failed:
            return earlier
        selection = replace(selection, only=failed)
    start = time.monotonic()
    base = options.cupy_base if project.library == "CuPy" else options.pytorch_base
    results = run_project(project, prepare(project, base.absolute(), options.home), selection)
    print(f"{project.name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if earlier:
        kept = [each for each in earlier.outcomes if each.outcome not in NOT_PASSED]
        results = Results(kept + results.outcomes, earlier.drawn_from)
    saved.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    return results


if __name__ == "__main__":
    sys.exit(main())
