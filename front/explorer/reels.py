"""One item's stream for the page: in pages of pictures that are read when they are asked for."""

import math
from functools import cached_property, lru_cache
from urllib.parse import urlencode

import msgspec
import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.colours import Painter, painter
from cliplake.query.display.pictures import ItemVideo, Picture, holds_pictures
from cliplake.query.display.player_data import Json, reel_data
from cliplake.query.display.sprites import sprite
from cliplake.query.display.timing import timing_of
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items
from cliplake.query.select.resolve import resolve

CARD_PX, CLIP_PX = 256, 1024  # the longer side of a picture, at most
_PAGE_PIXELS = 600_000
_MOST_PAGE_FRAMES = 64
_MOST_LOSSLESS_PIXELS = 96 * 96
_SCALE_FRAMES = 5


class Item(msgspec.Struct, frozen=True, omit_defaults=True):
    """A clip, range or frame, named as in selection.jsonl."""

    sample_id: str
    frame: int | None = None
    start: int | None = None
    stop: int | None = None
    step: int | None = None
    pad_bounds: tuple[int, int] | None = None


class ReelRequest(msgspec.Struct, frozen=True, kw_only=True):
    item: str  # an Item, as JSON
    stream: str
    picture: int
    size: int


class PageRequest(ReelRequest, frozen=True):
    page: int


class PixelRequest(ReelRequest, frozen=True):
    tile: int
    x: float  # from 0 to 1
    y: float


class Reel:
    def __init__(self, video: ItemVideo, size: int) -> None:
        self.video, self.size = video, size
        self.shape = video.shape_at(size)
        self.per_page = max(1, min(_PAGE_PIXELS // math.prod(self.shape), _MOST_PAGE_FRAMES))

    @cached_property
    def colours(self) -> tuple[Painter, str]:
        """A few frames set the scale, so that every page has the same."""
        video, rows = self.video, self.video.timing.rows
        if video.style == "labels" or (video.style == "image" and video.array.dtype == np.uint8):
            return painter(video.style, [])
        few = rows[np.unique(np.linspace(0, len(rows) - 1, _SCALE_FRAMES).astype(int))]
        return painter(video.style, [video.read(one, few, self.size) for one in video.pictures])

    def data(self, engine: Engine, item: Item, picture: int) -> Json:
        # With the snapshot in its address, a page never changes, and the browser may keep it.
        request = {
            "snapshot": engine.snapshot.number,
            "item": msgspec.json.encode(item).decode(),
            "stream": self.video.array.name,
            "picture": picture,
            "size": self.size,
        }
        address = f"api/pictures?{urlencode(request)}&page="
        return reel_data(address, len(self.video.timing.rows), self.per_page, *self.shape)


def items_of(engine: Engine, item: Item) -> Items:
    row = pl.DataFrame([msgspec.json.decode(msgspec.json.encode(item))])
    return resolve(engine, row, is_ordered=True, duplicates="keep")[0]


def item_array(engine: Engine, items: Items, stream: str) -> StreamArray:
    return stream_array(engine, items, stream)[0]


class Reels:
    """The reels of one snapshot that were last asked for."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reel = lru_cache(maxsize=256)(self._make)

    def page(self, request: PageRequest) -> tuple[bytes, str]:
        """An image, and its media type."""
        reel, picture = self._find(request)
        video, first = reel.video, request.page * reel.per_page
        if not 0 <= first < len(video.timing.rows):
            raise UsageError(f"{request.stream!r} has no page {request.page}; reload the page")
        values = video.read(picture, video.timing.rows[first : first + reel.per_page], reel.size)
        pixels = reel.colours[0](values)
        if math.prod(reel.shape) <= _MOST_LOSSLESS_PIXELS:
            return sprite(pixels, None), "image/png"
        return sprite(pixels, 80 if reel.size <= CARD_PX else 92), "image/jpeg"

    def pixel(self, request: PixelRequest) -> Json:
        reel, picture = self._find(request)
        video, factor = reel.video, reel.video.shrink_factor(reel.size)
        if not (
            0 <= request.tile < len(video.timing.rows) and math.isfinite(request.x + request.y)
        ):
            raise UsageError(f"{request.stream!r} has no such pixel; reload the page")
        y, x = (
            int(min(max(share * size * factor, 0), size * factor - 1))
            for share, size in zip((request.y, request.x), reel.shape, strict=True)
        )
        values = video.values_at(picture, int(video.timing.rows[request.tile]), y, x)
        return {"y": y, "x": x, "values": list(map(str, values))}

    def _find(self, request: ReelRequest) -> tuple[Reel, Picture]:
        reel = self._reel(request.item, request.stream, min(max(request.size, 16), CLIP_PX))
        if not 0 <= request.picture < len(reel.video.pictures):
            raise UsageError(
                f"{request.stream!r} has no picture {request.picture}; reload the page"
            )
        return reel, reel.video.pictures[request.picture]

    def _make(self, item: str, stream: str, size: int) -> Reel:
        items = items_of(self._engine, msgspec.json.decode(item, type=Item))
        array = item_array(self._engine, items, stream)
        if not holds_pictures(array):
            raise UsageError(f"{stream!r} holds no pictures; reload the page")
        return Reel(ItemVideo(array, timing_of(array, items)), size)
