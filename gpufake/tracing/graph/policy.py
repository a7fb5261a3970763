"""How each of CuPy's calls is treated in a trace. The default is a node."""

from __future__ import annotations

from enum import Enum, auto

from gpufake.cupy import cuda, random
from gpufake.cupy._core import ElementwiseKernel, ReductionKernel, ndarray, ufunc
from gpufake.cupy._kernels.raw import RawKernel, RawModule
from gpufake.cupy._routines.flat import flatiter


class Treatment(Enum):
    #: Run on shadows, and recorded if it makes or does anything.
    NODE = auto()
    #: It gives the host values, so it is only ever run for real.
    READ = auto()
    #: A shadow cannot answer for it: it shows addresses, or uses state that the graph lacks.
    OPAQUE = auto()
    #: It only reads metadata, or passes the call on.
    UNSEEN = auto()


KERNELS = (ElementwiseKernel, ReductionKernel, RawKernel)
GENERATORS = (
    random.RandomState, random.Generator, random.XORWOW, random.MRG32k3a, random.Philox4x3210,
)  # fmt: skip
#: Instances of exactly these classes become values.
TRACKED = frozenset(
    {ndarray, cuda.Stream, cuda.Event, RawModule, flatiter} | {*KERNELS, *GENERATORS}
)


def _members(owner: str, names: str) -> set[str]:
    return {f"{owner}.{name}" for name in names.split()}


_UNSEEN = {
    *_members(
        "cupy.ndarray",
        """shape strides dtype ndim size itemsize nbytes flags device __len__ __iter__ __init__
        __copy__ __reduce__ __array__ __array_ufunc__ __array_function__ __array_finalize__
        dump dumps""",
    ),
    *_members("cupy.cuda.Device", "__init__ __int__ __repr__ __eq__ __lt__ __le__ __gt__ __ge__"),
    *_members("cupy.ufunc", "__repr__ __reduce__ types"),
    *_members("cupy.flatiter", "__len__ __iter__"),
    *_members("cupy", "get_array_module is_available"),
    *_members("cupy.cuda", "get_device_id is_available runtime.getDevice runtime.getDeviceCount"),
}
_READS = {
    *_members(
        "cupy.ndarray",
        """get item tolist tobytes tofile __bool__ __int__ __float__ __complex__ __bytes__
        __repr__ __str__ __format__""",
    ),
    *_members("cupy", "asnumpy array_repr array_str array2string"),
    *_members("cupy", "save savez savez_compressed savetxt"),
    *_members("cupy.cuda", "Stream.done Event.done get_elapsed_time"),
}
_OPAQUE = {
    *_members(
        "cupy.ndarray", "base data cstruct mdspan toDlpack __dlpack__ __cuda_array_interface__"
    ),
    *_members("cupy", "load loadtxt genfromtxt fromfile from_dlpack fromDlpack show_config who"),
    *_members("cupy", "get_default_memory_pool get_default_pinned_memory_pool clear_memo"),
    *_members("cupy", "get_printoptions printoptions byte_bounds ufunc.__init__"),
    *_members("cupy.RawModule", "get_global"),
}
_OPAQUE_MODULES = ("cupy.cuda.", "cupy.fft.config.", "cupy.testing.", "cupyx.profiler.")
#: The nodes of `cupy.cuda`, with their kinds.
STREAM_CALLS = {
    **dict.fromkeys(_members("cupy.cuda", "Event.record Stream.record"), "record"),
    "cupy.cuda.Stream.wait_event": "wait",
    **dict.fromkeys(
        _members(
            "cupy.cuda",
            "Stream.synchronize Event.synchronize Device.synchronize runtime.deviceSynchronize",
        ),
        "synchronize",
    ),
    **dict.fromkeys(
        _members("cupy.cuda.Stream", "__enter__ __exit__ use")
        | _members("cupy.cuda.Device", "__enter__ __exit__ use")
        | _members("cupy.cuda", "runtime.setDevice nvtx.RangePush nvtx.RangePop nvtx.Mark"),
        "context",
    ),
    **dict.fromkeys(_members("cupy.cuda", "Stream.__init__ Event.__init__"), "create"),
}
_QUERIES = _members("cupy.cuda", "get_current_stream Stream.__eq__ Stream.is_non_blocking")
_CUPYX_OPERATIONS = _members("cupyx", "rsqrt scatter_add scatter_max scatter_min")


def treatment(name: str, owner: type | None = None) -> Treatment:
    if name in _UNSEEN:
        return Treatment.UNSEEN
    if name in _READS:
        return Treatment.READ
    if name in STREAM_CALLS or name in _QUERIES or name in _CUPYX_OPERATIONS:
        return Treatment.NODE
    if name in _OPAQUE or name.startswith(_OPAQUE_MODULES) or name.rpartition(".")[0] == "cupyx":
        return Treatment.OPAQUE
    if owner is None or owner is ufunc:
        return Treatment.NODE
    if owner in (*KERNELS, RawModule):
        is_launch = name.endswith((".__init__", ".__call__", ".get_function"))
        return Treatment.NODE if is_launch else Treatment.OPAQUE
    return Treatment.NODE if owner in TRACKED else Treatment.OPAQUE
