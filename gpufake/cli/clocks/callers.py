"""Decides which code is told modelled time, and which keeps real time."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import lru_cache
from types import FrameType

from gpufake.sites import installed_package, is_user_file

#: These time the program's work for it, though the packages that they are in keep real time.
_TIMERS = (
    "timeit.", "sched.", "torch.utils.benchmark.", "torch._inductor.utils.",
    "gpufake.cupy._cupyx.profiler.",
)  # fmt: skip
#: Their clocks are for locks, servers and compilers, which go at this computer's own speed.
_REAL_PACKAGES = frozenset(
    """
    gpufake gpufake_kernels torch triton numba
    filelock fasteners portalocker psutil watchdog tenacity backoff pexpect
    aiohttp anyio trio uvloop gevent eventlet tornado twisted zmq grpc websockets uvicorn
    urllib3 requests httpx httpcore paramiko redis pymongo
    boto3 botocore s3transfer google azure fsspec s3fs gcsfs huggingface_hub
    dask distributed ray joblib loky multiprocess billiard celery
    wandb mlflow sentry_sdk ipykernel jupyter_client pytest_timeout xdist execnet
    """.split()  # noqa: SIM905
)


def is_told_modelled_time(frame: FrameType | None) -> bool:
    """A module has one clock throughout, so the deadlines that it sets and checks agree."""
    return frame is not None and is_modelled(frame.f_globals)


def is_modelled(names: Mapping[str, object]) -> bool:
    """The same, for the module with these globals."""
    return _is_modelled(*_module_of(names))


def past_standard_library(frame: FrameType | None) -> FrameType | None:
    while frame is not None and _is_standard(*_module_of(frame.f_globals)):
        frame = frame.f_back
    return frame


def _module_of(names: Mapping[str, object]) -> tuple[str, str]:
    return str(names.get("__name__")), str(names.get("__file__") or "")


@lru_cache(maxsize=4096)
def _is_standard(name: str, file: str) -> bool:
    """The program may have a `profile.py` or a `test.py` of its own."""
    return name.partition(".")[0] in sys.stdlib_module_names and not (file and is_user_file(file))


@lru_cache(maxsize=4096)
def _is_modelled(name: str, file: str) -> bool:
    if f"{name}.".startswith(_TIMERS):
        return True
    if name.partition(".")[0] in _REAL_PACKAGES:
        # A `distributed.py` or a `ray.py` beside the script is the program's.
        return not name.startswith(("gpufake", "torch")) and _is_local(file)
    return not _is_standard(name, file)


def _is_local(file: str) -> bool:
    return bool(file) and installed_package(file) is None
