"""Devices and their primary contexts. The current one is CuPy's too."""

from __future__ import annotations

import threading
import uuid
from types import SimpleNamespace
from typing import Any

from cuda.bindings import driver as binding
from numba.cuda.cudadrv import devices
from numba.cuda.cudadrv.driver import driver

from gpufake.cupy.cuda import runtime as cudart
from gpufake.cupy.cuda._properties import place_on_bus
from gpufake.cupy.cuda.device import gpu_at
from gpufake.errors import UnsupportedError
from gpufake.machine.driver.queries import NOT_KNOWN
from gpufake.machine.runtime import Runtime, current
from gpufake.meta.dtypes import FLOAT32, FLOAT64
from gpufake.numba import _pytorch
from gpufake.numba._views import Reservation


class CoreDevice:
    """In the place of `cuda.core.Device`."""

    memory_resource = None
    allocate = staticmethod(Reservation)

    def __init__(self, index: int) -> None:
        gpu = gpu_at(index)
        self.device_id, self.name = index, gpu.profile.name
        self.compute_capability = gpu.compute_capability
        self.uuid = str(uuid.UUID(int=index + 1))
        self.context = SimpleNamespace(handle=_handle_of(index))

    def set_current(self) -> None:
        """numba calls it only to start the context, and undoes the rest."""


def _handle_of(index: int) -> Any:
    return binding.CUcontext(index + 1)


class _Stack(threading.local):
    def __init__(self) -> None:
        #: For each context that was pushed, the device that was current before it.
        self.covered: list[int] = []
        self.pytorch_device = 0


def _stack() -> _Stack:
    return current().runtime.extension(_Stack)


def current_context() -> Any:
    stack, context = _stack(), current()
    if (chosen := _pytorch.current_device()) != stack.pytorch_device:
        stack.pytorch_device = chosen
        context.set_device(chosen)
    index = context.gpu.index
    return _handle_of(index) if stack.covered or index else binding.CUcontext(0)


def push(handle: Any) -> None:
    _stack().covered.append(current().gpu.index)
    cudart.setDevice(int(handle) - 1)


def pop() -> Any:
    context, covered = current(), _stack().covered
    popped, below = context.gpu.index, covered.pop() if covered else 0
    context.set_device(below if below < len(context.runtime.gpus) else 0)
    return _handle_of(popped)


def attribute(code: Any, index: int) -> int:
    name, profile = code.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), gpu_at(index).profile
    # `cuda.detect()` prints these. The place on the bus is nominal.
    domain, bus, slot = place_on_bus(gpu_at(index))
    nominal = {"PCI_DOMAIN_ID": domain, "PCI_BUS_ID": bus, "PCI_DEVICE_ID": slot}
    nominal |= {"KERNEL_EXEC_TIMEOUT": 0, "TCC_DRIVER": 0, "INTEGRATED": 0}
    if name in nominal:
        return nominal[name]
    if name == "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO":
        return round(profile.flops[FLOAT32.name] / profile.flops[FLOAT64.name])
    if int(code) not in cudart._ATTRIBUTE_NAMES:
        raise UnsupportedError(f"the device attribute {name}", NOT_KNOWN)
    return cudart.deviceGetAttribute(int(code), index)


class _Devices(dict[int, Any]):
    """numba's objects for one machine's GPUs, which own its contexts and their memory."""

    is_followed = False


def _queues(known: _Devices) -> list[Any]:
    """Of what numba has yet to free."""
    contexts = [each.primary_context for each in known.values() if each.primary_context]
    owners = [*contexts, *(context.memory_manager for context in contexts)]
    return [owner.deallocations for owner in owners if hasattr(owner, "deallocations")]


def free_pending() -> None:
    for queue in _queues(driver.devices):
        queue.clear()


def switch(left: Runtime | None, entered: Runtime | None) -> None:
    """Handles mean nothing on another machine, so what numba frees waits for its own."""
    for queue in _queues(left.extension(_Devices)) if left else ():
        queue._disable_count += 1
    driver.devices = known = entered.extension(_Devices) if entered else _Devices()
    for queue in _queues(known):
        queue._disable_count -= 1
    if entered is not None and not known.is_followed:
        known.is_followed = True
        entered.refit_listeners.append(lambda: _refit(entered))
    _forget_list()


def _refit(runtime: Runtime) -> None:
    """numba keeps each fact about a device once it has asked."""
    for index, device in runtime.extension(_Devices).items():
        gpu = runtime.installed[index]
        device.name, device.compute_capability = gpu.profile.name, gpu.compute_capability
        for name in [each for each in vars(device) if each.isupper()]:
            delattr(device, name)
    _forget_list()


def _forget_list() -> None:
    type(devices.gpus).lst.fget.cache_clear()
