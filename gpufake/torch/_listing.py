"""Where the answer for each of PyTorch's CUDA operators comes from."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from gpufake.torch import _borrowing
from gpufake.torch._distributed import collectives
from gpufake.torch._execution import HANDLERS
from gpufake.torch._handlers import layouts
from gpufake.torch._operators import _IN_SHIM, Operator, cuda_operators, operator_named
from gpufake.torch._planning import has_own_rule

_KEYS_THAT_SERVE_META = (
    "Meta",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


def sources() -> Iterator[tuple[str, str]]:
    """Composite operators are left out, since PyTorch's own code turns them into these."""
    for operator in cuda_operators(HANDLERS):
        yield operator.qualified_name, _source(operator)
    for name in _IN_SHIM:
        yield operator_named(name).qualified_name, "own handler"


def _source(operator: Operator) -> str:
    if operator.touches_no_data:
        return "PyTorch's kernel, which touches no data"
    if operator.name in HANDLERS:
        refuses = HANDLERS[operator.name] in (layouts.quantize, layouts.nest)
        return "unsupported" if refuses else "own handler"
    if operator.qualified_name.removeprefix("c10d::") in collectives.KERNELS:
        return "own handler"
    if has_own_rule(operator):
        return "own rule"
    if _borrowing._depends_on_values(operator):
        return "unsupported"
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [each.qualified_name for each in _borrowing.lenders(operator)]
    has_meta = any(has_kernel(name, key) for name in names for key in _KEYS_THAT_SERVE_META)
    return "borrowed meta kernel" if has_meta else "unsupported"
