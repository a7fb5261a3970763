"""Runs a project's tests and programs with the network off."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from projects import HERE, Project

if TYPE_CHECKING:
    from environments import Environment

NOT_PASSED = ("unsupported", "failed")
SECONDS_FOR_ONE = 300
#: A network of its own, with only the loopback interface, which Dask and process groups need.
_OFFLINE = [
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "offline"),
]


class Outcome(msgspec.Struct):
    test: str
    #: "no-gpu" passed, but ran nothing on a GPU. "skipped" is the project's own choice.
    outcome: Literal["passed", "no-gpu", "skipped", "unsupported", "failed"]
    error: str
    seconds: float


class Results(msgspec.Struct):
    outcomes: list[Outcome]
    #: How many tests there were to draw from, if only a sample ran.
    drawn_from: int | None = None


class _Plan(msgspec.Struct):
    collected: int
    chosen: list[str]


@dataclass(frozen=True)
class Selection:
    quick: bool = False
    whole: bool = False
    seed: int = 0
    workers: int = 2
    only: list[str] | None = None


def run_project(project: Project, environment: Environment, selection: Selection) -> Results:
    tests, programs = project.tests, project.programs
    if selection.quick:
        programs = [each for each in programs if each in project.quick]
        tests = [each for each in project.quick if each not in programs]
    if selection.only is not None:
        programs = [each for each in programs if each in selection.only]
        files = {each.partition("::")[0] for each in selection.only if each not in programs}
        tests = sorted(files)
    results = _run_tests(project, environment, tests, selection) if tests else Results([])
    results.outcomes += [_run_program(project, environment, each) for each in programs]
    return results


def _run_tests(
    project: Project, environment: Environment, tests: list[str], selection: Selection
) -> Results:
    root = environment.source if project.tests_in == "source" else environment.site_packages
    sample = None if selection.whole or selection.only is not None else project.sample
    log = environment.folder / "pytest.log"
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as output:
        record = Path(scratch, "outcomes.jsonl")
        options = [
            *("--gpufake", "-p", "ecosystem_recorder", f"--outcomes={record}", f"--rootdir={root}"),
            *("--override-ini=addopts=", "--continue-on-collection-errors", "--tb=short"),
            # Even one worker, since xdist replaces a worker that crashes.
            *(f"--numprocesses={selection.workers}", f"--timeout={SECONDS_FOR_ONE}"),
            *([f"--sample-size={sample}", f"--sample-seed={selection.seed}"] if sample else []),
        ]
        if selection.only is not None:
            Path(scratch, "only.json").write_text(json.dumps(selection.only))
            options.append(f"--only-these={scratch}/only.json")
        command = [environment.python, "-m", "pytest", *options, *project.options, *tests]
        status = _offline(command, project, cwd=root, stdout=output).returncode
        if status not in (0, 1) or not record.exists():
            raise SystemExit(f"{log.read_text()[-3000:]}\npytest did not finish; see {log}")
        return read_record(record)


def read_record(record: Path) -> Results:
    """One outcome for each test, from the recorder's lines for its subtests, call and teardown."""
    outcomes: dict[str, Outcome] = {}
    for each in msgspec.json.Decoder(Outcome).decode_lines(record.read_bytes()):
        earlier = outcomes.setdefault(each.test, each).outcome
        # unittest reports a test as passed after its subtests have failed.
        if earlier not in NOT_PASSED or (earlier, each.outcome) == ("unsupported", "failed"):
            outcomes[each.test] = each
    plan = msgspec.json.decode(record.with_suffix(".plan").read_bytes(), type=_Plan)
    # xdist gives up once several workers have crashed, and exits as for any failure.
    for test in plan.chosen:
        outcomes.setdefault(test, Outcome(test, "failed", "it never ran", 0))
    is_sample = plan.collected > len(plan.chosen)
    return Results(list(outcomes.values()), plan.collected if is_sample else None)


def _run_program(project: Project, environment: Environment, line: str) -> Outcome:
    start, arguments = time.monotonic(), shlex.split(line)
    script = next(each for each in arguments if each.endswith(".py"))
    log = environment.folder / Path(script).with_suffix(".log").name
    # A program that ran out of time, or fell back to the CPU, would otherwise exit with 0.
    gates = [f"--timeout={SECONDS_FOR_ONE}", "--fail-on=limit,unchecked"]
    command = [environment.python, "-m", "gpufake", "run", *gates, *arguments]
    with log.open("w") as output:  # gpufake discards what the program writes to its folder.
        status = _offline(command, project, cwd=HERE / "programs", stdout=output).returncode
    outcome = {0: "passed", 3: "unsupported"}.get(status, "failed")
    lines = log.read_text(errors="replace").splitlines()
    named = [each for each in lines if each.startswith(("error:", "unsupported:"))] or lines[-3:]
    error = f"exit status {status}: {' | '.join(dict.fromkeys(named))}" if status else ""
    return Outcome(line, outcome, error[:700], time.monotonic() - start)


def _offline(command: list, project: Project, **options) -> subprocess.CompletedProcess[str]:
    path = [str(HERE / "plugin"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(path), "HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0"}
    # Idle BLAS threads spin, which made one test 30 times slower beside other workers.
    variables["OMP_NUM_THREADS"] = "1"
    variables = os.environ | variables | project.environment
    return subprocess.run(
        [*_OFFLINE, *command], env=variables, stderr=subprocess.STDOUT, text=True, **options
    )
