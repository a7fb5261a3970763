"""`cupy_backends.cuda.libs.cusolver`."""


def _getVersion() -> tuple[int, int, int]:
    """The series that comes with CUDA 13.0."""
    return 12, 0, 0
