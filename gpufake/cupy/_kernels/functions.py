"""One kernel of a loaded module: its attributes, and its launch with the driver's checks."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from gpufake.cupy._core.checking import require_type
from gpufake.cupy._core.operands import with_handle_as_number
from gpufake.cupy._core.queues import launch_stream
from gpufake.cupy._kernels import arguments, handles, mistakes
from gpufake.cupy.cuda._errors import (
    ASSERT,
    COOPERATIVE_LAUNCH_TOO_LARGE,
    INVALID_VALUE,
    LAUNCH_FAILED,
    CUDARuntimeError,
    driver_error,
)
from gpufake.machine.kernels import findings, limits, modules, occupancy, trust
from gpufake.machine.kernels.arguments import whole
from gpufake.machine.kernels.launcher import launch_kernel, launch_unseen
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Shape, Size, as_size, ceil_div, expect, sym_max, sym_min

if TYPE_CHECKING:
    from gpufake.cupy._kernels.modules import Module


def failure(message: str) -> Exception:
    """A GPU would raise it at the next wait."""
    error = CUDARuntimeError(ASSERT if message else LAUNCH_FAILED)
    error.add_note(message or "a thread of the kernel trapped")
    return error


def _dimensions(sizes: Any, name: str) -> Shape:
    """CuPy raises a size below 1 to 1, and ignores any after the third."""
    if not sizes:
        raise IndexError(f"the {name} of a kernel needs at least one size")
    return tuple(as_size(sym_max(1, size)) for size in (*sizes, 1, 1)[:3])


class Function:
    """`cupy.cuda.function.Function`. Each device has its own."""

    def __init__(self, module: Module, funcname: str) -> None:
        loaded = module._find(funcname)
        self.module, self._loaded = module, loaded
        self._name = funcname if loaded is None else loaded.name
        self._static_bytes = 0 if loaded is None else loaded.kernel.shared_bytes
        self._dynamic_limit = limits.DEFAULT_SHARED_BYTES - self._static_bytes
        self._carveout = -1

    @property
    def ptr(self) -> int:
        return handles.handle_of(self)

    def __call__(
        self,
        grid: Any,
        block: Any,
        args: Sequence[Any],
        shared_mem: Any = 0,
        stream: Any = None,
        enable_cooperative_groups: bool = False,
    ) -> None:
        # Cython converts numbers before it checks the types of the other arguments.
        shared_bytes = as_size(shared_mem)
        if not expect(shared_bytes >= 0):
            raise OverflowError("can't convert negative value to size_t")
        require_type(grid, tuple, "grid")
        require_type(block, tuple, "block")
        grid, block = _dimensions(grid, "grid"), _dimensions(block, "block")
        queue = launch_stream(stream)
        args = list(map(with_handle_as_number, args))
        for argument in args:
            arguments.check_type(argument)
        if enable_cooperative_groups:
            grid = self._resident_grid(grid, block, shared_bytes)
        self._check_configuration(grid, block, shared_bytes)
        if (loaded := self._loaded) is None:
            self._launch_unseen(args, queue)
            return
        if self.module._checks_arguments and not trust.is_trusting():
            mistakes.report_mistakes(self._name, self.module._signatures[loaded.kernel.name], args)
        self._run(grid, block, args, shared_bytes, queue, bool(enable_cooperative_groups))

    def _run(
        self,
        grid: Shape,
        block: Shape,
        args: Sequence[Any],
        shared_bytes: Size,
        queue: Stream | None,
        is_cooperative: bool,
    ) -> None:
        loaded = self._loaded
        assert loaded is not None
        pairs = zip(args, loaded.kernel.parameters, strict=False)
        given = [arguments.parts_of(argument, parameter.size) for argument, parameter in pairs]
        tensors = [*arguments.tensors_in(given), *map(whole, loaded.module.storages.values())]
        launch_kernel(
            loaded,
            grid,
            block,
            shared_bytes,
            given,
            stream=queue,
            reachable=arguments.reachable_from(tensors),
            is_cooperative=is_cooperative,
            failure=failure,
        )

    def linear_launch(
        self,
        size: Size,
        args: Sequence[Any],
        shared_mem: Any = 0,
        block_max_size: int = 128,
        stream: Any = None,
        enable_cooperative_groups: bool = False,
    ) -> None:
        grid = (sym_min(ceil_div(size, block_max_size), limits.LARGEST_GRID[0]),)
        block = (sym_min(size, block_max_size),)
        self(grid, block, args, shared_mem, stream, enable_cooperative_groups)

    def _note_if_unchecked(self) -> None:
        if self.module._obstacle is not None:
            findings.note_unchecked(self._name, self.module._obstacle)

    def _launch_unseen(self, args: Sequence[Any], stream: Stream | None) -> None:
        self._note_if_unchecked()
        tensors = arguments.tensors_in(list(map(arguments.parts_of, args)))
        tensors += arguments.reachable_from(tensors)
        launch_unseen(self._name, tensors, [False] * len(tensors), stream)

    def _needs(self, dynamic_bytes: int) -> occupancy.Needs:
        registers = self._usage.registers if self._usage else 0
        shared_bytes = self._static_bytes + dynamic_bytes
        return occupancy.Needs(registers, self._barriers, shared_bytes, self._carveout)

    def _active_blocks(self, threads: int, dynamic_bytes: int) -> int:
        """On one multiprocessor. If its registers are unknown, they set no limit."""
        if dynamic_bytes > self._dynamic_limit:
            return 0
        return occupancy.active_blocks(current().gpu.profile, self._needs(dynamic_bytes), threads)

    def _best_block(self, dynamic_bytes: int, limit: int) -> tuple[int, int]:
        if dynamic_bytes > self._dynamic_limit:
            return 0, 0
        most = limits.most_threads_of(self._loaded, self._usage)
        needs = self._needs(dynamic_bytes)
        return occupancy.best_block(current().gpu.profile, needs, min(limit or most, most))

    def _most_cooperating(self, block: Shape, shared_bytes: Size) -> int:
        """All blocks of a cooperative launch must be on the GPU at once."""
        blocks = self._active_blocks(int(prod(block)), int(shared_bytes))
        return blocks * current().gpu.profile.multiprocessors

    def _resident_grid(self, grid: Shape, block: Shape, shared_bytes: Size) -> Shape:
        most = self._most_cooperating(block, shared_bytes)
        if not most or expect(prod(grid) <= most):
            return grid
        if grid[1:] != (1, 1):
            sizes = " * ".join(map(str, grid))
            raise ValueError(f"The specified grid size ({sizes}) exceeds the limit ({most}).")
        message = (
            f"The grid size will be reduced from {grid[0]} to {most}, "
            "as the specified grid size exceeds the limit."
        )
        warnings.warn(message, stacklevel=program_stack_level())
        return most, 1, 1

    def _check_configuration(
        self, grid: Shape, block: Shape, shared_bytes: Size, must_fit: bool = False
    ) -> None:
        limit = self._dynamic_limit
        refusal = limits.refusal(
            self._loaded, grid, block, shared_bytes, usage=self._usage, most_shared_bytes=limit
        )
        if refusal is not None:
            raise driver_error(*refusal)
        if must_fit and prod(grid) > (most := self._most_cooperating(block, shared_bytes)):
            raise driver_error(COOPERATIVE_LAUNCH_TOO_LARGE, f"The GPU holds {most} such blocks.")

    @cached_property
    def _barriers(self) -> int:
        return 0 if self._loaded is None else self._loaded.barriers()

    @cached_property
    def _usage(self) -> modules.Usage | None:
        return None if self._loaded is None else self._loaded.usage()

    def _attribute(self, name: str) -> int:
        major, minor = current().gpu.compute_capability
        known = {
            "binary_version": 10 * major + minor,
            "ptx_version": 10 * major + minor,
            "max_dynamic_shared_size_bytes": self._dynamic_limit,
            "preferred_shared_memory_carveout": self._carveout,
        }
        if self._loaded is not None:
            variables = self._loaded.module.code.variables.values()
            known["const_size_bytes"] = sum(
                each.size for each in variables if each.space == "const"
            )
            known["shared_size_bytes"] = self._static_bytes
            known["cache_mode_ca"] = 0
        most_threads = limits.most_threads_of(self._loaded, self._usage)
        if self._usage is not None:
            known["num_regs"], known["local_size_bytes"] = self._usage
            known["max_threads_per_block"] = most_threads
        if name in known:
            return known[name]
        stand_in = most_threads if name == "max_threads_per_block" else 0
        message = f"a kernel's {name} comes from the compiler, so the program got {stand_in}"
        current().runtime.note_placeholder(message)
        return stand_in

    def _set_dynamic_limit(self, nbytes: int) -> None:
        limit = current().gpu.profile.shared_memory_per_block_optin - self._static_bytes
        if not 0 <= as_size(nbytes) <= limit:
            reason = f"this GPU gives it at most {limit} bytes of shared memory, not {nbytes}"
            raise driver_error(INVALID_VALUE, reason)
        self._dynamic_limit = int(nbytes)

    def _set_carveout(self, percent: int) -> None:
        if not -1 <= as_size(percent) <= 100:
            raise driver_error(INVALID_VALUE, f"the carveout is a percentage, not {percent}")
        self._carveout = int(percent)
