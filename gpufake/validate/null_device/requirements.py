"""What the null device needs of the platform and of the installed packages."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import platform
import re
import sys

_WHEEL = "cupy-cuda13x"
_RELEASE = "14.2"
_OLDEST_GLIBC = (2, 28)
_INSTALL = f"pip install '{_WHEEL}=={_RELEASE}.*' nvidia-cuda-nvrtc nvidia-cuda-runtime"


class NullDeviceError(RuntimeError):
    """The null device cannot be set up here. The message is one line."""


def check_requirements() -> None:
    _check_platform()
    _check_wheel()
    _check_nvrtc()


def _check_platform() -> None:
    library, version = platform.libc_ver()
    release = tuple(map(int, re.findall(r"\d+", version)))
    has_glibc = library == "glibc" and release >= _OLDEST_GLIBC
    if not (
        sys.platform == "linux" and has_glibc and sys.maxsize > 2**32 and sys.byteorder == "little"
    ):
        raise NullDeviceError(
            "the null device needs 64-bit little-endian Linux with glibc 2.28 or later, and this "
            f"is {platform.platform()}; use a Linux container, or replay a recorded corpus"
        )


def _check_wheel() -> None:
    if importlib.util.find_spec("cupy_backends") is None:
        raise NullDeviceError(f"the null device needs CuPy, which is not installed: {_INSTALL}")
    try:
        version = importlib.metadata.version(_WHEEL)
    except importlib.metadata.PackageNotFoundError:
        version = "another build"
    if not version.startswith(f"{_RELEASE}."):
        raise NullDeviceError(
            f"the null device needs {_WHEEL} {_RELEASE}, and the CuPy here is {version}; "
            f"uninstall it, then {_INSTALL}"
        )


def _check_nvrtc() -> None:
    """Without it CuPy imports, but some reductions raise an error that a GPU would not."""
    try:
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc")
    except (ImportError, OSError, RuntimeError):
        raise NullDeviceError(
            f"the null device needs NVRTC, which was not found: {_INSTALL}"
        ) from None
