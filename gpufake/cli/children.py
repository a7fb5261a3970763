"""Gives child Python processes a machine like their parent's, and a place in the run."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from gpufake.machine.settings import Settings

_SETTINGS_VARIABLE = "GPUFAKE_MACHINE"
_RUN_VARIABLE = "GPUFAKE_RUN"
#: For a rank that a launch starts as a new program: the launch, the rank and the size, with commas.
LAUNCH_VARIABLE = "GPUFAKE_LAUNCH"
#: Those that `bequeath` sets.
VARIABLES = ("PYTHONPATH", _SETTINGS_VARIABLE, _RUN_VARIABLE)
_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


@dataclass(frozen=True)
class Run:
    """What every process of a `gpufake run` has to know of it."""

    mailbox: str
    hub: str
    charts: bool = False
    timeline: bool = False
    max_steps: int | None = None
    #: Whether a launcher may ask for more GPUs.
    may_grow: bool = False
    #: Those to run of each launch: numbers, "all", or None for one of each role.
    ranks: list[int] | str | None = None
    #: The socket of the dispatcher, if a Dask cluster runs them.
    scheduler: str | None = None
    #: Where they may change real files there.
    writable: Sequence[str] = ()
    #: `CUDA_VISIBLE_DEVICES` as the user had it. It means something only where the program sets it.
    visible: str | None = None


def bequeath(settings: Settings, run: Run | None = None) -> None:
    """Set the environment so that each new Python loads startup/sitecustomize.py."""
    inherited = os.environ.get("PYTHONPATH")
    entries = inherited.split(os.pathsep) if inherited else []
    others = [entry for entry in entries if entry != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others])
    os.environ[_SETTINGS_VARIABLE] = settings.to_json()
    if run is not None:
        os.environ[_RUN_VARIABLE] = json.dumps(vars(run))


def inheritance() -> tuple[Settings | None, Run | None]:
    settings, run = os.environ.get(_SETTINGS_VARIABLE), os.environ.get(_RUN_VARIABLE)
    return (
        Settings.from_json(settings) if settings else None,
        Run(**json.loads(run)) if run else None,
    )
