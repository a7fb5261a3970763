"""With no package of ours here, Python's own loader would find the wheel's modules first."""

from gpufake.cupy import _missing

_missing.complete_module(__name__)
