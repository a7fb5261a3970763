"""`cupy.RawKernel` and `cupy.RawModule`, modelled by their signatures. Nothing is compiled."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import gpufake.rules.cupy.raw  # noqa: F401
from gpufake.cupy import cuda
from gpufake.cupy._core import interchange, raw_arguments
from gpufake.cupy._core.cuda_source import CudaSource, KernelSignature, Parameter
from gpufake.cupy._core.queues import launch_stream
from gpufake.errors import UnsupportedError
from gpufake.machine.computation import written_by
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import forget_storage
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Shape, Size, as_size, expect, sym_max

_INVALID_VALUE, _FILE_NOT_FOUND, _NOT_FOUND = 1, 301, 500
_MAX_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)
_DEFAULT_SHARED_BYTES = 48 << 10
_ATTRIBUTES = (
    "max_threads_per_block",
    "shared_size_bytes",
    "const_size_bytes",
    "local_size_bytes",
    "num_regs",
    "ptx_version",
    "binary_version",
    "cache_mode_ca",
    "max_dynamic_shared_size_bytes",
    "preferred_shared_memory_carveout",
)

_read_source = lru_cache(maxsize=64)(CudaSource)


class _Unit(NamedTuple):
    """What CuPy compiles or loads as one module."""

    code: str | None
    path: str | None
    options: tuple[str, ...]
    backend: str
    name_expressions: tuple[str, ...] = ()

    def load(self) -> CudaSource | None:
        """None for a compiled file, which shows no signatures."""
        if self.code is None:
            if not os.path.isfile(self.path or ""):
                raise _driver_error(_FILE_NOT_FOUND, f"there is no file {self.path!r}")
            return None
        if self.backend not in ("nvrtc", "nvcc"):
            raise ValueError(f"Invalid backend {self.backend}")
        source = _read_source(self.code, self.options)
        for expression in self.name_expressions:
            if source.by_expression(expression) is None:
                raise _driver_error(_NOT_FOUND, f"the name expression {expression} names no kernel")
        return source

    def find(self, name: str) -> KernelSignature:
        source = self.load()
        if source is None:
            return KernelSignature()
        lookup = source.by_expression if name in self.name_expressions else source.by_symbol
        if (signature := lookup(name)) is not None:
            return signature
        if source.declares(name.partition("<")[0]):
            reason = 'has a mangled name: declare it extern "C", or list it in name_expressions'
            raise _driver_error(_NOT_FOUND, f"the kernel {name} {reason}")
        raise _driver_error(_NOT_FOUND, f"the source has no __global__ function named {name}")


@dataclass
class _Settings:
    """The attributes that a program may set. Each device has its own copy of a kernel."""

    dynamic_shared_bytes: int = _DEFAULT_SHARED_BYTES
    carveout: int = -1


class _SettingsTable(dict[tuple[int, _Unit, str], _Settings]):
    """One for each machine, by device, module and kernel."""


def _driver_error(status: int, reason: str) -> Exception:
    error: Exception = cuda.driver.CUDADriverError(status)
    error.add_note(reason)
    return error


def _require(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"Argument '{name}' has incorrect type "
            f"(expected {kind.__name__}, got {type(value).__name__})"
        )


def _warn_of_jitify(jitify: Any) -> None:
    if jitify is not None:
        message = "The jitify argument is deprecated and staged for removal in CuPy v15.0."
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())


def _dimensions(sizes: Any, name: str) -> Shape:
    """CuPy raises a size below 1 to 1, and ignores any after the third."""
    if not sizes:
        raise IndexError(f"the {name} of a kernel needs at least one size")
    return tuple(as_size(sym_max(1, size)) for size in (*sizes, 1, 1)[:3])


def _compiled_figure(name: str, stand_in: int = 0) -> int:
    runtime = current().runtime
    message = f"a kernel's {name} comes from the compiler, so the program got {stand_in}"
    runtime.note_placeholder(message)
    return stand_in


class RawKernel:
    """The source is never run, so whatever a kernel may write becomes unknown."""

    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: Any = None,
    ) -> None:
        _require("" if code is None else code, str, "code")
        _require(name, str, "name")
        _require(options, tuple, "options")
        _warn_of_jitify(jitify)
        self.code, self.options, self.backend = code, options, backend
        self.name = self.__name__ = name
        self.enable_cooperative_groups = enable_cooperative_groups
        self._unit = _Unit(code, None, options, backend)
        self._found: KernelSignature | None = None

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: Any = 0, stream: Any = None
    ) -> None:
        parameters = self._signature().parameters
        # Cython converts numbers before it checks the types of the other arguments.
        shared_bytes = as_size(shared_mem)
        if not expect(shared_bytes >= 0):
            raise OverflowError("can't convert negative value to size_t")
        _require(grid, tuple, "grid")
        _require(block, tuple, "block")
        grid, block = _dimensions(grid, "grid"), _dimensions(block, "block")
        queue = launch_stream(stream)
        for argument in args:
            raw_arguments.check_type(argument)
        self._check_configuration(grid, block, shared_bytes)
        if parameters is not None:
            raw_arguments.report_mistakes(self.name, parameters, args)
        matched: Sequence[Parameter | None] = (
            parameters if parameters and len(parameters) == len(args) else [None] * len(args)
        )
        pointees, is_const = [], []
        for parameter, argument in zip(matched, args, strict=True):
            if (pointee := raw_arguments.pointee(argument)) is not None:
                pointees.append(pointee)
                is_const.append(parameter is not None and parameter.is_const)
        plan = infer("cupy.raw_kernel", self.name, tuple(is_const), *(p._meta for p in pointees))
        launch(plan, pointees, stream=queue)
        if any(map(raw_arguments.may_hold_addresses, matched, args)):
            context = current()
            forget = partial(
                _forget_exposed, self.name, except_for={p._storage.id for p in pointees}
            )
            if not context.runtime.captures.call_back(queue or context.stream, forget):
                forget()

    def compile(self, log_stream: Any = None) -> None:
        self._signature()

    def _signature(self) -> KernelSignature:
        """As in CuPy, a name that is not in the source is found out at first use."""
        if self._found is None:
            self._found = self._unit.find(self.name)
        return self._found

    def _settings(self) -> _Settings:
        self._signature()
        context = current()
        table = context.runtime.extension(_SettingsTable)
        return table.setdefault((context.gpu.index, self._unit, self.name), _Settings())

    def _check_configuration(self, grid: Shape, block: Shape, shared_bytes: Size) -> None:
        for name, sizes, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
            if not all(expect(size <= limit) for size, limit in zip(sizes, limits, strict=True)):
                raise _driver_error(_INVALID_VALUE, f"the {name} {sizes} exceeds {limits}")
        threads = prod(block)
        max_threads = min(self._signature().max_threads or _MAX_THREADS, _MAX_THREADS)
        if not expect(threads <= max_threads):
            reason = f"the block has {threads} threads, and this kernel's limit is {max_threads}"
            raise _driver_error(_INVALID_VALUE, reason)
        limit = self._settings().dynamic_shared_bytes
        if not expect(shared_bytes <= limit):
            reason = f"shared_mem is {shared_bytes}, and max_dynamic_shared_size_bytes is {limit}"
            raise _driver_error(_INVALID_VALUE, reason)

    # Attributes

    @property
    def kernel(self) -> Any:
        raise UnsupportedError("cupy.RawKernel.kernel", "gpufake compiles nothing")

    @property
    def attributes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _ATTRIBUTES}

    @property
    def max_threads_per_block(self) -> int:
        bound = self._signature().max_threads
        return bound or _compiled_figure("max_threads_per_block", _MAX_THREADS)

    @property
    def shared_size_bytes(self) -> int:
        return _compiled_figure("shared_size_bytes")

    @property
    def const_size_bytes(self) -> int:
        return _compiled_figure("const_size_bytes")

    @property
    def local_size_bytes(self) -> int:
        return _compiled_figure("local_size_bytes")

    @property
    def num_regs(self) -> int:
        return _compiled_figure("num_regs")

    @property
    def cache_mode_ca(self) -> int:
        return _compiled_figure("cache_mode_ca")

    @property
    def binary_version(self) -> int:
        major, minor = current().gpu.compute_capability
        return 10 * major + minor

    ptx_version = binary_version

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        return self._settings().dynamic_shared_bytes

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, nbytes: int) -> None:
        limit = current().gpu.profile.shared_memory_per_block_optin
        if not 0 <= as_size(nbytes) <= limit:
            reason = f"this GPU gives a block at most {limit} bytes of shared memory, not {nbytes}"
            raise _driver_error(_INVALID_VALUE, reason)
        self._settings().dynamic_shared_bytes = int(nbytes)

    @property
    def preferred_shared_memory_carveout(self) -> int:
        return self._settings().carveout

    @preferred_shared_memory_carveout.setter
    def preferred_shared_memory_carveout(self, percent: int) -> None:
        if not -1 <= as_size(percent) <= 100:
            raise _driver_error(_INVALID_VALUE, f"the carveout is a percentage, not {percent}")
        self._settings().carveout = int(percent)


def _forget_exposed(kernel: str, except_for: set[int]) -> None:
    """A kernel that is handed addresses as data may write wherever the program has taken one."""
    for storage in interchange.exposed_storages():
        if storage.id not in except_for:
            forget_storage(storage, written_by(kernel))
            storage.value_limit = None


class RawModule:
    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Iterable[str] | None = None,
        jitify: Any = None,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("Exactly one of `code` and `path` keyword arguments must be given.")
        _require(path if code is None else code, str, "path" if code is None else "code")
        _require(options, tuple, "options")
        if (name_expressions is not None or jitify) and (code is None or backend != "nvrtc"):
            raise ValueError("name_expressions and jitify need `code` and the nvrtc backend")
        _warn_of_jitify(jitify)
        self.code, self.file_path = code, path
        self.options, self.backend = ((), "nvcc") if code is None else (options, backend)
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = None if name_expressions is None else tuple(name_expressions)
        self._unit = _Unit(code, path, self.options, self.backend, self.name_expressions or ())

    @property
    def module(self) -> Any:
        raise UnsupportedError("cupy.RawModule.module", "gpufake compiles nothing")

    def compile(self, log_stream: Any = None) -> None:
        self._unit.load()

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel(
            self.code,  # type: ignore[arg-type]
            name,
            self.options,
            self.backend,
            enable_cooperative_groups=self.enable_cooperative_groups,
        )
        kernel._unit = self._unit
        kernel.compile()
        return kernel

    def get_global(self, name: str) -> Any:
        raise UnsupportedError("cupy.RawModule.get_global")
