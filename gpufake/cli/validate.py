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

from gpufake.cli.stop_signals import keep_interrupts
from gpufake.cli.usage import (
    EXIT_FAILED,
    EXIT_SIGNAL_BASE,
    EXIT_USAGE,
    Parser,
    UsageError,
    complain,
    emit,
)
from gpufake.jobs import Pool, PoolError, open_pool
from gpufake.machine.profiles import ProfileError, builtin_profiles, load_profile
from gpufake.report.files import check_replaceable, check_writable, write_output
from gpufake.report.progress import Progress
from gpufake.validate.cases import Case, with_values
from gpufake.validate.corpus import Corpus, CorpusError, CorpusWriter, load_corpus
from gpufake.validate.observing import Observation
from gpufake.validate.operations import Operation, all_operations, generate, matches, name_matches
from gpufake.validate.oracles import LIVE_ORACLES, open_oracle
from gpufake.validate.oracles.base import Oracle, OracleUnavailableError
from gpufake.validate.pytorch import catalogue, choosing
from gpufake.validate.pytorch import oracle as torch_oracle
from gpufake.validate.pytorch.running import TorchValidation
from gpufake.validate.replaying import replay
from gpufake.validate.running import Validation
from gpufake.validate.summary import summarize

#: For every operation together. With --ops, the chosen ones get their share.
DEFAULT_CASES = 60_000
_MAX_DEFAULT_JOBS = 16
#: Each holds PyTorch and all the samples that it has run.
_MAX_DEFAULT_TORCH_JOBS = 4
#: Against a GPU, most of the time goes on loading and compiling kernels, on the CPU.
_MAX_DEFAULT_GPU_JOBS = 12
_ORACLES = (*LIVE_ORACLES, *catalogue.ORACLES)
_SHRINK_SECONDS = 60.0
_DEFAULT_GPU = "h100"


def main(arguments: list[str]) -> int:
    keep_interrupts()
    options = _parse(arguments)
    try:
        if options.script:
            from gpufake.cli.validate_script import compare_script

            return compare_script(options.against, options.script, options.report, options.gpu)
        validation = _validate(options)
    except KeyboardInterrupt:  # No case has run yet.
        return EXIT_SIGNAL_BASE + signal.SIGINT
    except choosing.NoSuchOperationError as error:
        raise _no_such_operation(error.args[0], choosing.families()) from None
    except (OracleUnavailableError, CorpusError, PoolError) as error:
        raise UsageError(str(error)) from None
    if options.report:
        with _writing(options.report):
            report = json.dumps(validation.to_dict(), indent=2)
            write_output(options.report, report.encode() + b"\n")
    emit(summarize(validation), sys.stderr)
    if validation.cluster_failure:
        complain(validation.cluster_failure)
    if validation.mismatches:
        return EXIT_FAILED
    if validation.cluster_failure:
        return EXIT_USAGE
    if validation.is_interrupted:
        return EXIT_SIGNAL_BASE + signal.SIGINT
    if not validation.total().cases:
        raise UsageError("no case could be compared, so nothing was validated")
    return 0


def _validate(options: argparse.Namespace) -> Validation:
    is_local = options.scheduler is None
    with (
        contextlib.nullcontext() if is_local else open_pool(options.scheduler, options.jobs) as pool
    ):
        if options.against in catalogue.ORACLES:
            return _run_torch(options, pool)
        if options.against in LIVE_ORACLES:
            return _run_live(options, _chosen_operations(options.ops), pool)
        return _replay(options, pool)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("gpufake validate", "Check gpufake's rules, or one program, against the truth.")
    add = parser.add_argument
    add("--against", required=True, metavar="ORACLE", help=f"{', '.join(_ORACLES)} or a corpus")
    add("--ops", metavar="GLOB", help="only these operations or families; separate with commas")
    add("--gpu", metavar="NAME", help=f"the GPU that torch-host poses as (default {_DEFAULT_GPU})")
    add("--seed", type=int, metavar="N", help="the same seed gives the same cases (default 0)")
    add(
        "--cases", type=_positive, metavar="N", help=f"default {DEFAULT_CASES:,} for all operations"
    )
    add("--seconds", type=_positive, metavar="S", help="start no more cases after this long")
    add("--jobs", type=_positive, metavar="N", help="oracle processes (default: one a core, to 16)")
    add("--scheduler", metavar="ADDRESS", help="run the oracle on this Dask cluster's workers")
    add("--record", metavar="CORPUS", help="save what the oracle did, for replay anywhere")
    add("--report", metavar="F.json", help="write the result as JSON")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG...]", help="compare this program")
    options = parser.parse_args(arguments)
    options.script = options.script[options.script[:1] == ["--"] :]

    is_live = options.against in _ORACLES
    if not is_live and not os.path.exists(options.against):
        oracles = ", ".join(_ORACLES)
        raise UsageError(f"--against {options.against!r} is neither a file nor one of {oracles}")
    unused = ["seed", "cases", "seconds", "jobs", "record"] if options.script or not is_live else []
    for name in [*unused, *["ops", "scheduler"] * bool(options.script)]:
        if getattr(options, name) is not None:
            raise UsageError(
                f"--{name} does not apply to a {'script' if options.script else 'corpus'}"
            )
    if options.against == catalogue.HOST:
        options.gpu = _builtin_key(options.gpu or _DEFAULT_GPU)
    elif options.gpu is not None:
        raise UsageError(f"--gpu applies only to --against {catalogue.HOST}")
    _check_outputs([options.record, options.report], [options.against, *options.script[:1]])
    return options


def _builtin_key(gpu: str) -> str:
    try:
        profile = load_profile(gpu)
    except ProfileError as error:
        raise UsageError(str(error)) from None
    if builtin_profiles().get(profile.key) != profile:
        raise UsageError(f"--gpu takes the name of a built-in GPU here, not the file {gpu}")
    return profile.key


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
        with _writing(path):
            check_writable(path)


@contextlib.contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _patterns(option: str | None) -> str:
    return "*" if option is None else option.strip(", ")


def _no_such_operation(pattern: str, families: list[str]) -> UsageError:
    listed = ", ".join(families)
    return UsageError(f"--ops {pattern!r} matches no operation; the families are {listed}")


def _chosen_operations(patterns: str | None) -> list[Operation]:
    everything = all_operations().values()
    patterns = _patterns(patterns)
    for pattern in patterns.split(","):
        if not any(matches(operation, pattern) for operation in everything):
            raise _no_such_operation(pattern, sorted({each.family for each in everything}))
    return [operation for operation in everything if matches(operation, patterns)]


def _run_live(
    options: argparse.Namespace, operations: list[Operation], pool: Pool | None
) -> Validation:
    start, seed = time.monotonic(), options.seed or 0
    share = _weight(operations) / _weight(all_operations().values())
    count = options.cases or max(round(DEFAULT_CASES * share), 1)
    deadline = start + (options.seconds or float("inf"))
    cases: Iterable[Case] = generate(operations, seed, count)
    cases = itertools.takewhile(lambda _: time.monotonic() < deadline, cases)
    if options.against in ("numpy", "cuda"):
        cases = map(with_values, cases)
    jobs = options.jobs or min(os.cpu_count() or 1, _MAX_DEFAULT_JOBS, count // 100 + 1)
    with contextlib.closing(open_oracle(options.against, pool or jobs)) as oracle:
        validation = Validation(oracle.provenance, seed)
        _compare(validation, oracle, oracle.observe(cases), count, options)
    validation.seconds = time.monotonic() - start
    return validation


def _run_torch(options: argparse.Namespace, pool: Pool | None) -> Validation:
    start, seed = time.monotonic(), options.seed or 0
    most = _MAX_DEFAULT_GPU_JOBS if options.against == "torch-cuda" else _MAX_DEFAULT_TORCH_JOBS
    jobs = options.jobs or min(os.cpu_count() or 1, most)
    kind = torch_oracle.HostOracle if options.gpu else torch_oracle.TorchOracle
    with contextlib.closing(kind(options.against, pool or jobs, options.gpu)) as oracle:
        patterns, may_stop = _patterns(options.ops), options.seconds is not None
        cases = choosing.choose_cases(oracle, patterns, seed, options.cases, may_stop)
        # Loading PyTorch and listing its samples could use up a short allowance.
        deadline = time.monotonic() + (options.seconds or float("inf"))
        validation = TorchValidation(oracle.provenance, seed)
        _compare(validation, oracle, oracle.observe(cases, deadline), len(cases), options)
    validation.seconds = time.monotonic() - start
    return validation


def _compare(
    validation: Validation,
    oracle: Oracle,
    observed: Iterable[tuple[Case, Observation]],
    count: int,
    options: argparse.Namespace,
) -> None:
    writer, record = CorpusWriter(oracle.provenance, validation.seed), options.record
    if record:
        observed = _recorded(observed, writer)
    with _progress(validation, count) as progress:
        validation.judge_all(observed, progress.advance)
    if record:
        with _writing(record):
            check_replaceable(record)
            writer.save(record)
    if not validation.is_interrupted:
        # A run with an allowance may overstep it by a quarter, to shrink what it found.
        allowance = options.seconds / 4 if options.seconds else _SHRINK_SECONDS
        deadline = time.monotonic() + min(allowance, _SHRINK_SECONDS)
        with contextlib.suppress(KeyboardInterrupt, PoolError):  # The mismatches stay unshrunk.
            validation.shrink_all(oracle, lambda: time.monotonic() < deadline)


def _weight(operations: Iterable[Operation]) -> int:
    return sum(operation.weight for operation in operations)


def _recorded(
    observed: Iterable[tuple[Case, Observation]], writer: CorpusWriter
) -> Iterator[tuple[Case, Observation]]:
    for case, observation in observed:
        writer.add(case, observation)
        yield case, observation


def _replay(options: argparse.Namespace, pool: Pool | None) -> Validation:
    start = time.monotonic()
    corpus = load_corpus(options.against)
    is_torch = corpus.provenance.oracle in catalogue.ORACLES
    validation = (_replay_torch if is_torch else _replay_cupy)(options, corpus, pool)
    validation.seconds = time.monotonic() - start
    return validation


def _replay_torch(options: argparse.Namespace, corpus: Corpus, pool: Pool | None) -> Validation:
    patterns = _patterns(options.ops)
    families = {case.operation: catalogue.family_of(case.operation) for case, _ in corpus.records}
    if options.ops is not None:
        choosing.check_patterns(patterns, families.items())
    names = {name for name, family in families.items() if name_matches(name, family, patterns)}
    records = [record for record in corpus.records if record[0].operation in names]
    validation = TorchValidation(corpus.provenance, corpus.seed, options.against)
    observed = torch_oracle.replay(corpus.provenance, records, pool)
    with contextlib.closing(observed), _progress(validation, len(records)) as progress:
        validation.judge_all(observed, progress.advance)
    return validation


def _replay_cupy(options: argparse.Namespace, corpus: Corpus, pool: Pool | None) -> Validation:
    names = {operation.name for operation in _chosen_operations(options.ops)}
    records = [record for record in corpus.records if record[0].operation in names]
    validation = Validation(corpus.provenance, corpus.seed, options.against)
    verdicts = replay(corpus.provenance.oracle, records, pool)
    with contextlib.closing(verdicts), _progress(validation, len(records)) as progress:
        for case, verdict in verdicts:
            validation.count(case, verdict)
            progress.advance()
    return validation


@contextlib.contextmanager
def _progress(validation: Validation, count: int) -> Iterator[Progress]:
    """Ctrl-C, or the loss of the cluster, keeps the results so far."""
    try:
        with Progress("validating", count) as progress:
            yield progress
    except KeyboardInterrupt:
        validation.is_interrupted = True
    except PoolError as error:
        validation.is_interrupted, validation.cluster_failure = True, str(error)
