"""Working out the dtypes and shapes that a stream has over some items, without reading."""

from dataclasses import replace

import numpy as np

from cliplake.catalog.tables.stream_index import Form
from cliplake.errors import ShapeError
from cliplake.query.arrays.indexing import Positions
from cliplake.query.arrays.item_rows import StreamItems, View
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.items import repeated


def whole_array(stream: StreamItems) -> StreamArray:
    """All of the items. Those of one form, and as many rows, share a view."""
    index, items, ticks = stream.index, stream.items, stream.ticks
    forms = index.forms or (Form(np.dtype(np.uint8), ()),)
    form = index.form[items.key] if len(forms) > 1 else np.zeros(1, int)
    count = np.zeros(1, int) if ticks is None else ticks.count
    if count.strides == (0,):  # one number for all
        count = count[:1]
    if not len(items.key):
        form, count = np.arange(len(forms)), repeated(0, len(forms))
    time_axis = index.record.time_axis or 0

    def with_length(shape: tuple[int, ...], length: int) -> tuple[int, ...]:
        return shape if ticks is None else (*shape[:time_axis], length, *shape[time_axis + 1 :])

    if ticks is not None and len(forms) > 1:  # clips' lengths then make no difference
        alike = {(dtype, with_length(shape, 0)): at for at, (dtype, shape) in enumerate(forms)}
        form = np.array([alike[dtype, with_length(shape, 0)] for dtype, shape in forms])[form]
    traits = count * len(forms) + form
    distinct, numbers = traits[:1], None
    if traits.min() != traits.max():
        distinct, numbers = np.unique(traits, return_inverse=True)
    views = {}
    for number, trait in enumerate(distinct.tolist()):
        dtype, shape = forms[trait % len(forms)]
        shape = with_length(shape, trait // len(forms))
        axes: list[Positions] = [range(size) for size in shape]
        if ticks is not None and items.kind == "frames":
            axes[time_axis] = 0
        views[number] = View(dtype, shape, tuple(axes))
    ranks = {len(view.full_shape): number for number, view in views.items()}
    if len(ranks) > 1 and numbers is not None and len(items):
        keys = {n: int(items.key[np.argmax(numbers == n)]) for n in list(ranks.values())[:2]}
        first, second = (f"clip {stream.names[keys[n]]} has {views[n].full_shape}" for n in keys)
        raise ShapeError(f"{stream.name!r} differs in rank: {first}, but {second}; select one kind")
    views = {number: view for number, view in views.items() if len(view.axes) == max(ranks)}
    stream = replace(stream, row_axes=min(max(ranks), index.row_axes), view_numbers=numbers)
    return StreamArray(stream, range(len(items)), views)
