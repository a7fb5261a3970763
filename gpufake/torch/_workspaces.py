"""The workspaces that PyTorch takes from its allocator for cuBLAS, and then keeps."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from gpufake.torch._state import TorchContext, allocate

_KIB = 1024


def ensure(context: TorchContext, libraries: Iterable[str]) -> None:
    """Each thread has its own handle on each device, and each handle a workspace for each stream."""
    workspaces = context.state.workspaces
    for library in libraries:
        key = (library, context, context.stream)
        if key not in workspaces:
            workspaces[key] = allocate(context, _size(library, context.gpu.compute_capability))


def _size(library: str, capability: tuple[int, int]) -> int:
    if library == "cublaslt":
        return int(os.environ.get("CUBLASLT_WORKSPACE_SIZE", "1024")) * _KIB
    if buffers := re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(size) * _KIB * int(count) for size, count in buffers)
    return 4096 * _KIB * 8 if capability[0] in (9, 10) else 4096 * _KIB * 2 + 16 * _KIB * 8
