"""`torch.cuda._compile_kernel`. PyTorch's Python runs over the compiler and driver here."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.cuda import _utils

from gpufake import ptx
from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import Gpu
from gpufake.machine.kernels import arguments, limits
from gpufake.machine.kernels.compiler import Source, compile_source
from gpufake.machine.kernels.findings import note_unchecked
from gpufake.machine.kernels.launcher import launch_kernel, launch_unseen
from gpufake.machine.kernels.lines import SourceLines
from gpufake.machine.kernels.modules import Function, Module
from gpufake.machine.kernels.nvrtc import CompileError, MissingCompilerError
from gpufake.sites import users_stack
from gpufake.torch import _execution
from gpufake.torch._loading import shim
from gpufake.torch._state import enter, state, stream_with_handle
from gpufake.torch._supplying import assign, refusal
from gpufake.torch._tensors import as_fake

_SUCCESS = 0
_NOT_FOUND = 500
_INVALID_HANDLE = 400
_ERRORS = {
    limits.INVALID_VALUE: b"invalid argument",
    limits.OUT_OF_RESOURCES: b"too many resources requested for launch",
    _INVALID_HANDLE: b"invalid resource handle",
    _NOT_FOUND: b"named symbol not found",
}


class _Image(bytes):
    """PTX, where PyTorch would have machine code. It is empty if it could not be compiled here."""

    log = obstacle = ""
    lines: SourceLines | None = None
    #: What the program calls the kernel.
    name: str | None = None


def _compile(
    kernel_source: str,
    kernel_name: str,
    compute_capability: str | None = None,
    cuda_include_dirs: Sequence[str] | None = None,
    nvcc_options: Sequence[str] | None = None,
    auto_pch: bool = False,
) -> tuple[bytes, str]:
    options = [f"--gpu-architecture=sm_{compute_capability}"] if compute_capability else []
    options += [f"-I{folder}" for folder in cuda_include_dirs or ()]
    options += [*(nvcc_options or ()), *_utils._get_gpu_rtc_compatible_flags()]
    source = Source(kernel_source, tuple(options), (kernel_name,))
    try:
        compiled = compile_source(source, state().runtime.gpus[shim.gpufake_current_device()])
    except CompileError as error:
        raise RuntimeError(f"Kernel compilation failed:\n{error}") from None
    except MissingCompilerError as error:
        image = _Image()
        image.obstacle = str(error)
        return image, kernel_name
    image = _Image(compiled.ptx.encode())
    image.log, image.name = compiled.log, kernel_name
    image.lines = SourceLines(kernel_source, users_stack())
    return image, compiled.symbols[kernel_name]


class _Loaded:
    def __init__(self, image: bytes) -> None:
        if not isinstance(image, _Image) and b".version" not in image[:4096]:
            raise UnsupportedError("loading machine code in PyTorch", "only PTX can be run")
        self.image = image if isinstance(image, _Image) else _Image(image.rstrip(b"\0"))
        self._modules: WeakKeyDictionary[Gpu, Module] = WeakKeyDictionary()

    def on(self, gpu: Gpu) -> Module:
        if gpu not in self._modules:
            self._modules[gpu] = Module(self.image.decode(), gpu, self.image.lines, self.image.log)
        return self._modules[gpu]


class _Thread(threading.local):
    #: The launch's own objects. PyTorch passes the driver only their addresses.
    given: Sequence[Any] = ()


_thread = _Thread()


class _Driver:
    """In the place of libcuda. What it knows of a handle is kept on the handle's own object."""

    def __getattr__(self, name: str) -> Any:
        return refusal(f"{name}, called through torch.cuda._utils")

    def cuGetErrorString(self, status: int, text: Any) -> int:
        text._obj.value = _ERRORS.get(status)
        return _SUCCESS

    def cuModuleLoadData(self, module: Any, image: bytes) -> int:
        module._obj.loaded = _Loaded(image)
        return _SUCCESS

    def cuModuleGetFunction(self, function: Any, module: Any, name: bytes) -> int:
        loaded, gpu = module.loaded, state().runtime.gpus[shim.gpufake_current_device()]
        if not loaded.image.obstacle and name.decode() not in loaded.on(gpu).code.kernels:
            return _NOT_FOUND
        assign(function._obj, loaded=loaded, symbol=name.decode(), most_shared_bytes=None)
        return _SUCCESS

    def cuFuncSetAttribute(self, function: Any, attribute: int, nbytes: int) -> int:
        function.most_shared_bytes = nbytes  # PyTorch sets no other attribute.
        return _SUCCESS

    def cuLaunchKernel(self, handle: Any, *rest: Any) -> int:
        grid, block, shared_bytes, stream = rest[:3], rest[3:6], rest[6], rest[7].value
        loaded, device = handle.loaded, shim.gpufake_current_device()
        name = loaded.image.name or handle.symbol
        if _execution.observers:
            raise UnsupportedError(f"the kernel {name} in a traced graph")
        place = stream_with_handle(stream) if stream else (device, 0)
        if place is None:
            raise UnsupportedError("a CUDA stream that PyTorch did not create")
        if place[0] != device:
            return _INVALID_HANDLE
        context = enter(*place)
        with torch._C.DisableTorchFunction():
            given = [_argument(each, name) for each in _thread.given]
        if loaded.image.obstacle:
            note_unchecked(name, loaded.image.obstacle)
            tensors = [each.tensor for each in given if isinstance(each, arguments.Pointer)]
            launch_unseen(name, tensors, [False] * len(tensors), context=context)
            return _SUCCESS
        function = loaded.on(context.gpu).function(handle.symbol, name)
        shape = grid, block, shared_bytes
        if refused := limits.refusal(
            function, *shape, usage=function.usage(), most_shared_bytes=handle.most_shared_bytes
        ):
            return refused.status
        _note_mistakes(function, _thread.given)
        launch_kernel(function, *shape, given, context=context, failure=_assertion)
        return _SUCCESS


def _assertion(text: str) -> Exception:
    return torch.AcceleratorError("CUDA error: device-side assert triggered")


def _argument(value: Any, kernel: str) -> arguments.Argument:
    if not isinstance(value, torch.Tensor):
        return bytes(ctypes.c_int(value) if isinstance(value, int) else ctypes.c_double(value))
    if not value.is_cuda:
        raise UnsupportedError(f"pinned host memory as an argument of {kernel}")
    return arguments.Pointer(as_fake(value))


def _note_mistakes(function: Function, given: Sequence[Any]) -> None:
    """A GPU lets these through, and the kernel computes with whatever bytes it gets."""
    runtime, parameters = function.module.gpu.runtime, function.kernel.parameters
    if len(given) != len(parameters):
        count = f"takes {len(parameters)} arguments, but is given {len(given)}"
        runtime.note("kernel-argument", "warning", f"kernel {function.name} {count}")
        return
    for position, (parameter, value) in enumerate(zip(parameters, given, strict=True), 1):
        if mistake := _mistake(parameter, value):
            message = f"argument {position} of kernel {function.name} {mistake}"
            runtime.note("kernel-argument", "warning", message)


def _mistake(parameter: ptx.Parameter, value: Any) -> str | None:
    is_float = parameter.type.startswith("f")
    wanted = f"{parameter.size} bytes of {'a float' if is_float else 'an integer or pointer'}"
    if isinstance(value, torch.Tensor):
        passed, fits = "a tensor, as its address", not is_float and parameter.size == 8
    elif isinstance(value, float):
        passed, fits = "a Python float, as a double", parameter.type == "f64"
    else:
        passed, fits = "a Python int, as a 4-byte int", not is_float and parameter.size <= 4
    return None if fits else f"takes {wanted}, but PyTorch passes {passed}"


def apply() -> None:
    call, driver = _utils._CudaKernel.__call__, _Driver()

    def launch(
        self: Any,
        grid: Any = (1, 1, 1),
        block: Any = (1, 1, 1),
        args: Any = None,
        *more: Any,
        **options: Any,
    ) -> None:
        _thread.given = args or ()
        try:
            call(self, grid, block, args, *more, **options)
        finally:
            _thread.given = ()

    assign(_utils._CudaKernel, __call__=launch)
    assign(
        _utils,
        _nvrtc_compile=_compile,
        _get_cuda_library=lambda: driver,
        _get_nvrtc_library=refusal("calling NVRTC through torch.cuda._utils"),
    )
