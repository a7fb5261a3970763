"""flash-attn 2's extension. Each function allocates what the C++ of version 2.8 does, in order.

Tensors are (batch, length, heads, width), or (tokens, heads, width) where sequences are packed.
"""

from __future__ import annotations

import re
import sys
from importlib.machinery import ModuleSpec
from math import ceil
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.torch_allocator.config import round_up
from gpufake.rules.aten.attention_buffers import flash_splits
from gpufake.rules.aten.checks import require
from gpufake.rules.plan import PARTIAL, READ, UPDATE, WRITE, Work
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._libraries.kernels import Kernel, Use, launch_kernel
from gpufake.torch._supplying import assign, refusal

_EXTENSION = "flash_attn_2_cuda"
#: The extension's functions had other arguments and results before it.
_OLDEST_VERSION = (2, 7)
_TILE = 128
_PACKED = "the time of flash-attn takes packed sequences to be equally long"
_FULL_CACHE = "the time of flash-attn takes a cache of keys and values to be full"


class _Problem(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    #: For each sequence.
    queries: int
    keys: int
    width: int
    is_causal: bool
    #: How many keys a query sees before and after its own, or -1 for all.
    window: tuple[int, int]

    @property
    def padded_width(self) -> int:
        return round_up(self.width, 32 if self.width <= 128 else 64)

    def folded(self, dropout: float, slopes: Tensor | None) -> _Problem:
        """In decoding, the heads that share keys are taken as the queries of one head."""
        sees_all = not any(0 <= each < self.keys for each in self.window)
        if self.queries == 1 and sees_all and not dropout and slopes is None:
            queries = self.heads // self.key_heads
            return self._replace(heads=self.key_heads, queries=queries, is_causal=False)
        return self

    def kernel(self, name: str, dtype: torch.dtype, *, is_backward: bool = False) -> Kernel:
        before, after = self.window[0], 0 if self.is_causal else self.window[1]
        keys, is_triangle = self.keys, after == 0 and self.queries == self.keys
        if min(before, after) >= 0 and before + after + 1 < keys // (2 if is_triangle else 1):
            keys, is_triangle = before + after + 1, False
        heads = self.batch * self.heads
        scores = heads * self.queries * (keys + is_triangle) // (2 if is_triangle else 1)
        sizes = (heads, self.queries, keys, self.width, self.width, is_triangle, is_backward)
        flops = scores * self.width * (10 if is_backward else 4)
        work = Work("flash attention", tuple(map(int, sizes)))
        return Kernel(f"flash_attn::{name}", flops, FROM_TORCH[dtype], work)


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _multiprocessors(q: Tensor) -> int:
    return current().runtime.gpus[q.get_device()].profile.multiprocessors


def _check(q: Tensor, k: Tensor, v: Tensor, dropout: float = 0, softcap: float = 0) -> None:
    require(q.is_cuda and k.is_cuda and v.is_cuda, "q, k and v must be on CUDA")
    capability = current().runtime.gpus[q.get_device()].compute_capability
    require(capability >= (8, 0), "FlashAttention only supports Ampere GPUs or newer.")
    halves = (torch.float16, torch.bfloat16)
    require(q.dtype in halves, "FlashAttention only support fp16 and bf16 data type")
    require(k.dtype == q.dtype, "query and key must have the same dtype")
    require(v.dtype == q.dtype, "query and value must have the same dtype")
    require(q.shape[-1] <= 256, "FlashAttention forward only supports head dimension at most 256")
    require(
        not q.shape[-2] % k.shape[-2],
        "Number of heads in key/value must divide number of heads in query",
    )
    require(
        k.shape == v.shape and k.shape[-1] == q.shape[-1],
        f"the shapes of q {list(q.shape)}, k {list(k.shape)} and v {list(v.shape)} do not match",
    )
    require(not (softcap > 0 and dropout), "Softcapping does not support dropout for now")


def _dense(q: Tensor, k: Tensor, is_causal: bool, window: tuple[int, int]) -> _Problem:
    batch, queries, heads, width = q.shape
    return _Problem(batch, heads, k.shape[2], queries, k.shape[1], width, is_causal, window)


def _packed(
    q: Tensor, k: Tensor, starts: tuple[Tensor, Tensor], is_causal: bool, window: tuple[int, int]
) -> _Problem:
    for name, each in zip("qk", starts, strict=True):
        require(each.dtype == torch.int32, f"cu_seqlens_{name} must have dtype int32")
    batch = starts[0].numel() - 1
    require(batch > 0, "batch size must be positive")
    if batch > 1:
        current().runtime.note("estimate", "note", _PACKED)
    queries, keys = ceil(len(q) / batch), ceil(len(k) / batch)
    return _Problem(batch, q.shape[1], k.shape[-2], queries, keys, q.shape[2], is_causal, window)


def _partial_results(q: Tensor, problem: _Problem, count: int = 0) -> list[Use]:
    if count <= 0:
        sizes = problem.batch * problem.heads, problem.queries, problem.keys, problem.width
        count = flash_splits(*sizes, _multiprocessors(q))
    if count == 1:
        return []
    rows = count * problem.batch * problem.heads * problem.queries
    return [(_floats(q, rows), WRITE), (_floats(q, rows, problem.padded_width), WRITE)]


def _probabilities(q: Tensor, problem: _Problem, dropout: float, is_wanted: bool) -> Tensor:
    if not is_wanted:
        return q.new_empty(0)
    require(dropout > 0, "return_softmax is only supported when p_dropout > 0.0")
    sides = (round_up(each, _TILE) for each in (problem.queries, problem.keys))
    return q.new_empty((problem.batch, problem.heads, *sides))


def _using(mode: int, *tensors: Tensor | None) -> list[Use]:
    return [(each, mode) for each in tensors]


def fwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, slopes: Tensor | None, dropout: float,
    scale: float, is_causal: bool, before: int, after: int, softcap: float, returns_softmax: bool,
    generator: Any,
) -> list[Tensor]:  # fmt: skip
    _check(q, k, v, dropout, softcap)
    require(len(q) == len(k), "q and k must have the same batch size")
    problem = _dense(q, k, is_causal, (before, after))
    out = torch.empty_like(q) if out is None else out
    sums = _floats(q, problem.batch, problem.heads, problem.queries)
    probabilities = _probabilities(q, problem, dropout, returns_softmax)
    problem = problem.folded(dropout, slopes)
    parts = [] if dropout else _partial_results(q, problem)
    results = [out, sums, probabilities, q.new_empty(2, dtype=torch.int64)]
    uses = [*_using(READ, q, k, v, slopes), *_using(WRITE, *results), *parts]
    launch_kernel(problem.kernel("fwd", q.dtype), uses)
    return results


def varlen_fwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, query_starts: Tensor, key_starts: Tensor,
    used: Tensor | None, padding: Tensor | None, pages: Tensor | None, slopes: Tensor | None,
    most_queries: int, most_keys: int, dropout: float, scale: float, zeroes: bool, is_causal: bool,
    before: int, after: int, softcap: float, returns_softmax: bool, generator: Any,
) -> list[Tensor]:  # fmt: skip
    _check(q, k, v, dropout, softcap)
    problem = _packed(q, k, (query_starts, key_starts), is_causal, (before, after))
    longest = problem._replace(queries=int(most_queries), keys=int(most_keys))
    if pages is not None:
        problem = problem._replace(keys=longest.keys)
    out = torch.empty_like(q) if out is None else out
    sums = _floats(q, problem.heads, len(q))
    probabilities = _probabilities(q, longest, dropout, returns_softmax)
    parts = []
    if (folded := longest.folded(dropout, slopes)).heads != longest.heads:
        problem, parts = problem.folded(dropout, slopes), _partial_results(q, folded)
    results = [out, sums, probabilities, q.new_empty(2, dtype=torch.int64)]
    uses = [
        *_using(READ, q, query_starts, key_starts, used, padding, pages, slopes),
        *_using(READ if pages is None else READ | PARTIAL, k, v),
        *_using(WRITE, *results),
    ]
    launch_kernel(problem.kernel("varlen_fwd", q.dtype), uses + parts)
    return results


def fwd_kvcache(
    q: Tensor, keys: Tensor, values: Tensor, k: Tensor | None, v: Tensor | None,
    lengths: Tensor | None, cosines: Tensor | None, sines: Tensor | None, rows: Tensor | None,
    padding: Tensor | None, pages: Tensor | None, slopes: Tensor | None, out: Tensor | None,
    scale: float, is_causal: bool, before: int, after: int, softcap: float, is_interleaved: bool,
    splits: int,
) -> list[Tensor]:  # fmt: skip
    _check(q, keys, values)
    if q.shape[-1] % 8:
        raise UnsupportedError("flash-attn's cache with a head size that is no multiple of 8")
    current().runtime.note("estimate", "note", _FULL_CACHE)
    problem = _dense(q, keys, is_causal, (before, after))
    if pages is not None:
        problem = problem._replace(keys=pages.shape[1] * keys.shape[1])
    out = torch.empty_like(q) if out is None else out
    sums = _floats(q, problem.batch, problem.heads, problem.queries)
    problem = problem.folded(0, slopes)
    uses = [
        *_using(READ, q, k, v, lengths, cosines, sines, rows, padding, pages, slopes),
        *_using(PARTIAL | (READ if k is None else UPDATE), keys, values),
        *_using(WRITE, out, sums),
        *_partial_results(q, problem, splits),
    ]
    cached = 2 * problem.batch * problem.keys * problem.key_heads * problem.width
    traffic = (cached + 2 * q.numel()) * q.element_size()
    launch_kernel(problem.kernel("fwd_kvcache", q.dtype)._replace(traffic=traffic), uses)
    return [out, sums]


def _backward(
    name: str,
    problem: _Problem,
    inputs: tuple[Tensor, Tensor, Tensor],
    given: tuple[Tensor | None, ...],
    also_read: list[Use],
    sums_shape: tuple[int, ...],
    is_deterministic: bool,
) -> list[Tensor]:
    q, k, _ = inputs
    dq, dk, dv = (
        torch.empty_like(x) if grad is None else grad for x, grad in zip(inputs, given, strict=True)
    )
    sums = _floats(q, *sums_shape)
    copies = ceil(_multiprocessors(q) / (problem.batch * problem.heads)) if is_deterministic else 1
    query_sums = _floats(q, copies, sums.numel(), problem.padded_width)
    if is_deterministic:
        query_sums.zero_()
    # With shared keys, each query head gets gradients of its own, which are then added up.
    is_shared = problem.heads != problem.key_heads
    unshared = (*k.shape[:-1], problem.heads // problem.key_heads, problem.width)
    each_head = [q.new_empty(unshared) if is_shared else grad for grad in (dk, dv)]
    uses = [*_using(READ, *inputs), *also_read, *_using(WRITE, dq, *each_head, sums, query_sums)]
    launch_kernel(problem.kernel(name, q.dtype, is_backward=True), uses)
    for grad, parts in zip((dk, dv), each_head, strict=True) if is_shared else ():
        torch.sum(parts, -2, out=grad)
    return [dq, dk, dv, sums]


def bwd(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, sums: Tensor, dq: Tensor | None,
    dk: Tensor | None, dv: Tensor | None, slopes: Tensor | None, dropout: float, scale: float,
    is_causal: bool, before: int, after: int, softcap: float, is_deterministic: bool,
    generator: Any, seed: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    _check(q, k, v, dropout, softcap)
    problem = _dense(q, k, is_causal, (before, after))
    read = _using(READ, grad, out, sums, slopes, seed)
    shape = (problem.batch, problem.heads, round_up(problem.queries, _TILE))
    return _backward("bwd", problem, (q, k, v), (dq, dk, dv), read, shape, is_deterministic)


def varlen_bwd(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, sums: Tensor, dq: Tensor | None,
    dk: Tensor | None, dv: Tensor | None, query_starts: Tensor, key_starts: Tensor,
    slopes: Tensor | None, most_queries: int, most_keys: int, dropout: float, scale: float,
    zeroes: bool, is_causal: bool, before: int, after: int, softcap: float, is_deterministic: bool,
    generator: Any, seed: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    _check(q, k, v, dropout, softcap)
    problem = _packed(q, k, (query_starts, key_starts), is_causal, (before, after))
    read = _using(READ, grad, out, sums, query_starts, key_starts, slopes, seed)
    shape = (problem.heads, len(q) + _TILE * problem.batch)
    return _backward("varlen_bwd", problem, (q, k, v), (dq, dk, dv), read, shape, is_deterministic)


_FUNCTIONS = (fwd, varlen_fwd, fwd_kvcache, bwd, varlen_bwd)


def prepare(package: ModuleType) -> None:
    """The real extension is never loaded, so it need not match PyTorch's build, or even exist."""
    sys.modules[_EXTENSION] = extension = ModuleType(_EXTENSION)
    extension.__spec__ = ModuleSpec(_EXTENSION, None)
    assign(extension, **{each.__name__: each for each in _FUNCTIONS})


def take_over(package: ModuleType) -> None:
    version = getattr(package, "__version__", "")
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if _EXTENSION in sys.modules and numbers and numbers < _OLDEST_VERSION:
        refuse = refusal(f"flash-attn {version}", "gpufake models version 2.7 and later")
        assign(sys.modules[_EXTENSION], **{each.__name__: refuse for each in _FUNCTIONS})
