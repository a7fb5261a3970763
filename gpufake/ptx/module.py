"""A loaded PTX module: its kernels and variables."""

from __future__ import annotations

import functools
import hashlib
import math
import re
from dataclasses import dataclass

import numpy as np

from gpufake.errors import UnsupportedError
from gpufake.ptx.declarations import NAME, Declaration, Function, Source, bits_of, number, parse
from gpufake.ptx.device_library import link
from gpufake.ptx.layout import Layout, addresses_in, stored_variables
from gpufake.ptx.native_code import kernel_code
from gpufake.ptx.outcome import Buffer
from gpufake.ptx.summary import Summary

#: As in `generic(table)+4`, or `0xFF00(table)` for one byte of an address.
_POINTER = re.compile(rf"(?:(0[xX][\da-fA-F]+)\()?(?:generic\()?({NAME})\)?\s*(?:\+\s*(-?\d+))?\)?")


@dataclass(frozen=True)
class Parameter:
    name: str
    size: int
    alignment: int
    #: Where it lies in the parameter bytes.
    offset: int
    #: As PTX has it: "u64", "f32", or "b8" for a struct.
    type: str


@dataclass(frozen=True)
class Variable:
    name: str
    space: str  # "global" or "const"
    size: int
    alignment: int
    initial: bytes


class Kernel:
    def __init__(self, module: Module, function: Function) -> None:
        self.name, self.module, self._function = function.name, module, function
        bounds = re.search(r"\.(?:max|req)ntid\s+([\d,\s]+)", function.directives)
        #: From `__launch_bounds__`, or None.
        self.max_threads = math.prod(map(int, bounds[1].split(","))) if bounds else None

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.module.source, self._function)

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(each.name, each.size, each.alignment, offset, each.type)
            for each, offset in self.layout.parameters.items()
        )

    @property
    def parameter_bytes(self) -> int:
        return self.layout.parameter_bytes

    @property
    def shared_bytes(self) -> int:
        return self.layout.static_shared_bytes

    @property
    def local_bytes(self) -> int:
        return sum(each.size for each in self._function.variables if each.space == "local")

    @functools.cached_property
    def code(self) -> tuple[int, Summary]:
        return kernel_code(self.module.digest, self.module.source, self._function, self.layout)

    def check(self) -> None:
        """Raise UnsupportedError if it needs an instruction that is lacking. Launches do so too."""
        _ = self.code


class Module:
    def __init__(self, source: Source, digest: str) -> None:
        self.source, self.digest = source, digest
        self.kernels = {
            name: Kernel(self, each)
            for name, each in source.functions.items()
            if each.is_kernel and each.body is not None
        }
        addresses = addresses_in(source)
        self.variables = {
            each.name: Variable(
                each.name, each.space, each.size, each.alignment, _initial(each, addresses)
            )
            for each in stored_variables(source)
        }
        #: The variables' memory, which lasts between launches. Launches use it for each variable
        #: that is not among their `variables`.
        self.storage = {
            name: Buffer(
                addresses[name], each.size, np.frombuffer(bytearray(each.initial), np.uint8)
            )
            for name, each in self.variables.items()
        }


def _initial(variable: Declaration, addresses: dict[str, int]) -> bytes:
    size = bits_of(variable.type) // 8
    content = bytearray()
    for text in map(str.strip, variable.initialiser):
        if text.isdigit() and variable.type[0] != "f":
            value = int(text)
        elif pointer := _POINTER.fullmatch(text):
            if pointer[2] not in addresses:
                raise UnsupportedError(
                    f"the address of {pointer[2]} in the variable {variable.name}"
                )
            value = addresses[pointer[2]] + int(pointer[3] or 0)
            value >>= int(pointer[1], 16).bit_length() - 8 if pointer[1] else 0
        else:
            value = number(text, variable.type)
        content += (value % (1 << 8 * size)).to_bytes(size, "little")
    return bytes(content[: variable.size].ljust(variable.size, b"\0"))


@functools.lru_cache(64)
def _parsed(text: str) -> tuple[Source, str]:
    source = parse(text)
    link(source)
    return source, hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def load(text: str) -> Module:
    """Each call gives a module with variables of its own. Kernels are translated on first use."""
    return Module(*_parsed(text))
