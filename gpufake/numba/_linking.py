"""One text of PTX for a kernel and all that it is linked to, and what its machine code needs."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

from cuda.core import Linker, ObjectCode
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.cudadrv import driver, nvrtc, nvvm
from numba.cuda.utils import cached_file_read

from gpufake.errors import UnsupportedError
from gpufake.machine.kernels.modules import Usage
from gpufake.machine.runtime import current
from gpufake.numba._import_hook import require_library

#: What a file of PTX says of itself. The numbers of its source files would clash with the kernel's.
_OWN_DIRECTIVES = re.compile(r"^\s*\.(version|target|address_size|file|loc)\b.*$", re.MULTILINE)
_ensure_cc: Callable[..., tuple[Any, ...]] = CUDACodeLibrary._ensure_cc


@functools.lru_cache(maxsize=128)
def _compile_source(source: str | bytes, name: str, cc: tuple[Any, ...], lto: bool) -> Any:
    """Each kernel that uses a half-precision type links the same large source."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA driver version is older")  # Ours is nominal.
        return nvrtc.compile(source, name, cc, ltoir=lto, lineinfo=True)[0]


class _Linker(driver._Linker):  # type: ignore[misc]
    """numba's own, which tells the kinds of file apart."""

    def add_files(self, library: Any) -> None:
        for file in library._linking_files:
            self.add_file_guess_ext(file)

    def add_cu_file(self, path: str) -> None:
        """Under its whole path, so that findings can quote its lines."""
        self.add_cu(cached_file_read(path, how="rb"), os.path.abspath(path))

    def add_cu(self, cu: str | bytes, name: str = "<cudapy-cu>") -> None:
        self._object_codes.append(_compile_source(cu, name, self.cc, bool(self.lto)))
        self._has_ltoir |= bool(self.lto)


class PtxLinker(_Linker):
    """For numba's own module that counts a kernel's allocations."""

    def complete(self) -> Any:
        return ObjectCode.from_ptx(self.get_linked_ptx())


def architecture(library: Any, cc: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """`CUDACodeLibrary._ensure_cc`. An older CUDA would serve a GPU that this one has dropped."""
    cc, oldest = _ensure_cc(library, cc), nvrtc.get_lowest_supported_cc()
    if cc[:2] >= oldest or cc[:2] != current().gpu.compute_capability:
        return cc
    message = (
        f"NVVM cannot compile for this GPU's sm_{cc[0]}{cc[1]}, so kernels were compiled for "
        f"sm_{oldest[0]}{oldest[1]}, which accepts more"
    )
    current().runtime.note("estimate", "note", message)
    return (*oldest, "")


def linked_ptx(library: Any, cc: tuple[Any, ...]) -> str:
    if not library._linking_files:
        return _own_ptx(library, cc)
    linker = _Linker(cc=cc, lto=True, lineinfo=True)
    linker.add_files(library)
    for code in linker._object_codes:
        if code.code_type not in ("ltoir", "ptx"):
            reason = "gpufake runs no machine code; link its source, PTX or LTO-IR"
            raise UnsupportedError(f"linking {code.name} to a numba.cuda kernel", reason)
    if all(code.code_type == "ltoir" for code in linker._object_codes):
        linker.add_ltoir(_compile_ir(library, cc, {"gen-lto": None}))
        return _text(linker.get_linked_ptx())
    # Only link-time optimisation gives PTX back, and it takes none. The texts are joined instead.
    linker = _Linker(cc=cc, lto=False)
    linker.add_files(library)
    if any(code.code_type != "ptx" for code in linker._object_codes):
        raise UnsupportedError("linking both PTX and LTO-IR to one numba.cuda kernel")
    others = [_OWN_DIRECTIVES.sub("", _text(code.code)) for code in linker._object_codes]
    return "\n".join([_own_ptx(library, cc), *others])


def _own_ptx(library: Any, cc: tuple[Any, ...]) -> str:
    if "g" in library._nvvm_options:  # numba would compile each function apart.
        return _text(_compile_ir(library, cc))
    return str(library.get_asm_str(cc))


def _compile_ir(library: Any, cc: tuple[Any, ...], more: dict[str, None] | None = None) -> bytes:
    options = {name: value for name, value in library._nvvm_options.items() if name != "g"}
    options |= {"arch": nvrtc.get_arch_option(*cc), **(more or {})}
    # The lines are enough. The checks of `debug=True` are in the code itself.
    modules = [each.replace("FullDebug", "DebugDirectivesOnly") for each in library.llvm_strs]
    return bytes(nvvm.compile_ir(modules, **options))


def _text(code: bytes) -> str:
    return code.decode().rstrip("\0")


def assemble(library: Any, cc: tuple[Any, ...]) -> str:
    """Link machine code just as numba would. It raises the linker's errors, and returns its log."""
    if library.needs_cudadevrt:
        raise UnsupportedError("cooperative groups in numba.cuda")
    require_library("nvJitLink")
    linker = _Linker(max_registers=library._max_registers, cc=cc, lto=library._lto)
    library._link_all(linker, cc)
    options = linker._get_linker_options(ptx=False)
    options.verbose = options.no_cache = True
    real = Linker(*linker._object_codes, options=options)
    real.link("cubin")
    return str(real.get_info_log())


def linked_usage(log: str, kernel: str) -> Usage | None:
    """If it calls functions that were assembled apart, only the linker has the whole figures."""
    heading = rf"properties for '{re.escape(kernel)}':"
    found = re.search(heading + r"\s.*?used (\d+) registers.*?(\d+) stack", log)
    return found and Usage(int(found[1]), int(found[2]))
