"""A lazy array as a Dask array or an xarray DataArray. Neither reads until it is computed."""

from typing import Any

import numpy as np

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import ShapeError, import_extra
from cliplake.query.arrays.indexing import as_array, shape_of
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.items import Integers

_CHUNK_BYTES = 64 << 20


def to_dask(array: StreamArray) -> Any:
    dask_array = import_extra("dask.array", extra="dask")
    shape = [size for size in array.shape if size is not None]
    if len(shape) < array.ndim:
        raise ShapeError(
            f"{array.name!r} has shape {array.shape}, and Dask and xarray need every size; "
            "slice each axis of size None to a common size, or select clips that agree"
        )
    # Inner axes stay whole for as long as they fit, as they do in storage.
    chunks: list[int] = []
    room = _CHUNK_BYTES // array.dtype.itemsize
    for size in reversed(shape):
        chunks.insert(0, max(1, min(size, room)))
        room //= max(1, size)
    meta = np.empty((0,) * array.ndim, array.dtype)
    return dask_array.from_array(
        array, tuple(chunks), name=False, asarray=True, fancy=False, meta=meta
    )


def to_xarray(array: StreamArray) -> Any:
    xarray = import_extra("xarray", extra="xarray")
    values = to_dask(array)
    stream, picked, _ = array.parts
    item_dims = array.axes[: len(shape_of(picked))]
    items = stream.items.take(as_array(picked))
    keys, inverse = np.unique(items.key, return_inverse=True)
    ids = np.array([str(stream.names[key]) for key in keys.tolist()], object)[inverse]
    labels = {"bank_id" if array.name.startswith(FUTURES_PREFIX) else "sample_id": ids}
    if stream.by_frame:
        labels["frame" if items.kind == "frames" else "start"] = items.start
    coordinates: dict[str, Any] = {
        name: (item_dims, column.reshape(shape_of(picked))) for name, column in labels.items()
    }
    if "time" in array.axes and (times := _common_times(array)) is not None:
        coordinates["time"] = times
    return xarray.DataArray(values, coordinates, array.axes, name=array.name)


def _common_times(array: StreamArray) -> Integers | None:
    """Frames of whole clips, or else places in the items, if all items have the same."""
    (stream, _, views), record = array.parts, array.record
    if record.timestamps or record.time_axis is None:
        return None
    # Counted from the end, one slice lands on other rows in a longer clip.
    first, *others = (as_array(view.axes[record.time_axis]) for view in views.values())
    if not all(np.array_equal(first, other) for other in others):
        return None
    return first if stream.by_frame else record.first_frame + first * record.every
