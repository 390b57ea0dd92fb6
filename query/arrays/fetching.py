"""Which of the recipe's streams a fetch converts."""

from collections.abc import Sequence

from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import UnknownStreamError, UsageError
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.lookup import origins_of, stream_names
from cliplake.query.select.engine import Engine


def origins_to_fetch(
    engine: Engine, streams: Names | None, mode: str | None, *, references: bool
) -> set[str]:
    snapshot, recipe = engine.snapshot, engine.snapshot.recipe
    if mode not in (None, "student", "teacher", "oracle"):
        raise UsageError(f'mode must be "student", "teacher" or "oracle", not {mode!r}')
    if references and mode in ("student", "teacher"):
        raise UsageError("future banks are for oracle mode only; leave out one of the two options")
    origins = set()
    for stream in as_names(streams):
        if not (found := origins_of(engine, stream)):
            known = ", ".join(dict.fromkeys([*stream_names(engine), *recipe.streams]))
            raise UnknownStreamError(f"unknown stream {stream!r}; the lake has: {known}")
        origins |= found
    if mode == "oracle" or (mode is None and streams is None):
        origins |= set(recipe.streams)
    elif mode is not None:
        allowed = {name for name, stream in recipe.streams.items() if stream.access == mode}
        if mode == "student":
            allowed |= _known_origins(engine, snapshot.video)
        if not allowed:
            raise UsageError(f"the recipe gives no stream {mode} access; name the streams instead")
        origins |= allowed | _known_origins(engine, snapshot.clocks)
    # A stream with times of its own is placed by those, and by the frames' times.
    stated = [spec.timestamps for name, spec in recipe.streams.items() if name in origins]
    recorded = [r.timestamps for r in snapshot.streams.values() if r.origins & origins]
    if times := [name for name in (*stated, *recorded) if name]:
        origins |= _known_origins(engine, (*times, *snapshot.clocks))
    if references:
        origins |= {name for name in streams_by_origin(recipe) if name.startswith(FUTURES_PREFIX)}
    return origins


def _known_origins(engine: Engine, streams: Sequence[str]) -> set[str]:
    """Unlike `origins_of`, without the files that merely may hold a stream."""
    records = engine.snapshot.streams
    return set(streams).union(*(records[name].origins for name in streams if name in records))
