"""`cupy.cublas`: BLAS routines on arrays, each one launch with no temporary result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.cupy._core import ndarray
from gpufake.cupy._core._routines_linalg import allows_tf32
from gpufake.cupy._core.operands import interleave
from gpufake.cupy._core.transfers import array
from gpufake.cupy._cupyx.scipy.sparse._launching import run
from gpufake.cupy._routines.creation import zeros
from gpufake.cupy.linalg._systems import batched_gesv as batched_gesv
from gpufake.cupy.linalg._systems import get_batched_gesv_limit as get_batched_gesv_limit
from gpufake.cupy.linalg._systems import set_batched_gesv_limit as set_batched_gesv_limit
from gpufake.errors import UnsupportedError
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray
from gpufake.symbolic.sizes import Size

_PLAIN, _TRANSPOSED, _ADJOINT = range(3)


def iamax(x: ndarray, out: Any = None) -> Any:
    """Counted from 1, as in BLAS."""
    return _reduce("iamax", lambda x: x.size and _magnitudes(x).argmax() + 1, [x], "i", out)


def iamin(x: ndarray, out: Any = None) -> Any:
    return _reduce("iamin", lambda x: x.size and _magnitudes(x).argmin() + 1, [x], "i", out)


def asum(x: ndarray, out: Any = None) -> Any:
    return _reduce("asum", lambda x: _magnitudes(x).sum(), [x], x.dtype.char.lower(), out)


def nrm2(x: ndarray, out: Any = None) -> Any:
    return _reduce("nrm2", _scaled_norm, [x], x.dtype.char.lower(), out)


def dot(x: ndarray, y: ndarray, out: Any = None) -> Any:
    if x.dtype.kind == "c":
        raise TypeError("Use dotu() or dotc() for complex dtype")
    return _reduce("dot", np.dot, [x, y], x.dtype, out)


def dotu(x: ndarray, y: ndarray, out: Any = None) -> Any:
    return _reduce("dotu", np.dot, [x, y], x.dtype, out)


def dotc(x: ndarray, y: ndarray, out: Any = None) -> Any:
    return _reduce("dotc", np.vdot, [x, y], x.dtype, out)


def axpy(a: Any, x: ndarray, y: ndarray) -> None:
    _check_vectors("axpy", x, y)
    _update("axpy", lambda a, x, y: a * x + y, [_factor(a, x), x, y], y, 2 * x.size)


def scal(a: Any, x: ndarray) -> None:
    _check_vectors("scal", x)
    _update("scal", np.multiply, [_factor(a, x), x], x, x.size)


def gemv(transa: Any, alpha: Any, a: ndarray, x: ndarray, beta: Any, y: ndarray) -> None:
    _check_type(a)
    how = _operation(transa)
    _require(a.ndim == 2 and a.dtype == x.dtype == y.dtype, "gemv", a, x, y)
    _require(_shape_after(how, a) == y.shape + x.shape and x.ndim == 1, "gemv", a, x, y)
    _check_vectors("gemv", x)
    _check_vectors("gemv", y)
    alpha, beta = _factors(alpha, beta, a)
    operands = [alpha, _readable(a, how), x, *_former(beta, y)]
    _update(
        "gemv", lambda k, a, x, *old: _plus(k * (_apply(how, a) @ x), *old), operands, y, 2 * a.size
    )


def sbmv(
    k: int, alpha: Any, a: ndarray, x: ndarray, beta: Any, y: ndarray, lower: bool = False
) -> ndarray:
    """The rows of `a` are the diagonals of one half of a symmetric band matrix."""
    if a.dtype.char not in "fd":
        raise TypeError("Complex dtypes not supported")
    _require(a.ndim == 2 and a.dtype == x.dtype == y.dtype, "sbmv", a, x, y)
    _require(x.shape == y.shape == a.shape[1:], "sbmv", a, x, y)
    _check_vectors("sbmv", x, y)
    if not 0 <= k < a.shape[0]:
        raise UnsupportedError("cupy.cublas.sbmv with a k that a has no rows for", "cuBLAS refuses")
    a = a if a.flags.f_contiguous else a.copy("F")
    alpha, beta = _factors(alpha, beta, a)

    def compute(alpha: Any, bands: HostArray, x: HostArray, *old: Any) -> Any:
        total = bands[0 if lower else k] * x
        for offset in range(1, min(k + 1, x.size)):
            diagonal = bands[offset, :-offset] if lower else bands[k - offset, offset:]
            total[offset:] += diagonal * x[:-offset]
            total[:-offset] += diagonal * x[offset:]
        return _plus(alpha * total, *old)

    _update("sbmv", compute, [alpha, a, x, *_former(beta, y)], y, (4 * k + 2) * x.size)
    return y


def ger(alpha: Any, x: ndarray, y: ndarray, a: ndarray) -> None:
    if a.dtype.kind == "c":
        raise TypeError("Use geru or gerc for complex dtypes")
    geru(alpha, x, y, a)


def geru(alpha: Any, x: ndarray, y: ndarray, a: ndarray) -> None:
    _add_outer_product(alpha, x, y, a, conjugates=False)


def gerc(alpha: Any, x: ndarray, y: ndarray, a: ndarray) -> None:
    _add_outer_product(alpha, x, y, a, conjugates=a.dtype.kind == "c")


def gemm(
    transa: Any,
    transb: Any,
    a: ndarray,
    b: ndarray,
    out: ndarray | None = None,
    alpha: Any = 1.0,
    beta: Any = 0.0,
) -> ndarray:
    _require(a.ndim == b.ndim == 2 and a.dtype == b.dtype, "gemm", a, b)
    _check_type(a)
    first, second = _operation(transa), _operation(transb)
    (m, k), (inner, n) = _shape_after(first, a), _shape_after(second, b)
    _require(k == inner, "gemm", a, b)
    is_new = out is None
    if out is None:
        out, beta = ndarray((m, n), a.dtype, order="F"), 0
    _require(out.shape == (m, n) and out.dtype == a.dtype, "gemm", a, b, out)
    alpha, beta = _factors(alpha, beta, a)
    is_direct = _is_readable(a, first) and _is_readable(b, second) and _is_readable(out)
    a, b = _readable(a, first), _readable(b, second)
    result = out if is_direct or out.flags.f_contiguous else out.copy("F")

    def compute(alpha: Any, a: HostArray, b: HostArray, *old: Any) -> Any:
        return _plus(alpha * (_apply(first, a) @ _apply(second, b)), *old)

    def store(left: HostArray, right: HostArray, result: HostArray) -> None:
        a, b = left.T if first else left, right.T if second else right
        result[...] = compute(alpha, a, b, beta, result)

    if isinstance(alpha, ndarray):  # The rule for products has no place for the factors' reads.
        old = [] if is_new else [beta, result]
        _update("gemm", compute, [alpha, a, b, *old], result, 2 * m * n * k)
    else:
        operands = a.T if first else a, b.T if second else b, result
        layouts = (each._layout for each in operands)
        launch(infer("cupy.gemm", *layouts, allows_tf32(), bool(beta)), operands, ndarray, store)
    if result is not out:
        out[...] = result
    return out


def geam(
    transa: Any, transb: Any, alpha: Any, a: ndarray, beta: Any, b: ndarray, out: Any = None
) -> Any:
    _require(a.ndim == b.ndim == 2 and a.dtype == b.dtype, "geam", a, b)
    _check_type(a)
    first, second = _operation(transa), _operation(transb)
    shape = _shape_after(first, a)
    _require(shape == _shape_after(second, b), "geam", a, b)
    out = ndarray(shape, a.dtype, order="F") if out is None else out
    _require(out.shape == shape and out.dtype == a.dtype, "geam", a, b, out)
    is_direct = _is_readable(a, first) and _is_readable(b, second) and _is_readable(out)
    alpha, beta = _factors(alpha, beta, a)
    operands = [alpha, _readable(a, first), beta, _readable(b, second)]
    result = out if is_direct or out.flags.f_contiguous else out.copy("F")

    def compute(alpha: Any, a: HostArray, beta: Any, b: HostArray) -> Any:
        return _plus(_plus(0, alpha, _apply(first, a)), beta, _apply(second, b))

    _update("geam", compute, operands, result, 3 * a.size)
    if result is not out:
        out[...] = result
    return out


def dgmm(side: Any, a: ndarray, x: ndarray, out: Any = None, incx: int = 1) -> Any:
    """Scales the rows or the columns of `a` by every `incx`th element in the memory of `x`."""
    _require(a.ndim == 2 and x.ndim <= 2 and a.dtype == x.dtype, "dgmm", a, x)
    _check_type(a)
    if side not in ("L", 0, "R", 1):
        raise ValueError(f"invalid side (actual: {side})")
    is_left = side in ("L", 0)
    count = a.shape[0 if is_left else 1]
    _require(x.size > (count - 1) * abs(incx), "dgmm", a, x)
    if not (x.flags.c_contiguous or x.flags.f_contiguous):
        raise UnsupportedError("cupy.cublas.dgmm with an x that is not contiguous")
    if out is None:
        out = ndarray(a.shape, a.dtype, order="C" if a.flags.c_contiguous else "F")
    _require(out.shape == a.shape and out.dtype == a.dtype, "dgmm", a, out)
    a, order = _ordered_like(out, a), "C" if x.flags.c_contiguous else "F"
    result = _readable(out, _PLAIN)

    def compute(a: HostArray, x: Any) -> Any:
        scales = x.ravel(order)[np.arange(count) * abs(incx)][:: -1 if incx < 0 else 1]
        return a * (scales[:, None] if is_left else scales)

    _update("dgmm", compute, [a, x], result, a.size)
    if result is not out:
        out[...] = result
    return out


def syrk(
    trans: Any, a: ndarray, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0, lower: bool = False
) -> Any:
    """Writes one triangle of `out`, and leaves the other."""
    _require(a.ndim == 2, "syrk", a)
    _check_type(a)
    how = _operation(trans)
    n, k = _shape_after(how, a)
    if out is None:
        out, beta = zeros((n, n), a.dtype, "F"), 0
    _require(out.shape == (n, n) and out.dtype == a.dtype, "syrk", a, out)
    if how == _ADJOINT or not _is_readable(out) or not (_is_readable(a) or out.flags.c_contiguous):
        raise UnsupportedError(
            "cupy.cublas.syrk with trans='H', or on a matrix that is not contiguous",
            "CuPy describes it wrongly to cuBLAS",
        )
    alpha, beta = _factors(alpha, beta, a)

    def compute(alpha: Any, a: HostArray, beta: Any, old: HostArray) -> Any:
        rows, triangle = _apply(how, a), np.tri(len(old), dtype=bool)
        updated = _plus(alpha * (rows @ rows.T), beta, old)
        return np.where(triangle if lower else triangle.T, updated, old)

    _update("syrk", compute, [alpha, _ordered_like(out, a), beta, out], out, n * (n + 1) * k)
    return out


def _ordered_like(out: ndarray, a: ndarray) -> ndarray:
    if out.flags.c_contiguous:
        return a if a.flags.c_contiguous else a.copy("C")
    return a if a.flags.f_contiguous else a.copy("F")


def _add_outer_product(alpha: Any, x: ndarray, y: ndarray, a: ndarray, conjugates: bool) -> None:
    _check_type(a)
    _require(x.ndim == y.ndim == 1 and a.shape == x.shape + y.shape, "ger", x, y, a)
    _require(a.dtype == x.dtype == y.dtype, "ger", x, y, a)
    _check_vectors("ger", x)
    _check_vectors("ger", y)
    result = _readable(a, _ADJOINT if conjugates else _PLAIN)

    def compute(alpha: Any, x: HostArray, y: HostArray, old: HostArray) -> Any:
        return old + alpha * np.outer(x, y.conj() if conjugates else y)

    _update("ger", compute, [_factor(alpha, a), x, y, result], result, 2 * a.size)
    if result is not a:
        a[...] = result


def _magnitudes(x: HostArray) -> Any:
    """BLAS's measure of a complex number is not its modulus."""
    return abs(x.real) + abs(x.imag)


def _scaled_norm(x: HostArray) -> Any:
    """Like cuBLAS's, it is right where the squares overflow or vanish."""
    norm = np.linalg.norm(x)
    if 1e-15 < norm < np.inf or not 0 < (scale := abs(x).max(initial=0)) < np.inf:
        return norm
    return scale * np.linalg.norm(x / scale)


def _reduce(name: str, function: Any, vectors: list[ndarray], dtype: Any, out: Any) -> Any:
    _check_vectors(name, *vectors)
    if not isinstance(out, ndarray | np.ndarray | None):
        raise TypeError("out must be either cupy or numpy ndarray")
    if isinstance(out, np.ndarray) and out.dtype != dtype:
        raise TypeError(f"an out on the host must be {np.dtype(dtype)}, not {out.dtype}")
    if out is not None and out.size != 1:
        raise UnsupportedError(f"cupy.cublas.{name} with more than one element in out")
    result = out if isinstance(out, ndarray) and out.dtype == dtype else ndarray((), dtype)
    run(name, vectors, [result], lambda *views: [function(*views)], flops=2 * vectors[0].size)
    if out is None or out is result:
        return result
    out[...] = result.get() if isinstance(out, np.ndarray) else result
    return out


def _update(
    name: str, function: Callable[..., Any], operands: list[Any], out: ndarray, flops: Size
) -> None:
    """A factor among the operands may be on the host or on the device."""
    hosts = [None if isinstance(each, ndarray) else each for each in operands]
    arrays = [each for each in operands if isinstance(each, ndarray)]
    run(name, arrays, [out], lambda *views: [function(*interleave(hosts, views))], flops=flops)


def _factor(value: Any, like: ndarray) -> Any:
    if isinstance(value, ndarray):
        return value.astype(like.dtype, copy=False)
    return np.array(value, like.dtype)


def _factors(alpha: Any, beta: Any, like: ndarray) -> list[Any]:
    """cuBLAS takes both from the host or both from the device."""
    factors = [_factor(alpha, like), _factor(beta, like)]
    if any(isinstance(each, ndarray) for each in factors):
        return [each if isinstance(each, ndarray) else array(each) for each in factors]
    return factors


def _former(beta: Any, out: ndarray) -> list[Any]:
    """cuBLAS does not read the output where beta is zero."""
    return [beta, out] if isinstance(beta, ndarray) or beta else []


def _plus(total: Any, factor: Any = 0, term: Any = None) -> Any:
    return total + factor * term if factor else total


def _operation(trans: Any) -> int:
    for number, letter in enumerate("NTH"):
        if trans in (number, letter):
            return number
    raise TypeError(f"invalid trans (actual: {trans})")


def _apply(operation: int, matrix: HostArray) -> HostArray:
    return matrix.conj().T if operation == _ADJOINT else matrix.T if operation else matrix


def _shape_after(operation: int, matrix: ndarray) -> tuple[Size, ...]:
    return matrix.shape[::-1] if operation else matrix.shape


def _is_readable(matrix: ndarray, operation: int = _PLAIN) -> bool:
    return operation != _ADJOINT and bool(matrix.flags.f_contiguous or matrix.flags.c_contiguous)


def _readable(matrix: ndarray, operation: int) -> ndarray:
    is_ready = matrix.flags.f_contiguous or _is_readable(matrix, operation)
    return matrix if is_ready else matrix.copy("F")


def _check_type(operand: ndarray) -> None:
    if operand.dtype.char not in "fdFD":
        raise TypeError(f"invalid dtype: cuBLAS does not take {operand.dtype}")


def _check_vectors(name: str, *vectors: ndarray) -> None:
    if any(each.ndim != 1 or each.size != vectors[0].size for each in vectors):
        raise ValueError(f"{name} needs vectors of one size, not {[v.shape for v in vectors]}")
    if any(each.dtype != vectors[0].dtype for each in vectors):
        raise TypeError(f"{name} needs vectors of one type, not {[v.dtype for v in vectors]}")
    _check_type(vectors[0])
    if not all(each.flags.c_contiguous for each in vectors):
        raise UnsupportedError(
            f"cupy.cublas.{name} on a vector that is not contiguous", "CuPy ignores its stride"
        )


def _require(condition: Any, name: str, *arrays: ndarray) -> None:
    """CuPy checks these with `assert`."""
    if not condition:
        given = ", ".join(f"{each.dtype} {each.shape}" for each in arrays)
        raise AssertionError(f"the arrays given to {name} do not match: {given}")
