"""RawKernel and RawModule.

The kernels have empty bodies and are given as many arguments as they declare, so every launch is
safe on a GPU. There are few sources, since a GPU's run compiles each.
"""

from __future__ import annotations

from typing import Any

from gpufake.validate.cases import Call, Number
from gpufake.validate.drawing import Draw
from gpufake.validate.operations import cases_for

_PARAMETERS = {
    "nothing": (),
    "scale": ("float* x", "float factor", "int n"),
    "combine": ("const double* a", "const int* b", "double* out", "long long n"),
    "untyped": ("const void* source", "void* target"),
}
_SCALAR_TYPES = {"float": "float32", "int": "int32", "long": "int64"}
_TEMPLATE = "template<typename T> __global__ void generic(T* x) {}"
_INSTANCE = "generic<float>"


def _source(kernel: str) -> str:
    return f'extern "C" __global__ void {kernel}({", ".join(_PARAMETERS[kernel])}) {{}}'


def _argument(draw: Draw, parameter: str) -> Any:
    if draw.invalid():
        return draw.one_of(draw.host((2,)), [1, 2], "text")
    if "*" in parameter:
        return None if draw.chance(0.05) else draw.array()
    return draw.scalar() if draw.chance(0.4) else Number(_SCALAR_TYPES[parameter.split()[0]], 2)


def _dimensions(draw: Draw) -> Any:
    sizes = tuple(draw.size() for _ in range(draw.randint(1, 3)))
    return draw.one_of(list(sizes), 1, (), (*sizes, 1, 1, 1)) if draw.invalid() else sizes


def _launch(draw: Draw, kernel: Call, parameters: tuple[str, ...]) -> Call:
    args = tuple(_argument(draw, parameter) for parameter in parameters)
    shared = draw.maybe(-1 if draw.invalid() else draw.one_of(0, 256, 48 << 10))
    return Call("()", kernel, _dimensions(draw), _dimensions(draw), args, shared_mem=shared)


@cases_for("cupy.RawKernel", family="user kernels", weight=2, in_numpy=False)
def raw_kernel(draw: Draw, name: str) -> Call:
    kernel = draw.choice(list(_PARAMETERS))
    options = draw.maybe(["-DN=1"] if draw.invalid() else ("-DN=1",), 0.2)
    return _launch(draw, Call(name, _source(kernel), kernel, options=options), _PARAMETERS[kernel])


@cases_for(
    "cupy.RawModule", family="user kernels", weight=2, in_numpy=False, also_calls=(".get_function",)
)
def raw_module(draw: Draw, name: str) -> Call:
    if draw.chance(0.2):
        module = Call(name, code=_TEMPLATE, name_expressions=(_INSTANCE,))
        return _launch(draw, Call(".get_function", module, _INSTANCE), ("float* x",))
    kernel = draw.choice(list(_PARAMETERS))
    module = Call(name, code=None if draw.invalid() else "\n".join(map(_source, _PARAMETERS)))
    return _launch(draw, Call(".get_function", module, kernel), _PARAMETERS[kernel])
