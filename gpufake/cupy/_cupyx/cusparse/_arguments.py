"""What the functions of `cupyx.cusparse` require of their matrices, and the classes they return."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._cupyx.scipy.sparse._matrix import class_for, issparse
from gpufake.errors import UnsupportedError


def check_formats(formats: tuple[str, ...], *matrices: Any) -> None:
    for matrix in matrices:
        if not issparse(matrix) or matrix.format not in formats:
            raise TypeError(f"unsupported type (actual: {type(matrix)})")


def check_canonical(*matrices: Any) -> None:
    if not all(matrix.has_canonical_format for matrix in matrices):
        raise ValueError("expected canonical format")


def expect_format(format: str, matrix: Any, function: str) -> None:
    """Where CuPy does not check, and would misread the index arrays."""
    if not issparse(matrix) or matrix.format != format:
        raise UnsupportedError(f"cupyx.cusparse.{function} of a {type(matrix).__name__}")


def has_wide_indices(matrix: Any) -> bool:
    return bool(matrix._indices[1].dtype == np.int64)


def _check_int32_indices(a: Any, func_name: str) -> None:
    if has_wide_indices(a):
        raise ValueError(f"{func_name} does not support int64 indices")


def matrix_class(format: str) -> Any:
    """Results are matrices, even if the operands are sparse arrays."""
    return class_for(format, is_array=False)


def as_matrix(source: Any) -> Any:
    result = matrix_class(source.format)._of(source._parts(), source.shape, source._tidiness)
    result._copy_flags(source)
    return result
