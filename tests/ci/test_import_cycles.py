"""The lint for import cycles, on a small package whose `upper` imports its `lower`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "ci/import_cycles.py"


def check(folder, lower):
    sources = {
        "__init__.py": "",
        "lower.py": lower,
        "upper.py": "from sample import lower",
        "inner/__init__.py": "from sample import upper\nfrom sample.inner import leaf",
        "inner/leaf.py": "",
    }
    (folder / "sample/inner").mkdir(parents=True)
    for name, source in sources.items():
        (folder / "sample" / name).write_text(source + "\n")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    command = [sys.executable, SCRIPT, "sample"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "lower",
    [
        "from sample import upper",
        "def late():\n    import sample.upper",
        "import importlib\ndef late():\n    importlib.import_module('sample.upper')",
        "from importlib import import_module\nimport_module('.upper', __package__)",
        "from sample.inner import leaf",
    ],
    ids=["at the top", "in a function", "by a string", "by a relative string", "through a package"],
)
def test_a_cycle_fails_and_is_named(tmp_path, lower):
    result = check(tmp_path, lower)
    assert result.returncode == 1
    assert "sample.upper -> sample.lower" in result.stdout


def test_an_import_for_types_is_no_cycle(tmp_path):
    lower = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from sample import upper"
    result = check(tmp_path, lower)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
