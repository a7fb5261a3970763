"""CPU forms of the wheel's functions that SciPy lacks or spells differently.

Each takes the parameters of the function that it stands for, by name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpufake.cupy._wheel import host_filters
from gpufake.cupy._wheel.host import scipy_function
from gpufake.machine.values import HostArray, UndefinedValueError


def _prominences(x: HostArray, peaks: HostArray, wlen: Any, check: bool) -> Any:
    return scipy_function("signal.peak_prominences")(x, peaks, None if wlen < 0 else wlen)


def _widths(
    x: HostArray,
    peaks: HostArray,
    rel_height: float,
    prominences: HostArray,
    left_bases: HostArray,
    right_bases: HostArray,
    check: bool,
) -> Any:
    bases = prominences.astype(float), left_bases, right_bases
    return scipy_function("signal.peak_widths")(x, peaks, rel_height, bases)


def _extrema_mask(data: HostArray, comparator: Any, axis: int, order: int, mode: str) -> Any:
    compare = getattr(np, comparator.name.removeprefix("cupy_"))
    mask = np.zeros(data.shape, bool)
    # The wheel refuses the mode "raise" only after this step.
    mode = "clip" if mode == "clip" else "wrap"
    mask[scipy_function("signal.argrelextrema")(data, compare, axis, order, mode)] = True
    return mask


def _distances(
    image: HostArray, sampling: Any, return_distances: bool, return_indices: bool, **unused: Any
) -> Any:
    if image.all():
        raise UndefinedValueError("the image has no background to measure distances from")
    transform = scipy_function("ndimage.distance_transform_edt")
    return transform(image, sampling, return_distances, return_indices)


#: By the function's dotted name under `cupyx.scipy`.
FORMS: dict[str, Callable[..., Any]] = {
    "ndimage.distance_transform_edt": _distances,
    "signal.apply_iir": host_filters.apply_iir,
    "signal.apply_iir_sos": host_filters.apply_iir_sos,
    "signal.compute_correction_factors": host_filters.correction_factors,
    "signal.compute_correction_factors_sos": host_filters.correction_factors_sos,
    "signal.lfilter": host_filters.lfilter,
    "signal._peak_prominences": _prominences,
    "signal._peak_widths": _widths,
    "signal._boolrelextrema": _extrema_mask,
}


def _harmonic(m: Any, n: Any, azimuth: Any, polar: Any) -> Any:
    return scipy_function("special.sph_harm_y")(n, m, polar, azimuth)


def _lambertw(z: Any, k: Any, tol: Any) -> Any:
    return scipy_function("special.lambertw")(z, k, tol)


#: The ufuncs of `special` that have private names.
UFUNC_FORMS: dict[str, Callable[..., Any]] = {
    "_btdtr": lambda a, b, x: scipy_function("special.betainc")(a, b, x),
    "_btdtri": lambda a, b, p: scipy_function("special.betaincinv")(a, b, p),
    "_lambertw_scalar": _lambertw,
    "_sph_harm": _harmonic,
    "_spherical_yn_real": lambda n, x: scipy_function("special.spherical_yn")(n, x),
    "_spherical_dyn_real": lambda n, x: scipy_function("special.spherical_yn")(n, x, True),
}
