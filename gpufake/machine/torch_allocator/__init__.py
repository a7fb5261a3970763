"""A model of PyTorch's CUDA caching allocator. It does not import PyTorch."""

from gpufake.machine.torch_allocator.allocator import CachingAllocator
from gpufake.machine.torch_allocator.config import AllocatorConfig
from gpufake.machine.torch_allocator.failure import AllocationFailure

__all__ = ["AllocationFailure", "AllocatorConfig", "CachingAllocator"]
