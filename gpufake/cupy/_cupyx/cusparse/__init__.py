"""`cupyx.cusparse`: the routines that the sparse matrices are built on."""

from gpufake.cupy import _missing
from gpufake.cupy._cupyx.cusparse import _availability
from gpufake.cupy._cupyx.cusparse._arguments import _check_int32_indices as _check_int32_indices
from gpufake.cupy._cupyx.cusparse._availability import check_availability, getVersion
from gpufake.cupy._cupyx.cusparse._conversions import (
    coo2csc,
    coo2csr,
    coosort,
    csc2coo,
    csc2csr,
    csc2csrEx2,
    cscsort,
    csr2coo,
    csr2csc,
    csr2cscEx2,
    csr2csr_compress,
    csrsort,
    denseToSparse,
    sparseToDense,
)
from gpufake.cupy._cupyx.cusparse._products import csrgeam2, spgeam, spgemm, spmm, spmv
from gpufake.cupy._cupyx.cusparse._triangles import csrilu02, spsm

__all__ = [
    "check_availability",
    "coo2csc",
    "coo2csr",
    "coosort",
    "csc2coo",
    "csc2csr",
    "csc2csrEx2",
    "cscsort",
    "csr2coo",
    "csr2csc",
    "csr2cscEx2",
    "csr2csr_compress",
    "csrgeam2",
    "csrilu02",
    "csrsort",
    "denseToSparse",
    "getVersion",
    "sparseToDense",
    "spgeam",
    "spgemm",
    "spmm",
    "spmv",
    "spsm",
]

globals().update({name: _availability.removed(name) for name in _availability.REMOVED})
_missing.complete_module(__name__)
