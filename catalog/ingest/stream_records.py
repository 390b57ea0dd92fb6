"""Naming a source's newly stored streams, and deciding the record of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.ingest.convert import times_key
from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX, Stream, Words
from cliplake.catalog.sources.guess.stream_clocks import guess_clock, guess_own_times, guess_timed
from cliplake.catalog.sources.guess.stream_meaning import (
    describe,
    describe_bank,
    is_seen,
    main_video,
    stated_timed,
)
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_columns
from cliplake.catalog.tables.frames import derive_tables
from cliplake.catalog.tables.schemas import IS_CLIP, is_from
from cliplake.catalog.tables.snapshot import LAKE_LAYOUT, Snapshot, Source, source_label
from cliplake.catalog.tables.stream_record import Feed, StreamRecord
from cliplake.errors import RecipeError, ShapeError, UsageError
from cliplake.messages import first_few

_Records = dict[str, StreamRecord]
# Sources share a stream only if they agree on these.
_SHARED_WORDS = ("role", "axes", "access", "timed", "first_frame", "every", "timestamps", "columns")


@dataclass(frozen=True)
class Recorded:
    catalog: Catalog
    placements: pl.DataFrame  # the new ones, with their `stream`
    is_retimed: bool  # whether they have changed the guess for arrays that were stored before


@dataclass(frozen=True)
class _Timing:
    """How one source's streams run over time."""

    by_frame: set[str]  # those whose rows follow the frames
    own_times: dict[str, str]  # each that has a rate of its own, and the stream of its times
    clock: str | None  # the stream with each frame's time


def record_streams(
    catalog: Catalog, source_name: str, new: pl.DataFrame, old: pl.DataFrame, *, keep_guesses: bool
) -> Recorded:
    """Enter new placements of one source in the records. `old` has its clips' other ones."""
    snapshot, source = catalog.snapshot, catalog.snapshot.sources[source_name]
    # Inside, streams go by the names that they would have in a lake of this source alone.
    before = _records_of(snapshot, source_name)
    new, records = _named(source_name, source, before, new)
    open_names = {name for name in records if name not in before}
    if not keep_guesses:
        open_names |= {name for name, record in before.items() if len(record.feeds) == 1}
    records = counted_in(records, new)
    local = {stored: name for name, stored in snapshot.stored_names(source_name).items()}
    held = pl.concat([old.with_columns(pl.col("stream").replace(local)), new])
    decided, clock = _decided(catalog, source, records, held, open_names)
    is_retimed = _differ_in_clock(before, decided)
    if is_retimed:
        stored = catalog.scan("placements").filter(is_from(source)).collect()
        held = pl.concat([stored.with_columns(pl.col("stream").replace(local)), new])
        decided, clock = _decided(catalog, source, records, held, open_names)
        is_retimed = _differ_in_clock(before, decided)
    catalog = _entered(catalog, source_name, decided, clock)
    names = catalog.snapshot.stored_names(source_name)
    return Recorded(catalog, new.with_columns(pl.col("stream").replace(names)), is_retimed)


def with_main_streams(catalog: Catalog, source_name: str) -> Catalog:
    """Name a source's video and clock from its recipe, before any of its arrays is stored."""
    if _records_of(catalog.snapshot, source_name):
        return catalog
    return _entered(
        catalog, source_name, {}, catalog.snapshot.sources[source_name].recipe.timestamps
    )


def counted_in(records: Mapping[str, StreamRecord], placements: pl.DataFrame) -> _Records:
    counted = dict(records)
    by_stream = placements.drop_nulls("stream").group_by("stream")
    summaries = by_stream.agg(pl.col("dtype", "shape").unique(), pl.len())
    for name, dtypes, shapes, count in summaries.iter_rows():
        counted[name] = records[name].counting(dtypes, shapes, count)
    return counted


def with_narrowed_records(catalog: Catalog) -> Catalog:
    """After clips or their arrays have gone: a stream has the dtypes and shape of those left."""
    streams = dict(catalog.snapshot.streams)
    mixed = [
        name
        for name, record in streams.items()
        if (len(record.dtypes) > 1 or record.shape is None or None in record.shape)
        and not name.startswith(FUTURES_PREFIX)
    ]
    if not mixed:
        return catalog
    rows = catalog.scan("placements").filter(pl.col("stream").is_in(mixed))
    forms = rows.select("stream", "dtype", "shape").unique().group_by("stream").all().collect()
    for name, dtypes, shapes in forms.iter_rows():
        old = streams[name]
        new = replace(old, count=0).counting(dtypes, shapes, old.count)
        first_axis = int(old.timed)  # clips' lengths have no say in the guess
        is_reshaped = (old.shape or ())[first_axis:] != (new.shape or ())[first_axis:]
        if is_reshaped and "axes" in old.guessed:
            said = Words(role=None if "role" in old.guessed else old.role, timed=old.timed)
            guess = describe(name, said, new.dtypes, new.shape)
            new = replace(new, role=guess.role, axes=guess.axes)
        streams[name] = new
    if streams == catalog.snapshot.streams:
        return catalog
    no_keys = np.empty(0, int)  # `frames` is written again if its columns change
    return derive_tables(catalog.changed(streams=streams), no_keys, revisited=no_keys)


def listed_lengths(catalog: Catalog, source: Source) -> pl.Series:
    """By key: each clip's length, if its source lists it."""
    if source.lists_lengths:
        return stored_columns(catalog, ["n_frames"]).to_series()
    return pl.Series(dtype=pl.Int64).clear(catalog.row_count("clips"))


def _records_of(snapshot: Snapshot, source_name: str) -> _Records:
    names = snapshot.stored_names(source_name)
    local = {stored: name for name, stored in names.items()}
    return {
        name: _with_times_renamed(snapshot.streams[stored], local) for name, stored in names.items()
    }


def _named(
    source_name: str, source: Source, known: _Records, placements: pl.DataFrame
) -> tuple[pl.DataFrame, _Records]:
    """Fill in `stream`. An array found in a file takes its key as its name, where that is free."""
    specs, records = streams_by_origin(source.recipe), dict(known)
    names = {
        (feed.origin, feed.key): feed.name
        for record in known.values()
        for feed in record.feeds
        if feed.source == source_name
    }
    found = placements.filter(pl.col("array").is_not_null()).select("origin", "source_key")
    order = {origin: position for position, origin in enumerate(specs)}
    pairs = sorted(found.unique(maintain_order=True).rows(), key=lambda p: order.get(p[0], 0))
    pairs = [pair for pair in pairs if pair not in source.dropped_streams]
    for origin, key in pairs:
        if (origin, key) in names:
            continue
        name = "" if key == "arr_0" else key  # what NumPy calls an array saved without a name
        if origin.startswith(FUTURES_PREFIX):
            name = FUTURES_PREFIX + (name or origin.split("/", 2)[2])
        elif source.recipe.layout == LAKE_LAYOUT:  # its keys only keep the clips' digests
            name = origin
        else:
            name, taken = name or origin, {*names.values(), "is_pad", *(set(specs) - {origin})}
            if key and (specs[origin].table or name in taken or name.startswith(FUTURES_PREFIX)):
                name = f"{origin}/{key}"
        names[origin, key] = name
        record = records.get(name, StreamRecord(origin=origin))
        records[name] = replace(record, feeds=(*record.feeds, Feed(source_name, origin, key, name)))
    named = pl.DataFrame(
        [(*pair, names[pair]) for pair in pairs],
        schema=dict.fromkeys(("origin", "source_key", "stream"), pl.String),
        orient="row",
    )
    joined = placements.drop("stream").join(named, on=["origin", "source_key"], how="left")
    is_kept = pl.col("array").is_not_null() & pl.col("stream").is_not_null()
    kept = joined.with_columns(pl.when(is_kept).then(pl.col("stream", "array")))
    return kept.select(placements.columns), records


def _decided(
    catalog: Catalog, source: Source, records: _Records, held: pl.DataFrame, open_names: set[str]
) -> tuple[_Records, str | None]:
    """The records, with the held ones among those named decided afresh; and the source's clock."""
    recipe, specs = source.recipe, streams_by_origin(source.recipe)
    held_names = set(held["stream"].drop_nulls().unique())
    words = {
        name: _words(specs[record.origin], record)
        for name, record in records.items()
        if name in open_names & held_names
    }
    timing = _timing(catalog, source, records, held.filter(IS_CLIP).drop_nulls("stream"), words)
    decided = dict(records)
    for name, said in words.items():
        try:
            decided[name] = _described(catalog, source, records, name, said, timing)
        except (ShapeError, UsageError) as error:
            raise RecipeError(f"recipe [streams.{records[name].origin}]: {error}") from None
        may_come = catalog.snapshot.unfetched or said.timestamps in specs
        if said.timestamps not in (None, *records) and not may_come:
            raise RecipeError(
                f"recipe [streams.{records[name].origin}]: there is no stream {said.timestamps!r} "
                f"to take timestamps from; there are {first_few(list(records), 20)}"
            )
    for name in main_video(recipe, _of_clips(decided)):
        is_open = name in words and words[name].access is None
        if is_open and (name in ("rgb", *recipe.video) or is_seen(name, decided[name])):
            decided[name] = replace(decided[name], access="student")
    return decided, timing.clock


def _timing(
    catalog: Catalog,
    source: Source,
    records: _Records,
    held: pl.DataFrame,
    words: Mapping[str, Stream],
) -> _Timing:
    """What the words say of time holds. Lengths settle what they leave open."""
    of_clips = _of_clips(records)
    video = main_video(source.recipe, of_clips)
    by_frame, unsaid, drawn = set[str](), set[str](), list[str]()
    for name, record in of_clips.items():
        said = words.get(name)
        is_timed = record.timed if said is None else stated_timed(said)
        if is_timed is None:
            unsaid.add(name)
        elif is_timed and not (said or record).timestamps:
            by_frame.add(name)
        if ((said or record).axes or ())[:2] == ("draw", "time"):
            drawn.append(name)
    if unsaid:
        # An array's length is that of its first axis, which in these counts draws and not frames.
        frames = pl.col("shape").list.get(1, null_on_oob=True)
        is_drawn = pl.col("stream").is_in(drawn)
        held = held.with_columns(length=pl.when(is_drawn).then(frames).otherwise("length"))
        lengths, is_partial = listed_lengths(catalog, source), bool(catalog.snapshot.unfetched)
        by_frame |= unsaid & guess_timed(held, lengths, video, is_partial=is_partial)
    clock = guess_clock(of_clips, by_frame, video, source.recipe.timestamps)
    own_times = guess_own_times(held, records, unsaid - by_frame) if clock in by_frame else {}
    return _Timing(by_frame, own_times, clock)


def _described(
    catalog: Catalog, source: Source, records: _Records, name: str, said: Stream, timing: _Timing
) -> StreamRecord:
    old = records[name]
    if name.startswith(FUTURES_PREFIX):
        short, first_future = name.removeprefix(FUTURES_PREFIX), source.recipe.observed_frames or 0
        frames = _clip_frames(catalog, source, records, timing.by_frame)
        record = describe_bank(short, said, old.dtypes, old.shape, first_future, frames)
    else:
        is_timed = name in timing.by_frame or name in timing.own_times
        record = describe(name, said, old.dtypes, old.shape, looks_timed=is_timed)
        record = replace(record, timestamps=timing.own_times.get(name, record.timestamps))
    # The first guess of role and axes holds when more arrays come, unless the axes no longer fit.
    if old.axes and (old.timed, len(old.axes)) == (record.timed, len(record.axes)):
        record = replace(record, role=old.role, axes=old.axes)
    return replace(
        record,
        origin=old.origin,
        feeds=old.feeds,
        count=old.count,
        columns=said.columns,
        table=said.table,
    )


def _of_clips(records: _Records) -> _Records:
    return {name: record for name, record in records.items() if not name.startswith(FUTURES_PREFIX)}


def _clip_frames(
    catalog: Catalog, source: Source, records: _Records, timed: set[str]
) -> int | None:
    """The length of the longest timed stream, or before any is stored, of the longest clip."""
    lengths = [(records[name].shape or (None,))[0] for name in timed if name in records]
    listed: list[int] = listed_lengths(catalog, source).drop_nulls().unique().to_list()
    return max(filter(None, lengths), default=max(listed, default=None))


def _words(spec: Stream, record: StreamRecord) -> Stream:
    """A recipe's stream, with what its other keys imply."""
    if record.source_key == times_key(record.origin):
        return Stream(path=spec.path, role="data", timed=True, unit="s", access=spec.access)
    if spec.table:
        return replace(spec, timed=False)
    if spec.timed is None and spec.time_axis not in (0, "auto"):
        return replace(spec, timed=True)
    if spec.key == EVERY_KEY and spec.first_frame == 0:  # which says nothing of each array
        return replace(spec, first_frame=None)
    return spec


def _differ_in_clock(before: _Records, after: _Records) -> bool:
    return any(
        (old.timed, old.timestamps) != (after[name].timed, after[name].timestamps)
        for name, old in before.items()
    )


def _entered(catalog: Catalog, source_name: str, records: _Records, clock: str | None) -> Catalog:
    """Put a source's records in the snapshot. A new one joins another source's, or stands apart."""
    snapshot, source = catalog.snapshot, catalog.snapshot.sources[source_name]
    streams, names = dict(snapshot.streams), snapshot.stored_names(source_name)
    dropped = {origin for origin, key in source.dropped_streams if not key}
    video = [name for name in main_video(source.recipe, _of_clips(records)) if name not in dropped]
    # A stream of times comes before those that name it, which need its name in this lake.
    for name in sorted(records, key=lambda name: records[name].timestamps not in (None, name)):
        record = _with_times_renamed(records[name], names)
        if name in names or name not in streams:
            names.setdefault(name, name)
        elif _can_join(snapshot, name, record, _duty(name, video, (clock, *source.other_clocks))):
            names[name] = name
            other = streams[name].counting(record.dtypes, [record.shape], record.count)
            record = replace(other, feeds=(*other.feeds, *record.feeds))
        else:
            names[name] = _apart(name, source_name)
            record = _with_times_renamed(records[name], names)  # it may hold its own times
        streams[names[name]] = record
    stored_video = tuple(names.get(name, name) for name in video)
    stored_clock = clock and names.get(clock, clock)
    return catalog.changed(streams=streams).with_source(
        source_name, video=stored_video, clock=stored_clock
    )


def _with_times_renamed(record: StreamRecord, names: Mapping[str, str]) -> StreamRecord:
    return replace(record, timestamps=names.get(record.timestamps or "", record.timestamps))


def _duty(name: str, video: Sequence[str], clocks: Sequence[str | None]) -> tuple[int | None, bool]:
    """A stream's rank among its source's videos, and whether it is a clock of that source."""
    return video.index(name) if name in video else None, name in clocks


def _can_join(
    snapshot: Snapshot, name: str, record: StreamRecord, duty: tuple[int | None, bool]
) -> bool:
    other = snapshot.streams[name]
    if other.derived or other.table != record.table or record.unit not in (None, other.unit):
        return False
    its_source = other.feeds[0].source
    agree = all(getattr(other, word) == getattr(record, word) for word in _SHARED_WORDS)
    its_duty = _duty(name, snapshot.sources[its_source].video, snapshot.clocks_of(its_source))
    return agree and duty == its_duty


def _apart(name: str, source_name: str) -> str:
    prefix = FUTURES_PREFIX if name.startswith(FUTURES_PREFIX) else ""
    return f"{prefix}{source_label(source_name)}/{name.removeprefix(prefix)}"
