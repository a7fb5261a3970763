"""Gives each of the wheel's SciPy modules its values, once the module has run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gpufake.cupy import _missing_table as table
from gpufake.cupy._core import ndarray, ufunc
from gpufake.cupy._wheel import host, host_functions, host_kernels, kernels, private
from gpufake.cupy._wheel.scipy_values import with_values
from gpufake.errors import UnsupportedError
from gpufake.machine.values import known_values

_PREFIX = "cupyx.scipy."
#: Their values come from their steps: CuPy's public functions, and their own kernels.
_COMPOSITES = (
    "fft._fft",
    "fft._helper",
    "fftpack",
    "interpolate",
    "signal._czt",
    "signal._iir_filter_conversions",
    "signal._iir_filter_design",
    "signal._lti_conversion",
    "signal._ltisys",
    "signal._polyutils",
    "spatial",
    "stats",
)
#: Their kernels run even within a function whose result is SciPy's, as their Python reads values.
_BY_KERNELS = ("signal._splines", "signal._wavelets")
#: Their values come from their steps alone. The filters' state is not SciPy's, and nor are some
#: lengths of `parzen`.
_UNLIKE_SCIPY = frozenset({"lfilter_zi", "lfiltic", "parzen", "sosfilt", "sosfilt_zi"})


def adapt(module: ModuleType, real_name: str) -> None:
    short_name = real_name.removeprefix(_PREFIX)
    if short_name == "spatial.distance":
        from gpufake.cupy._wheel import distances  # It loads the sparse matrices.

        vars(module).update(distances.REPLACEMENTS)
    elif short_name == "spatial.delaunay_2d._tri":
        _adapt_triangulation(vars(module))
    if not real_name.startswith(_PREFIX) or short_name.startswith(_COMPOSITES):
        return
    package, _, leaf = real_name.rpartition(".")
    if package == f"{_PREFIX}sparse.linalg":
        from gpufake.cupy._wheel import krylov  # It loads the sparse matrices.

        vars(module).update(krylov.REPLACEMENTS.get(leaf, {}))
        for name in ("spilu", "splu") if leaf == "_solve" else ():
            setattr(module, name, _on_known_matrix(getattr(module, name)))
        return
    public = {name for name in table.names_in(package) or () if name[0] != "_"} - _UNLIKE_SCIPY
    namespace = vars(module)
    for name, member in list(namespace.items()):
        dotted_name = f"{package.removeprefix(_PREFIX)}.{name}"
        is_defined_here = inspect.isfunction(member) and member.__module__ == module.__name__
        if isinstance(member, ufunc):
            _give_form(member, name, dotted_name)
        elif is_defined_here and short_name in _BY_KERNELS:
            namespace[name] = with_values(member, None)
        elif is_defined_here and (name in public or dotted_name in host_functions.FORMS):
            namespace[name] = with_values(member, dotted_name)
    if real_name == f"{_PREFIX}ndimage._morphology":
        _adapt_erosion(namespace)
    elif real_name == f"{_PREFIX}ndimage._pba_2d":
        namespace["cupy"] = private.overlay("cupy", dtype=_records_as_integers)


def _on_known_matrix(factorise: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy has SciPy factorise on the host, and the factors' sizes follow from the values."""

    @functools.wraps(factorise)
    def checked(A: Any, *args: Any, **kwargs: Any) -> Any:
        arrays = [each for each in getattr(A, "__dict__", {}).values() if isinstance(each, ndarray)]
        if any(known_values(each) is None for each in arrays):
            name = f"{factorise.__name__} of a matrix whose values are not computed"
            raise UnsupportedError(name, "use --values real")
        return factorise(A, *args, **kwargs)

    return checked


def _records_as_integers(spec: Any) -> np.dtype[Any]:
    """The distance transform hands its kernels pairs of integers, and never looks at one."""
    dtype: np.dtype[Any] = np.dtype(spec)
    return np.dtype(f"i{dtype.itemsize}") if dtype.names else dtype


def _give_form(function: ufunc, name: str, dotted_name: str) -> None:
    """By its name in the module, since some kernels' own names are swapped or repeated."""
    form = function._on_host
    if isinstance(form, kernels.LateForm) and form.function is None:
        form.function = host_functions.UFUNC_FORMS.get(name) or (
            lambda *operands: host.scipy_function(dotted_name)(*operands)
        )


def _adapt_triangulation(namespace: dict[str, Any]) -> None:
    """The wheel repeats these steps until their results say that it is done."""

    def on_known_values(step: Callable[..., Any]) -> Callable[..., Any]:
        def checked(self: Any, *args: Any) -> Any:
            if known_values(self.points) is None or known_values(self.triangle_info) is None:
                raise UnsupportedError(
                    "a Delaunay triangulation on values that are not computed", "use --values real"
                )
            return step(self, *args)

        return checked

    def with_whole_list(check: Callable[..., Any], place: int) -> Callable[..., Any]:
        """These fill a list beyond the view that they are given, as a bare pointer may."""
        return lambda *args: check(*args[:place], args[place].data, *args[place + 1 :])

    for name, place in (("check_delaunay_exact_fast", 5), ("check_delaunay_exact_exact", 3)):
        namespace[name] = with_whole_list(namespace[name], place)
    triangulator = namespace["GDel2D"]
    for name in ("_init_for_flip", "_split_tri", "_do_flipping"):
        setattr(triangulator, name, on_known_values(getattr(triangulator, name)))


def _adapt_erosion(namespace: dict[str, Any]) -> None:
    """The wheel erodes until nothing changes, so each step needs its values."""
    make_kernel: Callable[..., Any] = namespace["_get_binary_erosion_kernel"]
    erode: Callable[..., Any] = namespace["_binary_erosion"]

    def kernel_with_form(shape: Any, int_type: str, offsets: Any, center: Any, *rest: Any) -> Any:
        kernel = make_kernel(shape, int_type, offsets, center, *rest)
        kernel._on_host = host_kernels.erosion(shape, offsets, *rest)
        return kernel

    @functools.wraps(erode)
    def erode_finitely(image: Any, structure: Any, iterations: Any, *args: Any, **kw: Any) -> Any:
        operands = [a for a in (image, structure, args[0]) if isinstance(a, ndarray)]
        is_open_ended = isinstance(iterations, int) and iterations < 1
        if is_open_ended and any(known_values(operand) is None for operand in operands):
            raise UnsupportedError(
                "binary morphology repeated until nothing changes, on values that are not computed",
                "give `iterations`, or use --values real",
            )
        return erode(image, structure, iterations, *args, **kw)

    namespace.update(_get_binary_erosion_kernel=kernel_with_form, _binary_erosion=erode_finitely)
