"""Runs PTX on the CPU, and checks each access that it makes. See docs/reference/kernels.md."""

from gpufake.ptx.launch import run, sample
from gpufake.ptx.module import Kernel, Module, Parameter, Variable, load
from gpufake.ptx.outcome import Access, Buffer, Fault, Outcome

__all__ = [
    "Access",
    "Buffer",
    "Fault",
    "Kernel",
    "Module",
    "Outcome",
    "Parameter",
    "Variable",
    "load",
    "run",
    "sample",
]
