"""The installed PyTorch, for behaviour that differs between its releases."""

import contextlib
import importlib.metadata

import torch

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def _packaged(library: str) -> tuple[int, ...] | None:
    """The release that came with the wheel. Asking the library would load it, which is slow."""
    if torch.version.cuda is not None:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            package = f"nvidia-{library}-cu{torch.version.cuda.partition('.')[0]}"
            return tuple(map(int, importlib.metadata.version(package).split(".")[:3]))
    return None


def _cudnn_release() -> tuple[int, ...]:
    if (bindings := getattr(torch._C, "_cudnn", None)) is not None:
        return tuple(bindings.getCompileVersion())
    # A CPU wheel has none. These are what the CUDA wheels of 2.14 and of 2.11 come with.
    return (9, 24, 0) if RELEASE >= (2, 14) else (9, 19, 0)


CUDNN_RELEASE = _packaged("cudnn") or _cudnn_release()
#: As `cudnnGetVersion` gives it.
CUDNN = CUDNN_RELEASE[0] * 10000 + CUDNN_RELEASE[1] * 100 + CUDNN_RELEASE[2]
NCCL_RELEASE = _packaged("nccl") or ((2, 30, 7) if RELEASE >= (2, 14) else (2, 27, 5))
