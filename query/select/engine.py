"""One snapshot, with everything that is worked out from it once and kept."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.locate import locate, main_video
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
        first = self.catalog.path(self.catalog.files("clips")[0])
        return list(pq.read_schema(first).names)

    def clips(self, columns: Iterable[str]) -> pl.DataFrame:
        """Columns of every clip, with the key as the row number."""
        names = list(dict.fromkeys(columns))
        if unread := [name for name in names if name not in self._columns]:
            read = self.catalog.scan("clips").select(pl.selectors.by_name(unread)).collect()
            self._columns.update(read.rechunk().to_dict())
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

    def keys_of(self, sample_ids: pl.Series) -> Integers:
        """The key of each id; -1 where the lake has no such clip."""
        return self._id_table.keys_of(sample_ids)

    @cached_property
    def _id_table(self) -> IdTable:
        return IdTable(self.clips(["sample_id"]).to_series())

    def stored_streams(self, stream: str) -> tuple[str, ...]:
        """The stored streams that a name stands for: itself, or for `rgb` the main videos."""
        return (stream == "rgb" and main_video(self.snapshot)) or (stream,)

    def index(self, stream: str) -> StreamIndex:
        names = self.stored_streams(stream)
        if names not in self._indexes:
            self._indexes[names] = locate(self.catalog, names)
        return self._indexes[names]
