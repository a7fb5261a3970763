"""`cupy_backends.cuda.libs.nvrtc`."""

from gpufake.errors import UnsupportedError
from gpufake.machine.kernels import nvrtc as _nvrtc


def getVersion() -> tuple[int, int]:
    try:
        return _nvrtc.version()
    except _nvrtc.MissingCompilerError as error:
        raise UnsupportedError("cupy.cuda.nvrtc.getVersion", str(error)) from None
