"""CPU forms of the kernels whose results the wheel's Python code reads, for when SciPy is in use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.cupy._wheel.host import scipy_function, widened
from gpufake.machine.computation import overwrites
from gpufake.machine.values import HostArray

# Labelling. No program can see the values between these kernels, so the second does all the work.


@overwrites
def _label_init(image: HostArray, labels: HostArray) -> None:
    labels[...] = image.astype(bool, copy=False)


def _label_connect(shape: Any, steps: HostArray, count: Any, ndim: Any, labels: HostArray) -> None:
    structure = np.zeros((3,) * labels.ndim, bool)
    for step in steps:
        structure[tuple(1 + step)] = structure[tuple(1 - step)] = True
    scipy_function("ndimage.label")(labels, structure, output=labels)


def _label_count(labels: HostArray, count: HostArray) -> None:
    count[0] = labels.max()


def _label_roots(labels: HostArray, count: HostArray, roots: HostArray) -> None:
    roots[...] = 0  # They are only sorted, and equal keys sort fastest.


def _bounding_boxes(image: HostArray, size: Any, boxes: HostArray) -> None:
    found = scipy_function("ndimage.find_objects")(image.astype(np.int64), len(boxes))
    for box, slices in zip(boxes, found, strict=True):
        if slices is not None:
            box[...] = [end for axis in slices for end in (axis.start, axis.stop)]


def erosion(
    shape: tuple[int, ...],
    offsets: tuple[int, ...],
    border_value: Any,
    invert: bool,
    has_mask: bool,
    is_box: bool,
) -> Callable[..., None]:
    """One step of binary erosion, or with `invert` of dilation. The wheel repeats it."""

    def step(image: HostArray, *rest: HostArray) -> None:
        structure = np.ones(shape, bool) if is_box else rest[0]
        image = image.astype(bool)
        widths = [(before, size - 1 - before) for before, size in zip(offsets, shape, strict=True)]
        padded = np.pad(image, widths, constant_values=bool(border_value)) ^ bool(invert)
        result = np.ones(image.shape, bool)
        for corner in np.argwhere(structure):
            result &= padded[tuple(map(slice, corner, corner + image.shape))]
        result ^= bool(invert)
        rest[-1][...] = np.where(rest[-2], result, image) if has_mask else result

    return step


_ELEMENTWISE_FORMS: dict[str, Callable[..., None]] = {
    "cupyx_scipy_ndimage_label_init": _label_init,
    "cupyx_scipy_ndimage_label_connect": _label_connect,
    "cupyx_scipy_ndimage_label_count": _label_count,
    "cupyx_scipy_ndimage_label_labels": _label_roots,
    "cupyx_scipy_ndimage_label_finalize": lambda count, roots, labels: None,
}
#: The outputs that a kernel also reads. Its signature does not say so, and yet all that it writes
#: is unknown if one of these is.
READ_OUTPUTS = {
    "cupyx_scipy_ndimage_label_connect": ("y",),
    "cupyx_scipy_ndimage_label_count": ("y", "count"),
    "cupyx_scipy_ndimage_label_labels": ("y", "count"),
    "cupyx_scipy_ndimage_label_finalize": ("y",),
}


def elementwise_form(name: str) -> Callable[..., None] | None:
    return _bounding_boxes if name.startswith("cucim_bbox_") else _ELEMENTWISE_FORMS.get(name)


def _local_maxima(size: int, signal: HostArray) -> HostArray:
    """Each peak's middle and edges, in the slot of its left edge; -1 in the other slots."""
    peaks, found = scipy_function("signal.find_peaks")(widened(signal), plateau_size=0)
    slots = np.full((3, size - 2), -1)
    slots[:, found["left_edges"] - 1] = peaks, found["left_edges"], found["right_edges"]
    return slots


def _invalid_bases(size: int, peaks: HostArray, left: HostArray, right: HostArray) -> Any:
    return [(left < 0) | (peaks < left) | (right < peaks) | (size <= right)]


#: Each takes a raw kernel's scalars and the arrays that it only reads, and returns the others.
RAW_FORMS: dict[str, Callable[..., Any]] = {
    "local_maxima_1d": _local_maxima,
    "_check_prominence_invalid": _invalid_bases,
}
