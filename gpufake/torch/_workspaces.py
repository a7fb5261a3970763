"""The workspaces that PyTorch takes from its allocator for cuBLAS, and then keeps."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable

from gpufake.machine.gpu import label
from gpufake.machine.roles import Role
from gpufake.meta.storage import Storage
from gpufake.torch._state import TorchContext, allocate
from gpufake.torch._versions import RELEASE

_KIB = 1024
_CUDNN_NOTE = (
    "the memory figures leave out the workspace of cuDNN's attention in the forward pass, "
    "whose size depends on the plan that it picks on a real GPU"
)


class _Settings:
    """One for each machine."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.has_noted_cudnn = False
        #: Whether cuBLASLt works in cuBLAS's memory, which is the default after PyTorch 2.11.
        chosen = os.environ.get("TORCH_CUBLASLT_UNIFIED_WORKSPACE")
        self.is_unified = chosen == "1" if chosen in ("0", "1") else RELEASE > (2, 11)
        #: For each device, the thread that last took each of its handles.
        self.owners: dict[int, list[threading.Thread]] = {}
        self.lock = threading.Lock()

    def handle(self, device: int) -> int:
        """A thread that ends gives its handles back, and the next takes over their workspaces."""
        thread = threading.current_thread()
        owners = self.owners.setdefault(device, [])
        if thread not in owners:
            with self.lock:
                free = next(
                    (i for i, each in enumerate(owners) if not each.is_alive()), len(owners)
                )
                owners[free : free + 1] = [thread]
        return owners.index(thread)


def ensure(context: TorchContext, libraries: Iterable[str]) -> None:
    """Each thread has a handle on each device, and each handle a workspace for each stream."""
    workspaces, settings = context.state.workspaces, context.runtime.extension(_Settings)
    for library in libraries:
        if library == "cudnn":
            if not settings.has_noted_cudnn:
                settings.has_noted_cudnn = True
                context.runtime.note("estimate", "note", _CUDNN_NOTE)
        elif library == "cublas" or not settings.is_unified:
            key = (library, settings.handle(context.gpu.index), context.stream)
            if key not in workspaces:
                workspaces[key] = allocate(context, size(context, library))
                label(workspaces[key], Role.WORKSPACE)


def in_use(context: TorchContext) -> list[Storage]:
    """Those of this thread and stream."""
    ours = context.runtime.extension(_Settings).handle(context.gpu.index), context.stream
    return [storage for key, storage in context.state.workspaces.items() if key[1:] == ours]


def size(context: TorchContext, library: str) -> int:
    settings = context.runtime.extension(_Settings)
    chosen = settings.sizes.get(library)
    if library == "cublas":
        return _cublas_default(context.gpu.compute_capability) if chosen is None else chosen
    if chosen is None and (kib := os.environ.get("CUBLASLT_WORKSPACE_SIZE", "")).isdecimal():
        chosen = int(kib) * _KIB
    wanted = 1024 * _KIB if chosen is None else chosen
    return min(wanted, size(context, "cublas")) if settings.is_unified else wanted


def set_size(context: TorchContext, library: str, nbytes: int) -> None:
    """Workspaces that are too small for the new size are replaced when next used."""
    context.runtime.extension(_Settings).sizes[library] = nbytes
    workspaces = context.state.workspaces
    for key, storage in list(workspaces.items()):
        if key[0] == library and storage.nbytes < nbytes:
            del workspaces[key]


def _cublas_default(capability: tuple[int, int]) -> int:
    if buffers := re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(kib) * _KIB * int(count) for kib, count in buffers)
    return 4096 * _KIB * 8 if capability[0] in (9, 10, 12) else 4096 * _KIB * 2 + 16 * _KIB * 8
