"""`cupy.cuda.cufft`: plans for transforms."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Final, NamedTuple, Self

import numpy as np

import gpufake.rules.cupy.fourier  # noqa: F401
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.operands import require_array
from gpufake.cupy.cuda import memory
from gpufake.cupy.cuda._fft_spread import Spread, listed_gpus
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.gpu import label
from gpufake.machine.roles import Role
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray
from gpufake.meta.layout import tensor_meta
from gpufake.rules.fourier import work_area_bytes
from gpufake.symbolic.sizes import Shape, Size, as_size, expect, expect_same, known_true

CUFFT_C2C: Final = 0x29
CUFFT_R2C: Final = 0x2A
CUFFT_C2R: Final = 0x2C
CUFFT_Z2Z: Final = 0x69
CUFFT_D2Z: Final = 0x6A
CUFFT_Z2D: Final = 0x6C
CUFFT_FORWARD: Final = -1
CUFFT_INVERSE: Final = 1

#: The dtype codes of each kind of transform: what it reads, then what it writes.
_CODES: Final = {
    CUFFT_C2C: "FF", CUFFT_R2C: "fF", CUFFT_C2R: "Ff",
    CUFFT_Z2Z: "DD", CUFFT_D2Z: "dD", CUFFT_Z2D: "Dd",
}  # fmt: skip
_RESULTS: Final = (
    "SUCCESS INVALID_PLAN ALLOC_FAILED INVALID_TYPE INVALID_VALUE INTERNAL_ERROR EXEC_FAILED "
    "SETUP_FAILED INVALID_SIZE UNALIGNED_DATA INCOMPLETE_PARAMETER_LIST INVALID_DEVICE "
    "PARSE_ERROR NO_WORKSPACE NOT_IMPLEMENTED LICENSE_ERROR NOT_SUPPORTED"
)
_INVALID_PLAN, _INVALID_TYPE, _INVALID_VALUE, _INVALID_SIZE = 1, 3, 4, 8
_handles = itertools.count(1)


class CuFFTError(RuntimeError):
    def __init__(self, result: int) -> None:
        self.result = result
        super().__init__(f"CUFFT_{_RESULTS.split()[result]}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)


def check_result(result: int) -> None:
    if result:
        raise CuFFTError(result)


def getVersion() -> int:
    return 12000


class _ThreadState:
    plan: _Plan | None = None


def get_current_plan() -> _Plan | None:
    return current().extension(_ThreadState).plan


class _Spacing(NamedTuple):
    """How one side of a transform lies in memory, in elements."""

    #: The lengths of the array that each transform's data is a corner of.
    embedding: Shape
    stride: Size
    #: From one transform of the batch to the next.
    distance: Size


class _Plan:
    gpus: list[int] | None = None

    def __init__(
        self,
        lengths: Shape,
        fft_type: int,
        batch: Size,
        spacings: tuple[_Spacing | None, _Spacing | None] = (None, None),
    ) -> None:
        self.handle = next(_handles)
        self.fft_type = fft_type
        #: A list, if the plan has several GPUs.
        self.work_area: Any = None
        self._lengths, self._batch, self._spacings = lengths, batch, spacings
        if known_true(batch == 0):
            return
        if fft_type not in _CODES:
            raise CuFFTError(_INVALID_TYPE)
        if not (
            0 < len(lengths) <= 3 and expect(batch >= 0) and all(expect(n > 0) for n in lengths)
        ):
            raise CuFFTError(_INVALID_SIZE)
        self.work_area = self._allocate_work_area()

    def _allocate_work_area(self) -> memory.MemoryPointer:
        runtime = current().runtime
        if not runtime.models_workspaces:
            return memory.alloc(0)
        message = "the memory figures include an estimate of the work area of a cuFFT plan"
        runtime.note("estimate", "note", message)
        nbytes = self._work_bytes()
        current().gpu.count_workspace(nbytes)
        area = memory.alloc(nbytes)
        label(area._place()[0], Role.WORKSPACE)
        return area

    def _work_bytes(self) -> Size:
        itemsize = np.dtype(_CODES[self.fft_type][0].upper()).itemsize
        is_real = not _CODES[self.fft_type].isupper()
        return work_area_bytes(self._lengths, self._batch, itemsize, is_real=is_real)

    def __enter__(self) -> Self:
        current().extension(_ThreadState).plan = self
        return self

    def __exit__(self, *exception: object) -> None:
        current().extension(_ThreadState).plan = None

    def fft(self, a: Any, out: Any, direction: int) -> None:
        """cuFFT gets bare pointers, so the plan alone says how the memory is read."""
        if self.work_area is None:
            raise CuFFTError(_INVALID_PLAN)
        is_complex = _CODES[self.fft_type].isupper()
        if is_complex and direction not in (CUFFT_FORWARD, CUFFT_INVERSE):
            raise CuFFTError(_INVALID_VALUE)
        self._execute(a, out, direction)

    def _execute(self, a: Any, out: Any, direction: int) -> None:
        a, out = require_array(a), require_array(out, "out")
        is_in_place = a._storage is out._storage and known_true(a._offset == out._offset)
        source, target = self._view(a, 0, is_in_place), self._view(out, 1, is_in_place)
        plan = infer("cupy.fft", source._layout, target._layout)
        launch(plan, (source, target), ndarray, _transform_on_host, (direction,))

    def _view(self, array: ndarray, side: int, is_in_place: bool) -> ndarray:
        """The input (0) or the output (1), with the batch as its first axis."""
        codes = _CODES[self.fft_type]
        dtype = as_dtype(codes[side])
        *outer, last = self._lengths
        row = last
        if not codes.isupper() and dtype.kind == "c":
            row = last = last // 2 + 1
        elif dtype.kind == "f" and is_in_place:
            row = 2 * (last // 2 + 1)
        spacing = self._spacings[side]
        step = dtype.itemsize * (spacing.stride if spacing else 1)
        strides = []
        for length in reversed(spacing.embedding if spacing else (*outer, row)):
            strides.append(step)
            step = step * length
        strides.append(spacing.distance * dtype.itemsize if spacing else step)
        meta = tensor_meta((self._batch, *outer, last), tuple(reversed(strides)), dtype)
        return ndarray._over(meta, array._storage, array._offset)

    def _output_dtype(self) -> np.dtype[Any]:
        return np.dtype(_CODES[self.fft_type][1])


def _transform_on_host(direction: int, source: HostArray, target: HostArray) -> None:
    """cuFFT scales neither direction."""
    axes = tuple(range(1, source.ndim))
    if source.dtype.kind == "f":
        np.fft.rfftn(source, axes=axes, out=target)
    elif target.dtype.kind == "f":
        np.fft.irfftn(source, target.shape[1:], axes, "forward", out=target)
    elif direction == CUFFT_FORWARD:
        np.fft.fftn(source, axes=axes, out=target)
    else:
        np.fft.ifftn(source, axes=axes, norm="forward", out=target)


class Plan1d(_Plan):
    def __init__(
        self, nx: Size, fft_type: int, batch: Size, *, devices: Any = None, out: Any = None
    ) -> None:
        self.nx, self.batch = as_size(nx), as_size(batch)
        if devices is not None:
            self.gpus = listed_gpus(devices)
            if not known_true(self.batch == 0) and fft_type not in (CUFFT_C2C, CUFFT_Z2Z):
                raise ValueError("Currently for multiple GPUs only C2C and Z2Z are supported.")
        super().__init__((self.nx,), fft_type, self.batch)

    def _allocate_work_area(self) -> Any:
        if self.gpus is None:
            return super()._allocate_work_area()
        part = _PartOfSignal if int(self.batch) == 1 else Plan1d
        self._spread = Spread(
            self.gpus,
            int(self.nx),
            int(self.batch),
            self._output_dtype(),
            lambda nx, batch: part(nx, self.fft_type, batch),
        )
        return [each.work_area for each in self._spread.parts]

    def _execute(self, a: Any, out: Any, direction: int) -> None:
        if self.gpus is None:
            super()._execute(a, out, direction)
        else:
            self._spread.transform(a, out, direction, _transform_on_host)

    def _output_shape(self, a: ndarray) -> Shape:
        source, target = tuple(_CODES[self.fft_type])
        if source == target:
            return a.shape
        return (*a.shape[:-1], a.shape[-1] // 2 + 1 if source.islower() else self.nx)

    def get_output_array(self, a: ndarray) -> ndarray:
        return ndarray._empty(self._output_shape(a), self._output_dtype())

    def check_output_array(self, a: ndarray, out: ndarray) -> None:
        _check_output(out, self._output_shape(a), self._output_dtype())


class _PartOfSignal(Plan1d):
    def _work_bytes(self) -> Size:
        """It is assumed to need room for what the other GPUs send it."""
        return self.nx * self._output_dtype().itemsize


class PlanNd(_Plan):
    def __init__(
        self,
        shape: Sequence[Size],
        inembed: Sequence[Size] | None,
        istride: Size,
        idist: Size,
        onembed: Sequence[Size] | None,
        ostride: Size,
        odist: Size,
        fft_type: int,
        batch: Size,
        order: str,
        last_axis: int,
        last_size: Any,
    ) -> None:
        self.shape = tuple(map(as_size, shape))
        self.order, self.last_axis, self.last_size = order, last_axis, last_size
        spacings = _spacing(inembed, istride, idist), _spacing(onembed, ostride, odist)
        super().__init__(self.shape, fft_type, as_size(batch), spacings)

    def _output_shape(self, a: ndarray) -> Shape:
        shape = list(a.shape)
        if not _CODES[self.fft_type].isupper():
            shape[self.last_axis] = self.last_size
        return tuple(shape)

    def get_output_array(self, a: ndarray, order: str = "C") -> ndarray:
        return ndarray._empty(self._output_shape(a), self._output_dtype(), order)

    def check_output_array(self, a: ndarray, out: ndarray) -> None:
        if out is a:
            return
        _check_output(out, self._output_shape(a), self._output_dtype())
        if any(out.flags[kind] != a.flags[kind] for kind in ("C_CONTIGUOUS", "F_CONTIGUOUS")):
            raise ValueError("output contiguity mismatch")


def _spacing(embedding: Sequence[Size] | None, stride: Size, distance: Size) -> _Spacing | None:
    if embedding is None:
        return None
    return _Spacing(tuple(map(as_size, embedding)), as_size(stride), as_size(distance))


def _check_output(out: ndarray, shape: Shape, dtype: np.dtype[Any]) -> None:
    if not expect_same(out.shape, shape):
        raise ValueError(f"out must have shape {shape}, not {out.shape}")
    if out.dtype != dtype:
        raise ValueError(f"out must have dtype {dtype}, not {out.dtype}")
