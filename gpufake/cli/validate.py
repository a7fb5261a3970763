"""`gpufake validate`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator

from gpufake.cli.usage import EXIT_FAILED, EXIT_SIGNAL_BASE, Parser, UsageError, emit
from gpufake.report.files import check_writable, write_atomically
from gpufake.report.progress import Progress
from gpufake.validate.cases import Case, with_values
from gpufake.validate.corpus import CorpusError, CorpusWriter, load_corpus
from gpufake.validate.observing import Observation
from gpufake.validate.operations import Operation, all_operations, generate, matches
from gpufake.validate.oracles import LIVE_ORACLES, open_oracle
from gpufake.validate.oracles.base import OracleUnavailableError
from gpufake.validate.replaying import replay
from gpufake.validate.running import Validation
from gpufake.validate.summary import summarize

#: For every operation together. With --ops, the chosen ones get their share.
DEFAULT_CASES = 60_000
_MAX_DEFAULT_JOBS = 16
_SHRINK_SECONDS = 60.0


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    try:
        if options.script:
            from gpufake.cli.validate_script import compare_script

            return compare_script(options.against, options.script, options.report)
        operations = _chosen_operations(options.ops)
        is_live = options.against in LIVE_ORACLES
        validation = _run_live(options, operations) if is_live else _replay(options, operations)
    except (OracleUnavailableError, CorpusError) as error:
        raise UsageError(str(error)) from None
    if options.report:
        write_atomically(
            options.report, json.dumps(validation.to_dict(), indent=2).encode() + b"\n"
        )
    emit(summarize(validation), sys.stderr)
    if validation.mismatches:
        return EXIT_FAILED
    if validation.is_interrupted:
        return EXIT_SIGNAL_BASE + signal.SIGINT
    if not validation.total().cases:
        raise UsageError("no case could be compared, so nothing was validated")
    return 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("gpufake validate", "Check gpufake's rules, or one program, against the truth.")
    add = parser.add_argument
    add("--against", required=True, metavar="ORACLE", help=f"{', '.join(LIVE_ORACLES)} or a corpus")
    add("--ops", metavar="GLOB", help="only these operations or families; separate with commas")
    add("--seed", type=int, metavar="N", help="the same seed gives the same cases (default 0)")
    add(
        "--cases", type=_positive, metavar="N", help=f"default {DEFAULT_CASES:,} for all operations"
    )
    add("--seconds", type=_positive, metavar="S", help="start no more cases after this long")
    add("--jobs", type=_positive, metavar="N", help="oracle processes (default: one a core, to 16)")
    add("--record", metavar="CORPUS", help="save what the oracle did, for replay anywhere")
    add("--report", metavar="F.json", help="write the result as JSON")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG...]", help="compare this program")
    options = parser.parse_args(arguments)
    options.script = options.script[options.script[:1] == ["--"] :]

    is_live = options.against in LIVE_ORACLES
    if not is_live and not os.path.exists(options.against):
        oracles = ", ".join(LIVE_ORACLES)
        raise UsageError(f"--against {options.against!r} is neither a file nor one of {oracles}")
    unused = ["seed", "cases", "seconds", "jobs", "record"] if options.script or not is_live else []
    for name in [*unused, *["ops"] * bool(options.script)]:
        if getattr(options, name) is not None:
            raise UsageError(
                f"--{name} does not apply to a {'script' if options.script else 'corpus'}"
            )
    _check_outputs([options.record, options.report], [options.against, *options.script[:1]])
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    taken = {os.path.realpath(path) for path in inputs if os.path.exists(path)}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise UsageError(f"{path} would overwrite another file of this command")
        taken.add(os.path.realpath(path))
        try:
            check_writable(path)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _chosen_operations(patterns: str | None) -> list[Operation]:
    everything = all_operations().values()
    patterns = "*" if patterns is None else patterns.strip(", ")
    for pattern in patterns.split(","):
        if not any(matches(operation, pattern) for operation in everything):
            families = ", ".join(sorted({operation.family for operation in everything}))
            raise UsageError(f"--ops {pattern!r} matches no operation; the families are {families}")
    return [operation for operation in everything if matches(operation, patterns)]


def _run_live(options: argparse.Namespace, operations: list[Operation]) -> Validation:
    start, seed = time.monotonic(), options.seed or 0
    share = _weight(operations) / _weight(all_operations().values())
    count = options.cases or max(round(DEFAULT_CASES * share), 1)
    deadline = start + (options.seconds or float("inf"))
    cases: Iterable[Case] = generate(operations, seed, count)
    cases = itertools.takewhile(lambda _: time.monotonic() < deadline, cases)
    if options.against == "numpy":
        cases = map(with_values, cases)
    jobs = options.jobs or min(os.cpu_count() or 1, _MAX_DEFAULT_JOBS, count // 100 + 1)
    with contextlib.closing(open_oracle(options.against, jobs)) as oracle:
        validation = Validation(oracle.provenance, seed)
        writer = CorpusWriter(oracle.provenance, seed)
        observed = oracle.observe(cases)
        if options.record:
            observed = _recorded(observed, writer)
        with _progress(validation, count) as progress:
            validation.judge_all(observed, progress.advance)
        if options.record:
            writer.save(options.record)
        if not validation.is_interrupted:
            deadline = time.monotonic() + _SHRINK_SECONDS
            with contextlib.suppress(KeyboardInterrupt):
                validation.shrink_all(oracle, lambda: time.monotonic() < deadline)
    validation.seconds = time.monotonic() - start
    return validation


def _weight(operations: Iterable[Operation]) -> int:
    return sum(operation.weight for operation in operations)


def _recorded(
    observed: Iterable[tuple[Case, Observation]], writer: CorpusWriter
) -> Iterator[tuple[Case, Observation]]:
    for case, observation in observed:
        writer.add(case, observation)
        yield case, observation


def _replay(options: argparse.Namespace, operations: list[Operation]) -> Validation:
    start = time.monotonic()
    corpus = load_corpus(options.against)
    names = {operation.name for operation in operations}
    records = [record for record in corpus.records if record[0].operation in names]
    validation = Validation(corpus.provenance, corpus.seed, options.against)
    verdicts = replay(corpus.provenance.oracle, records)
    with contextlib.closing(verdicts), _progress(validation, len(records)) as progress:
        for case, verdict in verdicts:
            validation.count(case, verdict)
            progress.advance()
    validation.seconds = time.monotonic() - start
    return validation


@contextlib.contextmanager
def _progress(validation: Validation, count: int) -> Iterator[Progress]:
    """Ctrl-C keeps the results so far."""
    try:
        with Progress("validating", count) as progress:
            yield progress
    except KeyboardInterrupt:
        validation.is_interrupted = True
