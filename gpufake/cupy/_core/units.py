"""What CuPy compiles or loads as one module of kernels."""

from __future__ import annotations

from typing import NamedTuple


class Unit(NamedTuple):
    code: str | None
    path: str | None = None
    options: tuple[str, ...] = ()
    backend: str = "nvrtc"
    name_expressions: tuple[str, ...] = ()
    translates_cucomplex: bool = False
    jitify: bool = False
    #: Whether CuPy's headers go before the code.
    has_headers: bool = False
