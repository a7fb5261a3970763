"""numba.cuda stays taken over for the whole process. Each test gets a machine."""

import pytest

import gpufake
from gpufake.numba import _import_hook

pytest.importorskip("numba_cuda", reason="needs numba-cuda")
_import_hook.install_import_hook()


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    from numba import cuda

    monkeypatch.setattr(cuda.config, "DISABLE_PERFORMANCE_WARNINGS", 1)
    with gpufake.Machine("h100", gpus=2, values="real") as machine:
        yield machine


@pytest.fixture
def errors(machine):
    return lambda: [each for each in machine.report().findings if each.severity == "error"]
