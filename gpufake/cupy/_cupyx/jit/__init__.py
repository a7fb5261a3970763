"""`cupyx.jit`. The wheel's own transpiler writes the CUDA source."""

from gpufake.cupy import _missing
from gpufake.cupy._kernels import jit as _jit
from gpufake.cupy._wheel import loader as _loader

_n_functions_upperlimit = 100

_loader.HOOKS[__name__] = _jit.module_for_transpiler, _jit.adapt
__getattr__ = _loader.exports(__name__)
_missing.complete_module(__name__)
