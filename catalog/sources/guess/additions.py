"""What a later detection may add to the recipe that the first one drafted."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Stream
from cliplake.catalog.sources.guess import access

T = TypeVar("T")


def with_additions(stored: Recipe, fresh: Recipe) -> Recipe:
    """New files, streams and banks come in. Ids, roles and clocks stay as they were decided."""
    streams, names = dict(stored.streams), {}
    for name, stream in fresh.streams.items():
        if _is_new(name, stream, stored):
            names[name] = name
            while names[name] in streams:
                names[name] += "_new"
            streams[names[name]] = stream
    clips, index = stored.clips, stored.asset_index
    if clips.files:
        # A manifest that is gone must not stop the ingest that tells of its lost clips.
        clips = replace(clips, files=fresh.clips.files)
    if index and fresh.asset_index and index.records == fresh.asset_index.records:
        index = replace(index, files=fresh.asset_index.files)
    clips = replace(
        clips,
        documents=_joined(clips.documents, fresh.clips.documents),
        objects=clips.objects or _unless_stored(stored, "objects", fresh.clips.objects),
        events=clips.events or _unless_stored(stored, "events", fresh.clips.events),
    )
    known_lists = {path for one in stored.futures for path in one.files}
    futures = [one for one in fresh.futures if known_lists.isdisjoint(one.files)]
    is_open = any(streams[name].time_axis == "auto" for name in names.values())
    return replace(
        stored,
        video=_union(stored.video, (names[name] for name in fresh.video if name in names)),
        parts=fresh.parts,
        clips=clips,
        sidecars=fresh.sidecars | stored.sidecars,
        asset_index=index,
        streams=streams,
        futures=(*stored.futures, *futures),
        questions=fresh.questions if is_open else (),
    )


def _is_new(name: str, stream: Stream, stored: Recipe) -> bool:
    alike = {n: one for n, one in stored.streams.items() if one.path == stream.path}
    if any((one.key or n) == (stream.key or name) for n, one in alike.items()):
        return False
    if name in stored.streams and not alike and stored.layout != "episodes":
        return False  # detection now spells its path another way
    if stream.key != EVERY_KEY and any(one.key == EVERY_KEY for one in alike.values()):
        # Its arrays come in anyway. Only a video under a new key needs a stream of its own.
        return bool(access.shown({name: stream}))
    return name not in alike


def _unless_stored(stored: Recipe, table: str, sql: str | None) -> str | None:
    return None if any(stream.table == table for stream in stored.streams.values()) else sql


def _joined(stored: dict[str, str], fresh: dict[str, str]) -> dict[str, str]:
    return {name: sql for name, sql in fresh.items() if sql not in stored.values()} | stored


def _union(first: Iterable[T], second: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys([*first, *second]))
