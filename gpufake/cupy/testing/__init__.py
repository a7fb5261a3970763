"""`cupy.testing`. The assertions are our own, and the rest comes from the wheel."""

from gpufake.cupy import _missing
from gpufake.cupy._wheel import loader as _loader
from gpufake.cupy.testing import _seeding
from gpufake.cupy.testing._array import assert_allclose as assert_allclose
from gpufake.cupy.testing._array import assert_array_almost_equal as assert_array_almost_equal
from gpufake.cupy.testing._array import (
    assert_array_almost_equal_nulp as assert_array_almost_equal_nulp,
)
from gpufake.cupy.testing._array import assert_array_equal as assert_array_equal
from gpufake.cupy.testing._array import assert_array_less as assert_array_less
from gpufake.cupy.testing._array import assert_array_list_equal as assert_array_list_equal
from gpufake.cupy.testing._array import assert_array_max_ulp as assert_array_max_ulp
from gpufake.cupy.testing._array import assert_warns as assert_warns

# It compares modules by identity, so it gets ours with nothing laid over them.
_loader.HOOKS[__name__] = _missing.own_module, _seeding.adapt
__getattr__ = _loader.exports(__name__)
_missing.complete_module(__name__)
