"""`cupyx.distributed.array`, from the wheel."""

from gpufake.cupy import _missing
from gpufake.cupy._wheel import distributed as _distributed
from gpufake.cupy._wheel import loader as _loader

_loader.HOOKS[__name__] = _distributed.module_for_arrays, _distributed.adapt
__getattr__ = _loader.exports(__name__)
_missing.complete_module(__name__)
