"""`gpufake fit`."""

from __future__ import annotations

import argparse
import json
import os
import sys

from gpufake.cli.arguments import (
    add_no_weights_flag,
    add_write_flag,
    cannot_write,
    check_output_path,
    find_program,
    is_option,
)
from gpufake.cli.batches import Interruption, show_progress
from gpufake.cli.usage import (
    EXIT_FAILED,
    EXIT_SIGNAL_BASE,
    EXIT_UNSUPPORTED,
    EXIT_USAGE,
    Parser,
    UsageError,
    complain,
    emit,
)
from gpufake.fit import results
from gpufake.fit.grid import Grid, fill
from gpufake.fit.runs import UNSUPPORTED, Run
from gpufake.fit.search import UNFINISHED
from gpufake.fit.sweep import Cell, RunRefusedError, Sweep
from gpufake.jobs import PoolError, open_pool
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.settings import VALUE_MODES
from gpufake.report.files import write_output
from gpufake.report.formatting import counted

_PASSED_ON = ("gpus", "world_size", "ranks", "values", "max_steps", "timeout")
_SWITCHES = ("-h", "--help", "--no-weights")


def main(arguments: list[str]) -> int:
    options, words = _parse(arguments)
    sweep = _plan(options, words)
    interruption, status_line = Interruption(), _StatusLine(sweep)
    ending = problem = None
    try:
        with interruption, open_pool(options.scheduler, options.jobs) as pool:
            status_line.draw("starting")
            sweep.run(pool, status_line.show_run)
    except KeyboardInterrupt:
        ending = "interrupted"
    except (PoolError, RunRefusedError) as error:
        ending, problem = "error", str(error)
    finally:
        status_line.clear()
    if problem is not None and not any(cell.search.runs for cell in sweep.cells):
        raise UsageError(problem)

    problems = [] if problem is None else [problem]
    if options.report is not None:
        data = json.dumps(results.document(sweep, ending), indent=2).encode() + b"\n"
        try:
            write_output(options.report, data)
        except OSError as error:
            problems.append(cannot_write("report", options.report, error))
    emit(results.table(sweep), sys.stderr)
    for each in problems:
        complain(each)
    if ending == "interrupted":
        emit("gpufake: interrupted; the table has the runs that had finished", sys.stderr)
        return EXIT_SIGNAL_BASE + interruption.number
    return EXIT_USAGE if problems else _exit_status(sweep)


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = Parser(
        "gpufake fit",
        "Find the largest value of an argument with which a program fits each GPU.\n\n"
        "  gpufake fit --vary batch=1..4096 --gpu l4,h100 -- train.py --batch {batch}",
        usage="gpufake fit --vary NAME=LO..HI [options] -- (SCRIPT | -m MODULE) [ARG ...]",
    )
    add = parser.add_argument
    add(
        "--vary",
        action="append",
        required=True,
        metavar="NAME=VALUES",
        help="LO..HI, LO..HI:STEP or A,B,C, for {NAME} in the arguments; the first range is "
        "searched, for each combination of the others",
    )
    add("--gpu", action="append", metavar="A,B", help="names or profile files (h100)")
    add("--report", metavar="FILE", help="write the results there as JSON")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--jobs", type=int, metavar="N", help="how many runs at once (one for each core)")
    passed_on = parser.add_argument_group("passed on to `gpufake run`")
    add_write_flag(passed_on)
    add_no_weights_flag(passed_on)
    add = passed_on.add_argument
    add("--gpus", type=int, metavar="N", help="how many GPUs of each kind there are")
    add("--world-size", type=int, metavar="N", help="run it as a torchrun job of N ranks")
    add("--ranks", metavar="all|N[,N]", help="the ranks that run (all of up to 8)")
    add("--values", choices=VALUE_MODES, help="what is computed")
    add("--max-steps", type=int, metavar="N", help="end each run after N optimizer steps")
    add("--timeout", metavar="SECONDS", help="give a run up after this long")
    end = 0
    while end < len(arguments) and is_option(arguments[end]):
        end += 1 if "=" in arguments[end] or arguments[end] in _SWITCHES else 2
    words = arguments[end:]
    return parser.parse_args(arguments[:end]), words[1:] if words[:1] == ["--"] else words


def _plan(options: argparse.Namespace, words: list[str]) -> Sweep:
    if options.jobs is not None and options.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {options.jobs}")
    try:
        grid, gpus = Grid.parse(options.vary), _load_gpus(options.gpu or ["h100"])
        if not words:
            raise UsageError("give a script, or -m and a module, after --")
        grid.check_places(words)
    except ValueError as error:
        raise UsageError(str(error)) from None
    commands = [fill(words, {**each, grid.name: grid.values[0]}) for each in grid.combinations]
    inputs = [find_program(command).argv[0] for command in commands]
    inputs += map(os.path.expanduser, gpus)
    if options.report is not None:
        check_output_path("report", options.report, tuple(inputs))
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name in _PASSED_ON
        if (value := getattr(options, name)) is not None
    ]
    flags += (f"--write={path}" for path in options.write)
    flags += ["--no-weights"] * options.no_weights
    return Sweep(grid, gpus, flags, words, list(filter(os.path.isfile, dict.fromkeys(inputs))))


def _load_gpus(options: list[str]) -> dict[str, GpuProfile]:
    gpus: dict[str, GpuProfile] = {}
    for option in options:
        for name in [option] if os.path.isfile(option) else map(str.strip, option.split(",")):
            if not name:
                raise ValueError(f"--gpu {option!r} has an empty name")
            profile = load_profile(name)
            if any(profile.key == each.key for each in gpus.values()):
                raise ValueError(f"--gpu has two GPUs named {profile.key}")
            gpus[name] = profile
    return gpus


def _exit_status(sweep: Sweep) -> int:
    searches = [cell.search for cell in sweep.cells]
    if any(search.status == UNSUPPORTED for search in searches):
        return EXIT_UNSUPPORTED
    is_answered = all(map(results.is_settled, searches)) and any(each.best for each in searches)
    return 0 if is_answered else EXIT_FAILED


class _StatusLine:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def show_run(self, cell: Cell, run: Run) -> None:
        outcome = results.OUTCOMES[run.outcome]
        self.draw(f"{self._sweep.grid.name}={run.value} {outcome} on {cell.label()}")

    def draw(self, news: str) -> None:
        searches = [cell.search for cell in self._sweep.cells]
        done = sum(search.status != UNFINISHED for search in searches)
        runs = counted(sum(len(search.runs) for search in searches), "run")
        line = f"fit: {done} of {len(searches)} done, {runs}; {news}"
        show_progress(line)

    def clear(self) -> None:
        show_progress("")
