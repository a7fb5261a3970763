"""The installed PyTorch, for behaviour that differs between its releases."""

import contextlib
import importlib.metadata

import torch

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def _cudnn_release() -> tuple[int, ...]:
    """Asking the library itself would load it, which is slow."""
    if torch.version.cuda is not None:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            package = f"nvidia-cudnn-cu{torch.version.cuda.partition('.')[0]}"
            return tuple(map(int, importlib.metadata.version(package).split(".")[:3]))
        if (bindings := getattr(torch._C, "_cudnn", None)) is not None:
            return tuple(bindings.getCompileVersion())
    # A CPU wheel has none. These are what the CUDA wheels of 2.14 and of 2.11 come with.
    return (9, 24, 0) if RELEASE >= (2, 14) else (9, 19, 0)


CUDNN_RELEASE = _cudnn_release()
#: As `cudnnGetVersion` gives it.
CUDNN = CUDNN_RELEASE[0] * 10000 + CUDNN_RELEASE[1] * 100 + CUDNN_RELEASE[2]
