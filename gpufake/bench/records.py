"""Raw measurements, and their place in a profile file."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from functools import partial
from statistics import median, quantiles
from typing import Annotated, Any, Final, TypedDict

from msgspec import Meta

from gpufake.bench.workloads import ITEM_BYTES, OPERATIONS, Case
from gpufake.json_files import JsonFileError, choose, read
from gpufake.machine.profile_fields import Count, Figure, Text
from gpufake.machine.profiles import (
    BENCH_VERSION,
    REHEARSAL_FORMAT,
    GpuProfile,
    ProfileError,
    profile_from_document,
    read_profile_file,
)
from gpufake.report.formatting import plain_line

_BOUNDED: Final = Meta(max_length=1000)
#: Of a case's operands. Predicting a copy needs its host buffer.
_MAX_CASE_BYTES: Final = 2**33
_RUN_KEYS: Final = ("source", "gpus", "stand_in", "event_seconds", "notes", "data_sheet")
_TIMING_KEYS: Final = ("seconds", "host_seconds", "calls", "held", "predicted", "error")


class _Row(TypedDict):
    operation: Annotated[str, partial(choose, choices=OPERATIONS)]
    sizes: Annotated[tuple[Count, ...], _BOUNDED]
    dtype: Annotated[str, partial(choose, choices=ITEM_BYTES)]
    cached: bool
    seconds: Annotated[tuple[Figure, ...], _BOUNDED]
    host_seconds: Annotated[tuple[Figure, ...], _BOUNDED]
    calls: Count
    held: bool
    predicted: Figure | None
    error: Text | None


class _Bench(TypedDict):
    source: Text
    gpus: Count
    stand_in: Text | None
    event_seconds: Figure
    notes: Annotated[list[Text], _BOUNDED]
    data_sheet: Any
    measurements: Annotated[list[Any], _BOUNDED]


@dataclass(frozen=True)
class Measurement:
    case: Case
    #: For one call, in each sample.
    seconds: tuple[float, ...] = ()
    host_seconds: tuple[float, ...] = ()
    #: In each sample.
    calls: int = 1
    held: bool = False
    #: Before calibration.
    predicted: float | None = None
    error: str | None = None

    @property
    def _samples(self) -> tuple[float, ...]:
        return self.host_seconds if OPERATIONS[self.case.operation].on_host else self.seconds

    @property
    def median(self) -> float:
        """Zero if there is no sample."""
        return median(self._samples or (0.0,))

    @property
    def spread(self) -> float:
        """The range of the middle half of the samples, as a share of their median."""
        if len(self._samples) < 2 or not self.median:
            return 0.0
        low, _, high = quantiles(self._samples, method="inclusive")
        return (high - low) / self.median


@dataclass
class Run:
    #: The GPU as it was known before the run.
    data_sheet: GpuProfile
    #: The library, driver and date.
    source: str
    gpus: int = 1
    #: The built-in GPU of another model that lent the data sheet its rates.
    stand_in: str | None = None
    event_seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    is_rehearsal: bool = False


def to_json(run: Run, profile: GpuProfile) -> str:
    """A rehearsal's file has a format of its own, and no time or rate."""
    if run.is_rehearsal:
        cases = {str(each.case): each.error or "ran" for each in run.measurements}
        document = {"format": REHEARSAL_FORMAT, "version": 1, "source": run.source, "cases": cases}
        return json.dumps(document, indent=1) + "\n"
    bench = {key: getattr(run, key) for key in _RUN_KEYS}
    bench["data_sheet"] = run.data_sheet.to_dict()
    head: dict[str, Any] = profile.to_dict() | {"bench": bench | {"measurements": []}}
    head["version"] = max(head["version"], BENCH_VERSION)
    # One line for each measurement, in place of the list that ends the document.
    lines = ",\n".join(f"   {json.dumps(_to_dict(each))}" for each in run.measurements)
    before, _, after = json.dumps(head, indent=1).rpartition("[]")
    return f"{before}[\n{lines}\n  ]{after}\n"


def _to_dict(measurement: Measurement) -> dict[str, Any]:
    timing = {key: getattr(measurement, key) for key in _TIMING_KEYS}
    for key in ("seconds", "host_seconds"):
        timing[key] = [float(f"{each:.6g}") for each in timing[key]]
    return measurement.case._asdict() | timing


def load_run(path: str) -> tuple[Run, GpuProfile]:
    """The measurements in a profile file, and the profile. Raises ProfileError."""
    profile, bench = read_profile_file(path)
    try:
        if bench is None:
            raise ProfileError("it holds no measurements; `gpufake bench --out` writes them")
        readers = {
            "data_sheet": lambda sheet: profile_from_document(sheet, profile.key)[0],
            Any: _measurement,
        }
        return Run(**read(bench, _Bench, readers, place="bench")), profile
    except (JsonFileError, ProfileError) as error:
        raise ProfileError(f"GPU profile {plain_line(path)}: {error}") from None


def _measurement(document: object) -> Measurement:
    row = read(document, _Row)
    case = Case(*map(row.pop, Case._fields))
    try:
        fits = case.nbytes <= _MAX_CASE_BYTES
    except TypeError:
        raise JsonFileError(f"this is the wrong number of sizes for {case.operation}") from None
    if not fits:
        raise JsonFileError(f"this is too large: its arrays may take {_MAX_CASE_BYTES:,} bytes")
    return Measurement(case, **row)


def gist(error: BaseException) -> str:
    """One printable line, as a file may hold it."""
    return plain_line(re.sub(r"\s+", " ", f"{type(error).__name__}: {error}").strip(), 300)
