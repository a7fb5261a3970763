"""Stand-ins for Thrust, CUB and the compiler, which CuPy reaches through Python attributes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from gpufake.validate.null_device.device import NullDevice


def install_python_seams(device: NullDevice, compile_kernels: bool) -> None:
    cuda = importlib.import_module("cupy.cuda")
    importlib.import_module("cupy.cuda.cufft")

    def logged(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            result = function(*args)
            device.log("library", label, cuda.get_current_stream().ptr)
            return result

        return call

    # Thrust and CUB have private copies of the CUDA runtime, which find no device.
    # Thrust then throws, so it is cut out. CUB's status is ignored, so it can stay.
    for name in ("sort", "argsort", "lexsort"):
        setattr(cuda.thrust, name, logged(f"thrust.{name}", lambda *args: None))
    for name in ("device_reduce", "device_segmented_reduce", "device_scan", "device_histogram"):
        setattr(cuda.cub, name, logged(f"cub.{name}", getattr(cuda.cub, name)))

    def empty_module(*args: Any, name_expressions: Any = None, **options: Any) -> Any:
        module = cuda.function.Module()
        module._set_mapping({name: name for name in name_expressions or ()})
        return module

    if not compile_kernels:
        cuda.compiler._compile_module_with_cache = empty_module
