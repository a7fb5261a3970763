"""`cupy.cuda.compiler`. The helpers that need no GPU come from the wheel."""

from __future__ import annotations

from functools import cache
from typing import Any

from gpufake.cupy import _missing
from gpufake.cupy._kernels import modules as _modules
from gpufake.cupy._wheel import loader as _loader
from gpufake.machine.kernels import compiler as _compiler
from gpufake.machine.runtime import current as _current
from gpufake.rules.cupy.compiling import CompileException

__all__ = ["CompileException"]

_FROM_WHEEL = frozenset(
    {
        "NVCCException",
        "_cache_payload_magic",
        "_decode_cache_payload",
        "_empty_file_preprocess_cache",
        "_encode_cache_payload",
        "_get_bool_env_variable",
        "_kernel_cache_backend",
        "_run_cc",
        "is_valid_kernel_name",
    }
)


def _get_arch() -> str:
    return str(_compiler.architecture(_current().gpu))


def _compile_module_with_cache(
    source: str, options: tuple[str, ...] = (), *, extra_source: Any = None, **settings: Any
) -> _modules.Module:
    return _modules.compile_with_cache(source, options, prepend_cupy_headers=False, **settings)


@cache
def _wheels() -> Any:
    return _loader.run_apart("cupy.cuda.compiler", _missing.own_module)


def __getattr__(name: str) -> Any:
    if name not in _FROM_WHEEL or _loader.obstacle():
        raise AttributeError(name)
    return getattr(_wheels(), name)
