"""What the explorer knows of one snapshot: its columns, its facets, and recent results."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.errors import QueryError, UsageError
from cliplake.explorer.clauses import sql_name
from cliplake.explorer.facets import Facet, can_be_facet, facet_of, numbered
from cliplake.query.display.player_data import Json
from cliplake.query.lake import Lake
from cliplake.query.select.items import Integers
from cliplake.query.selection import Selection
from cliplake.storage.threads import usable_cores

_MOST_FACETS = 24
_SAMPLE_ROWS = 2000
_MOST_SAMPLE_VALUES = 40
_OF_LAKE = "select sample_id from clips"
_OF_SELECTION = "select selection.* from selection join clips using (sample_id)"
_IDS = ("sample_id", "family_id", "trajectory_id", "cell_id", "digest")


class Query(msgspec.Struct, frozen=True):
    sql: str
    partial: bool = False


class Verdict(NamedTuple):
    """What a query's conditions on one column let through, whoever wrote them."""

    passes: NDArray[np.bool_]  # by clip key
    chosen: list[int]  # the facet's codes


class Browser:
    """Threads may share it."""

    def __init__(self, lake: Lake, lent: Mapping[str, pl.DataFrame]) -> None:
        self.lake, self.engine, self.lent = lake, lake._engine, lent
        self.first_query = _OF_SELECTION if lent else _OF_LAKE
        # A result may hold every column of every clip, so few are kept.
        self.selection = lru_cache(maxsize=3)(self._select)
        self.clip_keys = lru_cache(maxsize=24)(self._clip_keys)
        self.verdict = lru_cache(maxsize=2 * _MOST_FACETS)(self._verdict)
        self.facet = lru_cache(maxsize=2 * _MOST_FACETS)(self._facet)

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first clips, which tell the columns' types and which of them repeat their values."""
        return self.engine.sql(f"from clips limit {_SAMPLE_ROWS}")

    @cached_property
    def columns(self) -> list[str]:
        """Those that can be a facet."""
        return [name for name, dtype in self.sample.schema.items() if can_be_facet(dtype)]

    @cached_property
    def families(self) -> Integers:
        """A number for each clip's family, by clip key."""
        ids = self.engine.clips(["family_id"]).to_series()
        return numbered(ids, ids.unique())

    @cached_property
    def usual_facets(self) -> list[str]:
        """Splits and cohorts, what users have added, factors, and other columns of few values."""
        snapshot = self.engine.snapshot
        plain = self.sample.select(pl.selectors.by_name(self.columns))
        few = [c for c in plain if c.dtype != pl.String or c.n_unique() <= _MOST_SAMPLE_VALUES]
        added = [column.name for column in few if column.name in snapshot.added_columns]
        repeating = [c.name for c in few if c.dtype != pl.String or c.count() >= 2 * c.n_unique()]
        first = ["source_name", "split", "cohorts", *added, *snapshot.recipe.factors]
        names = dict.fromkeys([*first, *repeating])
        candidates = [name for name in names if name in self.columns and name not in _IDS]
        if snapshot.awaited_origins:  # these would count the fetched clips alone
            candidates = [n for n in candidates if n not in snapshot.fetched_columns.values()]
        with ThreadPoolExecutor(usable_cores()) as pool:
            facets = pool.map(self.facet, candidates[:_MOST_FACETS])
        return [facet.name for facet in facets if len(facet.values) > 1]

    def describe(self) -> Json:
        snapshot, location = self.engine.snapshot, self.lake.location
        main = self.engine.stored_streams("rgb")
        streams = (
            [{"name": "rgb", "aspect": self._aspect(main[0])}] if "rgb" in self.lake.streams else []
        )
        timed = {name: r for name, r in snapshot.streams.items() if r.time_axis is not None}
        pictures = [name for name, record in snapshot.streams.items() if record.is_picture]
        actions = [name for name, record in timed.items() if record.role == "action"]
        streams += [
            {"name": name, "aspect": self._aspect(name)}
            for name in dict.fromkeys([*pictures, *actions, *timed])
            if (name,) != main and name not in snapshot.clocks
        ]
        return {
            "name": PurePosixPath(location).name,
            "location": location,
            "snapshot": snapshot.number,
            "start": self.first_query,
            "streams": streams,
            "saved": [(name, f"from saved.{sql_name(name)}") for name in self.lake.saved],
            "hasUnfetched": bool(snapshot.unfetched),
        }

    def schema(self) -> Json:
        """Each table's columns, with their types and their names in SQL."""
        tables = {}
        for table in [*self.lake.tables, *self.lent]:
            described = self.lake.sql(f"describe {table}", tables=self.lent)[:, :2]
            tables[table] = [(name, kind, sql_name(name)) for name, kind in described.iter_rows()]
        return tables

    def _aspect(self, stream: str) -> float:
        record = self.engine.snapshot.streams.get(stream)
        sizes = dict(zip(record.axes, record.shape or (), strict=False)) if record else {}
        return min(max((sizes.get("x") or 4) / (sizes.get("y") or 3), 0.75), 2)

    def _select(self, query: Query) -> Selection:
        return self.lake.select(query.sql, tables=self.lent, partial=query.partial)

    def _clip_keys(self, query: Query) -> Integers:
        return np.flatnonzero(np.bincount(self.selection(query)._selected.items.key))

    def _verdict(self, name: str, conditions: tuple[str, ...]) -> Verdict | None:
        """None if the conditions turn out to need more than this column."""
        facet, column = self.facet(name), self.engine.clips([name]).to_series()
        values, terms = facet.values, [f"({condition}\n)" for condition in conditions]
        of_values = of_clips = " and ".join(terms)
        if facet.owners is not None:
            values, of_values = (
                pl.Series([[v] for v in values], dtype=column.dtype),
                " or ".join(terms),
            )
        try:
            passes = self._passes(name, column, of_clips)
            return Verdict(passes, np.flatnonzero(self._passes(name, values, of_values)).tolist())
        except QueryError:
            return None

    def _passes(self, name: str, values: pl.Series, condition: str) -> NDArray[np.bool_]:
        query = f"select coalesce(({condition})::boolean, false) from lent as clips"
        return self.engine.sql(query, tables={"lent": values.to_frame(name)}).to_series().to_numpy()

    def _facet(self, name: str) -> Facet:
        if name not in self.columns:
            raise UsageError(f"`clips` has no column {name!r} of plain values; choose another")
        return facet_of(self.engine.clips([name]).to_series(), self.engine.live_keys)
