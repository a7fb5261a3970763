"""The shim must load before torch, and stays for the whole process. Each test gets a machine."""

import os

import pytest

import gpufake
from gpufake.torch import _import_hook

# On a GPU, transformers would look for kernels on its hub.
os.environ.setdefault("HF_HUB_OFFLINE", "1")
_import_hook.install_import_hook()
pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine("h100", gpus=2) as machine:
        yield machine
