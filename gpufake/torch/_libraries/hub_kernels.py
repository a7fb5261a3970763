"""The kernels that transformers fetches from its hub, most of which are compiled CUDA.

None is fetched, so a run gives the same figures with a network as without. Where transformers has
the same thing in PyTorch, that runs, and the report says so.
"""

from __future__ import annotations

import importlib
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.torch._supplying import Arguments, Call, intercept

_NO_PACKAGE = (
    "the `kernels` package is missing, so the model ran with transformers' PyTorch layers; "
    "without gpufake, install it or set USE_HUB_KERNELS=0"
)

#: Collects the names of refused kernels, during a call that can do without them.
_refused: ContextVar[list[str] | None] = ContextVar("refused", default=None)


def _refuse(name: str) -> Exception:
    if (refused := _refused.get()) is None:
        return UnsupportedError(f"the kernel {name} from Hugging Face's hub")
    refused.append(name)
    return FileNotFoundError(f"gpufake does not fetch {name}")  # transformers expects this kind.


def _fetch_kernel(name: str, *args: Any, **kwargs: Any) -> None:
    raise _refuse(name)


def _fetch_layer(call: Call, arguments: Arguments) -> Any:
    if _refused.get() is None:  # The program is using the `kernels` package by itself.
        return call()
    raise _refuse(arguments["self"]._repo_id)


def _collecting(refused: list[str], call: Call) -> Any:
    token = _refused.set(refused)
    try:
        return call()
    finally:
        _refused.reset(token)


def _note_replacement(names: list[str], replacement: str, severity: str = "note") -> None:
    message = (
        f"transformers would fetch {', '.join(sorted(set(names)))} from its hub; {replacement} "
        "ran instead, so memory and times may differ"
    )
    current().runtime.note("estimate", severity, message)


def _with_pytorch_layers(call: Call, arguments: Arguments) -> Any:
    refused: list[str] = []
    result = _collecting(refused, call)
    if refused:
        _note_replacement(refused, "its own PyTorch code")
    return result


def _with_pytorch_attention(call: Call, arguments: Arguments) -> Any:
    refused: list[str] = []
    try:
        return _collecting(refused, call)
    except Exception:
        if not refused:
            raise
    wanted = arguments["attn_implementation"]
    if "flash" not in wanted or "|" in wanted or not arguments["self"]._supports_sdpa:
        raise _refuse(refused[0])
    _note_replacement(refused, "PyTorch's scaled_dot_product_attention", "warning")
    arguments["attn_implementation"] = "sdpa"
    return call()


def _without_the_package(call: Call, arguments: Arguments) -> Any:
    is_installed = importlib.import_module("transformers.utils").is_kernels_available()
    if arguments["use_kernels"] and not is_installed:
        current().runtime.note("estimate", "note", _NO_PACKAGE)
        arguments["use_kernels"] = False
    return call()


def keep_models_running(model_class: type) -> None:
    for name, handler in (
        ("set_use_kernels", _without_the_package),
        ("_check_and_adjust_attn_implementation", _with_pytorch_attention),
    ):
        if hasattr(model_class, name):
            intercept(model_class, name, handler)


def take_over(integration: ModuleType) -> None:
    if hasattr(integration, "get_kernel_hub"):
        vars(integration)["get_kernel_hub"] = _fetch_kernel
    if hasattr(integration, "KernelizeFallback"):
        intercept(integration, "_kernels_kernelize", _with_pytorch_layers)
        package = importlib.import_module("kernels")
        for repository in (package.LayerRepository, package.FuncRepository):
            intercept(repository, "load", _fetch_layer)
