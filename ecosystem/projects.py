"""The outside projects, as projects.toml lists them, with the causes of their failures."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

import msgspec

HERE = Path(__file__).resolve().parent


class Cause(msgspec.Struct, forbid_unknown_fields=True):
    """Why some tests do not pass. Only those that gpufake is to blame for count against it."""

    blame: Literal["gpufake", "missing", "project"]
    why: str
    #: Patterns, for the test's id and for its error. Both must be found.
    tests: str
    error: str

    def explains(self, test: str, error: str) -> bool:
        return bool(re.search(self.tests, test) and re.search(self.error, error))


class Project(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    version: str
    library: Literal["CuPy", "PyTorch"]
    #: Its name in the package index, if that is another.
    package: str = ""
    #: Where its tests are: in its source archive, or among its installed modules.
    tests_in: Literal["source", "package"] = "source"
    #: The release whose source archive to take, if that is another.
    source_version: str = ""
    #: What to install beside it, and whether to take its own dependencies too.
    needs: list[str] = []
    with_dependencies: bool = True
    #: Folders of the source archive that would hide the installed package.
    remove: list[str] = []
    tests: list[str] = []
    options: list[str] = []
    environment: dict[str, str] = {}
    #: Run so many of its tests, unless all are asked for.
    sample: int | None = None
    #: Command lines for `gpufake run`, in programs/.
    programs: list[str] = []
    #: The tests, or the programs, that the quick sample runs.
    quick: list[str] = []
    #: The least share that must pass, in percent.
    floor: float = 99
    causes: list[Cause] = []

    @property
    def distribution(self) -> str:
        return self.package or self.name

    def cause_of(self, test: str, error: str) -> Cause | None:
        return next((cause for cause in self.causes if cause.explains(test, error)), None)


def load_projects() -> list[Project]:
    text = (HERE / "projects.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Project]])["project"]
