"""`cupy.RawKernel` and `cupy.RawModule`. As in CuPy, they are compiled on first use."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpufake.cupy import cuda
from gpufake.cupy._core.checking import require_type
from gpufake.cupy._core.units import Unit
from gpufake.sites import program_stack_level, users_stack

if TYPE_CHECKING:
    from gpufake.cupy._kernels.functions import Function
    from gpufake.cupy._kernels.modules import Module, Stack

#: In the order of the driver's numbers for them.
ATTRIBUTES = (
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


def _load(unit: Unit, stack: Stack) -> Module:
    from gpufake.cupy._kernels import modules  # Most programs have no kernels of their own.

    return modules.load(unit, stack)


def warn_of_jitify(jitify: Any) -> None:
    if jitify is None:
        return
    message = (
        "jitify=True is deprecated and its support is staged for removal in CuPy v15.0."
        if jitify
        else "The jitify argument is deprecated and staged for removal in CuPy v15.0. "
        "Avoid passing `jitify=False` to silence this warning."
    )
    warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())


def _attribute(name: str, setter: str | None = None) -> Any:
    def get(self: RawKernel) -> int:
        return self.kernel._attribute(name)

    def put(self: RawKernel, value: int) -> None:
        getattr(self.kernel, setter or "")(value)

    return property(get, put if setter else None)


class RawKernel:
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
        require_type("" if code is None else code, str, "code")
        require_type(name, str, "name")
        require_type(options, tuple, "options")
        warn_of_jitify(jitify)
        self.code, self.options, self.backend = code, options, backend
        self.name = self.__name__ = name
        self.enable_cooperative_groups = enable_cooperative_groups
        self._unit = Unit(code, None, options, backend, (), bool(translate_cucomplex), bool(jitify))
        self.file_path: str | None = None
        self._stack = users_stack()

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: Any = 0, stream: Any = None
    ) -> None:
        self.kernel(grid, block, args, shared_mem, stream, self.enable_cooperative_groups)

    def compile(self, log_stream: Any = None) -> None:
        self.kernel.module._write_log(log_stream)

    @property
    def kernel(self) -> Function:
        return _load(self._unit, self._stack).get_function(self.name)

    @property
    def attributes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ATTRIBUTES}

    max_threads_per_block = _attribute("max_threads_per_block")
    shared_size_bytes = _attribute("shared_size_bytes")
    const_size_bytes = _attribute("const_size_bytes")
    local_size_bytes = _attribute("local_size_bytes")
    num_regs = _attribute("num_regs")
    ptx_version = _attribute("ptx_version")
    binary_version = _attribute("binary_version")
    cache_mode_ca = _attribute("cache_mode_ca")
    max_dynamic_shared_size_bytes = _attribute(
        "max_dynamic_shared_size_bytes", "_set_dynamic_limit"
    )
    preferred_shared_memory_carveout = _attribute(
        "preferred_shared_memory_carveout", "_set_carveout"
    )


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
        require_type(path if code is None else code, str, "path" if code is None else "code")
        require_type(options, tuple, "options")
        if (name_expressions is not None or jitify) and (code is None or backend != "nvrtc"):
            raise ValueError("name_expressions and jitify need `code` and the nvrtc backend")
        warn_of_jitify(jitify)
        self.code, self.file_path = code, path
        self.options, self.backend = ((), "nvcc") if code is None else (options, backend)
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = None if name_expressions is None else tuple(name_expressions)
        flags = bool(translate_cucomplex), bool(jitify)
        self._unit = Unit(
            code, path, self.options, self.backend, self.name_expressions or (), *flags
        )
        self._stack = users_stack()

    @property
    def module(self) -> Module:
        return _load(self._unit, self._stack)

    def compile(self, log_stream: Any = None) -> None:
        self.module._write_log(log_stream)

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel(
            self.code,  # type: ignore[arg-type]
            (self.module.mapping or {}).get(name, name),
            self.options,
            self.backend,
            enable_cooperative_groups=self.enable_cooperative_groups,
        )
        kernel._unit, kernel._stack, kernel.file_path = self._unit, self._stack, self.file_path
        kernel.compile()
        return kernel

    def get_global(self, name: str) -> cuda.MemoryPointer:
        module = self.module
        return cuda.MemoryPointer(cuda.UnownedMemory(module.get_global_var(name), 0, module), 0)
