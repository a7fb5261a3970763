"""The kernels that are written around the code of an ElementwiseKernel or a ReductionKernel.

That code may use the names that it has in CuPy's, such as `i`, `_ind`, `_in_ind` and `_J`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from gpufake.cupy._core._scalar import get_typename
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import ElementwiseKernel
from gpufake.cupy._core.reduction import ReductionKernel
from gpufake.cupy._core.units import Unit
from gpufake.cupy._kernels import arguments, modules
from gpufake.cupy._kernels.declarations import Declarations, Loop, broadcast_shape, layouts_of
from gpufake.cupy._kernels.functions import Function, failure
from gpufake.machine.dispatcher import allocate
from gpufake.machine.kernels import findings, limits
from gpufake.machine.kernels.call import NoHintError, hint
from gpufake.machine.kernels.launcher import launch_kernel
from gpufake.machine.streams import Stream
from gpufake.meta.layout import TensorMeta
from gpufake.rules.cupy.signature import Parameter
from gpufake.rules.plan import Plan
from gpufake.symbolic.sizes import Size, ceil_div

_ELEMENTWISE = """\
{opening}
extern "C" __global__ void {name}({parameters}) {{
{loop_prep}
;
#pragma unroll 1
CUPY_FOR(i, _ind.size()) {{
_ind.set(i);
{elements}{operation}
;
}}
{after_loop}
;
}}
"""
# `_lanes` threads share each result. Each folds every `_lanes`th element, and a tree joins them.
_REDUCTION = """\
{opening}
typedef {reduce_type} _type_reduce;
#define REDUCE(a, b) ({reduce_expr})
#define POST_MAP(a) ({post_map_expr})
extern "C" __global__ void {name}({parameters}, const int _lanes) {{
__shared__ __align__(alignof(_type_reduce)) char _room[{most_threads} * sizeof(_type_reduce)];
_type_reduce *_totals = reinterpret_cast<_type_reduce*>(_room);
const unsigned int _tid = threadIdx.x, _results = blockDim.x / _lanes, _lane = _tid / _results;
const ptrdiff_t _i = (ptrdiff_t)blockIdx.x * _results + _tid % _results;
const bool _is_used = _i < _out_ind.size();
_type_reduce _s = _type_reduce({identity});
IndexT _J = _lane;
for (ptrdiff_t _j = _i + _lane * _out_ind.size(); _is_used && _j < _in_ind.size();
     _j += _lanes * _out_ind.size(), _J += _lanes) {{
_in_ind.set(_j);
{inputs}_type_reduce _a = static_cast<_type_reduce>(
{map_expr}
);
_s = REDUCE(_s, _a);
}}
for (unsigned int _half = _lanes / 2; _half > 0; _half /= 2) {{
if (_lane >= _half && _lane < 2 * _half) _totals[_tid] = _s;
__syncthreads();
if (_lane < _half) {{ _type_reduce _b = _totals[_tid + _half * _results]; _s = REDUCE(_s, _b); }}
}}
if (_lane == 0 && _is_used) {{
_out_ind.set(_i);
{outputs}POST_MAP(_s);
}}
}}
"""
_REDUCTION_THREADS = 512
_ENOUGH_THREADS, _LEAST_LANES = 1 << 14, 16
_MOST_FORMS = 4096
#: The lines at the start of a preamble that only include the headers of CuPy or of CUDA's C++.
_LIBRARY_INCLUDES = re.compile(
    r'(\s*(#include *[<"](cupy|cub|cuda|thrust)/\S+ *)?(//.*)?(?<!\\)\n)*'
)


class _Form(NamedTuple):
    """A kernel for one set of layouts."""

    unit: Unit
    declarations: Declarations
    grid: int
    block: int
    last_arguments: tuple[bytes, ...] = ()


def _walked(parameters: Sequence[Parameter], metas: Sequence[Any]) -> dict[int, TensorMeta]:
    pairs = enumerate(zip(parameters, metas, strict=False))
    return {at: meta for at, (parameter, meta) in pairs if meta is not None and not parameter.raw}


def _opening(declarations: Declarations, preamble: str, *typedefs: str) -> str:
    """NVRTC precompiles only the headers that come before any code, so the typedefs wait."""
    found = _LIBRARY_INCLUDES.match(preamble)
    includes, rest = (found[0], preamble[found.end() :]) if found else ("", preamble)
    return "\n".join(
        (*sorted(declarations.headers), includes, *declarations.typedefs, *typedefs, rest)
    )


@lru_cache(maxsize=_MOST_FORMS)
def _elementwise_form(
    kernel: ElementwiseKernel, plan: Plan, size: int | None, block_size: int, *metas: Any
) -> _Form:
    parameters = kernel.params
    walked = _walked(parameters, metas)
    loop = Loop.over(broadcast_shape([*walked.values()]) if size is None else (size,), walked)
    loop = loop.merged() if kernel.reduce_dims else loop
    types = (*plan.detail.inputs, *plan.detail.outputs)
    declarations = Declarations(parameters, kernel.nin, types, metas, {"_ind": loop})
    extras = {"loop_prep": "", "after_loop": "", "options": ()}
    if unknown := kernel.kwargs.keys() - extras:
        raise TypeError(f"ElementwiseKernel got an unexpected keyword argument {min(unknown)!r}")
    extras |= kernel.kwargs
    code = _ELEMENTWISE.format(
        opening=_opening(declarations, kernel.preamble),
        name=kernel.name,
        parameters=declarations.parameter_list,
        elements=declarations.elements["_ind"],
        operation=kernel.operation,
        **extras,
    )
    _remember(kernel, metas, code)
    count, unit = prod(loop.shape), Unit(code, None, tuple(extras["options"]), has_headers=True)
    grid = min(ceil_div(count, block_size), limits.LARGEST_GRID[0])
    return _Form(unit, declarations, int(grid), min(count, block_size))


@lru_cache(maxsize=_MOST_FORMS)
def _reduction_form(kernel: ReductionKernel, plan: Plan, *metas: Any) -> _Form:
    parameters, call = kernel.params, plan.detail
    walked = _walked(parameters, metas)
    sources = {at: meta for at, meta in walked.items() if at < kernel.nin}
    results = {at: meta for at, meta in walked.items() if at >= kernel.nin}
    whole = broadcast_shape([*sources.values()])
    kept = [axis for axis in range(len(whole)) if axis not in call.axes]
    inner = Loop.over(whole, sources).taking((*call.axes, *kept))
    outer = Loop.over(tuple(map(hint, metas[kernel.nin].shape)), results)
    if kernel.reduce_dims:
        inner, outer = inner.merged(), outer.merged()
    types = [*call.input_types, *(meta.dtype for meta in metas[kernel.nin :])]
    types = [
        dtype if meta is None else meta.dtype for dtype, meta in zip(types, metas, strict=True)
    ]
    loops = {"_in_ind": inner, "_out_ind": outer}
    declarations = Declarations(parameters, kernel.nin, types, metas, loops)
    count = prod(outer.shape)
    length = prod(inner.shape) // count
    index_type = "int" if length < 2**31 - _REDUCTION_THREADS else "long long"
    code = _REDUCTION.format(
        opening=_opening(declarations, kernel.preamble, f"typedef {index_type} IndexT;"),
        reduce_type=kernel._reduce_type or get_typename(types[kernel.nin]),
        reduce_expr=kernel.reduce_expr,
        post_map_expr=kernel.post_map_expr,
        name=kernel.name,
        parameters=declarations.parameter_list,
        most_threads=_REDUCTION_THREADS,
        identity=kernel.identity,
        inputs=declarations.elements["_in_ind"],
        map_expr=kernel.map_expr,
        outputs=declarations.elements["_out_ind"],
    )
    _remember(kernel, metas, code)
    # Trees are slow on a CPU, so with many results each gets the fewest lanes of a GPU's.
    wanted = min(length, _REDUCTION_THREADS, max(_ENOUGH_THREADS // count, _LEAST_LANES))
    lanes = 1 << max(wanted - 1, 0).bit_length()
    per_block = min(_REDUCTION_THREADS // lanes, count)
    unit = Unit(code, None, tuple(kernel.options), has_headers=True)
    last = (lanes.to_bytes(4, "little"),)
    return _Form(unit, declarations, int(ceil_div(count, per_block)), lanes * per_block, last)


def _remember(kernel: Any, metas: Sequence[TensorMeta | None], code: str) -> None:
    types = tuple(each.dtype.numpy for each in metas if each is not None)
    kernel._cached_codes.setdefault(types, code)


def run_elementwise(
    kernel: ElementwiseKernel,
    plan: Plan,
    operands: Sequence[Any],
    stream: Stream | None,
    size: Size | None,
    block_size: int,
    is_sound: bool,
) -> tuple[ndarray, ...] | None:
    """The new outputs; None if the kernel was not launched, as it cannot be run.

    One whose operands overlap unsoundly is only compiled, since that is already a finding.
    """
    try:
        count = None if size is None else hint(size)
        form = _elementwise_form(kernel, plan, count, block_size, *layouts_of(plan, operands))
    except NoHintError:
        findings.note_unchecked(kernel.name, NoHintError.REASON)
        return None
    return _run(kernel, form, plan, operands, stream, is_sound, 0 if size is None else size)


def run_reduction(
    kernel: ReductionKernel,
    plan: Plan,
    operands: Sequence[Any],
    stream: Stream | None,
    is_sound: bool,
) -> tuple[ndarray, ...] | None:
    try:
        form = _reduction_form(kernel, plan, *layouts_of(plan, operands))
    except NoHintError:
        findings.note_unchecked(kernel.name, NoHintError.REASON)
        return None
    return _run(kernel, form, plan, operands, stream, is_sound)


def _run(
    kernel: ElementwiseKernel | ReductionKernel,
    form: _Form,
    plan: Plan,
    operands: Sequence[Any],
    stream: Stream | None,
    is_sound: bool,
    size: Size = 0,
) -> tuple[ndarray, ...] | None:
    function: Function = modules.load(form.unit, kernel._stack).get_function(kernel.name)
    if function._loaded is None or not is_sound or not form.grid:
        function._note_if_unchecked()
        return None
    function._check_configuration((form.grid, 1, 1), (form.block, 1, 1), 0)
    made = tuple(allocate(meta, ndarray) for meta in plan.outputs)
    given = form.declarations.arguments((*operands, *made), size)
    launch_kernel(
        function._loaded,
        (form.grid,),
        (form.block,),
        0,
        [*given, *form.last_arguments],
        stream=stream,
        reachable=arguments.reachable_from(arguments.tensors_in(given[: len(operands)])),
        failure=failure,
        like=plan,
    )
    return made
