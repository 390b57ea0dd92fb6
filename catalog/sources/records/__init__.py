"""Manifest records as Arrow tables, typed from all rows and with their values unchanged."""

from cliplake.catalog.sources.records.json_files import read_json
from cliplake.catalog.sources.records.reading import (
    format_by_name,
    from_rows,
    peek_document,
    peek_records,
    read_records,
)
from cliplake.catalog.sources.records.table import Records

__all__ = [
    "Records",
    "format_by_name",
    "from_rows",
    "peek_document",
    "peek_records",
    "read_json",
    "read_records",
]
