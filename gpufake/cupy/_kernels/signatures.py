"""The types of kernels' parameters, as the compiler has them."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from gpufake import ptx
from gpufake.machine.kernels import compiler, modules, nvrtc
from gpufake.meta.dtypes import DType
from gpufake.rules.cupy.loops import BY_CODE

#: The symbol of an instance of this template spells out its argument, which is a kernel's type.
_PROBE = "_gpufake_type_of"
_CODES = {
    "bool": "?",
    "char": "b",
    "signed char": "b",
    "unsigned char": "B",
    "short": "h",
    "unsigned short": "H",
    "int": "i",
    "unsigned int": "I",
    "long": "l",
    "long long": "l",
    "unsigned long": "L",
    "unsigned long long": "L",
    "__half": "e",
    "float16": "e",
    "float": "f",
    "double": "d",
    "complex<float>": "F",
    "complex<double>": "D",
}
_PTX_CODES = {"f32": "f", "f64": "d", "u32": "i", "s32": "i"}


class Parameter(NamedTuple):
    text: str
    is_pointer: bool = False
    #: Of the value, or of what it points to. None for any type that is not a number.
    dtype: DType | None = None


def of_kernels(
    module: modules.Module, source: compiler.Source | None, expressions: Mapping[str, str]
) -> dict[str, tuple[Parameter, ...]]:
    """By symbol. Where the compiler cannot be asked, the PTX tells a little."""
    mangled = {symbol: symbol for symbol in expressions if symbol.startswith("_Z")}
    probes = {
        symbol: f"{_PROBE}<decltype({expression.lstrip('&')})>"
        for symbol, expression in expressions.items()
        if not expression.startswith("_Z")
    }
    if source is not None and probes:
        text = f"{source.text}\ntemplate <class F> __global__ void {_PROBE}() {{}}\n"
        probing = source._replace(text=text, expressions=tuple(probes.values()))
        with suppress(nvrtc.CompileError):
            found = compiler.find_symbols(probing, module.gpu)
            mangled |= {symbol: found[probe] for symbol, probe in probes.items()}
    signatures = {}
    for symbol in expressions:
        declared = module.code.kernels[symbol].parameters
        texts = _parameter_texts(_demangled(mangled.get(symbol, "")))
        is_whole = len(texts) == len(declared)
        signatures[symbol] = tuple(map(_parse, texts) if is_whole else map(_from_ptx, declared))
    return signatures


@cache
def _cxx_library() -> Any:
    with suppress(OSError):
        return ctypes.CDLL("libstdc++.so.6")
    return None


def _demangled(symbol: str) -> str:
    if not symbol or (library := _cxx_library()) is None:
        return ""
    demangle = library["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    if not (address := demangle(symbol.encode(), None, None, None)):
        return ""
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text


def _parameter_texts(declaration: str) -> list[str]:
    """What the last brackets hold, split at the commas that are in no others."""
    if _PROBE in declaration:
        declaration = declaration.removesuffix(">()").rstrip()
    texts, depth, end = [], 0, len(declaration) - 1
    for place in range(end, -1, -1):
        depth += (declaration[place] in ")>]") - (declaration[place] in "(<[")
        if not depth or (depth == 1 and declaration[place] == ","):
            texts.append(declaration[place + 1 : end].strip())
            end = place
        if not depth:
            break
    return [each for each in reversed(texts) if each]


def _parse(text: str) -> Parameter:
    words = [each for each in text.removesuffix("*").split() if each not in ("const", "volatile")]
    code = _CODES.get(" ".join(words).rpartition("::")[2])
    return Parameter(text, text.endswith("*"), None if code is None else BY_CODE[code])


def _from_ptx(parameter: ptx.Parameter) -> Parameter:
    code = _PTX_CODES.get(parameter.type)
    return Parameter(f".{parameter.type}", dtype=None if code is None else BY_CODE[code])
