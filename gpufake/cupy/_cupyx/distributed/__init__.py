"""`cupyx.distributed`, from the wheel."""

from gpufake.cupy import _missing
from gpufake.cupy._wheel import loader as _loader

__getattr__ = _loader.exports(__name__)
_missing.complete_module(__name__)
