import importlib

import pytest

import gpufake
from gpufake.validate import null_device


@pytest.fixture
def cupy():
    """Real CuPy: on a GPU, or in a rehearsal on the null device."""
    return importlib.import_module("cupy")


@pytest.fixture
def machine(cupy):
    with gpufake.Machine(backing="cuda") as machine:
        yield machine


@pytest.fixture
def needs_real_values():
    """Call it as late as possible: a rehearsal runs the test up to there."""

    def end_rehearsal():
        if null_device.is_installed():
            pytest.skip("rehearsed on the null device; the assertions need a GPU")

    return end_rehearsal
