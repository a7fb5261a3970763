"""Assignment to CSR and CSC matrices, and indexing by pairs of arrays, by the wheel's methods."""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpufake.cupy._wheel import loader, private
from gpufake.errors import UnsupportedError

_PACKAGE = "cupyx.scipy.sparse"


@cache
def _indexer_class() -> Any:
    ours = private.module_for_wheel(_PACKAGE)
    # Of the wheel's base classes, indexing needs only the mixin in `_index`.
    bases = {name: type(name, (), {}) for name in ("_data_matrix", "_minmax_mixin")}
    package = SimpleNamespace(_base=ours, _data=SimpleNamespace(**bases), _util=None)
    given = {
        _PACKAGE: package,
        f"{_PACKAGE}._base": ours,
        "cupy._core._dtype": SimpleNamespace(get_dtype=np.dtype),
        "cupy._creation": SimpleNamespace(basic=private.module_for_wheel("cupy")),
        "cupyx": SimpleNamespace(scipy=SimpleNamespace(sparse=package)),
    }

    def run(name: str) -> Any:
        module = loader.run_apart(
            f"{_PACKAGE}.{name}", lambda each: given.get(each) or private.module_for_wheel(each)
        )
        setattr(package, name, module)
        return module

    run("_sputils"), run("_index")
    compressed: Any = run("_compressed")._compressed_sparse_matrix

    class Indexer(compressed):  # type: ignore[misc]
        """One of the wheel's matrices, over the arrays of one of ours."""

        ndim = 2
        dtype = property(lambda self: self.data.dtype)
        nnz = property(lambda self: self.data.size)

        def __init__(self, data: Any, indices: Any, indptr: Any, shape: Any, format: str = "csr"):
            self.data, self.indices, self.indptr = data, indices, indptr
            self.shape, self.format = shape, format

        def _swap(self, row: Any, col: Any) -> tuple[Any, Any]:
            return (row, col) if self.format == "csr" else (col, row)

    package.csr_matrix = SimpleNamespace(_from_parts=Indexer)
    return Indexer


def _indexer(matrix: Any, operation: str) -> Any:
    if (obstacle := loader.obstacle()) is not None:
        raise UnsupportedError(f"{operation} in {_PACKAGE}", obstacle)
    return _indexer_class()(matrix.data, matrix.indices, matrix.indptr, matrix.shape, matrix.format)


def elements(matrix: Any, rows: Any, cols: Any) -> Any:
    """The entry at each pair of indices, from two arrays of one shape."""
    indexer = _indexer(matrix, "indexing by two arrays")
    return indexer._get_arrayXarray(rows.ravel(), cols.ravel()).reshape(rows.shape)


def assign(matrix: Any, key: Any, value: Any) -> None:
    indexer = _indexer(matrix, "assignment")
    indexer[key] = value
    matrix.data, matrix.indices, matrix.indptr = indexer.data, indexer.indices, indexer.indptr
