"""Has NVRTC check each kernel that CuPy would compile, and remembers the answers on disk."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpufake.machine.kernels.compiler import own_header_directory
from gpufake.report.files import write_atomically

#: Only the front end runs, which is where types are checked, and headers are parsed once.
_OPTIONS = ("-arch=compute_90", "-default-device", "--fdevice-syntax-only", "--pch")
#: An array's rank, contiguity and index width, which have no bearing on its elements' operators.
_LAYOUT = re.compile(r", \d+, [01], [01]>|(?<=CIndexer<)\d+, [01]>")
_CUPYS_OWN = re.compile(r"__global__\s+void\s+_?cupyx?_")


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpufake", "nvrtc")


class SourceChecker:
    def __init__(self, directory: Path) -> None:
        self._compiler = importlib.import_module("cupy.cuda.compiler")
        cupy = importlib.import_module("cupy")
        self._versions = (cupy.__version__, self._compiler.nvrtc.getVersion())
        self._directory = directory
        self._headers = own_header_directory(directory / "headers")

    def check(self, source: str, options: Sequence[str], name_expressions: Any = None) -> None:
        """Raises CuPy's `CompileException` where the compiler refuses the source."""
        names = sorted(name_expressions or ())
        key = (self._versions, _OPTIONS, tuple(options), names, _LAYOUT.sub(">", source))
        path = self._directory / _digest(key)
        try:
            errors = path.read_text()
        except FileNotFoundError:
            errors = self._errors(source, options, names)
            write_atomically(str(path), errors.encode())
        if errors:
            raise self._compiler.CompileException(errors, source, "kernel.cu", options)

    def _errors(self, source: str, options: Sequence[str], names: Sequence[str]) -> str:
        nvrtc = self._compiler.nvrtc
        # NVRTC names a precompiled header after the program, so each set of headers gets a name.
        name = _digest(re.findall(r"#include.*", source))[:8] + ".cu"
        program = nvrtc.createProgram(source, name, (), ())
        try:
            for expression in names:
                nvrtc.addNameExpression(program, expression)
            nvrtc.compileProgram(program, (*options, *_OPTIONS, f"--pch-dir={self._headers}"))
        except nvrtc.NVRTCError as error:
            log: str = nvrtc.getProgramLog(program)
            first = re.search(r"^.*\berror\b", log, re.MULTILINE)
            return log[first.start() :] if first else log or str(error)
        finally:
            nvrtc.destroyProgram(program)
        return ""


def check_kernels(checker: SourceChecker, *, skips_cupys: bool = False) -> None:
    """From now on, each kernel is checked before the null device takes it."""
    compiler: Any = importlib.import_module("cupy.cuda.compiler")
    load = compiler._compile_module_with_cache

    def check_and_load(source: str, options: Sequence[str] = (), **settings: Any) -> Any:
        if not (skips_cupys and _CUPYS_OWN.search(source)):
            checker.check(source, options, settings.get("name_expressions"))
        return load(source, options, **settings)

    compiler._compile_module_with_cache = check_and_load


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
