"""Loads real CuPy on a real GPU, or says in one line why it cannot."""

from __future__ import annotations

from typing import Any

from gpufake.errors import BackingError
from gpufake.machine.real_devices import load_real_cupy
from gpufake.validate import null_device
from gpufake.validate.oracles.base import OracleUnavailableError, Provenance


def load_on_gpu(user: str = "--against cuda") -> tuple[Any, Provenance]:
    """`user` names what needs the GPU, for the error."""
    if null_device.is_installed():
        raise OracleUnavailableError(f"{user} found no GPU: CuPy is on the null device here")
    try:
        cupy = load_real_cupy(user)
    except BackingError as error:
        raise OracleUnavailableError(str(error)) from None
    runtime = cupy.cuda.runtime
    try:
        name = runtime.getDeviceProperties(0)["name"].decode()
        version = runtime.driverGetVersion()
        runtime.memGetInfo()  # A device can be listed and yet refuse a context.
    except runtime.CUDARuntimeError as error:
        raise OracleUnavailableError(f"{user} found no GPU that it can use: {error}") from None
    driver = f"for CUDA {version // 1000}.{version % 1000 // 10}"
    return cupy, Provenance("cuda", f"CuPy {cupy.__version__}", name, driver)
