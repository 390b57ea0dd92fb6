"""The cards of the grid: a picture or a curve for each item, and a few of its values."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import CliplakeError, NotFetchedError, UnknownStreamError
from cliplake.explorer.browsing import Browser, Query
from cliplake.explorer.reels import CARD_PX, Item, Reel, item_array
from cliplake.query.arrays.lookup import origins_of, unfetched_keys
from cliplake.query.display.charts import chart_of, value_range
from cliplake.query.display.curves import holds_curves, stream_curve
from cliplake.query.display.document import value_text
from cliplake.query.display.pictures import ItemVideo, holds_pictures
from cliplake.query.display.player_data import Json, chart_data
from cliplake.query.display.show import USUAL_FPS
from cliplake.query.display.timing import span_of, timing_of
from cliplake.query.select.columns import FRAME_COLUMNS, frame_column_names
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items
from cliplake.query.select.selected import Selected


class CardsRequest(Query, frozen=True, kw_only=True):
    first: Annotated[int, msgspec.Meta(ge=0)]
    count: Annotated[int, msgspec.Meta(ge=1, le=200)]
    stream: str = ""
    labels: tuple[str, ...] = ()


def result_cards(browser: Browser, request: CardsRequest) -> list[Json]:
    selection = browser.selection(Query(request.sql, request.partial))
    part = selection[request.first : request.first + request.count]
    return cards_of(part._selected, request.stream, request.labels)


def cards_of(selected: Selected, stream: str, labels: Sequence[str]) -> list[Json]:
    engine, items = selected.engine, selected.items.explicit()
    addresses = selected.columns(["sample_id", *frame_column_names(items)])
    labels = [name for name in labels if name not in FRAME_COLUMNS[items.kind]]
    table = selected.columns(list(dict.fromkeys(["fps", *labels])), partial=True)
    is_waiting = _are_waiting(engine, items, stream)
    cards = []
    for number, address in enumerate(addresses.iter_rows(named=True)):
        item, row = msgspec.convert(address, Item), table.row(number, named=True)
        one = items.take(np.array([number]))
        face: Json = {"note": "not fetched"}
        if not is_waiting[number]:
            face = _face(engine, item, one, stream, row["fps"] or USUAL_FPS)
        values = [(name, value_text(row[name], 40)) for name in labels if row[name] is not None]
        cards.append({"item": item, "labels": values, **face})
    return cards


def _are_waiting(engine: Engine, items: Items, stream: str) -> NDArray[np.bool_]:
    """Which items have yet to fetch it. One look for all is far quicker than an error for each."""
    if not engine.snapshot.unfetched or stream.startswith(FUTURES_PREFIX):
        return np.zeros(len(items), bool)
    origins = origins_of(engine, stream) if stream else set(engine.snapshot.unfetched)
    is_waiting = np.isin(items.key, unfetched_keys(engine, origins))
    # `rgb` may stand for several videos, of which one is enough.
    return (
        is_waiting & (engine.index(stream).form[items.key] < 0) if stream == "rgb" else is_waiting
    )


def _face(engine: Engine, item: Item, one: Items, stream: str, fps: float) -> Json:
    if not stream:
        return {"note": "no arrays"}
    try:
        array = item_array(engine, one, stream)
        if holds_pictures(array):
            timing = timing_of(array, one)
            reel = Reel(ItemVideo(array, timing), CARD_PX)
            rows_a_frame = len(timing.rows) / len(span_of([timing])) / abs(int(one.step[0]))
            return {"reel": reel.data(engine, item, 0), "rate": fps * rows_a_frame}
        if holds_curves(array):
            curve = stream_curve(array, timing := timing_of(array, one))
            span = span_of([timing])
            ends = np.array([span[0], span[-1]])
            return {"chart": chart_data(chart_of(stream, curve, value_range([curve]), ends, one))}
        return {"note": value_text(array.read().tolist(), 120) if array.size < 64 else "no picture"}
    except NotFetchedError:
        return {"note": "not fetched"}
    except UnknownStreamError:
        return {"note": f"no {stream}"}
    except CliplakeError as error:
        return {"note": str(error)}
