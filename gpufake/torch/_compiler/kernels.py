"""Launches Inductor's Triton kernels. Those that it generates are not compiled to machine code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from gpufake.analysis.cost.families import predict
from gpufake.errors import UnsupportedError
from gpufake.machine.events import Guard
from gpufake.machine.runtime import current
from gpufake.torch._compiler.block_masks import COUNTS, unknown_masks_as_dense
from gpufake.torch._loading import shim
from gpufake.torch._state import enter
from gpufake.torch._supplying import assign, refusal, wrap

_Grid = tuple[int, int, int]
#: What `triton.testing.do_bench` writes to empty the cache between timings.
_TRITONS_FLUSH_BYTES = 256 << 20
_COMPILED_FOR_REAL = "it is compiled code that calls the CUDA driver"


class _Launcher:
    """One configuration of a kernel. Inductor looks at its use of registers, which is unknown."""

    n_regs, n_spills, shared = 32, 0, 0

    def __init__(self, tuner: Any, config: Any) -> None:
        self._tuner, self.config = tuner, config
        self._grid = functools.lru_cache(maxsize=256)(self._find_grid)

    @functools.cached_property
    def kernel(self) -> Any:
        from gpufake.torch._triton.kernel import Kernel, front_end_ir

        tuner = self._tuner
        meta = tuner._create_compile_meta(self.config)
        ir = front_end_ir(tuner.fn, meta["signature"], meta["constants"])
        # PyTorch answers for the addresses in its own kernels.
        return Kernel(ir, tuner.fn.__name__, checks_bounds=tuner.custom_kernel)

    @functools.cached_property
    def _names(self) -> list[str]:
        """Of the arguments of a call. Some only size the grid, and some are constants."""
        tuner = self._tuner
        declared = (each.name for each in tuner.fn.params if not each.is_constexpr)
        return [*declared, *tuner.inductor_meta.get("extra_launcher_args", ())]

    @functools.cached_property
    def _positions(self) -> list[int]:
        signature, constants = (self._tuner.triton_meta[key] for key in ("signature", "constants"))
        return [
            position
            for position, name in enumerate(self._names)
            if signature.get(name, "constexpr") != "constexpr" and name not in constants
        ]

    def _find_grid(self, numbers: tuple[int | None, ...]) -> _Grid:
        from torch._inductor.runtime.triton_heuristics import GridExpr

        expression = GridExpr.from_meta(self._tuner.inductor_meta, self.config)
        return expression.eval_slow(dict(zip(self._names, numbers, strict=True)))  # type: ignore[arg-type]

    def bind(self, arguments: Sequence[Any]) -> tuple[_Grid, list[Any]]:
        grid = self._grid(tuple([each if type(each) is int else None for each in arguments]))
        return grid, [arguments[position] for position in self._positions]

    @functools.cached_property
    def _has_block_mask(self) -> bool:
        return not self._tuner.custom_kernel and any(each.endswith(COUNTS) for each in self._names)

    def launch(self, arguments: Sequence[Any]) -> None:
        if not self._has_block_mask:
            self.kernel.launch(*self.bind(arguments))
            return
        with unknown_masks_as_dense(dict(zip(self._names, arguments, strict=True))):
            self.kernel.launch(*self.bind(arguments))

    def seconds(self, arguments: Sequence[Any]) -> float:
        return predict(self.kernel.plan(*self.bind(arguments)), current().gpu.profile).seconds


def _precompile(tuner: Any, *_: Any, **__: Any) -> None:
    if not tuner.launchers:
        configs = _configs_that_fit(tuner) if tuner.custom_kernel else tuner.configs
        tuner.launchers = [_Launcher(tuner, config) for config in configs]


def _configs_that_fit(tuner: Any) -> list[Any]:
    """The program's own kernels are really compiled, so that they fail as they would on a GPU."""
    twin = object.__new__(type(tuner))
    vars(twin).update(vars(tuner))
    twin.launchers, twin.compile_results = [], []
    # Inductor's own launcher would load the machine code.
    with torch._inductor.config.patch(static_launch_user_defined_triton_kernels=False):
        twin._precompile_worker()
        twin._make_launchers()
    return [launcher.config for launcher in twin.launchers]


def _run(tuner: Any, *arguments: Any, stream: Any, **_: Any) -> None:
    """Inductor passes the current stream."""
    if len(tuner.launchers) != 1:
        _choose(tuner, arguments)
    tuner.launchers[0].launch(arguments)


def _choose(tuner: Any, arguments: Sequence[Any]) -> None:
    _precompile(tuner)
    if len(tuner.launchers) > 1:
        _check_room_to_autotune(tuner, arguments)
    # The cost model sees no difference between the block sizes of Inductor's own kernels.
    if tuner.custom_kernel:
        tuner.launchers.sort(key=lambda launcher: launcher.seconds(arguments))
    del tuner.launchers[1:]


def _check_room_to_autotune(tuner: Any, arguments: Sequence[Any]) -> None:
    """The figures are those of a run that finds its choices cached. The first needs more."""
    if current().is_on_trial:
        return
    context = enter(shim.gpufake_current_device())
    profile = context.gpu.profile
    is_inductors = torch._inductor.config.use_experimental_benchmarker
    extra = profile.l2_bytes if is_inductors else _TRITONS_FLUSH_BYTES
    if not tuner.optimize_mem:  # Otherwise it keeps the copies on the host if they need room.
        named = zip(tuner.fn.arg_names, arguments, strict=False)
        extra += sum(each.nbytes for name, each in named if name in tuner.mutated_arg_names)
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    if extra > context.gpu.free_bytes + cached:
        message = (
            f"a GPU's first run takes {extra >> 20:,} MiB more to autotune this compiled kernel, "
            "and would run out of memory"
        )
        context.runtime.note("estimate", "warning", message)


def patch_autotuner(heuristics: ModuleType) -> None:
    assign(heuristics.CachingAutotuner, precompile=_precompile, run=_run)


def _empty_strided(size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def patch_allocation() -> None:
    """The original calls the CUDA runtime, past the dispatcher."""
    assign(torch._C._dynamo.guards, _empty_strided_cuda=_empty_strided)


def patch_other_languages(module: ModuleType) -> None:
    for name, language in (("cuda", "CUTLASS"), ("cutedsl", "CuTe"), ("halide", "Halide")):
        refuse = refusal(f"Inductor's {language} kernels", _COMPILED_FOR_REAL)
        setattr(module.AsyncCompile, name, refuse)


def patch_wrappers(graph: ModuleType) -> None:
    wrap(graph.GraphLowering, "codegen_with_cpp_wrapper", _only_for_the_cpu)


def patch_calls(output_code: ModuleType) -> None:
    wrap(output_code.CompiledFxGraph, "__call__", _after_guards)


def _after_guards(call: Callable[..., Any], graph: Any, inputs: Sequence[Any]) -> Any:
    if "cuda" in graph.device_types:
        runtime = current().runtime
        runtime.log.add(Guard(*runtime.origin(), len(inputs)))
    return call(graph, inputs)


def _only_for_the_cpu(generate: Callable[..., Any], graph: Any) -> Any:
    if "cuda" in graph.device_types:
        raise UnsupportedError("AOTInductor and Inductor's cpp_wrapper", _COMPILED_FOR_REAL)
    return generate(graph)


def patch_errors(errors: ModuleType) -> None:
    remedy = "pip install triton, or set TORCH_COMPILE_DISABLE=1 for eager figures"
    assign(errors.TritonMissing, __init__=refusal("torch.compile with no Triton", remedy))
