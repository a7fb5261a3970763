"""`cupyx.scipy.sparse`: matrices whose data and indices are device arrays."""

from importlib import import_module as _import_module
from importlib import util as _util

from gpufake.cupy import _missing
from gpufake.cupy._cupyx.scipy.sparse._building import (
    diags,
    diags_array,
    eye,
    eye_array,
    find,
    identity,
    rand,
    random,
    random_array,
    spdiags,
    tril,
    triu,
)
from gpufake.cupy._cupyx.scipy.sparse._coordinates import coo_array, coo_matrix, isspmatrix_coo
from gpufake.cupy._cupyx.scipy.sparse._diagonals import dia_array, dia_matrix, isspmatrix_dia
from gpufake.cupy._cupyx.scipy.sparse._joining import (
    block_array,
    block_diag,
    bmat,
    hstack,
    kron,
    kronsum,
    vstack,
)
from gpufake.cupy._cupyx.scipy.sparse._matrix import _spbase as _spbase
from gpufake.cupy._cupyx.scipy.sparse._matrix import (
    issparse,
    isspmatrix,
    sparray,
    spmatrix,
)
from gpufake.cupy._cupyx.scipy.sparse._rows_and_columns import (
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    isspmatrix_csc,
    isspmatrix_csr,
)
from gpufake.cupy._cupyx.scipy.sparse._utilities import (
    get_index_dtype,
    matrix_transpose,
    permute_dims,
    safely_cast_index_arrays,
    swapaxes,
)

__all__ = [
    "block_array",
    "block_diag",
    "bmat",
    "coo_array",
    "coo_matrix",
    "csc_array",
    "csc_matrix",
    "csr_array",
    "csr_matrix",
    "dia_array",
    "dia_matrix",
    "diags",
    "diags_array",
    "eye",
    "eye_array",
    "find",
    "get_index_dtype",
    "hstack",
    "identity",
    "issparse",
    "isspmatrix",
    "isspmatrix_coo",
    "isspmatrix_csc",
    "isspmatrix_csr",
    "isspmatrix_dia",
    "kron",
    "kronsum",
    "matrix_transpose",
    "permute_dims",
    "rand",
    "random",
    "random_array",
    "safely_cast_index_arrays",
    "sparray",
    "spdiags",
    "spmatrix",
    "swapaxes",
    "tril",
    "triu",
    "vstack",
]


def __getattr__(name: str) -> object:
    """As in CuPy, the warnings are SciPy's where that is installed."""
    if name in ("SparseEfficiencyWarning", "SparseWarning") and _util.find_spec("scipy"):
        return getattr(_import_module("scipy.sparse"), name)
    raise AttributeError(name)


_missing.complete_module(__name__)
