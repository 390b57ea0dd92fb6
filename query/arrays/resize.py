"""Pictures at another size, as a lazy array: its reader resizes each row as it is read."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_index import Form
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arguments import whole_number
from cliplake.query.arrays.indexing import as_array
from cliplake.query.arrays.item_rows import View
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.storage import buffers
from cliplake.storage.any_array import AnyReader, cropped
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.reader import AxisIndex, Reader

Integers = NDArray[np.integer[Any]]
_Array = TypeVar("_Array", bound=StreamArray)


@dataclass(frozen=True)
class _Resize:
    """What is done to the rows of one dtype and shape."""

    source: Form
    crop: tuple[AxisIndex, ...]  # it keeps every axis
    shape: tuple[int, ...]
    axis: int  # the first of the picture's two axes
    is_nearest: bool
    scales: NDArray[np.float64] | None  # of the components of flow

    def apply(self, rows: NDArray[Any], out: NDArray[Any]) -> None:
        """From contiguous rows that are cropped already, to as many of `shape`."""
        channels = math.prod(self.shape[self.axis + 2 :])
        old, new = rows.shape[1 + self.axis :][:2], self.shape[self.axis :][:2]
        pictures, resized = rows.reshape(-1, *old, channels), out.reshape(-1, *new, channels)
        if old == new:
            resized[...] = pictures
        elif self.is_nearest:
            y, x = ((2 * np.arange(n) + 1) * o // (2 * n) for o, n in zip(old, new, strict=True))
            pictures.take(y, 1).take(x, 2, out=resized, mode="clip")
        else:
            from cliplake.query.arrays.resize_kernel import resample  # numba is slow to import

            if self.scales is None:
                resample(pictures, resized)
            else:
                resample(pictures, flow := np.empty(resized.shape))
                flow = flow.reshape(out.shape) * self.scales
                out[...] = flow if out.dtype.kind == "f" else np.rint(flow)


def resized(array: _Array, height: int, width: int) -> _Array:
    size = {
        "y": whole_number("height", height, 1, 2**16),
        "x": whole_number("width", width, 1, 2**16),
    }
    (stream, picked, views), record = array.parts, array.record
    first = _first_picture_axis(array)
    # A still picture's lines are stored as rows, so it is taken whole, as if it were one row.
    is_still = "channel" in record.axes[: stream.row_axes] or first < stream.row_axes
    outer = 0 if is_still else stream.row_axes

    resizes: dict[Form, _Resize] = {}
    new_views = {}
    for number, view in views.items():
        source, inner = Form(view.dtype, view.full_shape[outer:]), view.axes[outer:]
        resize = resizes[source] = _plan(array.name, record, source, inner, first - outer, size)
        axes = (
            0 if isinstance(a, int) else range(n) for a, n in zip(inner, resize.shape, strict=True)
        )
        new_views[number] = View(
            view.dtype, view.full_shape[:outer] + resize.shape, (*view.axes[:outer], *axes)
        )

    index, plans, numbers = stream.index, list(resizes.values()), list(resizes)
    # Forms that none of these items has are never read, so any plan does for them.
    sources = [Form(form.dtype, form.shape[outer:]) for form in index.forms]
    plan_of = [numbers.index(source) if source in resizes else 0 for source in sources]
    shape = record.shape and tuple(
        size.get(a, n) for a, n in zip(record.axes, record.shape, strict=True)
    )
    index = replace(
        index,
        reader=_ResizingReader(index.reader, plans, stream.row_axes - outer),
        record=msgspec.structs.replace(record, shape=shape),
        forms=tuple(
            Form(form.dtype, form.shape[:outer] + plans[plan].shape)
            for form, plan in zip(index.forms, plan_of, strict=True)
        ),
        array=index.array * len(plans) + np.take(plan_of, index.form) if plans[1:] else index.array,
    )
    return type(array)(replace(stream, index=index, row_axes=outer), picked, new_views)


def _first_picture_axis(array: StreamArray) -> int:
    names = array.record.axes
    if not {"y", "x"} <= set(array.axes):
        raise UsageError(
            f"{array.name!r} has the axes {array.axes}, so it holds no pictures to resize; keep "
            'the axes "y" and "x" when you index it, or name them with axes= when you store it'
        )
    if abs(names.index("y") - names.index("x")) > 1 or array.dtype.kind not in "biuf":
        raise UsageError(
            f"{array.name!r} is {array.dtype} with the axes {names}; resize takes plain numbers, "
            'with the axes "y" and "x" side by side'
        )
    return min(names.index("y"), names.index("x"))


def _plan(
    name: str,
    record: StreamRecord,
    source: Form,
    kept: tuple[AxisIndex, ...],
    axis: int,
    size: dict[str, int],
) -> _Resize:
    names = record.axes[len(record.axes) - len(kept) :]
    crop = tuple(range(at, at + 1) if isinstance(at, int) else at for at in kept)
    old = dict(zip(names, map(len, crop), strict=True))
    if not old["y"] or not old["x"]:
        raise ShapeError(f"{name!r} has pictures of {old['y']}×{old['x']} here; keep some pixels")
    scales = None
    if record.role == "flow":
        ratios = {side: size[side] / old[side] for side in size}
        scales = _flow_scales(name, record, source.dtype, ratios)
        at = names.index("channel")
        scales = scales[np.minimum(as_array(crop[at]), 2)].reshape(-1, *[1] * len(names[at + 1 :]))
    is_nearest = record.role in ("depth", "labels") or source.dtype.kind == "b"
    return _Resize(source, crop, tuple((old | size).values()), axis, is_nearest, scales)


def _flow_scales(
    name: str, record: StreamRecord, dtype: np.dtype[Any], ratios: dict[str, float]
) -> NDArray[np.float64]:
    """What the first two components are multiplied by, and then any others."""
    if dtype.kind not in "fi" or "channel" not in record.axes:
        raise UsageError(
            f"{name!r} is flow of {dtype} with the axes {record.axes}, which are not displacements "
            "that can be rescaled; store it in pixels, as floats with a channel axis, using map()"
        )
    is_y_first = record.unit == "pixels (y, x)"
    return np.array([ratios[side] for side in ("yx" if is_y_first else "xy")] + [1.0])


class _ResizingReader:
    """Its array n stands for the source's array `n // len(plans)`, with plan `n % len(plans)`.

    With `still_axes`, a row is a whole still picture, of which so many axes run over stored rows.
    """

    def __init__(self, source: Reader, plans: list[_Resize], still_axes: int) -> None:
        if isinstance(source, ZarrReader):
            source = AnyReader(source.store, source.arrays, source)
        self._source, self._plans, self._still_axes = source, plans, still_axes

    def read(
        self,
        array: Integers,
        rows: Integers,
        *,
        within: tuple[AxisIndex, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        numbers, plan_of = np.divmod(array, len(self._plans))
        first = self._plans[plan_of[0]]
        if out is None:
            shape = [len(axis) for axis in within if not isinstance(axis, int)]
            out = buffers.empty(
                (*rows.shape, *shape, *first.shape[len(within) :]), first.source.dtype
            )
        for number in np.unique(plan_of).tolist():
            is_own = plan_of == number
            if is_own.all() and out.flags.c_contiguous:
                self._fill(self._plans[number], numbers, rows, within, out)
            else:
                part = buffers.empty((is_own.sum(), *out.shape[1:]), out.dtype)
                self._fill(self._plans[number], numbers[is_own], rows[is_own], within, part)
                out[is_own] = part
        return out

    def _fill(
        self,
        plan: _Resize,
        array: Integers,
        rows: Integers,
        within: tuple[AxisIndex, ...],
        out: NDArray[Any],
    ) -> None:
        def apply_and_crop(values: NDArray[Any], target: NDArray[Any]) -> None:
            plan.apply(values, whole := np.empty((len(values), *plan.shape), target.dtype))
            target[...] = cropped(whole, (range(len(whole)), *within))

        is_whole = all(
            n == 1 if isinstance(at, int) else isinstance(at, range) and at == range(n)
            for at, n in zip(within, plan.shape, strict=False)
        )
        function = plan.apply if is_whole else apply_and_crop
        if not out.size:
            return
        if isinstance(self._source, AnyReader) and not self._still_axes:
            self._source.read_through(function, array, rows, plan.crop, out)
            return
        stored_rows = np.arange(math.prod(plan.source.shape[: self._still_axes]))
        for item, target in enumerate(out):
            wanted = (rows[item, :, None] + stored_rows).reshape(1, -1)
            values = self._source.read(array[item : item + 1], wanted).reshape(
                -1, *plan.source.shape
            )
            function(
                np.ascontiguousarray(cropped(values, (range(len(values)), *plan.crop))), target
            )
