"""Operators from outside PyTorch, which run by our rules or else by their fake kernels."""

from __future__ import annotations

import ctypes
import functools
import re
import warnings
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import ModuleType
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.rules.aten.base import NAMESPACE
from gpufake.torch import _attachment
from gpufake.torch._execution import HANDLERS, kernel_for
from gpufake.torch._importing import when_imported
from gpufake.torch._operators import Operator
from gpufake.torch._planning import has_own_rule
from gpufake.torch._supplying import assign, refusal

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
#: How PyTorch says that a fake kernel is missing, or needs a size that depends on values.
_NO_SHAPES = ("no fake impl", "get_ctx()")
_COMPILED_KERNEL = re.compile(
    r"^CUDA: registered at .*\.(c|cc|cpp|cxx|cu|cuh|h|hpp):", re.MULTILINE
)

#: The operators that had a CUDA kernel when a library was last loaded.
_seen: set[str] = set()


def apply() -> None:
    library = torch.library.Library("_", "IMPL")  # type: ignore[no-untyped-call]
    library.fallback(_without_kernel, "CUDA")  # type: ignore[no-untyped-call]
    _attachment._libraries.append(library)
    _seen.update(_with_cuda_kernels())
    # `torch.ops.load_library` goes through the second.
    for owner, name in ((ExtensionFileLoader, "create_module"), (ctypes.CDLL, "__init__")):
        setattr(owner, name, _replacing_kernels(getattr(owner, name)))
    when_imported("torch.utils.cpp_extension", _refuse_cuda_builds)


def _replacing_kernels(load: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled CUDA kernel must never run, since there is no memory behind our addresses."""

    @functools.wraps(load)
    def loading(*args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        _seen.update(added := _with_cuda_kernels() - _seen)
        for name in sorted(filter(_is_compiled, added)):
            with warnings.catch_warnings(action="ignore"):
                _attachment.register_kernel(name, _replacement(name))
        return loaded

    return loading


def _is_compiled(name: str) -> bool:
    """A kernel that is written in Python can run as it is."""
    return _COMPILED_KERNEL.search(torch._C._dispatch_dump(name)) is not None


def _refuse_cuda_builds(extensions: ModuleType) -> None:
    """Every way to build for CUDA looks for the toolkit through this function."""
    reason = "gpufake cannot see what it does"
    assign(extensions, _join_cuda_home=refusal("a CUDA extension of PyTorch", reason))


def _with_cuda_kernels() -> set[str]:
    return set(torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"))


def _without_kernel(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = overload.name()
    if name.startswith(NAMESPACE):  # PyTorch has no CUDA kernel for it either.
        raise NotImplementedError(f"Could not run '{name}' with arguments from the 'CUDA' backend.")
    return _replacement(name)(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _replacement(name: str) -> Callable[..., Any]:
    perform = kernel_for(operator := Operator(name))
    if name in HANDLERS or has_own_rule(operator):
        return perform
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
