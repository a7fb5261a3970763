"""The shim must load before torch. Values are computed, so that they can be compared."""

import pytest

import gpufake
from gpufake.torch import _import_hook

_import_hook.install_import_hook()
pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", gpus=2, values="real") as machine:
        yield machine
