"""Recorded observations, for replay anywhere. docs/reference/validate.md describes the format."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import IO, Any

from gpufake.json_files import JsonFileError, check_header, convert, parse_json, take
from gpufake.machine.profiles import builtin_profiles
from gpufake.report.files import write_atomically
from gpufake.validate.cases import Case
from gpufake.validate.comparing import TOTALS
from gpufake.validate.encoding import CaseFormatError, decode_case, encode
from gpufake.validate.observing import Observation
from gpufake.validate.oracles.base import Provenance
from gpufake.validate.pytorch import catalogue
from gpufake.validate.recorded_values import decode_values, encode_values

FORMAT = "gpufake-corpus"
#: Version 2 adds values, and 3 the oracle torch-host. The oldest that will do is written.
VERSION = 3
_VERSION_WITH_VALUES = 2
MAX_LINE_BYTES = 1 << 20
MAX_BYTES = 512 << 20
MAX_DEPTH = 40
MAX_BLANK_LINES = 10_000
_GZIP_MAGIC = b"\x1f\x8b"
_KEPT = (
    "raises",
    "result",
    "bytes kept",
    "peak bytes",
    "peak bytes with workspaces",
    "waits",
    "inputs",
    "bytes kept by backward",
    "peak bytes of backward",
    "warnings of waits",
    "attention back end",
)


class CorpusError(ValueError):
    """The message is one line that names the cause."""


@dataclass
class Corpus:
    provenance: Provenance
    seed: int
    records: list[tuple[Case, Observation]]


class CorpusWriter:
    def __init__(self, provenance: Provenance, seed: int) -> None:
        version = VERSION if provenance.oracle == catalogue.HOST else 1
        self._header = {"format": FORMAT, "version": version, **asdict(provenance), "seed": seed}
        self._keeps_values = provenance.gpu is not None
        # Known differences from the CPU are told apart by its messages.
        self._kept = (*_KEPT, "message") if provenance.oracle == "torch-cpu" else _KEPT
        self._decode = _decoder(provenance)
        # Cases of one operation are stored together, since they then compress far better.
        self._lines: dict[str, list[str]] = {}

    def add(self, case: Case, observation: Observation) -> None:
        """Leaves out the rare case past the format's limits, which would spoil the whole file."""
        if "skipped" in observation:
            return
        kept = {key: observation[key] for key in self._kept if key in observation}
        if self._keeps_values and (values := encode_values(observation.get("values", []))):
            kept["values"], self._header["version"] = values, _VERSION_WITH_VALUES
        line = _to_line([case.operation, encode(case.call), kept])
        with contextlib.suppress(CaseFormatError):
            self._decode(*json.loads(line)[:2])
            self._lines.setdefault(case.operation, []).append(line)

    def save(self, path: str) -> None:
        lines = [line for group in self._lines.values() for line in group]
        text = "".join([_to_line(self._header | {"cases": len(lines)}), *lines])
        write_atomically(path, gzip.compress(text.encode(), mtime=0))


def _decoder(provenance: Provenance) -> Callable[[Any, Any], Case]:
    if provenance.oracle == catalogue.HOST:
        return catalogue.decode_large_case
    return catalogue.decode_case if provenance.oracle in catalogue.ORACLES else decode_case


def _to_line(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False) + "\n"


def load_corpus(path: str | os.PathLike[str]) -> Corpus:
    """Reads and checks all of it, compressed or not, before any case is run."""
    try:
        with open(path, "rb") as file:
            is_compressed = file.peek(2)[:2] == _GZIP_MAGIC
            return _read(_values(gzip.GzipFile(fileobj=file) if is_compressed else file))
    except EOFError:
        cause = "it is truncated"
    except (gzip.BadGzipFile, zlib.error) as error:
        cause = f"it is damaged ({error})"
    except OSError as error:
        cause = error.strerror or str(error)
    except (CorpusError, JsonFileError) as error:
        cause = str(error)
    raise CorpusError(f"cannot use the corpus {os.fspath(path)}: {cause}")


def _values(file: IO[bytes] | gzip.GzipFile) -> Iterator[tuple[int, Any]]:
    number = total = blanks = 0
    while line := file.readline(MAX_LINE_BYTES + 1):
        number, total = number + 1, total + len(line)
        if total > MAX_BYTES:
            raise CorpusError(f"it holds over {MAX_BYTES >> 20} MiB")
        if not line.strip():
            if (blanks := blanks + 1) > MAX_BLANK_LINES:
                raise CorpusError(f"it has over {MAX_BLANK_LINES:,} blank lines")
            continue
        if len(line) > MAX_LINE_BYTES and number > 1:
            raise CorpusError(f"line {number} is over {MAX_LINE_BYTES >> 20} MiB")
        try:
            yield number, parse_json(line, max_bytes=MAX_LINE_BYTES, max_depth=MAX_DEPTH)
        except JsonFileError as error:
            if number == 1:
                raise CorpusError("it is not a gpufake corpus") from None
            problem = error if line.endswith(b"\n") else "it is cut short, so the file is truncated"
            raise CorpusError(f"line {number}: {problem}") from None


def _read(values: Iterator[tuple[int, Any]]) -> Corpus:
    corpus, expected_count = _read_header(next(values, (0, None))[1])
    decode = _decoder(corpus.provenance)
    for number, value in values:
        try:
            if not (isinstance(value, list) and len(value) == 3 and _is_observation(value[2])):
                raise CaseFormatError("it is not an operation, a call and an observation")
            if "values" in value[2]:
                value[2]["values"] = decode_values(value[2]["values"])
            corpus.records.append((decode(*value[:2]), value[2]))
        except CaseFormatError as error:
            raise CorpusError(f"line {number}: {error}") from None
    if (count := len(corpus.records)) != expected_count:
        problem = "truncated" if count < expected_count else "damaged"
        raise CorpusError(f"it is {problem}: it has {count:,} of {expected_count:,} cases")
    return corpus


def _read_header(header: Any) -> tuple[Corpus, int]:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise CorpusError("it is not a gpufake corpus")
    check_header(header, FORMAT, VERSION)
    provenance = convert(header, Provenance)
    if (provenance.gpu is not None) != provenance.oracle.endswith("cuda"):
        problem = "names no GPU" if provenance.gpu is None else "names a GPU"
        use = "needs one" if provenance.gpu is None else "uses none"
        oracle = ascii(provenance.oracle)[:60]
        raise CorpusError(f"its header {problem}, but its oracle {oracle} {use}")
    if provenance.oracle == catalogue.HOST and provenance.profile not in builtin_profiles():
        raise CorpusError(f"it is for {ascii(provenance.profile)[:60]}, which is no built-in GPU")
    return Corpus(provenance, take(header, "seed", int), []), take(header, "cases", int)


def _is_observation(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() <= {*_KEPT, "message", "values"}:
        return False
    if not all(type(value.get(total, 0)) is int for total in TOTALS):
        return False
    return isinstance(value.get("raises"), str) or _is_result(value.get("result"))


def _is_result(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_result, value))
    shape = value.get("shape", []) if isinstance(value, dict) else None
    return isinstance(shape, list) and all(type(size) is int for size in shape)
