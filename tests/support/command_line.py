"""Runs the `gpufake` command in a folder, as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

GPUFAKE = [sys.executable, "-m", "gpufake"]


def gpufake(folder, *arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    environment = {**os.environ, **(env or {})}
    command = [*GPUFAKE, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, text=True, timeout=120, **options)


def write_script(folder, source, name="program.py"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    return path


def read_report(folder):
    return json.loads(Path(folder, "report.json").read_text())


@dataclass
class Run:
    code: int
    out: str
    err: str
    report: dict

    @property
    def ending(self):
        return self.report["status"], self.code

    def findings(self, kind):
        return [finding for finding in self.report["findings"] if finding["kind"] == kind]


def run(folder, *arguments, **options):
    done = gpufake(folder, "run", "--report", "report.json", *arguments, **options)
    assert Path(folder, "report.json").exists(), done.stderr
    return Run(done.returncode, done.stdout, done.stderr, read_report(folder))


def run_source(folder, source, *flags, **options):
    write_script(folder, source)
    return run(folder, *flags, "program.py", **options)
