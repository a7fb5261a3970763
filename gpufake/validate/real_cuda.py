"""Loads real CuPy on a real GPU, or says in one line why it cannot."""

from __future__ import annotations

from typing import Any

from gpufake.validate.oracles.base import OracleUnavailableError, Provenance


def load_on_gpu() -> tuple[Any, Provenance]:
    try:
        import cupy
    except ImportError:
        raise OracleUnavailableError(
            "--against cuda needs a GPU and CuPy, and CuPy is not installed"
        ) from None
    runtime = cupy.cuda.runtime
    try:
        name = runtime.getDeviceProperties(0)["name"].decode()
        version = runtime.driverGetVersion()
    except (runtime.CUDARuntimeError, RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise OracleUnavailableError(f"--against cuda found no GPU: {cause}") from None
    driver = f"for CUDA {version // 1000}.{version % 1000 // 10}"
    return cupy, Provenance("cuda", f"CuPy {cupy.__version__}", name, driver)
