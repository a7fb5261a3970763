"""Operators from outside PyTorch, such as torchvision's, which run by their fake kernels."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.rules.aten.base import NAMESPACE
from gpufake.torch import _attachment
from gpufake.torch._execution import kernel_for
from gpufake.torch._operators import Operator

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
#: How PyTorch says that a fake kernel is missing, or needs a size that depends on values.
_NO_SHAPES = ("no fake impl", "get_ctx()")


def apply() -> None:
    library = torch.library.Library("_", "IMPL")  # type: ignore[no-untyped-call]
    library.fallback(_without_kernel, "CUDA")  # type: ignore[no-untyped-call]
    _attachment._libraries.append(library)
    load = type(torch.ops).load_library

    @functools.wraps(load)
    def load_library(self: Any, path: Any) -> None:
        """A compiled CUDA kernel must never run, since there is no memory behind our addresses."""
        before = _with_cuda_kernels()
        load(self, path)  # type: ignore[no-untyped-call]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name in sorted(_with_cuda_kernels() - before):
                _attachment.register_kernel(name, _by_fake_kernel(name))

    type(torch.ops).load_library = load_library  # type: ignore[method-assign]


def _with_cuda_kernels() -> set[str]:
    return set(torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"))


def _without_kernel(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = overload.name()
    if name.startswith(NAMESPACE):  # PyTorch has no CUDA kernel for it either.
        raise NotImplementedError(f"Could not run '{name}' with arguments from the 'CUDA' backend.")
    return _by_fake_kernel(name)(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _by_fake_kernel(name: str) -> Callable[..., Any]:
    perform = kernel_for(Operator(name))
    note = f"{name} ran by its fake kernel, so its temporaries and its cost are not modelled"

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if not _has_kernel(name, "Meta"):
            raise UnsupportedError(name, "give it a kernel with torch.library.register_fake")
        try:
            result = perform(*args, **kwargs)
        except RuntimeError as error:
            if any(sign in str(error) for sign in _NO_SHAPES):
                raise UnsupportedError(name, "no fake kernel gives its sizes") from None
            raise
        current().runtime.note("estimate", "note", note)
        return result

    return kernel
