"""Keeping a selection in the lake, as a table."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import clip_columns
from cliplake.catalog.tables.schemas import SAVED
from cliplake.errors import UsageError
from cliplake.query.derived.add_columns import storable
from cliplake.query.derived.changes import commit_change, require_kept, saved_names
from cliplake.query.select.columns import frame_column_names, item_batches, table_columns
from cliplake.query.select.selected import Selected


def save(selected: Selected, name: str, *, overwrite: bool) -> Catalog:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"a saved selection's name must be printable text, not {name!r:.80}")
    # The clips' own columns are left to a join, so that they stay current.
    selected = selected.without_copies()

    def change(latest: Catalog) -> Catalog:
        require_kept(selected.engine, latest, np.unique(selected.items.key))
        others = [known for known in saved_names(latest) if known != name or not overwrite]
        if free_name(name, others) != name:
            raise UsageError(
                f"the lake already has a saved selection {name!r}; choose another name, or pass "
                "overwrite=True"
            )
        return latest.replaced(SAVED + name, _rows(selected, latest))

    return commit_change(selected.engine, change, f"save {name}")


def _rows(selected: Selected, latest: Catalog) -> Iterator[pa.Table]:
    """A row an item, in pieces, as there may be millions of windows."""
    extras = selected.provenance.extras
    names = [*frame_column_names(selected.items), *(() if extras is None else extras.columns)]
    # A later ingest may have moved a clip, and so changed its id.
    ids = clip_columns(latest, ["sample_id"]).to_series().rechunk()
    for items in item_batches(selected.items):
        own = table_columns(selected.engine, items, extras, names)
        yield pl.DataFrame([ids.gather(items.key), *map(storable, own)]).to_arrow()
