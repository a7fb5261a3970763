"""`gpufake advise`."""

from __future__ import annotations

import argparse
import json
import os
import sys

from gpufake.advise import report
from gpufake.advise.changes import CHANGES
from gpufake.advise.results import OK, UNSUPPORTED
from gpufake.advise.search import OTHER_GPUS, Request, Search
from gpufake.cli import run
from gpufake.cli.arguments import cannot_write, find_program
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
from gpufake.fit.sweep import RunRefusedError
from gpufake.jobs import PoolError, open_pool
from gpufake.machine.profiles import load_profile
from gpufake.report.files import write_output

_NAMES = (*(each.name for each in CHANGES), OTHER_GPUS)
_PAGES = ("timeline", "html")
#: The flags that are not passed on to every run as they were written.
_KEPT = ("gpu", "report", "scheduler", "jobs", "only", "skip", "try-gpu", *_PAGES)


def main(arguments: list[str]) -> int:
    options, request = _parse(arguments)
    search, interruption = Search(request), Interruption()
    ending, problems = None, []

    def on_start(name: str) -> None:
        if not options.quiet:
            show_progress(f"advise: {len(search.results)} tried; running {name}")

    try:
        with interruption, open_pool(options.scheduler, options.jobs) as pool:
            search.run(pool, on_start)
    except KeyboardInterrupt:
        ending = "interrupted"
    except (PoolError, RunRefusedError) as error:
        if search.baseline is None:
            raise UsageError(str(error)) from None
        ending, problems = "error", [str(error)]
    finally:
        show_progress("")

    if options.report is not None:
        data = json.dumps(report.document(search, ending), indent=2).encode() + b"\n"
        try:
            write_output(options.report, data)
        except OSError as error:
            problems.append(cannot_write("report", options.report, error))
    emit(report.text(search, is_brief=options.quiet), sys.stderr)
    for each in problems:
        complain(each)
    if ending == "interrupted":
        emit("gpufake: interrupted; the advice rests on the runs that had finished", sys.stderr)
        return EXIT_SIGNAL_BASE + interruption.number
    return EXIT_USAGE if problems else _exit_status(search)


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, Request]:
    parser = Parser(
        "gpufake advise",
        "Try changes such as autocast and compiling on a program, and rank them by step time and\n"
        "peak memory. The program's files are not touched. It runs once for each change, so give\n"
        "a long one --max-steps 3. --timeline and --html are those of the unedited program.",
        usage="gpufake advise [options] (SCRIPT | -m MODULE | COMMAND) [ARG ...]",
    )
    add = parser.add_argument
    own_flags = [
        add("--only", type=_names, metavar="A,B", help=f"try just these of {', '.join(_NAMES)}"),
        add("--skip", type=_names, default=[], metavar="A,B", help="do not try these"),
        add("--try-gpu", metavar="A,B", help="the other GPUs to try (a cheaper and a faster one)"),
        add("--jobs", type=int, metavar="N", help="how many runs at once (one for each core)"),
    ]
    options, words = run.parse(arguments, parser, own_flags)
    if options.jobs is not None and options.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {options.jobs}")
    gpus = [] if options.try_gpu is None else list(dict.fromkeys(options.try_gpu.split(",")))
    try:
        for gpu in (options.gpu, *gpus):
            load_profile(gpu)
    except ValueError as error:
        raise UsageError(str(error)) from None
    inputs = find_program(words).argv[0], *map(os.path.expanduser, (options.gpu, *gpus))
    paths = {n: path for n in ("report", *_PAGES) if (path := getattr(options, n)) is not None}
    run.check_output_paths(paths, inputs)

    kept = Parser("gpufake advise", "")
    for name in _KEPT:
        kept.add_argument(f"--{name}")
    return options, Request(
        options.gpu,
        flags=kept.parse_known_args(arguments[: len(arguments) - len(words)])[1],
        baseline_flags=[f"--{name}={paths[name]}" for name in _PAGES if name in paths],
        program=words,
        needs=list(filter(os.path.isfile, inputs)),
        wanted={*(options.only or _NAMES)} - {*options.skip},
        other_gpus=gpus,
    )


def _names(text: str) -> list[str]:
    names = [each.strip() for each in text.split(",")]
    for name in names:
        if name not in _NAMES:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(_NAMES)}")
    return names


def _exit_status(search: Search) -> int:
    assert search.baseline is not None and search.reference is not None
    if search.reference.status == UNSUPPORTED:
        return EXIT_UNSUPPORTED
    return 0 if search.baseline.status == OK or search.fitting() else EXIT_FAILED
