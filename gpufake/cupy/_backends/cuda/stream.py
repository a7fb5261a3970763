"""`cupy_backends.cuda.stream`, which libraries ask for stream handles."""

from gpufake.cupy._core import queues
from gpufake.cupy.cuda import get_current_stream
from gpufake.machine.runtime import current


def get_current_stream_ptr() -> int:
    return int(get_current_stream().ptr)


def get_default_stream_ptr() -> int:
    """The handle that names the default stream outright, which is never zero."""
    context = current()
    return queues.handle_of(context.default_stream(context.gpu))
