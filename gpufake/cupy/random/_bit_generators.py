"""The bit generators, whose state is an array in the pool."""

from __future__ import annotations

import operator
import threading
from functools import partial
from typing import Any, ClassVar

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.transfers import array
from gpufake.cupy._routines import creation
from gpufake.cupy.random import _draws, _samplers
from gpufake.cupy.random._draws import HostSource, Sampler
from gpufake.machine import values
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.symbolic.sizes import Symbolic

_STATES_PER_MULTIPROCESSOR = 8 * 256


class BitGenerator:
    def __init__(self, seed: Any = None) -> None:
        self.lock = threading.Lock()
        if isinstance(seed, ndarray):
            seed = seed.get()
        elif isinstance(seed, Symbolic):
            seed = operator.index(seed)  # type: ignore[arg-type]
        is_sequence = isinstance(seed, np.random.SeedSequence)
        #: Dask spawns the generators of its chunks from this.
        self._seed_seq = seed if is_sequence else np.random.SeedSequence(seed)
        if seed is not None:
            seed = int(self._seed_seq.generate_state(1)[0])
        self._source = HostSource(seed)
        self._device = current().gpu.index

    def random_raw(self, size: Any = None, output: bool = True) -> ndarray | None:
        raise NotImplementedError("Not implemented in base BitGenerator")


class _CurandGenerator(BitGenerator):
    #: The size of cuRAND's state for one thread.
    _STATE_BYTES: ClassVar[int]

    def __init__(self, seed: Any = None, *, size: int = -1) -> None:
        super().__init__(seed)
        if size < 0:
            size = _STATES_PER_MULTIPROCESSOR * current().gpu.profile.multiprocessors
        self._size = size
        # The numbers come from `_source`, so real states need only count as known.
        self._states = creation.zeros(self._STATE_BYTES * size, np.int8)
        _draws.draw("init_curand", self._states, _draws.if_real(lambda states: None))

    def random_raw(self, size: Any = None, output: bool = True) -> ndarray | None:
        bits = creation.zeros(() if size is None else size, np.int32)
        self._fill("raw", bits, partial(_samplers.integers, _draws.UINT32_MAX))
        return bits if output else None

    def state(self) -> Any:
        self._check_device()
        return self._states.data.ptr

    def _check_device(self) -> None:
        if current().gpu.index != self._device:
            raise RuntimeError("This Generator state is allocated in a different device")

    def _fill(
        self, name: str, out: ndarray, sampler: Sampler | None, *parameters: ndarray
    ) -> ndarray:
        self._check_device()
        states, metas = self._states, [each._layout for each in parameters]
        # The kernel learns each parameter's address and layout from a small array.
        _tables = (
            []
            if out._layout.is_empty
            else [array(np.zeros(2 + 2 * each.ndim, np.int64)) for each in parameters]
        )
        plan = infer(
            "cupy.random.draw_with_state",
            name,
            out._layout,
            states._layout,
            self._STATE_BYTES,
            *metas,
        )
        compute, limits = self._source.compute(sampler), current().runtime.limits
        if compute is not None and limits.is_real:
            launch(plan, (out, states, *parameters), ndarray, lambda y, _, *p: compute(y, *p))
            return out
        launch(plan, (out, states, *parameters))
        known = [values.known_values(each) for each in parameters]
        if compute is not None and all(each is not None for each in known):
            # The launch reads states that are not known, so the values are given apart from it.
            alone = infer("cupy.random.draw", name, out._layout)
            values.update(alone, (out,), lambda y: compute(y, *known), (), limits)
        return out


class XORWOW(_CurandGenerator):
    _STATE_BYTES = 48


class MRG32k3a(_CurandGenerator):
    _STATE_BYTES = 48


class Philox4x3210(_CurandGenerator):
    _STATE_BYTES = 64
