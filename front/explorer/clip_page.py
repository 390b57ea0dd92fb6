"""Everything about one clip or range: its streams in step, its fields, events and family."""

import msgspec
import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import CliplakeError, NotFetchedError, UnknownStreamError
from cliplake.explorer.browsing import Browser
from cliplake.explorer.cards import cards_of
from cliplake.explorer.reels import CLIP_PX, Item, Reel, item_array, items_of
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.charts import chart_of, value_range
from cliplake.query.display.curves import holds_curves, stream_curve
from cliplake.query.display.document import value_text
from cliplake.query.display.pictures import ItemVideo, holds_pictures
from cliplake.query.display.player_data import Json, chart_data, panel_data
from cliplake.query.display.show import USUAL_FPS
from cliplake.query.display.timing import span_of, timing_of
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items

_USUAL_PANELS = 12
_USUAL_CURVES = 3
_MOST_FIELD_VALUES = 32
_MOST_ROWS = 500
_MOST_VARIANTS = 24


class ClipRequest(msgspec.Struct, frozen=True):
    item: Item
    streams: tuple[str, ...] | None = None  # None: the usual ones
    stream: str = ""  # for the family's cards


def clip_page(browser: Browser, request: ClipRequest) -> Json:
    engine, item = browser.engine, request.item
    items = items_of(engine, item)
    fields = browser.lake.sql("from clips where sample_id = ?", [item.sample_id]).row(0, named=True)
    arrays = _arrays(engine, items)
    playable = {name: a for name, a in arrays.items() if holds_pictures(a) or holds_curves(a)}
    shown = _usual(engine, playable, items) if request.streams is None else request.streams
    scene = _scene(engine, item, items, [a for name, a in playable.items() if name in shown])
    scene["stepsPerSecond"] = (fields["fps"] or USUAL_FPS) / abs(int(items.step[0]))
    pictures_first = sorted(playable, key=lambda name: not holds_pictures(playable[name]))
    constants = {
        name: value_text(array.read().tolist(), 400)
        for name, array in arrays.items()
        if name not in playable and array.size <= _MOST_FIELD_VALUES
    }
    texts = {name: value_text(value, 400) for name, value in fields.items() if value is not None}
    texts.pop("cell_id", None)  # it only repeats the factors
    waiting = engine.catalog.unfetched(pl.col("key") == int(items.key[0])).select("origin")
    return {
        "scene": scene,
        "length": max(int(items.count[0]), 0),
        "streams": [{"name": name, "isShown": name in shown} for name in pictures_first],
        "unfetched": [n for n in waiting.collect()["origin"] if not n.startswith(FUTURES_PREFIX)],
        "ranges": _stored_ranges(browser, item),
        "fields": [*texts.items(), *constants.items()],
        "tables": [
            _table(browser, name, item)
            for name in ("events", "objects")
            if name in browser.lake.tables
        ],
        "family": _family(browser, fields["family_id"], item, request.stream),
    }


def _arrays(engine: Engine, items: Items) -> dict[str, StreamArray]:
    """The streams that the item has in the lake: the main video first, and banks last."""
    streams, arrays = engine.snapshot.streams, {}
    names = dict.fromkeys([*engine.stored_streams("rgb"), *streams])
    for name in sorted(names, key=lambda name: name.startswith(FUTURES_PREFIX)):
        if name in streams and streams[name].table is None:
            try:
                arrays[name] = item_array(engine, items, name)
            except (UnknownStreamError, NotFetchedError):
                continue
    return arrays


def _usual(engine: Engine, arrays: dict[str, StreamArray], items: Items) -> tuple[str, ...]:
    """Pictures while they fit, and a few curves: results and actions before the rest."""
    pictures, panel_count = [], 0
    for name, array in arrays.items():
        if holds_pictures(array):
            panel_count += len(ItemVideo(array, timing_of(array, items)).pictures)
            if panel_count <= _USUAL_PANELS:
                pictures.append(name)

    def rank(name: str) -> tuple[bool, ...]:
        record, is_float = arrays[name].record, arrays[name].dtype.kind == "f"
        return not record.derived, record.role != "action", record.role == "camera", not is_float

    clocks = engine.snapshot.clocks
    curves = [name for name, a in arrays.items() if not holds_pictures(a) and name not in clocks]
    return (*pictures, *sorted(curves, key=rank)[:_USUAL_CURVES])


def _scene(engine: Engine, item: Item, items: Items, arrays: list[StreamArray]) -> Json:
    timings = [timing_of(array, items) for array in arrays]
    steps = np.arange(max(int(items.count[0]), span_of(timings).stop))
    panels, charts, notes = [], [], []
    for array, timing in zip(arrays, timings, strict=True):
        try:
            if holds_pictures(array):
                reel = Reel(video := ItemVideo(array, timing), CLIP_PX)
                if legend := reel.colours[1]:
                    notes.append(f"{array.name}: {legend}")
                if video.is_cut_short:
                    notes.append(f"{array.name}: the first {len(video.pictures)} pictures")
                for number, picture in enumerate(video.pictures):
                    label = ", ".join(filter(None, [array.name, video.label(picture)]))
                    panels.append(panel_data(reel.data(engine, item, number), timing, 0, label))
            else:
                curve = stream_curve(array, timing)
                chart = chart_of(array.name, curve, value_range([curve]), steps, items)
                charts.append(chart_data(chart))
        except CliplakeError as error:  # the other streams are still worth seeing
            notes.append(str(error))
    group = {"title": "", "detail": "", "panels": panels, "charts": charts}
    return {"steps": steps.tolist(), "groups": [group], "caption": "; ".join(notes)}


def _stored_ranges(browser: Browser, item: Item) -> list[Json]:
    """The ranges of this clip on which streams are stored, such as forecasts."""
    if not any(record.per_item for record in browser.engine.snapshot.streams.values()):
        return []
    query = f"""
        select start, stop, step, string_agg(stream, ', ' order by stream) as streams from assets
        where sample_id = ? and abs(stop - start) > 1 group by all order by all
        limit {_MOST_VARIANTS}"""
    return browser.lake.sql(query, [item.sample_id]).to_dicts()


def _table(browser: Browser, name: str, item: Item) -> Json:
    query = f"select * exclude (sample_id) from {name} where sample_id = ?"
    try:
        table = browser.lake.sql(query, [item.sample_id], partial=True)
    except CliplakeError:  # none of its rows is fetched yet, so it has no other column
        table = pl.DataFrame()
    rows = [[value_text(value, 60) for value in row] for row in table.head(_MOST_ROWS).iter_rows()]
    return {"name": name, "columns": table.columns, "rows": rows, "total": len(table)}


def _family(browser: Browser, family_id: str, item: Item, stream: str) -> Json:
    """The other variants, each labelled by how it differs from this one."""
    family = browser.lake.select("select sample_id from clips where family_id = ?", [family_id])
    names = [name for name in browser.usual_facets if name != "cohorts"]
    is_own = family._selected.columns(["sample_id"]).to_series().to_numpy() == item.sample_id
    (own,) = cards_of(family[is_own]._selected, "", names)
    others = family[~is_own]
    cards = cards_of(others[:_MOST_VARIANTS]._selected, stream, names)
    for card in cards:
        card["labels"] = [label for label in card["labels"] if label not in own["labels"]]
    return {"id": family_id, "total": len(others), "cards": cards}
