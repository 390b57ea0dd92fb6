"""What a lake lists as a source: its clips, and a recipe whose `path` is each stream's name."""

import logging
from collections.abc import Mapping

import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.ingest.banks import bank_origin, streams_by_origin
from cliplake.catalog.recipe import FUTURES_PREFIX, Clips, Futures, Recipe, Stream, Words
from cliplake.catalog.sources.arrays import DOCUMENT_DTYPE
from cliplake.catalog.sqltext import literal
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    clip_columns,
    column_names,
    edited_columns,
    live_keys,
    observed_frames,
    stored_rows,
)
from cliplake.catalog.tables.snapshot import LAKE_LAYOUT, Snapshot, Source, source_label
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import SourceError
from cliplake.messages import first_few

log = logging.getLogger("cliplake")


def listed_clips(source: Catalog) -> pa.Table:
    """`clips` as the source's users see it. A digest comes with a clip's last array."""
    if not len(keys := live_keys(source)):
        raise SourceError(f"{source.store.location} has no clips; name an earlier snapshot")
    if incomplete := _incomplete_columns(source.snapshot):
        log.warning(
            "%s has not fetched the columns %s for all its clips, so they are left out; fetch "
            "them there, and ingest it again",
            source.store.location,
            first_few(incomplete),
        )
    stored = stored_rows(source, keys)
    columns = dict(zip(stored.column_names, stored.columns, strict=True))
    edited = clip_columns(source, edited_columns(source), keys)
    columns |= {values.name: values.to_arrow() for values in edited}
    columns["digest"] = pa.nulls(len(keys), pa.string())
    return pa.table(
        {name: columns[name] for name in column_names(source) if name not in incomplete}
    )


def _incomplete_columns(source: Snapshot) -> list[str]:
    """Those that some clips have yet to fetch. In a copy, their NULLs would pass for values."""
    if not source.awaited_origins:
        return []
    return [name for name in source.fetched_columns.values() if name in source.added_columns]


def lake_recipe(catalog: Catalog, target: Snapshot, source_name: str) -> Recipe:
    """It states every stream's record, so that nothing is guessed again."""
    source = catalog.snapshot
    incomplete = _incomplete_columns(source)
    if copied := [n for n in incomplete if n in target.sources.get(source_name, Source()).columns]:
        raise SourceError(
            f"{catalog.store.location} has clips that have not fetched the column {copied[0]!r}, "
            f"which this lake has from it; fetch {source.awaited_origins[0]!r} there, and ingest "
            "it again"
        )
    records = {n: r for n, r in source.streams.items() if r.dtypes != (DOCUMENT_DTYPE,)}
    origins = {name: _origin(name, record, target, source_name) for name, record in records.items()}
    # A stream that the source has dropped since keeps its arrays here.
    specs = streams_by_origin(target.sources.get(source_name, Source()).recipe) | {
        origins[name]: _spec(name, renamed(record, origins), is_video=name in source.video)
        for name, record in records.items()
    }
    # What the source has not fetched is listed too, so that no answer is short of it unseen.
    for origin, spec in streams_by_origin(source.recipe).items():
        name = stream_of(origin)
        if origin in source.unfetched and name not in origins and spec.table != "clips":
            origins[name] = _bank_origin(name) if name.startswith(FUTURES_PREFIX) else origin
            words = {word: getattr(spec, word) for word in Words.__struct_fields__}
            specs[origins[name]] = Stream(path=literal(name), key=spec.key, **words)

    boundaries = observed_frames(catalog)[live_keys(catalog)]
    stated = boundaries[boundaries > 0]
    clocks = [origins[name] for name in source.clocks if name in origins]
    # Every kind of bank may have each of the banks' streams.
    prefix = bank_origin(0, "")
    of_banks = {o.removeprefix(prefix): spec for o, spec in specs.items() if o.startswith(prefix)}
    banks = [
        Futures(files=(), bank_id="id", applies_to=old.applies_to, streams=of_banks)
        for old in source.recipe.futures
    ]
    return Recipe(
        layout=LAKE_LAYOUT,
        fps=source.recipe.fps,
        observed_frames=int(stated.min()) if len(stated) else None,
        factors=tuple(name for name in source.recipe.factors if name not in incomplete),
        video=tuple(origins[name] for name in source.video if name in origins),
        timestamps=clocks[0] if clocks else source.recipe.timestamps,
        clips=Clips(
            objects="objects" if "objects" in source.tables else None,
            events="events" if "events" in source.tables else None,
        ),
        streams={o: spec for o, spec in specs.items() if not o.startswith(FUTURES_PREFIX)},
        futures=tuple(banks),
        sampler=source.recipe.sampler,
    )


def stream_of(origin: str) -> str:
    """The name that stands for an origin until its arrays are fetched."""
    return FUTURES_PREFIX + origin.split("/", 2)[2] if origin.startswith(FUTURES_PREFIX) else origin


def renamed(record: StreamRecord, origins: Mapping[str, str]) -> StreamRecord:
    """With the other streams that it names as the target knows them."""
    timestamps, continues = (n and origins.get(n, n) for n in (record.timestamps, record.continues))
    return replace(record, timestamps=timestamps, continues=continues)


def _origin(name: str, record: StreamRecord, target: Snapshot, source_name: str) -> str:
    """Its own name, unless an added stream would then share that with another kind of stream."""
    if name.startswith(FUTURES_PREFIX):
        return _bank_origin(name)
    before = target.sources.get(source_name, Source()).recipe.streams
    if earlier := [origin for origin, spec in before.items() if spec.path == literal(name)]:
        return earlier[0]
    other = target.streams.get(name)
    if other and other.derived:
        words = ("derived", "per_item", *Words.__struct_fields__)
        is_free = all(getattr(other, word) == getattr(record, word) for word in words)
    else:
        is_free = not (record.derived and (other or name in target.recipe.streams))
    return name if is_free else f"{source_label(source_name)}/{name}"


def _bank_origin(name: str) -> str:
    """Of the first kind of bank, which here stands for all."""
    return bank_origin(0, name.removeprefix(FUTURES_PREFIX))


def _spec(name: str, record: StreamRecord, *, is_video: bool) -> Stream:
    words = {word: getattr(record, word) for word in Words.__struct_fields__}
    if "access" in record.guessed and not is_video:  # a control must not be declared the oracle's
        words["access"] = None
    # Values that became columns of `clips` are among the listed ones.
    words["table"] = None if record.table == "clips" else record.table
    return Stream(path=literal(name), columns=record.columns, **words)
