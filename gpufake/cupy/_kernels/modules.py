"""Modules of kernels, compiled with the options and headers that CuPy would use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

from gpufake.cupy._core import interchange
from gpufake.cupy._core.checking import require_type
from gpufake.cupy._core.units import Unit
from gpufake.cupy._kernels import handles, signatures
from gpufake.cupy._kernels.functions import Function
from gpufake.cupy._wheel import loader
from gpufake.cupy.cuda._errors import FILE_NOT_FOUND, INVALID_IMAGE, NOT_FOUND, driver_error
from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import Gpu
from gpufake.machine.kernels import compiler, modules, nvrtc
from gpufake.machine.kernels.lines import SourceLines
from gpufake.machine.runtime import current
from gpufake.rules.cupy.compiling import CompileException
from gpufake.sites import users_stack

HEADERS = ("cupy/complex.cuh", "cupy/carray.cuh", "cupy/atomics.cuh", "cupy/math_constants.h")
_CU_COMPLEX = re.compile(r"^\s*#\s*include\s*<\s*cuComplex\.h\s*>", re.MULTILINE)
_MACHINE_CODE = (b"\x7fELF", b"\x50\xed\x55\xba")
_MOST_MODULES = 1024

Stack = tuple[tuple[str, int], ...]


class Module:
    """`cupy.cuda.function.Module`. If it has no PTX, its kernels are launched unseen."""

    def __init__(
        self,
        loaded: modules.Module | None = None,
        obstacle: str | None = None,
        source: compiler.Source | None = None,
        mapping: dict[str, str] | None = None,
    ) -> None:
        self._loaded, self._source = loaded, source
        #: Why it has no PTX; None if none was wanted.
        self._obstacle = obstacle
        self._checks_arguments = True
        self.mapping = mapping or None
        self._functions: dict[str, Function] = {}

    @property
    def ptr(self) -> int:
        is_blank = self._loaded is None and self._obstacle is None
        return 0 if is_blank and current().runtime.compiles_kernels else handles.handle_of(self)

    def load(self, cubin: bytes) -> None:
        self._become(from_image(cubin))

    def load_file(self, filename: str | bytes) -> None:
        self._become(from_file(os.fsdecode(filename)))

    def _become(self, other: Module) -> None:
        mapping = self.mapping
        vars(self).clear()
        vars(self).update(vars(other), mapping=mapping)

    def _set_mapping(self, mapping: dict[str, str] | None) -> None:
        self.mapping = mapping

    def get_function(self, name: str | bytes) -> Function:
        name = name.decode() if isinstance(name, bytes) else name
        if name not in self._functions:
            self._functions[name] = Function(self, name)
        return self._functions[name]

    def _find(self, symbol: str) -> modules.Function | None:
        if self._loaded is None:
            return None
        if symbol in self._loaded.code.kernels:
            return self._loaded.function(symbol, self._expression_of(symbol))
        stem = symbol.partition("<")[0].rpartition("::")[2]
        if any(f"{len(stem)}{stem}" in each for each in self._loaded.code.kernels) or "<" in symbol:
            reason = 'has a mangled name: declare it extern "C", or list it in name_expressions'
            raise driver_error(NOT_FOUND, f"the kernel {symbol} {reason}")
        raise driver_error(NOT_FOUND, f"the source has no __global__ function named {symbol}")

    def _expression_of(self, symbol: str) -> str:
        return next((key for key, each in (self.mapping or {}).items() if each == symbol), symbol)

    def get_global_var(self, name: str | bytes) -> int:
        name = name.decode() if isinstance(name, bytes) else name
        if self._loaded is None:
            raise UnsupportedError("cupy.RawModule.get_global", self._obstacle or "")
        if name not in self._loaded.code.variables:
            raise driver_error(NOT_FOUND, f"the module has no variable named {name}")
        return interchange.expose(self._loaded.variable(name))

    @cached_property
    def _signatures(self) -> dict[str, tuple[signatures.Parameter, ...]]:
        assert self._loaded is not None
        names = {each: self._expression_of(each) for each in self._loaded.code.kernels}
        return signatures.of_kernels(self._loaded, self._source, names)

    def _write_log(self, stream: Any) -> None:
        if stream is not None and self._loaded is not None:
            lines = self._loaded.log.splitlines(keepends=True)
            stream.write("".join(each for each in lines if not each.startswith("ptxas")))


class _Loaded(dict[tuple[Any, ...], Module]):
    """A machine's modules. As in CuPy, equal sources share one on each device."""


def load(unit: Unit, stack: Stack | None = None) -> Module:
    """For the current device. `stack` is where the program defined it, if not in this call."""
    context = current()
    table, gpu = context.runtime.extension(_Loaded), context.gpu
    key = unit, gpu.index, gpu.compute_capability
    if (module := table.get(key)) is None:
        if len(table) >= _MOST_MODULES:  # Variables must keep their values, so those modules stay.
            for old in [old for old, each in table.items() if not _has_variables(each)]:
                del table[old]
        if unit.code is None:
            module = from_file(unit.path or "")
        else:
            module = _from_source(unit, gpu, users_stack() if stack is None else stack)
        module = table.setdefault(key, module)
    return module


def _has_variables(module: Module) -> bool:
    return module._loaded is not None and bool(module._loaded.code.variables)


def from_file(path: str) -> Module:
    if not os.path.isfile(path):
        raise driver_error(FILE_NOT_FOUND, f"there is no file {path!r}")
    with open(path, "rb") as file:
        return from_image(file.read(), os.path.basename(path))


def from_image(content: bytes, name: str = "the image") -> Module:
    require_type(content, bytes, "image")
    if content.startswith(_MACHINE_CODE):
        return Module(obstacle=f"{name} is machine code; load its PTX or source")
    if b".version" not in content:
        raise driver_error(INVALID_IMAGE, f"{name} is neither PTX nor machine code")
    text = content.partition(b"\0")[0].decode("utf-8-sig", errors="replace")
    return Module(modules.Module(text, current().gpu))


def _from_source(unit: Unit, gpu: Gpu, stack: Stack) -> Module:
    if unit.backend not in ("nvrtc", "nvcc"):
        raise ValueError(f"Invalid backend {unit.backend}")
    if not gpu.runtime.compiles_kernels:
        return Module()
    try:
        source = _source(unit)
        compiled = compiler.compile_source(source, gpu)
    except nvrtc.MissingCompilerError as error:
        return Module(obstacle=str(error))
    except nvrtc.CompileError as error:
        if unit.jitify and "cannot open source file" in str(error):
            return Module(obstacle="its source needs the standard headers that Jitify supplies")
        name = nvrtc.SOURCE_NAME
        raise CompileException(
            str(error), source.text, name, source.options, unit.backend
        ) from None
    loaded = modules.Module(compiled.ptx, gpu, SourceLines(source.text, stack), compiled.log)
    return Module(loaded, None, source, compiled.symbols)


def _source(unit: Unit) -> compiler.Source:
    text = unit.code or ""
    headers: tuple[str, ...] = HEADERS if unit.has_headers else ()
    if unit.translates_cucomplex:
        text, headers = _CU_COMPLEX.sub("", text), (*HEADERS, "cupy/cuComplex_bridge.h")
    headers = ("cupy/cuda_workaround.h",) * unit.jitify + headers
    text = "".join(f"#include <{each}>\n" for each in headers) + text
    options = unit.options
    if not any("-std=" in each for each in options):
        options += ("--std=c++17",)
    options += ("-ftz=true",)
    if unit.backend == "nvrtc":
        options += ("--device-as-default-execution-space",)
    folders = _header_folders() if "include" in text else ()
    return compiler.Source(text, options, unit.name_expressions, folders, unit.backend)


@lru_cache(maxsize=1)
def _header_folders() -> tuple[str, ...]:
    if (package := loader.source_file("cupy._core")) is None:
        raise nvrtc.MissingCompilerError(f"CuPy's headers are not installed: {nvrtc.INSTALL}")
    own = os.path.join(os.path.dirname(package), "include")
    bundled = (os.path.join(own, "cupy", "_cccl", each) for each in ("cub", "thrust", "libcudacxx"))
    return (*bundled, own)


def compile_with_cache(
    source: str,
    options: tuple[str, ...] = (),
    arch: Any = None,
    prepend_cupy_headers: bool = True,
    backend: str = "nvrtc",
    translate_cucomplex: bool = False,
    enable_cooperative_groups: bool = False,
    name_expressions: Iterable[str] | None = None,
    log_stream: Any = None,
    jitify: bool = False,
) -> Module:
    """CuPy's private function of this name, which libraries call."""
    flags = bool(translate_cucomplex), bool(jitify), prepend_cupy_headers
    module = load(
        Unit(source, None, tuple(options), backend, tuple(name_expressions or ()), *flags)
    )
    module._write_log(log_stream)
    return module
