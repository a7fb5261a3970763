"""Finds the measurements from real GPUs, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

VARIABLE = "GPUFAKE_SHARED_DATA"


def _data_folder():
    beside_repository = Path(__file__).resolve().parents[3] / "shared" / "data"
    return Path(os.environ.get(VARIABLE) or beside_repository)


def shared_programs(library):
    """The example programs that lie beside the measurements, if any."""
    return sorted((_data_folder().parent / "programs" / library).glob("*.py"))


def shared_data(name):
    """The path of one file of measurements. Skips the test if it is absent."""
    path = _data_folder() / name
    if not path.is_file():
        pytest.skip(f"needs {name} from real GPUs: put it in ../shared/data, or set {VARIABLE}")
    return path
