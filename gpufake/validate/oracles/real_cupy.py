"""Real CuPy as an oracle: on a GPU, or on the null device. These run inside a worker."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from gpufake.validate import null_device
from gpufake.validate.cases import Case
from gpufake.validate.faking import DEVICE_COUNT
from gpufake.validate.null_device import source_checks
from gpufake.validate.observing import Observation, observe
from gpufake.validate.operations import all_operations, matches
from gpufake.validate.oracles.base import OracleUnavailableError, Provenance
from gpufake.validate.real_cuda import load_on_gpu

#: Draws, orders within a partition, and the signs and order of vectors are the library's choice.
MANY_RIGHT_ANSWERS = "random,*partition,qr,svd,eig,eigh,eigvals,roots"


class HostBackend:
    """CuPy's own host code, with every CUDA call answered by the null device."""

    def __init__(self) -> None:
        try:
            self._device = null_device.install(DEVICE_COUNT)
        except null_device.NullDeviceError as error:
            raise OracleUnavailableError(str(error)) from None
        import cupy

        self._cupy = cupy
        self.provenance = Provenance("cupy-host", f"CuPy {cupy.__version__} on the null device")

    def observe(self, case: Case) -> Observation:
        downloads = all_operations()[case.operation].downloads
        answers: Iterator[int] = iter(())
        if downloads is not None:
            # NumPy cannot work out the downloads of an invalid call, and CuPy then makes none.
            with contextlib.suppress(ArithmeticError, LookupError, TypeError, ValueError):
                answers = iter(list(downloads(case.call)))
        self._device.readback = lambda _: int(next(answers, 0)).to_bytes(8, "little", signed=True)
        return observe(case, self._cupy, self._cupy.empty, self._run)

    def _run(self, call: Callable[[], Any], observation: Observation) -> Any:
        with self._device.recording() as calls:
            result = call()
        observation["waits"] = sum(each.kind.endswith("_sync") for each in calls)
        return result


def check_sources(*, skips_cupys: bool) -> None:
    directory = source_checks.cache_directory()
    try:
        checker = source_checks.SourceChecker(directory)
    except OSError as error:
        raise OracleUnavailableError(
            f"cannot keep NVRTC's answers in {directory}: {error.strerror}; set XDG_CACHE_HOME"
        ) from None
    source_checks.check_kernels(checker, skips_cupys=skips_cupys)


class CompilingHostBackend(HostBackend):
    """The same, but a kernel that NVRTC refuses is an error, as it is on a GPU."""

    def __init__(self) -> None:
        super().__init__()
        check_sources(skips_cupys=False)
        self.provenance = Provenance("cupy-nvrtc", f"{self.provenance.library}, with NVRTC")


class GpuBackend:
    def __init__(self) -> None:
        self._cupy, self.provenance = load_on_gpu()
        self._device_count = self._cupy.cuda.runtime.getDeviceCount()

    def observe(self, case: Case) -> Observation:
        cupy = self._cupy
        if any(array.device >= self._device_count for array in case.inputs()):
            return {"skipped": "the case needs a second GPU"}
        reads = not matches(all_operations()[case.operation], MANY_RIGHT_ANSWERS)
        try:
            observation = observe(case, cupy, cupy.zeros, lambda call, _: call(), reads=reads)
            cupy.cuda.runtime.deviceSynchronize()
        except cupy.cuda.runtime.CUDARuntimeError:
            os._exit(1)  # A fault in a kernel spoils the context for good, so it counts as a crash.
        # It includes the workspaces of CUB and Thrust, which comparisons leave out.
        if "peak bytes" in observation:
            observation["peak bytes with workspaces"] = observation.pop("peak bytes")
        return observation
