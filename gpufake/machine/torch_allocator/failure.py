"""Running out of memory, in PyTorch's words, since programs and libraries search the text."""

from __future__ import annotations

from gpufake.errors import DeviceMemoryError
from gpufake.machine.gpu import Gpu

EXABYTE = 1 << 60


class AllocationFailure(DeviceMemoryError):
    """The front end raises its text as `torch.OutOfMemoryError`."""


def format_size(nbytes: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if nbytes > unit:
            return f"{nbytes / unit:.2f} {name}"
    return f"{nbytes} bytes"


def describe_failure(
    gpu: Gpu, wanted: int, *, allowed: int | None, allocated: int, reserved: int, private: int
) -> str:
    """`private` is the free memory that private pools keep, which PyTorch counts as allocated."""
    if wanted >= EXABYTE:
        return "CUDA out of memory. Tried to allocate more than 1EB memory."
    limit = "" if allowed is None else f"{format_size(allowed)} allowed; "
    pools = f"with {format_size(private)} allocated in private pools (e.g., CUDA Graphs), "
    return (
        f"CUDA out of memory. Tried to allocate {format_size(wanted)}. GPU {gpu.index} has a total "
        f"capacity of {format_size(gpu.memory_bytes)} of which {format_size(gpu.free_bytes)} is "
        "free. Including non-PyTorch memory, this process has "
        f"{format_size(gpu.memory_bytes - gpu.free_bytes)} memory in use. {limit}"
        f"Of the allocated memory {format_size(allocated + private)} is allocated by PyTorch, "
        f"{pools if private else ''}and {format_size(reserved - allocated - private)} is reserved "
        "by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
        "documentation for Memory Management  "
        "(https://pytorch.org/docs/stable/notes/cuda.html#environment-variables)"
    )
