"""One text of PTX for a kernel and all that it is linked to, and what its machine code needs."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

from cuda.core import Linker
from numba.cuda.cudadrv import driver, nvrtc, nvvm

from gpufake.errors import UnsupportedError
from gpufake.numba._import_hook import require_library

_REGISTERS = 65536
_MOST_THREADS = 1024
#: Registers are given to a warp in units of this many for each of its threads.
_REGISTER_UNIT = 8
#: Each quarter of a multiprocessor has its own registers, so warps fit in fours.
_THREAD_UNIT = 4 * 32
#: What a file of PTX says of itself. The numbers of its source files would clash with the kernel's.
_OWN_DIRECTIVES = re.compile(r"^\s*\.(version|target|address_size|file|loc)\b.*$", re.MULTILINE)


class Resources(NamedTuple):
    registers: int
    constant_bytes: int
    local_bytes: int

    @property
    def most_threads(self) -> int:
        allotted = -(-max(self.registers, 1) // _REGISTER_UNIT) * _REGISTER_UNIT
        return min(_REGISTERS // allotted // _THREAD_UNIT * _THREAD_UNIT, _MOST_THREADS)


@functools.lru_cache(maxsize=128)
def _compile_source(source: str | bytes, name: str, cc: tuple[Any, ...], lto: bool) -> Any:
    """Each kernel that uses a half-precision type links the same large source."""
    return nvrtc.compile(source, name, cc, ltoir=lto, lineinfo=True)[0]


class _Linker(driver._Linker):  # type: ignore[misc]
    """numba's own, which tells the kinds of file apart."""

    def add_cu(self, cu: str | bytes, name: str = "<cudapy-cu>") -> None:
        self._object_codes.append(_compile_source(cu, name, self.cc, bool(self.lto)))
        self._has_ltoir |= bool(self.lto)


def linked_ptx(library: Any, cc: tuple[Any, ...]) -> str:
    if library.needs_cudadevrt:
        raise UnsupportedError("cooperative groups in numba.cuda")
    if not library._linking_files:
        return _own_ptx(library, cc)
    require_library("nvJitLink")
    linker = _Linker(cc=cc, lto=True, lineinfo=True)
    for file in library._linking_files:
        linker.add_file_guess_ext(file)
    for code in linker._object_codes:
        if code.code_type not in ("ltoir", "ptx"):
            reason = "gpufake runs no machine code; link its source, PTX or LTO-IR"
            raise UnsupportedError(f"linking {code.name} to a numba.cuda kernel", reason)
    if all(code.code_type == "ltoir" for code in linker._object_codes):
        linker.add_ltoir(_compile_ir(library, cc, {"gen-lto": None}))
        return _text(linker.get_linked_ptx())
    # Only link-time optimisation gives PTX back, and it takes none. The texts are joined instead.
    library.get_cubin(cc)  # For the linker's own errors.
    linker = _Linker(cc=cc, lto=False)
    for file in library._linking_files:
        linker.add_file_guess_ext(file)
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
    require_library("nvJitLink")
    linker = _Linker(max_registers=library._max_registers, cc=cc, lto=library._lto)
    library._link_all(linker, cc)
    options = linker._get_linker_options(ptx=False)
    options.verbose = options.no_cache = True
    real = Linker(*linker._object_codes, options=options)
    real.link("cubin")
    return str(real.get_info_log())


def resources_in(log: str, kernel: str) -> Resources:
    found = re.findall(rf"properties for '{re.escape(kernel)}':\s.*?used (\d+) registers(.*)", log)
    if not found:
        raise UnsupportedError("the registers of a numba.cuda kernel", "the linker gave no count")
    registers, rest = found[-1]
    constant, stack = re.search(r"(\d+) bytes cmem\[3\]", log), re.search(r"(\d+) stack", rest)
    return Resources(int(registers), *(int(each[1]) if each else 0 for each in (constant, stack)))
