"""`cupy.cuda.driver`: CUDA's driver calls, on integer handles. A GPU has one context."""

from __future__ import annotations

import ctypes
import operator
from typing import Any

import numpy as np

from gpufake.cupy._core import queues
from gpufake.cupy._kernels import handles, modules
from gpufake.cupy._kernels.functions import Function
from gpufake.cupy._kernels.raw import ATTRIBUTES
from gpufake.cupy.cuda import _driver_constants
from gpufake.cupy.cuda._driver_constants import *  # noqa: F403
from gpufake.cupy.cuda._errors import INVALID_HANDLE, INVALID_VALUE, driver_error
from gpufake.cupy.cuda._errors import CUDADriverError as CUDADriverError
from gpufake.cupy.cuda._raw_copies import as_byte_count
from gpufake.cupy.cuda.device import Device
from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import ACTIVE, current

_FIRST_CONTEXT = 0xC7000
_SETTERS = {
    _driver_constants.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: Function._set_dynamic_limit,
    _driver_constants.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: Function._set_carveout,
}


def get_build_version() -> int:
    """That of the wheel which gpufake follows."""
    return 13000


def _is_cuda_python() -> bool:
    return False


def check_status(status: int) -> None:
    if status:
        raise CUDADriverError(status)


# Contexts


def _context_of(gpu: Gpu) -> int:
    gpu.runtime.note_exposure()
    return _FIRST_CONTEXT + gpu.index


def ctxGetCurrent() -> int:
    if ACTIVE.runtime is None or not ACTIVE.runtime.is_known_to_this_thread():
        return 0
    gpu = current().gpu
    if not gpu.has_context:
        message = "ctxGetCurrent gave a context, though CUDA may not have made one this early"
        gpu.runtime.note("estimate", "note", message)
    return _context_of(gpu)


def ctxSetCurrent(ctx: int) -> None:
    if not 0 <= operator.index(ctx) - _FIRST_CONTEXT < len(current().runtime.gpus):
        raise UnsupportedError("cupy.cuda.driver.ctxSetCurrent of anything but a primary context")
    Device(ctx - _FIRST_CONTEXT).use()


def ctxGetDevice() -> int:
    return current().gpu.index


def streamGetCtx(stream: int) -> int:
    return _context_of(current().runtime.gpus[queues.stream_at(stream).device.index])


# Modules


def moduleLoad(filename: str) -> int:
    return modules.from_file(filename).ptr


def moduleLoadData(image: bytes) -> int:
    return modules.from_image(image).ptr


def moduleUnload(module: int) -> None:
    handles.release(handles.find(module, modules.Module))


def moduleGetFunction(module: int, funcname: str) -> int:
    return handles.find(module, modules.Module).get_function(funcname).ptr


def moduleGetGlobal(module: int, varname: str) -> int:
    return handles.find(module, modules.Module).get_global_var(varname)


# Kernels


def funcGetAttribute(attribute: int, f: int) -> int:
    function = handles.find(f, Function)
    if not 0 <= attribute < len(ATTRIBUTES):
        raise UnsupportedError(f"cupy.cuda.driver.funcGetAttribute({attribute})")
    return function._attribute(ATTRIBUTES[attribute])


def funcSetAttribute(f: int, attribute: int, value: int) -> None:
    function = handles.find(f, Function)
    if attribute >= len(ATTRIBUTES):
        raise UnsupportedError(f"cupy.cuda.driver.funcSetAttribute({attribute})")
    if attribute not in _SETTERS:
        raise driver_error(INVALID_VALUE, f"a kernel's attribute {attribute} cannot be set")
    _SETTERS[attribute](function, value)


def occupancyMaxActiveBlocksPerMultiprocessor(
    func: int, blockSize: int, dynamicSMemSize: int
) -> int:
    function = _measured(func)
    if operator.index(blockSize) <= 0:
        raise driver_error(INVALID_VALUE, f"a block cannot have {blockSize} threads")
    return function._active_blocks(int(blockSize), as_byte_count(dynamicSMemSize))


def occupancyMaxPotentialBlockSize(
    func: int, dynamicSMemSize: int, blockSizeLimit: int
) -> tuple[int, int]:
    function = _measured(func)
    if operator.index(blockSizeLimit) < 0:
        raise driver_error(INVALID_VALUE, f"a block cannot have {blockSizeLimit} threads")
    return function._best_block(as_byte_count(dynamicSMemSize), int(blockSizeLimit))


def _measured(handle: int) -> Function:
    function = handles.find(handle, Function)
    if function._usage is None:
        reason = "its count of registers is known only if gpufake compiles it from source"
        raise UnsupportedError(f"the occupancy of the kernel {function._name}", reason)
    return function


def launchKernel(
    f: int,
    grid_dim_x: int,
    grid_dim_y: int,
    grid_dim_z: int,
    block_dim_x: int,
    block_dim_y: int,
    block_dim_z: int,
    shared_mem_bytes: int,
    stream: int,
    kernel_params: int,
    extra: int,
) -> None:
    if extra:
        raise UnsupportedError("cupy.cuda.driver.launchKernel with extra", "use kernel_params")
    grid, block = (grid_dim_x, grid_dim_y, grid_dim_z), (block_dim_x, block_dim_y, block_dim_z)
    _launch(f, grid, block, shared_mem_bytes, stream, kernel_params, is_cooperative=False)


def launchCooperativeKernel(
    f: int,
    grid_dim_x: int,
    grid_dim_y: int,
    grid_dim_z: int,
    block_dim_x: int,
    block_dim_y: int,
    block_dim_z: int,
    shared_mem_bytes: int,
    stream: int,
    kernel_params: int,
) -> None:
    grid, block = (grid_dim_x, grid_dim_y, grid_dim_z), (block_dim_x, block_dim_y, block_dim_z)
    _launch(f, grid, block, shared_mem_bytes, stream, kernel_params, is_cooperative=True)


def _launch(
    handle: int,
    grid: Any,
    block: Any,
    shared_bytes: int,
    stream: int,
    table: int,
    *,
    is_cooperative: bool,
) -> None:
    """`table` is the address, on the host, of the arguments' addresses."""
    function, queue = handles.find(handle, Function), queues.stream_at(stream)
    if (loaded := function._loaded) is None:
        name = f"launching the kernel {function._name} through cupy.cuda.driver"
        raise UnsupportedError(name, function.module._obstacle or "it is not compiled")
    if not loaded.module.gpu is queue.device is current().gpu:
        raise driver_error(INVALID_HANDLE, "the kernel and the stream must be of the current GPU")
    parameters = loaded.kernel.parameters
    if parameters and not table:
        raise driver_error(INVALID_VALUE, f"the kernel {function._name} needs arguments")
    addresses = (ctypes.c_size_t * len(parameters)).from_address(table)
    args = [
        np.void(ctypes.string_at(address, parameter.size))
        for address, parameter in zip(addresses, parameters, strict=True)
    ]
    grid, block = (tuple(map(as_byte_count, sizes)) for sizes in (grid, block))
    function._check_configuration(grid, block, as_byte_count(shared_bytes), is_cooperative)
    function._run(grid, block, args, int(shared_bytes), queue, is_cooperative)
