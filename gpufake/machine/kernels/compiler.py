"""From CUDA source to PTX for a modelled GPU, with the results kept on disk."""

from __future__ import annotations

import atexit
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from gpufake.machine.gpu import Gpu
from gpufake.machine.kernels import nvrtc
from gpufake.machine.kernels.nvrtc import Compiled, CompileError, MissingCompilerError
from gpufake.sites import installed_package
from gpufake_kernels.native import cache_folders

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:[<"](.+?)[>"])?', re.MULTILINE)
#: These take seconds to parse, so later sources in the process get them precompiled.
_HEAVY = re.compile(r"CUPY_JIT_MODE|<(cub|cuda|thrust)/|<cooperative_groups|cupy/cuda_workaround")
_FIRST_WITH_PRECOMPILING = (12, 8)
#: The warning says that what follows a `#line` is not precompiled.
_PRECOMPILING = ("--pch", "--pch-messages=false", "--diag-suppress=20283")
#: Each set of headers takes about 250 MiB of the disk.
_MOST_PRECOMPILED = 8
_precompiling = threading.Lock()
_ARCHITECTURE_OPTIONS = ("-arch", "--gpu-architecture")
_PATH_OPTION = re.compile(r"(?:-I|--include-path)[= ]?(.*)")


class Source(NamedTuple):
    text: str
    options: tuple[str, ...] = ()
    #: C++ names whose symbols are wanted, such as "fill<float>".
    expressions: tuple[str, ...] = ()
    #: Folders of headers that change only when their library is installed again.
    library_folders: tuple[str, ...] = ()
    backend: str = "nvrtc"


def architecture(gpu: Gpu) -> int:
    """The GPU's own, or else the nearest that the installed NVRTC has."""
    major, minor = gpu.compute_capability
    own, known = 10 * major + minor, nvrtc.architectures()
    return max((each for each in known if each <= own), default=min(known))


def compile_source(source: Source, gpu: Gpu) -> Compiled:
    """Raises CompileError, or MissingCompilerError. The log includes the assembler's figures."""
    target, (major, minor) = architecture(gpu), gpu.compute_capability
    if target > 10 * major + minor:
        message = (
            f"NVRTC {nvrtc.version()[0]} cannot compile for this GPU's sm_{major}{minor}, so "
            f"kernels were compiled for sm_{target}, which accepts more"
        )
        gpu.runtime.note("estimate", "note", message)
    if source.backend == "nvrtc":
        return _by_nvrtc(source, target, "--ptxas-options=-v")
    if (nvcc := find_nvcc()) is not None:
        identity = nvcc, os.stat(nvcc).st_mtime_ns, target
        return _cached(source, identity, lambda: _by_nvcc(nvcc, source, target))
    try:
        return _by_nvrtc(source, target, "--ptxas-options=-v")
    except CompileError:
        raise MissingCompilerError("its source needs nvcc, which is not on PATH") from None


def find_symbols(source: Source, gpu: Gpu) -> dict[str, str]:
    """Those of its name expressions, for which only the compiler's front end has to run."""
    return _by_nvrtc(source, architecture(gpu), "--fdevice-syntax-only").symbols


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_PATH")
    return (home and shutil.which("nvcc", path=os.path.join(home, "bin"))) or shutil.which("nvcc")


def _common_options(source: Source, target: int) -> list[str]:
    has_own = any(each.startswith(_ARCHITECTURE_OPTIONS) for each in source.options)
    chosen = [] if has_own else [f"-arch=sm_{target}"]
    folders = [f"-I{each}" for each in source.library_folders]
    return [*source.options, *folders, *chosen, "--generate-line-info"]


def _by_nvrtc(source: Source, target: int, extra: str) -> Compiled:
    options = [*_common_options(source, target), f"-I{nvrtc.header_folder()}", extra]
    return _cached(source, (nvrtc.version(), options), lambda: _run_nvrtc(source, options))


def _run_nvrtc(source: Source, options: list[str]) -> Compiled:
    is_heavy = _HEAVY.search(source.text) or any(map(_HEAVY.search, options))
    if (
        is_heavy
        and nvrtc.version() >= _FIRST_WITH_PRECOMPILING
        and not _may_include_own_files(source)
    ):
        # The program's own errors come from a plain run, whose log has nothing of this.
        with _precompiling, suppress(OSError, CompileError):
            folder = _header_directory(os.getpid())
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MOST_PRECOMPILED]:
                old.unlink()
            extra = [*_PRECOMPILING, f"--pch-dir={folder}"]
            return nvrtc.compile_program(source.text, options + extra, source.expressions)
    return nvrtc.compile_program(source.text, options, source.expressions)


@cache
def _header_directory(process: int) -> Path:
    for folder in cache_folders():
        own = own_header_directory(folder / "cuda-headers")
        atexit.register(_remove_headers, own, process)
        return own
    raise OSError("there is no folder for caches")


def _remove_headers(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits its parent's exit handlers.
        shutil.rmtree(folder, ignore_errors=True)


def _by_nvcc(nvcc: str, source: Source, target: int) -> Compiled:
    with tempfile.TemporaryDirectory(prefix="gpufake-nvcc-") as folder:
        path = Path(folder, nvrtc.SOURCE_NAME)
        path.write_text(source.text, encoding="utf-8")
        # One run checks the source as far as machine code, and keeps the PTX on the way.
        steps = ["--cubin", "--ptxas-options=-v", "--keep", "--keep-dir", folder]
        options = [each for each in _common_options(source, target) if each != "-dc"]
        options += ["-rdc=true"] * ("-dc" in source.options)
        command = [nvcc, *options, *steps, "-o", str(path.with_suffix(".cubin")), str(path)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        log = (done.stdout + done.stderr).replace(folder + os.sep, "")
        made = sorted(Path(folder).glob("*.ptx"))
        if done.returncode or not made:
            raise CompileError(log)
        return Compiled(made[0].read_text(encoding="utf-8"), log, {})


def _cached(source: Source, identity: object, make: Callable[[], Compiled]) -> Compiled:
    if _may_include_own_files(source):
        return make()
    stamps = [os.stat(each).st_mtime_ns for each in source.library_folders]
    digest = hashlib.sha256(repr((source, identity, stamps)).encode()).hexdigest()
    paths = [folder / "cuda" / f"{digest[:32]}.json" for folder in cache_folders()]
    for path in paths:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(path.read_bytes(), type=Compiled)
    compiled = make()
    for path in paths:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(msgspec.json.encode(compiled))
            os.replace(file.name, path)
            break
    return compiled


def _may_include_own_files(source: Source) -> bool:
    """The user may edit those between runs, and the compiler does not say which it read."""
    if any("-include" in each and not _PATH_OPTION.match(each) for each in source.options):
        return True
    if not (headers := _INCLUDE.findall(source.text)):
        return False
    folders = [found[1] for each in source.options if (found := _PATH_OPTION.match(each))]
    if any(installed_package(os.path.join(each, "")) is None for each in folders):
        return True
    places = [os.path.join(folder, header) for header in headers for folder in ("", *folders)]
    return "" in headers or any(map(os.path.exists, places))


def own_header_directory(parent: Path) -> Path:
    """Precompiled headers serve one process. Workers are killed, so later ones tidy up for them."""
    own = parent / str(os.getpid())
    for each in parent.glob("*"):
        if each == own or not (each.name.isdigit() and psutil.pid_exists(int(each.name))):
            shutil.rmtree(each, ignore_errors=True)
    own.mkdir(parents=True)
    return own
