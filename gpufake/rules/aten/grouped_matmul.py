"""The grouped product of a mixture of experts. PyTorch's meta kernel takes only bfloat16."""

from __future__ import annotations

from typing import Any

from gpufake.meta.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, dense, scalar_type, steps, strided
from gpufake.rules.aten.checks import require, require_on_device
from gpufake.rules.plan import Engine, Work
from gpufake.symbolic.sizes import Shape

_ROW_ALIGNMENT = 16


def has_grouped_kernel(dtype: DType, capability: tuple[int, int]) -> bool:
    """Without one, the host reads the offsets and calls cuBLAS for each group."""
    return dtype is BFLOAT16 and capability[0] in (9, 10)


@aten_rule("_grouped_mm")
def grouped_mm(
    call: Call, a: TensorMeta, b: TensorMeta, offsets: Any, bias: Any, out_dtype: DType | None
) -> Result:
    require_on_device(a, b)
    require(
        a.dtype is b.dtype and a.dtype in (FLOAT32, FLOAT16, BFLOAT16),
        "a grouped product takes two matrices of Float, Half or BFloat16, but got "
        f"{scalar_type(a.dtype)} and {scalar_type(b.dtype)}",
    )
    require(out_dtype in (None, a.dtype), "the output of a grouped product has its inputs' dtype")
    require(bias is None, "a grouped product takes no bias")
    shape = _shape(a, b, offsets)
    if offsets is not None and call.release >= (2, 14):
        require(steps(offsets) == (1,), "Offsets must have stride (1,)")
    for matrix in (a, b):
        require(
            _is_aligned(matrix),
            f"strides should be multiple of {_ROW_ALIGNMENT} bytes, but got {list(steps(matrix))}",
        )
    row = shape[-1] + -shape[-1] % (_ROW_ALIGNMENT // a.dtype.itemsize)
    output = strided(shape, steps(dense((*shape[:-1], row), a.dtype)), a.dtype)
    # Offsets share out one axis among the groups, so only a plain batch multiplies the work.
    batches = a.shape[0] if offsets is None else 1
    flops = 2 * batches * a.shape[-2] * a.shape[-1] * b.shape[-1]
    libraries = () if has_grouped_kernel(a.dtype, call.capability) else ("cublas",)
    work = _work(a, b, a.shape[0] if offsets is None else offsets.size)
    return Result((output,), flops, a.dtype, Engine.MATMUL, libraries=libraries, work=work)


def _work(a: TensorMeta, b: TensorMeta, groups: int) -> Work:
    """The offsets are not known, so the groups are taken to be of one size."""
    sizes = [a.shape[-2], b.shape[-1], a.shape[-1]]
    shared = {(2, 3): 0, (3, 2): 1, (2, 2): 2}.get((a.ndim, b.ndim))
    if shared is not None:
        groups = min(groups, sizes[shared])
        sizes[shared] = -(-sizes[shared] // max(groups, 1))
    return Work("matmul", (groups, *sizes))


def _shape(a: TensorMeta, b: TensorMeta, offsets: TensorMeta | None) -> Shape:
    require({a.ndim, b.ndim} <= {2, 3}, "the matrices of a grouped product must be 2D or 3D")
    require(
        (offsets is None) == (a.ndim == b.ndim == 3),
        "a grouped product takes offsets if, and only if, a matrix is 2D",
    )
    groups = [each.shape[0] for each in (a, b) if each.ndim == 3]
    require(not groups or a.shape[-1] == b.shape[-2], "contraction dimensions must match")
    if offsets is not None:
        require_on_device(offsets)
        require(offsets.ndim == 1 and offsets.dtype is INT32, "offsets must be 1D and int32")
        groups.append(offsets.size)
    require(len(set(groups)) == 1, f"the numbers of groups must match, but got {groups}")
    matrix = (a.shape[-2], b.shape[-1])
    return (groups[0], *matrix) if a.ndim == b.ndim else matrix


def _is_aligned(matrix: TensorMeta) -> bool:
    down, across = matrix.strides[-2:]
    return matrix.is_empty or any(
        inner == matrix.dtype.itemsize and outer > 0 and not outer % _ROW_ALIGNMENT
        for inner, outer in ((down, across), (across, down))
    )
