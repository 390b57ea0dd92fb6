"""One snapshot, with everything that is worked out from it once and kept."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import clip_columns, column_names, live_keys, observed_frames
from cliplake.catalog.tables.groups import GROUP_TABLES
from cliplake.catalog.tables.locate import locate
from cliplake.catalog.tables.stream_index import StreamIndex
from cliplake.query.arguments import Params, Tables, plain_params
from cliplake.query.select.ids import IdTable
from cliplake.query.select.items import UNKNOWN, Integers

if TYPE_CHECKING:
    from cliplake.query.sql.database import Database


class Engine:
    """Pickles as its catalog alone, and starts DuckDB only for SQL."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.snapshot = catalog, catalog.snapshot
        self._columns: dict[str, pl.Series] = {}
        self._indexes: dict[tuple[str, ...], StreamIndex] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.catalog,)

    @cached_property
    def database(self) -> "Database":
        from cliplake.query.sql.database import Database

        return Database(self.catalog)

    def sql(
        self, query: str, params: Params = None, tables: Tables = None, *, partial: bool = False
    ) -> pl.DataFrame:
        return self.database.run(query, plain_params(params), tables, partial=partial)[0]

    @cached_property
    def clip_columns(self) -> list[str]:
        return column_names(self.catalog)

    @cached_property
    def live_keys(self) -> Integers:
        """The keys of the clips that are not dropped."""
        return live_keys(self.catalog)

    def row_count(self, table: str) -> int:
        """Of `clips`, `families`, `cells`, or a table with rows of clips, without running SQL."""
        if table == "clips":
            return len(self.live_keys)
        if table in GROUP_TABLES and not self.catalog.files(table):
            group = "family_id" if table == "families" else "cell_id"
            return self.clips([group]).to_series().gather(self.live_keys).n_unique()
        if self.catalog.dropped()["is_purged"].all():
            return self.catalog.row_count(table)
        return int(self.catalog.scan(table).select(pl.len()).collect().item())

    def clips(self, columns: Iterable[str]) -> pl.DataFrame:
        """Columns with the key as the row number, and so with the rows of dropped clips."""
        names = list(dict.fromkeys(columns))
        if unread := [name for name in names if name not in self._columns]:
            self._columns.update(clip_columns(self.catalog, unread).rechunk().to_dict())
        return pl.DataFrame([self._columns[name] for name in names])

    @cached_property
    def sample_ids(self) -> pa.Array:
        return self.clips(["sample_id"]).to_series().to_arrow()

    @cached_property
    def n_frames(self) -> Integers:
        """By clip key."""
        return self.clips(["n_frames"]).to_series().fill_null(UNKNOWN).to_numpy()

    @cached_property
    def least_frames(self) -> int:
        """UNKNOWN, which is below every length, if any clip's is."""
        return int(self.n_frames.min())

    @cached_property
    def observed_frames(self) -> Integers:
        """By clip key: the frame at which the future starts, or -1 where its source has none."""
        return observed_frames(self.catalog)

    def keys_of(self, sample_ids: pl.Series) -> Integers:
        """The key of each id; -1 where the lake has no such clip."""
        keys = self._id_table.keys_of(sample_ids)
        if self.catalog.files("dropped"):
            keys[np.isin(keys, self.catalog.dropped()["key"].to_numpy())] = -1
        return keys

    @cached_property
    def _id_table(self) -> IdTable:
        return IdTable(self.clips(["sample_id"]).to_series())

    def stored_streams(self, stream: str) -> tuple[str, ...]:
        """The stored streams that a name stands for.

        `rgb` stands for the main videos. Any other name stands for itself, and for the streams
        that other sources call so, but that were too unlike it to share the name.
        """
        if stream == "rgb" and self.snapshot.video:
            return self.snapshot.video
        namesakes = self.snapshot.namesakes.get(stream, ())
        is_own = stream in self.snapshot.streams or stream in self.snapshot.recipe.streams
        return (stream, *namesakes) if is_own or not namesakes else namesakes

    def index(self, stream: str) -> StreamIndex:
        return self.stored_index(self.stored_streams(stream))

    def stored_index(self, names: tuple[str, ...]) -> StreamIndex:
        """Each clip's array is that of the first of these streams that it has."""
        if names not in self._indexes:
            self._indexes[names] = locate(self.catalog, names)
        return self._indexes[names]
