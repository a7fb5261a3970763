"""The shim must load before torch, and stays for the whole process. Each test gets a machine."""

import pytest

import gpufake
from gpufake.torch import _loading

_loading.install_import_hook()
pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", gpus=2) as machine:
        yield machine
