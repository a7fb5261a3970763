"""The parts of a stored report that are compared. What earlier releases lack is optional."""

from __future__ import annotations

from typing import Annotated, Final

from msgspec import UNSET, Meta, Struct, UnsetType

from gpufake.json_files import check_header, convert, read_json
from gpufake.report.model import FORMAT, VERSION

MAX_BYTES: Final = 64 << 20
MAX_DEPTH: Final = 32

#: Bytes or seconds. The bounds also keep out NaN and infinities.
Amount = Annotated[float, Meta(ge=0, le=1e30)]


class Place(Struct, frozen=True, order=True):
    file: str
    line: int


class Location(Struct, kw_only=True):
    file: str
    line: int
    caller: Place | None = None

    @property
    def place(self) -> Place:
        return Place(self.file, self.line)


class Holder(Location):
    bytes: Amount


class TimedLine(Location):
    seconds: Amount


class Device(Struct):
    name: str
    gpu: str
    peak_allocated: Amount
    peak_holders: list[Holder]
    kernel_seconds: Amount


class Step(Struct):
    seconds: Amount
    by_line: list[TimedLine]
    kind: str | None = None
    samples: Amount | None = None
    tokens: Amount | None = None
    growth_bytes: Annotated[float, Meta(ge=-1e30, le=1e30)] = 0


class Time(Struct):
    by_line: list[TimedLine]


class Module(Struct):
    """Its figures include its children's."""

    name: str
    model: str
    forward_seconds: Amount
    backward_seconds: Amount
    saved_bytes: Amount
    peak_bytes: Amount


class Finding(Struct):
    kind: str
    message: str


class StoredReport(Struct):
    status: str
    figures: str
    predicted_seconds: Amount
    time_model: str
    devices: list[Device]
    findings: list[Finding]
    steps: int | None = None
    limit: str | None = None
    world_size: int | None = None
    time: Time | None = None
    #: None if the program has no steady step, and unset if the release did not look for one.
    step: Step | UnsetType | None = UNSET
    modules: list[Module] | None = None

    @property
    def used_devices(self) -> list[Device]:
        return [each for each in self.devices if each.peak_allocated or each.kernel_seconds]

    @property
    def is_from_earlier_release(self) -> bool:
        return self.step is UNSET

    def has_finding(self, kind: str) -> bool:
        return any(each.kind == kind for each in self.findings)


def read_report(path: str) -> StoredReport:
    document = read_json(path, max_bytes=MAX_BYTES, max_depth=MAX_DEPTH)
    check_header(document, FORMAT, VERSION)
    report: StoredReport = convert(document, StoredReport)
    return report
