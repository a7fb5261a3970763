"""Gives child Python processes a machine like their parent's."""

from __future__ import annotations

import os

from gpufake.cli.mailbox import Mailbox
from gpufake.machine.settings import Settings

_SETTINGS_VARIABLE = "GPUFAKE_MACHINE"
_MAILBOX_VARIABLE = "GPUFAKE_MAILBOX"
#: Those that `bequeath` sets.
VARIABLES = ("PYTHONPATH", _SETTINGS_VARIABLE, _MAILBOX_VARIABLE)
_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def bequeath(settings: Settings, mailbox: Mailbox | None = None) -> None:
    """Set the environment so that each new Python loads startup/sitecustomize.py."""
    inherited = os.environ.get("PYTHONPATH")
    entries = inherited.split(os.pathsep) if inherited else []
    others = [entry for entry in entries if entry != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others])
    os.environ[_SETTINGS_VARIABLE] = settings.to_json()
    if mailbox is not None:
        os.environ[_MAILBOX_VARIABLE] = mailbox.folder


def inherit() -> None:
    """Start the machine that was bequeathed. A child does this on first looking for a library."""
    from gpufake.cli.child import Child
    from gpufake.cli.tasks import Tasks
    from gpufake.cupy._imports import install_import_hook
    from gpufake.machine import driver
    from gpufake.session import start_default
    from gpufake.torch import _import_hook

    settings = os.environ.get(_SETTINGS_VARIABLE)
    machine = start_default(Settings.from_json(settings) if settings else None).owner
    install_import_hook()
    driver.stand_in()
    _import_hook.install_import_hook()
    if folder := os.environ.get(_MAILBOX_VARIABLE):
        Child(machine, Mailbox(folder), Tasks(machine))
