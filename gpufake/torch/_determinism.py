"""The CUDA kernels that `torch.use_deterministic_algorithms(True)` forbids."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from gpufake.sites import program_stack_level
from gpufake.torch._operators import Operator

_Arguments = dict[str, Any]
_NO_REDUCTION, _MAX_OF_BAG = 0, 2


class _Kernel(NamedTuple):
    #: What PyTorch's message calls it.
    name: str
    is_used: Callable[[_Arguments], bool] = lambda arguments: True


def _named(suffix: str, operators: str) -> dict[str, _Kernel]:
    return {name: _Kernel(name.lstrip("_") + suffix) for name in operators.split()}


def _multiplies(arguments: _Arguments) -> bool:
    has_work = "src" in arguments and arguments["index"].numel() > 0
    return has_work and arguments.get("reduce") in ("prod", "multiply")


#: By operator, with no overload and no mark of the in-place form.
_KERNELS: dict[str, _Kernel] = {
    **_named(
        "_cuda",
        "avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward "
        "adaptive_avg_pool3d_backward adaptive_max_pool2d_backward index_reduce "
        "max_pool3d_with_indices_backward fractional_max_pool2d_backward "
        "fractional_max_pool3d_backward replication_pad1d_backward replication_pad2d_backward "
        "replication_pad3d_backward grid_sampler_2d_backward grid_sampler_3d_backward",
    ),
    **_named(
        "_out_cuda",
        "upsample_linear1d_backward upsample_bilinear2d_backward upsample_bicubic2d_backward "
        "upsample_trilinear3d_backward _upsample_bilinear2d_aa_backward "
        "_upsample_bicubic2d_aa_backward reflection_pad1d_backward reflection_pad3d_backward",
    ),
    "cudnn_grid_sampler_backward": _Kernel("cudnn_grid_sampler_backward"),
    "max_unpool2d": _Kernel("max_unpooling2d_forward_out"),
    "max_unpool3d": _Kernel("max_unpooling3d_forward_out"),
    "_ctc_loss_backward": _Kernel("ctc_loss_backward_gpu"),
    **{
        f"torchvision::_{name}_backward": _Kernel(
            f"{name}_backward_kernel", lambda given: given["grad"].numel() > 0
        )
        for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")
    },
    "put": _Kernel("put_"),
    "nll_loss2d_forward": _Kernel(
        "nll_loss2d_forward_out_cuda_template", lambda given: given["reduction"] != _NO_REDUCTION
    ),
    **dict.fromkeys(
        ("_embedding_bag_backward", "_embedding_bag_dense_backward"),
        _Kernel("embedding_bag_backward_cuda_max", lambda given: given["mode"] == _MAX_OF_BAG),
    ),
    "histc": _Kernel(
        "_histc_cuda with floating point input", lambda given: given["self"].is_floating_point()
    ),
    "bincount": _Kernel("_bincount_cuda", lambda given: given["weights"] is not None),
    **dict.fromkeys(
        ("median", "nanmedian"),
        _Kernel("median CUDA with indices output", lambda given: "dim" in given),
    ),
    "scatter": _Kernel("scatter_reduce_cuda_kernel", _multiplies),
    "scatter_reduce": _Kernel("scatter_reduce_cuda_prod_", _multiplies),
}


def guarded(operator: Operator, perform: Callable[..., Any]) -> Callable[..., Any]:
    """Not left to the rules, since a warning is due at each call and plans are memoised."""
    kernel = _KERNELS.get(operator.name.partition(".")[0].removesuffix("_"))
    if kernel is None:
        return perform

    def checking(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
        is_on = torch.are_deterministic_algorithms_enabled()
        if is_on and kernel.is_used(operator.bind(args, kwargs)):
            _alert(kernel.name)
        return perform(operator, *args, **kwargs)

    return checking


@contextmanager
def suspended() -> Iterator[None]:
    """For meta kernels, whose own checks refuse some operators that CUDA allows."""
    if not torch.are_deterministic_algorithms_enabled():
        yield
        return
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(False)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(True, warn_only=warn_only)


def _alert(name: str) -> None:
    opening = (
        f"{name} does not have a deterministic implementation, but you set "
        "'torch.use_deterministic_algorithms(True"
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(f"{opening})'. Turn that off for this operation, or add warn_only=True.")
    warnings.warn(f"{opening}, warn_only=True)'.", stacklevel=program_stack_level())
