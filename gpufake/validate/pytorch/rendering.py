"""A generated case as the few lines of PyTorch that reproduce it."""

from __future__ import annotations

from typing import Any

from gpufake.validate.cases import Array, Call, Case, Host
from gpufake.validate.pytorch.catalogue import unwrapped

_OPINFO_TABLE = (
    "from torch.testing._internal.common_methods_invocations import op_db\n"
    "opinfo = {each.full_name: each for each in op_db}"
)


def render_generated(case: Case) -> str:
    """A program that leaves the forward call's value in `result`. Its inputs are ones or zeros."""
    call, wrappers = unwrapped(case.call)
    is_backward = "backward" in wrappers
    lines = ["import torch", *[_OPINFO_TABLE] * (call.target == "opinfo")]
    lines += (_definition(array, is_backward) for array in case.inputs())
    lines += ["torch.use_deterministic_algorithms(True)"] * ("deterministic" in wrappers)
    lines.append(f"result = {_expression(call)}")
    return "\n".join([*lines, *["# Then backward, from every result."] * is_backward])


def _definition(array: Array, is_backward: bool) -> str:
    maker = "zeros" if array.fill == "zero" else "ones"
    source = f"torch.{maker}({array.stored_shape}, dtype=torch.{array.dtype}, device='cuda')"
    for kind, argument in array.view_steps():
        if kind == "index":
            cuts = (f"{cut.start or ''}::{cut.step or 1}".removesuffix(":1") for cut in argument)
            source += f"[{', '.join(cuts)}]"
        else:
            source += f".{'permute' if kind == 'transpose' else 'expand'}({argument})"
    takes_gradient = is_backward and maker == "ones" and "float" in array.dtype
    return f"x{array.number} = {source}" + ".requires_grad_()" * takes_gradient


def _expression(node: Any) -> str:
    match node:
        case Array():
            return f"x{node.number}"
        case Host():
            return f"torch.ones({node.shape}, dtype=torch.{node.dtype})"
        case Call(target="device"):
            return "'cuda'"
        case Call(target="constant", args=(name,)):
            return f"torch.{name}"
        case Call():
            named = (f"{name}={_expression(value)}" for name, value in node.kwargs)
            function, args = f"torch.{node.target.removeprefix('torch.')}", node.args
            if node.target == "opinfo" and args:
                function, args = f"opinfo[{args[0]!r}]", args[1:]
            return f"{function}({', '.join([*map(_expression, args), *named])})"
        case list():
            return f"[{', '.join(map(_expression, node))}]"
        case tuple():
            return f"({', '.join(map(_expression, node))}{',' * (len(node) == 1)})"
    return repr(node)
