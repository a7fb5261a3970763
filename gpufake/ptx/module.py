"""A loaded PTX module: its kernels and variables."""

from __future__ import annotations

from dataclasses import dataclass

from gpufake.ptx.outcome import Buffer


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
    name: str
    module: Module
    parameters: tuple[Parameter, ...]
    parameter_bytes: int
    shared_bytes: int
    local_bytes: int
    #: From `__launch_bounds__`, or None.
    max_threads: int | None

    def check(self) -> None:
        """Raise UnsupportedError if it needs an instruction that is lacking. Launches do so too."""


class Module:
    kernels: dict[str, Kernel]
    variables: dict[str, Variable]
    #: The variables' memory, which lasts between launches. Launches use it for each variable
    #: that is not among their `variables`.
    storage: dict[str, Buffer]


def load(text: str) -> Module:
    """Each call gives a module with variables of its own. Kernels are translated on first use."""
    raise NotImplementedError
