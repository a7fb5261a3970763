"""`cupy.cublas`: BLAS routines on arrays, each one launch with no temporary result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.cupy._core import ndarray
from gpufake.cupy._core._routines_linalg import allows_tf32
from gpufake.cupy._core.operands import interleave
from gpufake.cupy._cupyx.scipy.sparse._launching import run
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
    operands = [_factor(alpha, a), _readable(a, how), x, *_former(beta, y)]
    _update(
        "gemv", lambda k, a, x, *old: _plus(k * (_apply(how, a) @ x), *old), operands, y, 2 * a.size
    )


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
    if out is None:
        out, beta = ndarray((m, n), a.dtype, order="F"), 0
    _require(out.shape == (m, n) and out.dtype == a.dtype, "gemm", a, b, out)
    if isinstance(alpha, ndarray) or isinstance(beta, ndarray):
        raise UnsupportedError("cupy.cublas.gemm with alpha or beta on the device")
    alpha, beta = _factor(alpha, a), _factor(beta, a)
    is_direct = _is_readable(a, first) and _is_readable(b, second) and _is_readable(out)
    a, b = _readable(a, first), _readable(b, second)
    result = out if is_direct or out.flags.f_contiguous else out.copy("F")
    left, right = a.T if first else a, b.T if second else b

    def compute(left: HostArray, right: HostArray, result: HostArray) -> None:
        product = _apply(first, left.T if first else left) @ _apply(
            second, right.T if second else right
        )
        result[...] = _plus(alpha * product, beta, result)

    plan = infer(
        "cupy.gemm", left._layout, right._layout, result._layout, allows_tf32(), bool(beta)
    )
    launch(plan, (left, right, result), ndarray, compute)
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
    operands = [_factor(alpha, a), _readable(a, first), _factor(beta, a), _readable(b, second)]
    result = out if is_direct or out.flags.f_contiguous else out.copy("F")

    def compute(alpha: Any, a: HostArray, beta: Any, b: HostArray) -> Any:
        return _plus(_plus(0, alpha, _apply(first, a)), beta, _apply(second, b))

    _update("geam", compute, operands, result, 3 * a.size)
    if result is not out:
        out[...] = result
    return out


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
    if isinstance(out, np.ndarray):
        raise UnsupportedError(f"cupy.cublas.{name} with out on the host")
    if not isinstance(out, ndarray | None):
        raise TypeError("out must be either cupy or numpy ndarray")
    if out is not None and out.size != 1:
        raise UnsupportedError(f"cupy.cublas.{name} with more than one element in out")
    result = out if out is not None and out.dtype == dtype else ndarray((), dtype)
    run(name, vectors, [result], lambda *views: [function(*views)], flops=2 * vectors[0].size)
    if out is None or out is result:
        return result
    out[...] = result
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


def _former(beta: Any, out: ndarray) -> list[Any]:
    """cuBLAS does not read the output where beta is zero."""
    factor = _factor(beta, out)
    return [factor, out] if isinstance(factor, ndarray) or factor else []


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


def _check_type(array: ndarray) -> None:
    if array.dtype.char not in "fdFD":
        raise TypeError(f"invalid dtype: cuBLAS does not take {array.dtype}")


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
