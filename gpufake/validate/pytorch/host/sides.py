"""Gives a process a `cuda` device of either kind, with the same means of counting its waits."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gpufake.machine.events import Event, Launch, Synchronize
from gpufake.machine.profiles import builtin_profiles
from gpufake.machine.runtime import Runtime
from gpufake.rules.plan import Engine
from gpufake.validate.oracles.base import OracleUnavailableError, Provenance
from gpufake.validate.pytorch.backends import import_torch
from gpufake.validate.pytorch.catalogue import HOST
from gpufake_kernels import null_runtime
from gpufake_kernels.native import BuildError


def _elements(tensor: Any, *_: Any, **__: Any) -> int:
    return int(tensor.numel())


def _slices(tensor: Any, dim: int, *_: Any) -> int:
    return int(tensor.size(dim)) if tensor.ndim else 0


def _runs(tensor: Any, *options: Any) -> int:
    dim = options[2] if len(options) > 2 else None
    return _elements(tensor) if dim is None else _slices(tensor, dim)


def _distinct(tensor: Any, *_: Any, **__: Any) -> int:
    are_zeros = not (tensor.is_floating_point() or str(tensor.dtype) == "torch.bool")
    return min(_elements(tensor), 1 if are_zeros else int(256**tensor.itemsize))


def _none(*_: Any, **__: Any) -> int:
    return 0


#: The operators that ask the device how large their result is, and the most that it could answer
#: for a case, whose integers are zeros.
_LARGEST_COUNTS: dict[str, Any] = {
    "nonzero": _elements,
    "nonzero.out": _elements,
    "_unique": _distinct,
    "_unique2": _distinct,
    "unique_dim": _slices,
    "unique_dim_consecutive": _slices,
    "unique_consecutive": _runs,
    "bincount": _none,
    "repeat_interleave.Tensor": _none,
}
#: The operators that check values, by their dispatch key, and the answer that passes the check.
_PASSING_ANSWERS = {
    ("linalg_eig", "CUDA"): True,
    ("linalg_eig.out", "CUDA"): True,
    ("_linalg_check_errors", "CUDA"): False,
    ("allclose", "CUDA"): True,
    ("cov", "AutogradCUDA"): True,
}


class NullSide:
    """Real PyTorch. A size that depends on values is the largest, as gpufake assumes too."""

    def __init__(self, gpu: str) -> None:
        try:
            self.state = state = null_runtime.load()
        except BuildError as error:
            raise OracleUnavailableError(f"--against {HOST} cannot run: {error}") from None
        profile = builtin_profiles()[gpu]
        state.name = profile.name.encode()
        state.major, state.minor = profile.compute_capability
        state.multiprocessors = profile.multiprocessors
        state.threads_per_multiprocessor = profile.max_threads_per_multiprocessor
        state.shared_memory_per_block = profile.shared_memory_per_block_optin
        state.shared_memory_per_multiprocessor = profile.shared_memory_per_multiprocessor
        state.l2_bytes = profile.l2_bytes
        state.total_memory = profile.memory_bytes
        state.free_memory = profile.memory_bytes - profile.context_bytes

        # A few operators would go to kernels of Triton's, which needs a whole driver.
        os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
        torch = import_torch()
        library = f"PyTorch {torch.__version__}"
        if not str(torch.version.cuda).startswith("13."):
            raise OracleUnavailableError(f"--against {HOST} needs a CUDA 13 wheel, not {library}")
        self.provenance = Provenance(HOST, library, profile=gpu)
        #: Sizes to answer with in place of the largest, in order.
        self.counts: list[int] = []
        self._overrides = torch.library.Library("aten", "IMPL")
        for name, largest in _LARGEST_COUNTS.items():
            kernel = torch.library.get_kernel(f"aten::{name}", "CUDA")
            answering = partial(self._answering, kernel, largest)
            self._overrides.impl(name, answering, "CUDA", with_keyset=True, allow_override=True)
        for (name, key), answer in _PASSING_ANSWERS.items():
            passing = partial(self._passing, torch.library.get_kernel(f"aten::{name}", key), answer)
            self._overrides.impl(name, passing, key, with_keyset=True, allow_override=True)

    def _passing(self, kernel: Any, answer: bool, keys: Any, *args: Any, **kwargs: Any) -> Any:
        before, self.state.truth = self.state.truth, answer
        try:
            return kernel.call_boxed(keys, *args, **kwargs)
        finally:
            self.state.truth = before

    def _answering(
        self, kernel: Any, largest: Callable[..., int], keys: Any, *args: Any, **kwargs: Any
    ) -> Any:
        state = self.state
        before = state.answer, state.truth, state.reads
        asks = args[0].numel() and kwargs.get("output_size") is None
        state.answer = self.counts.pop(0) if self.counts and asks else largest(*args)
        state.truth = 1  # That no count is negative.
        try:
            return kernel.call_boxed(keys, *args, **kwargs)
        finally:
            state.answer, state.truth, state.reads = before

    def waits(self) -> int:
        return int(self.state.waits)


class FakeSide:
    """gpufake, without the workspaces of NVIDIA's libraries, which the null runtime lacks."""

    def __init__(self, runtime: Runtime) -> None:
        runtime.models_workspaces = False
        self._log = runtime.log
        self._log.consumers.append(self)
        self._waits = self._downloads = 0

    def consume(self, events: Iterator[Event]) -> None:
        plans = self._log.tables.plans
        for each in events:
            self._waits += type(each) is Synchronize and each.reason is not None
            self._downloads += type(each) is Launch and plans[each.plan].engine is Engine.DOWNLOAD

    def downloads(self) -> int:
        self._log.flush()
        return self._downloads

    def waits(self) -> int:
        self._log.flush()
        return self._waits
