"""Compiles IR for this CPU, keeps the result on disk, and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from gpufake.errors import UnsupportedError
from gpufake.ptx.declarations import Function, Source
from gpufake.ptx.layout import Layout
from gpufake.ptx.runtime import compiler, findings, memory, races, scheduler, small_floats, warps
from gpufake.ptx.summary import Summary
from gpufake_kernels.native import cache_folders

_DIGEST_BYTES = hashlib.sha256().digest_size
#: Above so many lines of IR, LLVM's good instruction selection takes longer than it saves.
_LONG_IR = 12_000
_PASSES = ("sroa", "instruction_combine", "simplify_cfg")
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class _Linker:
    """One for the process. Code is never unloaded."""

    def __init__(self) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.llvm = llvm
        self.cpu, self.features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        sources = b"".join(
            each.read_bytes() for each in sorted(Path(__file__).parent.rglob("*.py"))
        )
        self.identity = hashlib.sha256(
            sources + f"{llvm.llvm_version_info}{self.cpu}{self.features}".encode()
        ).digest()
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine(0))
        self.kernels: dict[str, tuple[int, Summary]] = {}
        modules = (findings, races, memory, warps, scheduler, small_floats)
        self.add(
            self.cached(
                "runtime", lambda: self.compiled(compiler.translate(modules), is_runtime=True)
            )
        )

    def machine(self, level: int) -> Any:
        target = self.llvm.Target.from_default_triple()
        return target.create_target_machine(self.cpu, self.features, opt=level, jit=True)

    def compiled(self, ir: str, is_runtime: bool = False) -> bytes:
        llvm = self.llvm
        machine = self.machine(2 if is_runtime else int(ir.count("\n") < _LONG_IR))
        module = llvm.parse_assembly(ir)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        passes = (
            builder.getModulePassManager() if is_runtime else llvm.create_new_module_pass_manager()
        )
        for name in () if is_runtime else _PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))

    def cached(self, name: str, make: Callable[[], bytes]) -> bytes:
        name = hashlib.sha256(self.identity + name.encode()).hexdigest()[:32]
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                stored = (folder / "ptx" / name).read_bytes()
                # Damaged code would crash the process.
                if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                    return stored[_DIGEST_BYTES:]
        content = make()
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                (folder / "ptx").mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=folder / "ptx", delete=False) as file:
                    file.write(hashlib.sha256(content).digest() + content)
                os.replace(file.name, folder / "ptx" / name)
                break
        return content

    def add(self, code: bytes) -> None:
        self.engine.add_object_file(self.llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()


_linker = functools.cache(_Linker)


@functools.cache
def runtime_function(name: str, argument_count: int) -> Callable[..., int]:
    with _lock:
        address = _linker().engine.get_function_address(compiler.PREFIX + name)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * argument_count)(address)


def kernel_code(
    digest: str, source: Source, kernel: Function, layout: Layout
) -> tuple[int, Summary]:
    """The address of a kernel's code, and its summary. The digest is that of the module's text."""
    symbol = f"kernel_{digest}_{list(source.functions).index(kernel.name)}"

    def make() -> bytes:
        from gpufake.ptx.translation import translate

        try:
            ir, summary = translate(source, kernel, layout, symbol)
            return msgspec.msgpack.encode((linker.compiled(ir), summary))
        except UnsupportedError:
            raise
        except (RuntimeError, LookupError, StopIteration, ValueError) as error:
            # NVRTC passes inline assembly on unread, so operands may be of any number and kind.
            cause = " ".join(str(error).split())[:200]
            raise UnsupportedError(f"the PTX of the kernel {kernel.name}", cause) from None

    with _lock:
        linker = _linker()
        if symbol not in linker.kernels:
            code, summary = msgspec.msgpack.decode(
                linker.cached(symbol, make), type=tuple[bytes, Summary]
            )
            linker.add(code)
            linker.kernels[symbol] = linker.engine.get_function_address(symbol), summary
        return linker.kernels[symbol]
