"""A lazy array as a Dask array or an xarray DataArray. Neither reads until it is computed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cliplake.errors import ShapeError, import_extra
from cliplake.query.arrays.indexing import as_array, shape_of
from cliplake.query.arrays.stream_array import StreamArray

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


def to_xarray(array: StreamArray, item_axes: Callable[..., Any]) -> Any:
    xarray = import_extra("xarray", extra="xarray")
    values = to_dask(array)
    stream, picked, views = array.parts
    item_dims = [[], ["item"], ["set", "variant"]][len(shape_of(picked))]
    items = stream.items.take(as_array(picked))
    keys, inverse = np.unique(items.key, return_inverse=True)
    ids = np.array([str(stream.names[key]) for key in keys.tolist()], object)[inverse]
    labels = {"bank_id" if stream.row_axes == 2 else "sample_id": ids}
    if stream.by_frame:
        labels["frame" if items.kind == "frames" else "start"] = items.start
    coordinates: dict[str, Any] = {
        name: (item_dims, column.reshape(shape_of(picked))) for name, column in labels.items()
    }
    dims = list(item_dims)
    axes_by_view = [item_axes(stream, view) for view in views.values()]
    for number, axes in enumerate(zip(*axes_by_view, strict=True)):
        role, positions = axes[0]
        if isinstance(positions, int):
            continue
        dims.append(role if role and role not in dims else f"axis_{number}")
        # Counted from the end, one slice lands on other rows in a longer clip.
        if role == "time" and all(np.array_equal(a.positions, positions) for a in axes):
            coordinates[role] = as_array(positions)
    return xarray.DataArray(values, coordinates, dims, name=array.name)
