"""CuPy 14 with no GPU: what `import cupy` gives under `gpufake run`."""

from gpufake.cupy import cuda, lib, linalg, random
from gpufake.cupy._core import ElementwiseKernel, ReductionKernel, ufunc
from gpufake.cupy._core.ufuncs import *
from gpufake.cupy._fusion import fuse
from gpufake.cupy._kernels import hooks as _hooks
from gpufake.cupy._kernels.raw import RawKernel, RawModule
from gpufake.cupy._memo import clear_memo, memoize
from gpufake.cupy._methods import ndarray
from gpufake.cupy._routines.applying import *
from gpufake.cupy._routines.arithmetic import *
from gpufake.cupy._routines.bits import *
from gpufake.cupy._routines.calculus import *
from gpufake.cupy._routines.choosing import *
from gpufake.cupy._routines.converting import *
from gpufake.cupy._routines.convolution import *
from gpufake.cupy._routines.counting import *
from gpufake.cupy._routines.covariance import *
from gpufake.cupy._routines.creation import *
from gpufake.cupy._routines.editing import *
from gpufake.cupy._routines.einsum import *
from gpufake.cupy._routines.fitting import *
from gpufake.cupy._routines.flat import *
from gpufake.cupy._routines.grids import *
from gpufake.cupy._routines.histograms import *
from gpufake.cupy._routines.index_building import *
from gpufake.cupy._routines.joining import *
from gpufake.cupy._routines.legacy import *
from gpufake.cupy._routines.loading import *
from gpufake.cupy._routines.logic import *
from gpufake.cupy._routines.matrices import *
from gpufake.cupy._routines.nan_median import *
from gpufake.cupy._routines.padding import *
from gpufake.cupy._routines.polynomials import *
from gpufake.cupy._routines.products import *
from gpufake.cupy._routines.quantiles import *
from gpufake.cupy._routines.rearranging import *
from gpufake.cupy._routines.reductions import *
from gpufake.cupy._routines.saving import *
from gpufake.cupy._routines.scans import *
from gpufake.cupy._routines.selection import *
from gpufake.cupy._routines.sequences import *
from gpufake.cupy._routines.sets import *
from gpufake.cupy._routines.shaping import *
from gpufake.cupy._routines.sorting import *
from gpufake.cupy._routines.statistics import *
from gpufake.cupy._routines.utilities import *
from gpufake.cupy._routines.vectorizing import *
from gpufake.cupy._routines.windows import *
from gpufake.rules.cupy.records import make_aligned_dtype

from gpufake.cupy import _missing, exceptions, fft, polynomial  # isort: skip

__version__ = "14.2.0"
disable_experimental_feature_warning = False

_missing.complete_package()
