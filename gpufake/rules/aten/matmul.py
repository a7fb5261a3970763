"""Products of matrices and vectors, as PyTorch hands them to cuBLAS and cuBLASLt."""

from __future__ import annotations

from typing import Any

from gpufake.meta.dtypes import COMPLEX64, COMPLEX128, FLOAT32, INT8, INT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, dense, scalar_type, steps
from gpufake.rules.aten.checks import (
    MAX_INT32,
    require,
    require_dtype,
    require_kernel,
    require_on_device,
)
from gpufake.rules.aten.layout import is_permuted_dense
from gpufake.rules.aten.promotion import FLOATS, HALVES
from gpufake.rules.matmul import matmul_work
from gpufake.rules.plan import REDUCTION, WRITE, Engine
from gpufake.rules.registry import DECLINE
from gpufake.symbolic.sizes import Shape

_BLAS_TYPES = FLOATS | {COMPLEX64, COMPLEX128}
_CUBLAS, _CUBLASLT = ("cublas",), ("cublas", "cublaslt")


@aten_rule("mm", "mm.dtype")
def mm(call: Call, a: TensorMeta, b: TensorMeta, out_dtype: DType | None = None) -> Result:
    _check_matrices(a, b)
    _check_types("addmm_cuda", a, b)
    return _product(a, b, _result_type(a, out_dtype))


@aten_rule("bmm", "bmm.dtype")
def bmm(call: Call, a: TensorMeta, b: TensorMeta, out_dtype: DType | None = None) -> Result:
    require_on_device(a, b)
    require(a.ndim == 3, "batch1 must be a 3D tensor")
    require(b.ndim == 3, "batch2 must be a 3D tensor")
    require(
        b.shape[:2] == a.shape[::2],
        f"Expected size for first two dimensions of batch2 tensor to be: {list(a.shape[::2])} "
        f"but got: {list(b.shape[:2])}.",
    )
    _check_types("baddbmm_cuda", a, b)
    return _product(a, b, _result_type(a, out_dtype))


@aten_rule("addmm", "addmm.dtype", "_addmm_activation", "baddbmm", "baddbmm.dtype")
def add_product(call: Call, term: TensorMeta, a: TensorMeta, b: TensorMeta, *rest: Any) -> Result:
    out_dtype, beta = rest[:2] if call.name.endswith(".dtype") else (None, rest[0])
    if call.name == "baddbmm":  # It sizes and checks the term before it looks at the product.
        if a.ndim < 2 or b.ndim < 3:
            raise IndexError("Dimension out of range: baddbmm takes batches of matrices")
        require_dtype(a.dtype, term)
    result = (bmm if call.name.startswith("baddbmm") else mm)(call, a, b, out_dtype)
    output = result.outputs[0]
    _check_term(term, output, a.dtype)
    result = _with_term(call, result, beta)
    # cuBLASLt adds a row of biases as it multiplies.
    is_bias = term.c_contiguous and term.shape[-1:] == (term.size,) == output.shape[1:]
    if is_bias and beta == 1 and a.dtype in FLOATS and min(b.shape) > 1 and result.libraries:
        return result._replace(libraries=_CUBLASLT)
    return result


@aten_rule("addmv")
def addmv(call: Call, term: TensorMeta, a: TensorMeta, x: TensorMeta, *scales: object) -> Result:
    require_on_device(term, a, x)
    require(
        a.ndim == 2 and x.ndim == 1 and term.ndim <= 1,
        f"vector + matrix @ vector expected, got {term.ndim}, {a.ndim}, {x.ndim}",
    )
    require(
        a.shape[1] == x.size,
        f"size mismatch, got input ({term.size}), mat ({_times(a.shape)}), vec ({x.size})",
    )
    _check_types("addmv_impl_cuda", a, x)
    output = dense(a.shape[:1], a.dtype)
    _check_term(term, output, a.dtype)
    if not a.size and scales[0] != 0:  # PyTorch then scales the term without broadcasting it.
        output = dense(term.shape, a.dtype)
    copied = [a] * _needs_copy(a) + [x] * (x.size > 1 and not x.strides[0])
    return _with_term(call, _by_vector(a, output, tuple(meta.nbytes for meta in copied)), scales[0])


@aten_rule("dot", "vdot")
def dot(call: Call, x: TensorMeta, y: TensorMeta) -> Result:
    require_on_device(x, y)
    require(x.ndim == y.ndim == 1, f"1D tensors expected, but got {x.ndim}D and {y.ndim}D tensors")
    require(
        x.size == y.size,
        f"inconsistent tensor size, expected tensor [{x.size}] and src [{y.size}] to have the "
        "same number of elements",
    )
    _check_types("dot", x, y)
    require(x.size <= MAX_INT32, f"dot only supports n, incx, incy with the bound {MAX_INT32}")
    return _by_vector(x, dense((), x.dtype), ())


@aten_rule("_int_mm")
def int_mm(call: Call, a: TensorMeta, b: TensorMeta) -> Result:
    _check_matrices(a, b)
    require(a.shape[0] > 16, f"self.size(0) needs to be greater than 16, but got {a.shape[0]}")
    for name, size in (("self", a.shape[1]), ("mat2", b.shape[1])):
        require(
            size > 0 and not size % 8,
            f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {size}",
        )
    require(a.dtype is b.dtype is INT8, f"_int_mm: expected int8, but got {a.dtype} and {b.dtype}")
    return _product(a, b, INT32, _CUBLASLT)


def require_float8(capability: tuple[int, int], error: type[Exception] = RuntimeError) -> None:
    if capability < (8, 9):
        raise error(
            "torch._scaled_mm is only supported on CUDA devices with compute capability "
            ">= 9.0 or 8.9"
        )


@aten_rule("_scaled_mm")
def scaled_mm(
    call: Call,
    a: TensorMeta,
    b: TensorMeta,
    scale_a: TensorMeta,
    scale_b: TensorMeta,
    bias: TensorMeta | None,
    scale_result: TensorMeta | None,
    out_dtype: DType | None,
    use_fast_accum: bool,
) -> Any:
    require_float8(call.capability)
    _check_matrices(a, b)
    require_on_device(scale_a, scale_b, bias)
    by_rows = (scale_a.shape, scale_b.shape) == ((a.shape[0], 1), (1, b.shape[1]))
    is_plain = by_rows or scale_a.size == scale_b.size == 1
    if not (is_plain and scale_a.dtype is scale_b.dtype is FLOAT32):
        return DECLINE  # Scales for blocks.
    for meta in (a, b):
        require(meta.dtype.name.startswith("float8"), f"Expected a Float8 matrix, got {meta.dtype}")
    require(
        {a.dtype.name, b.dtype.name} != {"float8_e5m2"},
        "Multiplication of two Float8_e5m2 matrices is not supported",
    )
    require(
        not (b.shape[0] % 16 or b.shape[1] % 16),
        f"mat2 shape ({_times(b.shape)}) must be divisible by 16",
    )
    require(
        steps(a)[1] == steps(b)[0] == 1,
        "Only multiplication of row-major and column-major matrices is supported by cuBLASLt",
    )
    require(bias is None or bias.size == b.shape[1], f"Bias must be size {b.shape[1]}")
    return _product(a, b, out_dtype or a.dtype, _CUBLASLT)


def _times(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _check_matrices(a: TensorMeta, b: TensorMeta) -> None:
    require_on_device(a, b)
    require(a.ndim == 2, f"mat1 must be a matrix, got {a.ndim}-D tensor")
    require(b.ndim == 2, f"mat2 must be a matrix, got {b.ndim}-D tensor")
    require(
        a.shape[1] == b.shape[0],
        f"mat1 and mat2 shapes cannot be multiplied ({_times(a.shape)} and {_times(b.shape)})",
    )


def _check_types(kernel: str, a: TensorMeta, b: TensorMeta) -> None:
    require(
        a.dtype is b.dtype,
        "expected mat1 and mat2 to have the same dtype, but got: "
        f"{scalar_type(a.dtype)} != {scalar_type(b.dtype)}",
    )
    if not (a.is_empty or b.is_empty):
        require_kernel(kernel, a, _BLAS_TYPES)


def _check_term(term: TensorMeta, output: TensorMeta, dtype: DType) -> None:
    require_on_device(term)
    require(
        term.dtype in (dtype, output.dtype),
        "self and mat2 must have the same dtype, but got "
        f"{scalar_type(term.dtype)} and {scalar_type(dtype)}",
    )
    axes = zip(reversed(term.shape), reversed(output.shape), strict=False)
    require(
        term.ndim <= output.ndim and all(size in (1, wanted) for size, wanted in axes),
        "The expanded size of the tensor must match the existing size at every non-singleton "
        f"dimension. Target sizes: {list(output.shape)}. Tensor sizes: {list(term.shape)}",
    )


def _with_term(call: Call, result: Result, beta: object) -> Result:
    """In place, a term that is scaled by zero is only somewhere to write."""
    is_unread = call.form == "in-place" and beta == 0
    return result._replace(modes=(("self", WRITE),)) if is_unread else result


def _result_type(a: TensorMeta, out_dtype: DType | None) -> DType:
    require(
        out_dtype in (None, a.dtype) or (out_dtype is FLOAT32 and a.dtype in HALVES),
        "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs",
    )
    return out_dtype or a.dtype


def _needs_copy(meta: TensorMeta) -> bool:
    """cuBLAS wants a unit stride along one axis, and no overlap along the other."""
    (rows, columns), (down, across) = meta.shape[-2:], steps(meta)[-2:]
    if (down == 1 and across >= rows) or (across == 1 and down >= columns):
        return False
    return not (is_permuted_dense(meta) if meta.ndim == 2 else meta.c_contiguous)


def _product(
    a: TensorMeta, b: TensorMeta, dtype: DType, libraries: tuple[str, ...] = _CUBLAS
) -> Result:
    output = dense(a.shape[:-1] + b.shape[-1:], dtype)
    if a.is_empty or b.is_empty:
        return Result((output,))
    _check_sizes(*a.shape[-2:], b.shape[-1])
    return Result(
        (output,),
        flops=(8 if dtype.kind == "c" else 2) * output.size * a.shape[-1],
        dtype=a.dtype,
        engine=Engine.MATMUL,
        scratch=tuple(meta.nbytes for meta in (b, a) if _needs_copy(meta)),
        libraries=libraries,
        work=matmul_work(a.shape, b.shape, output.shape),
    )


def _check_sizes(*sizes: int) -> None:
    for size in sizes:
        require(size <= MAX_INT32, f"cuBLAS takes sizes of less than {MAX_INT32}, but got {size}")


def _by_vector(a: TensorMeta, output: TensorMeta, scratch: tuple[int, ...]) -> Result:
    """These are bound by memory, and use no tensor cores."""
    _check_sizes(*a.shape[-2:] * (not a.is_empty))
    flops = (8 if a.dtype.kind == "c" else 2) * a.size
    libraries = _CUBLAS if flops else ()
    return Result((output,), flops, a.dtype, scratch=scratch, libraries=libraries, work=REDUCTION)
