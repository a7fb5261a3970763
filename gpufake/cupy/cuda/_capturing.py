"""What CuPy itself allows during stream capture, and its exceptions for what CUDA refuses."""

from __future__ import annotations

from gpufake.cupy.cuda._errors import INVALID_VALUE, CUDADriverError, CUDARuntimeError
from gpufake.errors import UnsupportedError
from gpufake.machine.capture import Mode, Status
from gpufake.machine.graphs import Graph
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.rules.plan import Engine, Plan
from gpufake.rules.solvers import ROUTINES

_TRANSFERS = {Engine.UPLOAD: "H2D transfers", Engine.DOWNLOAD: "D2H transfers"}
#: The rest of the sparse work is CuPy's own kernels, or waits for a size and is refused for that.
_CUSPARSE = ("csr2csc", "csrsort", "spmm", "spmv", "spsm")


class _Cupy:
    for_replay = None
    relaxes_for_malloc = False

    def error(self, status: int, plan: Plan | None = None) -> Exception:
        is_kernel = plan is not None and plan.engine is Engine.KERNEL
        return (CUDADriverError if is_kernel else CUDARuntimeError)(int(status))

    def check(self, plan: Plan) -> None:
        if plan.engine in _TRANSFERS:
            raise _disallowed(_TRANSFERS[plan.engine])
        if library := _library_of(plan):
            raise NotImplementedError(f"CuPy cannot call {library} during stream capture")


def _library_of(plan: Plan) -> str | None:
    if plan.engine is Engine.MATMUL:
        return "cuBLAS"
    if plan.name in ROUTINES:
        return "cuSOLVER or cuBLAS"
    if plan.name.startswith(_CUSPARSE):
        return "cuSPARSE"
    return "cuRAND" if plan.name.startswith("curand") else None


def _disallowed(what: str) -> RuntimeError:
    return RuntimeError(f"the current stream is capturing, so {what} are disallowed")


def begin(stream: Stream, mode: int) -> None:
    if stream.real is not None:
        raise UnsupportedError("stream capture on a machine with real streams")
    if mode not in list(Mode):
        raise CUDARuntimeError(INVALID_VALUE)
    current().runtime.captures.begin(stream, Mode(mode), _Cupy())


def end(stream: Stream) -> Graph:
    return current().runtime.captures.end(stream, _Cupy())


def is_capturing(stream: Stream) -> bool:
    captures = current().runtime.captures
    if captures.blocking(stream):  # Only asking does not invalidate the capture.
        raise CUDARuntimeError(int(Status.StreamCaptureImplicit))
    capture = captures.by_stream.get(stream)
    if capture is not None and capture.is_invalid:
        raise RuntimeError("an error has invalidated this stream's capture")
    return capture is not None


def check_synchronous_call() -> None:
    if is_capturing(current().stream):
        raise _disallowed("synchronous API calls")


def check_bare_transfer(stream: Stream) -> None:
    """CUDA captures a copy to or from the host, where CuPy passes one on unchecked."""
    if stream in current().runtime.captures.by_stream:
        raise UnsupportedError("a copy to or from the host inside a CUDA graph")


def check_callback(stream: Stream) -> None:
    """cudaStreamAddCallback cannot be captured, unlike cudaLaunchHostFunc."""
    if (capture := current().runtime.captures.capture_for(stream)) is not None:
        capture.refuse(Status.StreamCaptureUnsupported)
