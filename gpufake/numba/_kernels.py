"""Loads what numba has compiled, and launches it."""

from __future__ import annotations

import ctypes
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda import core
from cuda.bindings import driver as binding
from cuda.core._utils.cuda_utils import CUDAError
from numba.cuda import types
from numba.cuda.cudadrv import devices, driver

from gpufake.cupy._kernels.arguments import reachable_from, tensors_in
from gpufake.cupy.cuda._errors import CUDADriverError
from gpufake.errors import UnsupportedError
from gpufake.machine import addresses
from gpufake.machine.gpu import FIRST_ADDRESS
from gpufake.machine.kernels import arguments, limits, modules
from gpufake.machine.kernels.launcher import launch_kernel
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import hold
from gpufake.meta.tensor import FakeTensor
from gpufake.numba import _linking, _memory
from gpufake.numba._streams import stream_at
from gpufake.numba._views import Pointer, View

_NOT_FOUND = 500
_INVALID_HANDLE = 400
_ASSERT = "CUDA_ERROR_ASSERT: device-side assert triggered"

load_module = driver.Context.create_module_image


class Image:
    """In the place of `cuda.core.ObjectCode`: a module on the current GPU."""

    def __init__(self, text: str, library: Any = None, log: str = "") -> None:
        self.module = modules.Module(text, current().gpu, log=log)
        self.library = library
        self.handle = self

    def get_kernel(self, symbol: str) -> Kernel:
        name = None if self.library is None else self.library.name.rpartition(".")[2]
        if symbol not in self.module.code.kernels:
            raise _error(_NOT_FOUND)
        return Kernel(self, self.module.function(symbol, name))

    def variable(self, name: str) -> tuple[Any, int]:
        if name not in self.module.code.variables:
            raise CUDADriverError(_NOT_FOUND)
        storage = self.module.variable(name)
        return binding.CUdeviceptr(addresses.expose(storage)), int(storage.nbytes)


class Kernel:
    """In the place of `cuda.core.Kernel`, and of its attributes."""

    def __init__(self, image: Image, function: modules.Function) -> None:
        self.image, self.function = image, function
        self.handle = self.attributes = self
        self.usage = (
            _linking.linked_usage(image.module.log, function.kernel.name) or function.usage()
        )
        self.num_regs, self.local_size_bytes = self.usage or (0, function.kernel.local_bytes)
        self.shared_size_bytes = function.kernel.shared_bytes
        variables = image.module.code.variables.values()
        self.const_size_bytes = sum(each.size for each in variables if each.space == "const")
        self.max_threads_per_block = limits.most_threads_of(function, self.usage)


def function_of(library: Any) -> Any:
    """`CUDACodeLibrary.get_cufunc`, which would keep one for each device's number."""
    if library._entry_name is None:
        raise RuntimeError("a device function is not a kernel")
    context, gpu = devices.get_context(), current().gpu
    key = gpu.default_stream.id, gpu.compute_capability  # No two machines share a stream's id.
    function = library._cufunc_cache.get(key)
    if function is None or function.kernel.image not in context.modules:
        cc = library._ensure_cc(None)
        log = _linking.assemble(library, cc)
        image = Image(_linking.linked_ptx(library, cc), library, log)
        module = load_module(context, image, library._setup_functions, library._teardown_functions)
        function = library._cufunc_cache[key] = module.get_function(library._entry_name)
    return function


def load_image(context: Any, code: Any, *callbacks: Any) -> Any:
    """`Context.create_module_image`, for code that the program has made by hand."""
    if code.code_type != "ptx":
        raise UnsupportedError(f"loading a {code.code_type} in numba.cuda", "only PTX can be run")
    return load_module(context, Image(code.code.decode().rstrip("\0")), *callbacks)


def LaunchConfig(grid: Any, block: Any, shmem_size: int, is_cooperative: bool) -> Any:
    """The real one checks the sizes. It would ask the driver about a cooperative launch."""
    checked = core.LaunchConfig(grid=grid, block=block, shmem_size=shmem_size)
    return SimpleNamespace(
        grid=checked.grid,
        block=checked.block,
        shmem_size=checked.shmem_size,
        is_cooperative=is_cooperative,
    )


class _Thread(threading.local):
    #: The name of each array that is being passed.
    names: tuple[str, ...] = ()


_thread = _Thread()


@contextmanager
def naming_arguments(kernel: Any) -> Iterator[None]:
    """By the time of the launch, numba has flattened them into numbers."""
    function = getattr(kernel, "py_func", None)  # A kernel from the cache has none.
    names = function.__code__.co_varnames if function and not kernel.extensions else ()
    pairs = zip(names, kernel.argument_types, strict=False)
    _thread.names = tuple(name for name, kind in pairs for _ in range(_count_arrays(kind)))
    try:
        yield
    finally:
        _thread.names = ()


def _count_arrays(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_count_arrays, kind))
    return int(isinstance(kind, types.Array | types.Record))


def _error(status: int) -> Exception:
    error: Exception = CUDAError(str(CUDADriverError(status)))
    return error


def launch(stream: Any, config: Any, kernel: Kernel, *given: Any) -> None:
    function, queue = kernel.function, stream_at(getattr(stream, "handle", stream))
    if queue.device is not current().gpu:
        raise _error(_INVALID_HANDLE)
    shape = config.grid, config.block, config.shmem_size
    if refusal := limits.refusal(function, *shape, usage=kernel.usage):
        error = _error(refusal.status)
        error.add_note(refusal.reason)
        raise error
    names, library = iter(_thread.names), kernel.image.library
    passed = [_argument(each, names) for each in given]
    reachable = _captured(library)
    if library is None or library._linking_files:  # Only C++ follows addresses that it reads.
        reachable += reachable_from([*tensors_in([passed]), *_pointer_variables(function.module)])
    try:
        launch_kernel(
            function,
            *shape,
            passed,
            stream=queue,
            reachable=reachable,
            is_cooperative=config.is_cooperative,
            failure=lambda text: CUDAError(_ASSERT),
        )
    finally:
        _memory.allocations().publish()
    _assume_no_exception(function)


def _assume_no_exception(function: modules.Function) -> None:
    """After a kernel with `debug=True`, numba reads a code. A placeholder there would be raised."""
    code = function.module.storages.get(f"{function.kernel.name}__errcode__")
    if code is not None and code.cause is not None:
        hold(code, np.zeros(code.nbytes, np.uint8))
        message = f"the kernel {function.name} was only sampled, so it is taken to raise nothing"
        current().runtime.note_placeholder(message, steers=False)


def _argument(value: Any, names: Iterator[str]) -> arguments.Part:
    if isinstance(value, Pointer):
        name = next(names, "")
        tensor = _tensor_at(value)
        if tensor is not None:
            return arguments.Pointer(tensor, f"`{name}`" if name else "an argument")
    if isinstance(value, ctypes._SimpleCData):
        packed = bytes(value)
    elif isinstance(value, bool | np.generic):
        packed = np.asarray(value).tobytes()
    else:
        packed = (operator.index(value) % 2**64).to_bytes(arguments.POINTER_BYTES, "little")
    number = int.from_bytes(packed, "little")
    is_integer = not isinstance(value, ctypes.c_double | np.floating)
    if is_integer and number >> 60 == FIRST_ADDRESS >> 60 and (place := _memory.find(number)):
        return arguments.Pointer(arguments.whole(place[0]), "a pointer's memory", place[1])
    return packed


def _tensor_at(pointer: Pointer) -> FakeTensor | None:
    """None for an address on the host, which the kernel is then found to use."""
    if pointer.meta.is_empty:
        return arguments.View(pointer.meta, current().gpu.empty_storage(), 0)
    if pointer < FIRST_ADDRESS:
        return None
    return arguments.View(pointer.meta, *_memory.place_at(int(pointer)))


def _captured(library: Any) -> list[FakeTensor]:
    """The device arrays that a kernel uses as globals, whose addresses are in its code."""
    objects = getattr(library, "referenced_objects", {}).values()
    arrays = [each for each in objects if hasattr(each, "__cuda_array_interface__")]
    views = [View.from_cuda_array_interface(each, View.NO_STREAM) for each in arrays]
    return [tensor for view in views if (tensor := _tensor_at(view.ptr)) is not None]


def _pointer_variables(module: modules.Module) -> list[FakeTensor]:
    """Those that are large enough to hold just an address, which a kernel may have left there."""
    variables = module.code.variables.values()
    names = [each.name for each in variables if each.size == arguments.POINTER_BYTES]
    return [arguments.whole(module.variable(name)) for name in names]
