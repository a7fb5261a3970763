"""Puts gpufake's objects under the names by which numba-cuda reaches the driver."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devicearray, driver, nvrtc, nvvm
from numba.cuda.memory_management import nrt

from gpufake.machine.pinned_array import PinnedArray
from gpufake.machine.ranks import link
from gpufake.machine.runtime import ACTIVE
from gpufake.numba import _devices, _driver, _kernels, _lines, _linking, _memory
from gpufake.numba._import_hook import require_library
from gpufake.numba._streams import CoreStream
from gpufake.numba._views import Reservation, View


def attach() -> None:
    _attach_driver()
    _attach_arrays()
    _attach_kernels()


def _attach_driver() -> None:
    def bind(self: Any, name: str) -> Callable[..., Any]:
        return vars(self).setdefault(name, _driver.function_named(name))  # type: ignore[no-any-return]

    driver.Driver._cuda_python_wrap_fn = bind
    state = vars(driver.driver)
    for name in [each for each in state if each.startswith("cu")]:
        del state[name]
    if not cuda.config.DISABLE_CUDA:  # It may have looked for a real driver, and found none.
        state.update(is_initialized=False, initialization_error=None)
    driver.ExperimentalDevice, driver.ExperimentalStream = _devices.CoreDevice, CoreStream
    # Whichever release of cuda.core is installed, those objects are like the newest.
    for module in (driver, dispatcher, nrt):
        module.CUDA_CORE_GE_1_0 = module.CUDA_CORE_GT_0_6 = True
    # A rank would really be a new program, so it is no fork of one that has started CUDA.
    link.new_rank_listeners.append(lambda: state.update(pid=state["pid"] and os.getpid()))
    ACTIVE.switch_listeners.append(_devices.switch)
    _devices.switch(None, ACTIVE.runtime)


class _ManagedMemory(driver.ManagedMemory):  # type: ignore[misc]
    """A fake device address is none of the host's, so the host has its own for the same bytes."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._bufptr_ = _memory.host_address_of(int(self.device_pointer))


def _attach_arrays() -> None:
    construct, pinned_array = devicearray.DeviceNDArrayBase.__init__, cuda.api.pinned_array

    @functools.wraps(construct)
    def construct_described(self: Any, *args: Any, **options: Any) -> None:
        with _memory.allocating_for(self):
            construct(self, *args, **options)

    @functools.wraps(pinned_array)
    def watched_array(*args: Any, **options: Any) -> Any:
        return pinned_array(*args, **options).view(PinnedArray)

    @functools.wraps(put_off := driver._PendingDeallocs.add_item)
    def put_off_unused(self: Any, release: Any, handle: Any, *size: Any, **named: Any) -> None:
        if release.__name__ == "cuMemFree" and ACTIVE.runtime is not None:
            _memory.retire(int(handle))
        put_off(self, release, handle, *size, **named)

    driver._PendingDeallocs.add_item = put_off_unused
    devicearray.DeviceNDArrayBase.__init__ = construct_described
    cuda.pinned_array = cuda.api.pinned_array = watched_array
    driver.ManagedMemory = _ManagedMemory
    typeof: Any = sys.modules["numba.cuda.typing.typeof"]
    devicearray.StridedMemoryView = typeof.StridedMemoryView = View
    devicearray.Buffer, devicearray._StridedMemoryViewShim = Reservation, View.of_device_array


def _needing(library: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        require_library(library)
        return function(*args, **options)

    return checked


def _attach_kernels() -> None:
    launch = dispatcher._Kernel.launch

    @functools.wraps(launch)
    def launch_with_names(self: Any, *args: Any, **options: Any) -> Any:
        with _kernels.naming_arguments(self):
            return launch(self, *args, **options)

    dispatcher._Kernel.launch = launch_with_names
    dispatcher.compile_cuda = _needing("nvvm", _needing("nvrtc", _lines.compile_with_lines))
    nvvm.compile_ir = _lines.compile_for_linking
    nvvm.NVVM.__new__ = _needing("nvvm", nvvm.NVVM.__new__)
    nvvm.is_available = _needing("nvvm", nvvm.is_available)
    nvrtc.get_supported_ccs = _needing("nvrtc", nvrtc.get_supported_ccs)
    codegen.CUDACodeLibrary._ensure_cc = _linking.architecture
    codegen.CUDACodeLibrary.get_cufunc = _kernels.function_of
    driver.Context.create_module_image = _kernels.load_image
    nrt._Linker = _linking.PtxLinker
    for module in (dispatcher, nrt):
        module.launch, module.LaunchConfig = _kernels.launch, _kernels.LaunchConfig
