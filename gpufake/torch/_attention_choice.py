"""Which kernel `scaled_dot_product_attention` gets on CUDA, and why not the others."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gpufake.sites import program_stack_level
from gpufake.torch._loading import shim
from gpufake.torch._state import state
from gpufake.torch._versions import CUDNN_RELEASE, RELEASE

MATH, FLASH, EFFICIENT, CUDNN = range(4)
_DEFAULT_ORDER = [FLASH, EFFICIENT, MATH, CUDNN]
_HALVES = (torch.float16, torch.bfloat16)
_NEWEST = (12, 1)
_MAX_CUDNN_AXIS = 65535


class Problem(NamedTuple):
    """The fields of `torch.backends.cuda.SDPAParams`."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None
    dropout: float
    is_causal: bool
    enable_gqa: bool


def _batched(problem: Problem) -> Problem:
    """From 2.14, inputs with no batch axis are a batch of one."""
    q, k, v, mask = problem[:4]
    if RELEASE < (2, 14) or any(each.ndim != 3 or each.is_nested for each in (q, k, v)):
        return problem
    if mask is not None:
        mask = mask[(None,) * (4 - mask.ndim)]
    return problem._replace(query=q[None], key=k[None], value=v[None], attn_mask=mask)


def choose(problem: Problem) -> int:
    order = torch._C._get_sdp_priority_order()[: len(_DEFAULT_ORDER) + 1]
    if order[:-1] == _DEFAULT_ORDER and _prefers_cudnn(problem):
        order = [CUDNN, FLASH, EFFICIENT, MATH]
    for backend in order:
        if backend == MATH and torch._C._get_math_sdp_enabled():
            return MATH
        if backend in _BACKENDS and can_use(backend, problem):
            return int(backend)
    for backend in _BACKENDS:
        can_use(backend, problem, explain=True)
    raise RuntimeError("No available kernel. Aborting execution.")


def can_use(backend: int, problem: Problem, explain: bool = False) -> bool:
    name, is_enabled, obstacles = _BACKENDS[backend]
    problem = _batched(problem)
    if is_enabled():
        obstacle = next(_common_obstacles(problem), None) or next(obstacles(problem), None)
    else:
        obstacle = "it has been disabled at run time"
    if obstacle and explain:
        warnings.warn(
            f"{name} kernel not used because {obstacle}.", stacklevel=program_stack_level()
        )
    return obstacle is None


def _capability() -> tuple[int, int]:
    """PyTorch asks the current device. A fake tensor's own device need not exist."""
    device: int = shim.gpufake_current_device()
    return state().runtime.gpus[device].compute_capability


def _holds(condition: bool | torch.SymBool) -> bool:
    """False for a size that depends on values, as it may while `torch.export` traces."""
    if isinstance(condition, bool):
        return condition
    return bool(condition.node.guard_or_false(__file__, 0))


def _prefers_cudnn(problem: Problem) -> bool:
    if CUDNN_RELEASE < (9, 15, 1):
        return False
    is_demoted = os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") == "1"
    return problem.query.is_cuda and _capability()[0] in (9, 10) and not is_demoted


def _needs_gradient(problem: Problem) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in problem[:3])


def _common_obstacles(problem: Problem) -> Iterator[str]:
    q, k, v = problem[:3]
    if not q.is_cuda:
        yield "the tensors are not on a cuda device"
    if not q.ndim == k.ndim == v.ndim == 4:
        yield "query, key and value must be 4 dimensional"
    if not q.dtype == k.dtype == v.dtype:
        yield "query, key and value differ in dtype"
    if any(_holds(q.size(0) != each.size(0)) for each in (k, v)):
        yield "query, key and value differ in batch size"
    if not q.is_nested and any(_holds(each.size(2) == 0) for each in (q, k)):
        yield "a sequence is empty"
    if q.size(3) != k.size(3):
        yield "query and key differ in head size"
    if problem.attn_mask is not None and problem.attn_mask.stride()[-1:] != (1,):
        yield "the mask's last dimension must have stride 1"


def _layout_obstacles(problem: Problem, shares_heads: bool, allows_width_1: bool) -> Iterator[str]:
    q, k, v = problem[:3]
    if shares_heads and problem.enable_gqa:
        if any(not each.size(1) or q.size(1) % each.size(1) for each in (k, v)):
            yield "the heads of key and value must divide those of query"
    elif not q.size(1) == k.size(1) == v.size(1):
        broadcasts = RELEASE >= (2, 14) and not q.is_nested and q.size(1) > 0
        if not (broadcasts and k.size(1) == v.size(1) == 1):
            yield "query, key and value differ in their number of heads"
    is_strided = any(each.stride(3) != 1 for each in (q, k, v))
    if is_strided and not (allows_width_1 and q.size(3) == 1):
        yield "the last dimension of query, key and value must have stride 1"


def _tensor_core_obstacles(problem: Problem) -> Iterator[str]:
    if not (8, 0) <= _capability() <= _NEWEST:
        yield "it supports only GPUs from sm80 to sm121"
    if problem.query.dtype not in _HALVES:
        yield "it takes only float16 and bfloat16"
    yield from _layout_obstacles(problem, shares_heads=True, allows_width_1=True)


def _flash_obstacles(problem: Problem) -> Iterator[str]:
    q, k, v = problem[:3]
    width, capability = q.size(3), _capability()
    if problem.attn_mask is not None:
        yield "it takes no attn_mask"
    if width != v.size(3) or width > 256:
        yield "the head sizes must be equal, and at most 256"
    has_less_shared_memory = (8, 6) <= capability <= (8, 9) or capability[0] == 12
    is_too_wide = width > 192 and (width <= 224 or problem.dropout > 0)
    if has_less_shared_memory and is_too_wide and _needs_gradient(problem):
        yield f"it cannot train with head size {width} on this GPU"
    if problem.is_causal and not q.is_nested and _holds(q.size(2) != k.size(2)):
        yield "is_causal needs query and key of one length"
    if k.size(1) != v.size(1):
        yield "key and value differ in their number of heads"
    yield from _tensor_core_obstacles(problem)


def _efficient_obstacles(problem: Problem) -> Iterator[str]:
    q, k, v = problem[:3]
    capability = _capability()
    is_ampere = capability >= (8, 0)
    if not (5, 0) <= capability <= _NEWEST:
        yield "it supports only GPUs from sm50 to sm121"
    if q.dtype not in (torch.float32, *(_HALVES if is_ampere else _HALVES[:1])):
        yield f"it does not take {q.dtype} on this GPU"
    uses_tensor_cores = is_ampere or (capability >= (7, 0) and q.dtype in _HALVES)
    alignment = 16 // q.itemsize if uses_tensor_cores else 1
    if any(not width or width % alignment for width in (q.size(3), v.size(3))):
        yield f"the head sizes must be multiples of {alignment}"
    if k.size(1) != v.size(1):
        yield "key and value differ in their number of heads"
    if RELEASE >= (2, 14) and is_ampere and not q.is_nested:
        starts = (each.storage_offset() * each.itemsize for each in (q, k, v))
        if any(isinstance(start, int) and start % 16 for start in starts):
            yield "query, key and value must start at multiples of 16 bytes"
    shares_heads = RELEASE >= (2, 14) and not q.is_nested
    yield from _layout_obstacles(problem, shares_heads, allows_width_1=False)


def _cudnn_takes_wide_heads(problem: Problem, widths: tuple[int, int]) -> bool:
    if _capability()[0] not in (9, 10) or CUDNN_RELEASE < (9, 11):
        return False
    if RELEASE < (2, 14) or CUDNN_RELEASE < (9, 22, 1):
        return widths == (192, 128)
    return widths in ((192, 128), (256, 256)) if _needs_gradient(problem) else max(widths) <= 256


def _cudnn_obstacles(problem: Problem) -> Iterator[str]:
    q, k, v, mask = problem[:4]
    if q.is_nested:
        yield "it takes no nested tensors"
    is_strict = not torch.is_deterministic_algorithms_warn_only_enabled()
    if torch.are_deterministic_algorithms_enabled() and is_strict:
        yield "it is not deterministic"
    if mask is not None and q.dtype in _HALVES:
        if mask.requires_grad:
            yield "it computes no gradient for the mask"
        mask.size(-2)  # PyTorch's own check raises IndexError for a mask with one axis.
    yield from _tensor_core_obstacles(problem)
    widths = (q.size(3), v.size(3))
    if widths[0] % 8 or widths[1] % 8:
        yield "the head sizes must be multiples of 8"
    if max(widths) > 128 and not _cudnn_takes_wide_heads(problem, widths):
        yield f"it does not take the head sizes {widths} here"
    # Comparing a symbol would bound it, and make the export of an unbounded batch fail.
    if any(isinstance(size, int) and size > _MAX_CUDNN_AXIS for size in q.shape[:2]):
        yield f"the batch and the heads must number at most {_MAX_CUDNN_AXIS}"
    refuses_decoding = problem.dropout or (RELEASE >= (2, 14) and _capability()[0] == 10)
    if _holds(k.size(2) == 1) or (refuses_decoding and _holds(q.size(2) == 1)):
        yield "a sequence has length 1"
    if problem.dropout * 16 % 1:
        yield "dropout must be a multiple of 1/16"
    if mask is not None:
        axes = zip(reversed(mask.shape), (k.size(2), *reversed(q.shape[:3])), strict=False)
        misfits = (_holds(size != wanted) and _holds(size != 1) for size, wanted in axes)
        if mask.ndim not in (2, 4) or any(misfits):
            yield "the mask must have 2 or 4 dimensions, and broadcast to the scores"


_BACKENDS: dict[int, tuple[str, Callable[[], bool], Callable[[Problem], Iterator[str]]]] = {
    EFFICIENT: ("Memory efficient", torch._C._get_mem_efficient_sdp_enabled, _efficient_obstacles),
    FLASH: ("Flash attention", torch._C._get_flash_sdp_enabled, _flash_obstacles),
    CUDNN: ("cuDNN attention", torch._C._get_cudnn_sdp_enabled, _cudnn_obstacles),
}
