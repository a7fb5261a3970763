"""Finds the measurements from real GPUs, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

VARIABLE = "GPUFAKE_SHARED_DATA"


def shared_data(name):
    """The path of one file of measurements. Skips the test if it is absent."""
    beside_repository = Path(__file__).resolve().parents[3] / "shared" / "data"
    path = Path(os.environ.get(VARIABLE) or beside_repository) / name
    if not path.is_file():
        pytest.skip(f"needs {name} from real GPUs: put it in ../shared/data, or set {VARIABLE}")
    return path
