"""The pytest plugin that draws a project's sample, and records how each test ended.

It has a folder to itself, since that folder goes on the project's import path.
"""

import hashlib
import json
import re
from pathlib import Path

import pytest

import gpufake


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, required=True)
    parser.addoption("--sample-size", type=int)
    parser.addoption("--sample-seed", default="0")
    parser.addoption("--only-these", type=Path)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.option.outcomes))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """By a hash of the id, so that xdist's workers agree, and a new test displaces at most one."""
    options = config.option
    collected, lost = len(items), set()
    if options.only_these:
        ids = set(json.loads(options.only_these.read_text()))
        # A module or class that could not be collected stands for all of its tests.
        items[:] = [item for item in items if ids & _ids_of(item)]
        lost = {each for each in ids.difference(*map(_ids_of, items)) if "::" in each}
    if options.sample_size:

        def rank(item):
            return hashlib.sha256(f"{options.sample_seed} {item.nodeid}".encode()).digest()

        chosen = set(sorted(items, key=rank)[: options.sample_size])
        items[:] = [item for item in items if item in chosen]
    plan = {"collected": collected, "chosen": [*(item.nodeid for item in items), *sorted(lost)]}
    options.outcomes.with_suffix(".plan").write_text(json.dumps(plan))


def _ids_of(item):
    return {node.nodeid for node in item.listchain()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if call.when == "call":
        seen = gpufake.current_machine().report()
        report.used_gpu = bool(seen.operations)
    return report


class Recorder:
    def __init__(self, path):
        self._path = path

    def pytest_collectreport(self, report):
        if not report.passed:
            self._record(report)

    def pytest_runtest_logreport(self, report):
        # A try that pytest-rerunfailures repeats has neither passed, failed nor been skipped.
        if report.failed or report.skipped or (report.passed and report.when == "call"):
            self._record(report)

    def _record(self, report):
        record = {"test": report.nodeid, "outcome": _outcome(report), "error": _error(report)}
        with self._path.open("a") as file:
            print(json.dumps(record | {"seconds": getattr(report, "duration", 0)}), file=file)


def _outcome(report):
    if hasattr(report, "gpufake_unsupported"):
        return "unsupported"
    if report.failed or hasattr(report, "gpufake_placeholders"):
        return "failed"
    if report.skipped:  # Expected failures too: they may fail here for another reason.
        return "skipped"
    return "passed" if report.used_gpu else "no-gpu"


def _error(report):
    if report.passed:
        return ""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    if report.skipped:
        return f"expected to fail: {report.wasxfail}"
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = [
        line.strip() for line in (crash.message if crash else report.longreprtext).splitlines()
    ]
    # Decorators, and failures of collection, give a whole traceback whose end has the cause.
    raised = [line for line in lines[3:] if re.match(r"(E +)?[\w.]+(Error|Warning)\b", line)]
    return " | ".join([*filter(None, lines[:4]), *raised[-2:]])[:700]
