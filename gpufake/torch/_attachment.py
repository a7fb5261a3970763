"""Takes over the CUDA dispatch key, and everything else that a `cuda` device needs, once."""

from __future__ import annotations

import importlib
import pkgutil
import warnings
import weakref
from collections.abc import Callable

import torch

from gpufake.rules.aten import load_rules
from gpufake.rules.aten.base import NAMESPACE
from gpufake.torch import _execution, _handlers, _patches, _scopes, _services
from gpufake.torch._loading import shim
from gpufake.torch._operators import cuda_operators

# Registrations last only as long as their library object.
_libraries: list[torch.library.Library] = []


def attach() -> None:
    load_rules()
    _import_all(_handlers)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        register_kernel("gpufake::service", _services.serve, "CPU")
        _scopes.follow()
        for operator in cuda_operators(_execution.HANDLERS):
            if operator.touches_no_data:
                shim.gpufake_forward_to_cpu(operator.qualified_name.encode())
            else:
                register_kernel(operator.qualified_name, _execution.kernel_for(operator))
                if operator.qualified_name.startswith(NAMESPACE):
                    shim.gpufake_memoise(operator.qualified_name.encode())
        for module in _import_all(_patches):
            module.apply()  # type: ignore[attr-defined]
    _keep_registrations_at_exit()


def _keep_registrations_at_exit() -> None:
    """`weakref`'s exit handler would undo them before the program's earlier handlers have run."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        if (state := finalizer.peek()) and any(state[0] is each for each in _libraries):
            finalizer.atexit = False


def register_kernel(qualified_name: str, kernel: Callable[..., object], key: str = "CUDA") -> None:
    """Directly, since `torch.library` costs a millisecond for each."""
    namespace, _, name = qualified_name.partition("::")
    library = next((each for each in _libraries if each.ns == namespace), None)
    if library is None:
        _libraries.append(library := torch.library.Library(namespace, "IMPL"))  # type: ignore[no-untyped-call]
    library.m.impl(name, key, kernel, False)  # type: ignore[union-attr]


def _import_all(package: object) -> list[object]:
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")  # type: ignore[attr-defined]
    return [
        importlib.import_module(module.name)
        for module in modules
        if not module.name.rpartition(".")[2].startswith("_")
    ]
