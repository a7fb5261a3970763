"""`gpufake run`."""

from __future__ import annotations

import argparse
import contextlib
import gc
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

from gpufake.cli.arguments import (
    add_no_weights_flag,
    add_write_flag,
    cannot_write,
    check_output_path,
    find_program,
    is_option,
)
from gpufake.cli.children import Run
from gpufake.cli.descendants import Descendants
from gpufake.cli.dry_files import DryFiles
from gpufake.cli.gauges import Gauge, Gauges
from gpufake.cli.hub import Hub
from gpufake.cli.job_options import add_job_flags, check_job_options
from gpufake.cli.limits import Limits, add_flags
from gpufake.cli.mailbox import Mailbox
from gpufake.cli.outcome import exit_status, final_letter, with_children, with_limits
from gpufake.cli.recovery import Recovery
from gpufake.cli.status_line import StatusLine
from gpufake.cli.supervisor import Supervisor
from gpufake.cli.usage import EXIT_USAGE, Parser, UsageError, complain, emit
from gpufake.cli.watch import Watch
from gpufake.machine import torchrun
from gpufake.machine.neighbours import Neighbours
from gpufake.machine.profiles import load_profile
from gpufake.machine.ranks import link
from gpufake.machine.settings import NO_WEIGHTS_VARIABLE, VALUE_MODES, Settings
from gpufake.report import text
from gpufake.report.accepting import Acceptance
from gpufake.report.files import write_output
from gpufake.report.gates import Gates, parse_kinds
from gpufake.report.model import Report

_OUTPUTS = ("report", "timeline", "html")


def main(arguments: list[str]) -> int:
    """Returns in two processes: in the worker with the program's status, then with the run's."""
    options, words = parse(arguments)
    check_job_options(options)
    may_grow = options.gpus is None
    options.gpus = gpu_count(options)
    try:
        settings = Settings(load_profile(options.gpu), options.gpus, options.values)
        accepted = list(map(Acceptance.parse, options.accept))
        gates = Gates(options.max_memory, parse_kinds(options.fail_on), accepted)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if options.trial is not None:
        from gpufake.advise import trial

        settings = trial.begin(options.trial, options.trial_notes, settings)
    program = find_program(words)
    paths = {name: path for name in _OUTPUTS if (path := getattr(options, name)) is not None}
    check_output_paths(paths, inputs=(program.argv[0], options.gpu))
    if options.network is not None:
        os.environ[torchrun.NETWORK_VARIABLE] = str(options.network)
    if options.no_weights:
        if options.values == "real":
            raise UsageError("--values real needs the true weights, so leave out --no-weights")
        os.environ[NO_WEIGHTS_VARIABLE] = "1"
    if not hasattr(os, "fork"):
        raise UsageError("`gpufake run` needs a POSIX system; call gpufake.install() instead")

    cluster = None
    if options.scheduler is not None:
        from gpufake.cli.remote_ranks import Cluster

        cluster = Cluster(options.scheduler)
    limits, gauges, descendants = (
        Limits(options.max_steps, options.timeout),
        Gauges(),
        Descendants(),
    )
    line = StatusLine() if StatusLine.is_possible() and not options.quiet else None
    mailbox, files = _new_folders(options, limits)
    hub = Hub(gauges, descendants)
    run = Run(
        mailbox.folder,
        hub.address,
        charts="html" in paths,
        timeline="timeline" in paths,
        max_steps=options.max_steps,
        may_grow=may_grow,
        ranks=options.ranks,
        scheduler=cluster.address if cluster else None,
        writable=files.asked if cluster else (),
        visible=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )
    if cluster is not None:
        hub.is_busy_elsewhere = cluster.is_busy
    recovery = Recovery(settings, run)
    supervisor = Supervisor()
    if supervisor.fork():
        hub.close()
        if cluster is not None:
            cluster.close()
        try:
            files.enter()
        except UsageError as error:
            mailbox.send(error)
            return EXIT_USAGE
        # What these imports make lives to the end, so searching it for garbage only takes time.
        gc.disable()
        from gpufake.cli.launcher import run_job
        from gpufake.cli.shared_imports import resume
        from gpufake.cli.worker import Worker

        gc.freeze()
        gc.enable()
        worker = Worker(recovery, limits, gauges, shows_progress=line is not None)
        resume()
        if options.trial is not None:
            from gpufake.advise.survey import survey_if_asked

            survey_if_asked(worker.log)
        if options.record_requests is not None:
            from gpufake.fit.requests import Recorder

            worker.log.watchers.append(recorder := Recorder(options.record_requests))
            link.new_rank_listeners.append(recorder.follow_first_rank)
        ranks = partial(run_job, settings, run, words, program, options.world_size)
        return worker.run(program.run if options.world_size is None else ranks, supervisor.release)

    def clean_up() -> None:
        shutil.rmtree(mailbox.folder, ignore_errors=True)
        files.remove()

    def clean_up_after_kill() -> None:
        clean_up()
        if line is not None:
            line.reset_terminal()

    try:
        watch = Watch(limits, gauges, line, recovery, hub)
        code = supervisor.wait(clean_up_after_kill, watch)
        if cluster is not None:
            cluster.finish(files)
        code = 0 if watch.has_killed else code
        letter = final_letter(recovery, code, was_killed=watch.has_killed)
        report, job = letter.report, hub.job if hub.was_used else None
        was_interrupted = report.status == "interrupted" or supervisor.was_interrupted
        if report.limit or watch.has_killed or was_interrupted or job is not None:
            descendants.end(mailbox.has_child_at_work)
        report = with_children(
            replace(report, steps=gauges[Gauge.STEPS]), letter.place, mailbox, job
        )
        report = files.settle(with_limits(report, limits, mailbox, watch.killed_at_timeout))
        report = cluster.settle(report) if cluster else report
        timeline = mailbox.receive_timeline()
    finally:
        clean_up()
    report = gates.applied_to(report)
    problems = list(_save(paths, report, timeline, " ".join(words)))
    supervisor.stand_down()
    emit(text.errors_only(report) if options.quiet else f"\n{text.summary(report)}", sys.stderr)
    for problem in problems:
        complain(problem)
    return exit_status(report, code) or (EXIT_USAGE if problems else 0)


def parse(
    arguments: list[str], parser: Parser | None = None, own_flags: Sequence[argparse.Action] = ()
) -> tuple[argparse.Namespace, list[str]]:
    """gpufake's options, and the words from the script or `-m` on, which argparse never sees.

    A command that takes the same options gives its `parser`, and the flags that it has added.
    """
    parser = parser or Parser(
        "gpufake run",
        "Run a Python program on a modelled GPU, and report what the GPU would have done.\n"
        "Everything after SCRIPT, MODULE or a COMMAND such as torchrun belongs to the program.",
        usage="gpufake run [options] (SCRIPT | -m MODULE | COMMAND) [ARG ...]",
    )
    add = parser.add_argument
    flags = [
        *own_flags,
        add("--gpu", default="h100", help="a name from `gpufake gpus`, or a profile file (h100)"),
        add("--gpus", type=int, metavar="N", help="how many GPUs there are (1, or a node's ranks)"),
        *add_job_flags(parser),
        add("--values", choices=VALUE_MODES, default=VALUE_MODES[0], help="what is computed"),
        add("--report", metavar="FILE", help="write the report there as JSON"),
        add("--timeline", metavar="FILE", help="write a Chrome trace there, for Perfetto"),
        add("--html", metavar="FILE", help="write the report there as one self-contained page"),
        add(
            "--accept",
            action="append",
            default=[],
            metavar="KIND[@FILE[:LINE]]",
            help="make such findings notes; may be repeated",
        ),
        *add_flags(parser),
        add_write_flag(parser),
        add_no_weights_flag(parser),
        add("--record-requests", help=argparse.SUPPRESS),  # For `gpufake fit` alone.
        add("--trial", help=argparse.SUPPRESS),  # These two are for `gpufake advise` alone.
        add("--trial-notes", help=argparse.SUPPRESS),
        add("--quiet", action="store_true", help="print only errors and placeholder reads"),
    ]
    take_values = {name for flag in flags if flag.nargs != 0 for name in flag.option_strings}
    end = 0
    while end < len(arguments) and is_option(arguments[end]):
        end += 2 if arguments[end] in take_values else 1
    return parser.parse_args(arguments[:end]), arguments[end:]


def gpu_count(options: argparse.Namespace) -> int:
    default = min(options.world_size or 1, torchrun.GPUS_PER_NODE)
    return int(default if options.gpus is None else options.gpus)


def check_output_paths(paths: dict[str, str], inputs: tuple[str, ...]) -> None:
    for name, path in paths.items():
        check_output_path(name, path, inputs)
    for one, other in combinations(paths, 2):
        if os.path.realpath(paths[one]) == os.path.realpath(paths[other]):
            raise UsageError(f"--{one} and --{other} name the same file")


def _new_folders(options: argparse.Namespace, limits: Limits) -> tuple[Mailbox, DryFiles]:
    # A trial of `fit` or `advise` runs beside others, and may be meant to run out of memory.
    records = options.record_requests or options.trial_notes
    is_trial = records is not None
    has_true_results = options.values == "real" and limits == Limits() and not is_trial
    try:
        files = DryFiles([os.sep] if has_true_results else options.write)
        mailbox = Mailbox(os.path.abspath(tempfile.mkdtemp(prefix="gpufake-")))
        with contextlib.suppress(OSError):
            Neighbours.prepare(mailbox.folder)
        files.let_through(mailbox.folder, *[records] * is_trial)
        return mailbox, files
    except OSError as error:
        raise UsageError(f"cannot make a temporary folder ({error}); set TMPDIR") from None
    finally:
        tempfile.tempdir = None  # The program may still set TMPDIR for itself.


def _save(paths: dict[str, str], report: Report, timeline: bytes, title: str) -> Iterator[str]:
    """Yields what went wrong."""
    for name, path in paths.items():
        if name == "report":
            data = json.dumps(report.to_dict(), indent=2).encode() + b"\n"
        else:
            data = report.to_html(title).encode() if name == "html" else timeline
        if not data:
            yield "there is no timeline, since the process ended without handing it over"
            continue
        try:
            write_output(path, data)
        except OSError as error:
            yield cannot_write(name, path, error)
