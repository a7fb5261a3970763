"""`gpufake bench`."""

from __future__ import annotations

import argparse
import signal
import sys
from typing import Any, TextIO

from gpufake.bench.deriving import calibrated_times, derive, with_predictions
from gpufake.bench.records import Run, gist, load_run, to_json
from gpufake.bench.running import open_device, take_measurements
from gpufake.bench.script_sides import Job
from gpufake.bench.scripts import run_side, script_table
from gpufake.bench.tables import suite_table
from gpufake.bench.workloads import FAMILIES
from gpufake.cli.program import Program, path_program
from gpufake.cli.stop_signals import keep_interrupts
from gpufake.cli.usage import (
    EXIT_FAILED,
    EXIT_SIGNAL_BASE,
    EXIT_UNSUPPORTED,
    Parser,
    UsageError,
    complain,
    emit,
)
from gpufake.json_files import quote, suggest
from gpufake.machine.profiles import GpuProfile, ProfileError, load_profile
from gpufake.report.files import check_writable, is_stream, write_output
from gpufake.report.formatting import plain_line
from gpufake.validate.oracles.base import OracleUnavailableError
from gpufake.validate.scripts.instrumenting import find_targets

_EXIT_INTERRUPTED = EXIT_SIGNAL_BASE + signal.SIGINT


def main(arguments: list[str]) -> int:
    keep_interrupts()
    options = _parse(arguments)
    try:
        if options.show is not None:
            run, profile = load_run(options.show)
            emit(suite_table(run, calibrated_times(run, profile)), sys.stdout)
            return 0
        if options.refit is not None:
            _calibrate(load_run(options.refit)[0], options.out, sys.stdout)
            return 0
        return _measure(options)
    except (ProfileError, OracleUnavailableError) as error:
        raise UsageError(str(error)) from None
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser(
        "gpufake bench",
        "Measure this machine's GPU, or a script's operations on it, beside the predictions.",
    )
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--out", metavar="PROFILE.json", help="write a profile, for `--gpu FILE`")
    add("--only", metavar="A,B", help=f"measure only these: {', '.join(FAMILIES)}")
    add("--gpu", metavar="GPU", help="predict with this profile, not the nearest built-in one")
    mode("--show", metavar="PROFILE.json", help="print a saved profile's table; needs no GPU")
    mode("--refit", metavar="PROFILE.json", help="derive a saved profile again; needs no GPU")
    mode("--rehearse", action="store_true", help="run on the null device, and measure nothing")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG...]", help="time this program")
    options = parser.parse_args(arguments)
    options.script = options.script[options.script[:1] == ["--"] :] or None

    for flag, unused in (("show", "out only gpu script"), ("refit", "only gpu script")):
        for name in unused.split() if getattr(options, flag) is not None else ():
            if getattr(options, name) is not None:
                parser.error(f"--{flag} takes no {name if name == 'script' else '--' + name}")
    if options.script and options.only is not None and options.out is None:
        parser.error("with a script, --only needs --out")
    chosen = FAMILIES if options.only is None else options.only.lower().split(",")
    options.only = [name.strip() for name in chosen]
    for name in options.only:
        if name not in FAMILIES:
            raise UsageError(f"unknown family {quote(name)}; {suggest(name, FAMILIES)}")
    if options.out is not None:
        try:
            check_writable(options.out or ".")
        except OSError as error:
            raise UsageError(f"cannot write {options.out!r}: {error.strerror}") from None
    return options


def _measure(options: argparse.Namespace) -> int:
    program = path_program(options.script[0], options.script[1:]) if options.script else None
    cupy, run = open_device(options.rehearse, options.gpu and load_profile(options.gpu))
    if program is None:
        return _run_suite(cupy, run, options, sys.stdout)[1]
    profile, status = run.data_sheet, 0
    if options.out is not None:
        profile, status = _run_suite(cupy, run, options, sys.stderr)
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
    return status if status == _EXIT_INTERRUPTED else _run_script(program, run, profile) or status


def _run_suite(
    cupy: Any, run: Run, options: argparse.Namespace, stream: TextIO
) -> tuple[GpuProfile, int]:
    status = 0
    try:
        take_measurements(cupy, run, options.only)
    except KeyboardInterrupt:
        run.notes.append("the run was interrupted")
        status = _EXIT_INTERRUPTED
    except Exception as error:
        run.notes.append(f"the run ended early: {gist(error)}")
        status = EXIT_FAILED
    if all(each.error for each in run.measurements):  # An earlier profile is worth more than this.
        emit(suite_table(run, {}), stream)
        complain("nothing was measured, and no profile was written")
        return run.data_sheet, status or EXIT_FAILED
    if options.out is not None and not is_stream(options.out):
        _save(run, run.data_sheet, options.out)  # Whatever happens next, `--refit` can finish.
    profile = _calibrate(run, options.out, stream)
    return profile, status or EXIT_FAILED * any(each.error for each in run.measurements)


def _calibrate(run: Run, out: str | None, stream: TextIO) -> GpuProfile:
    run = with_predictions(run)
    profile = derive(run)
    emit(suite_table(run, {} if run.is_rehearsal else calibrated_times(run, profile)), stream)
    if out is not None:
        _save(run, profile, out)
    if not run.is_rehearsal:
        saved = f"Wrote {plain_line(out or '')}; give it to --gpu."
        emit(saved if out else "Nothing was saved; --out PROFILE.json keeps a profile.", sys.stderr)
    return profile


def _save(run: Run, profile: GpuProfile, path: str) -> None:
    try:
        write_output(path, to_json(run, profile).encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _run_script(program: Program, run: Run, profile: GpuProfile) -> int:
    job = Job(program, profile, run.gpus, find_targets(), False, run.is_rehearsal)
    # In this order, so that the files which the program leaves are the real run's.
    fake, real = run_side(job), run_side(job._replace(is_real=True))
    basis = "calibrated constants" if profile.measured else f"{run.stand_in or profile.key}'s rates"
    heading = f"Device time, measured with {run.source}, and predicted from {basis}."
    emit(script_table(real, fake, heading, run.is_rehearsal), sys.stderr)
    return EXIT_FAILED if real.problem else EXIT_UNSUPPORTED if fake.problem else 0
