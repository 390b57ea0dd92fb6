"""CSV, TSV, JSON Lines and text. Each column is an array, and bare rows of numbers are one."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from cliplake.catalog.sources.arrays.container import Container
from cliplake.catalog.sources.arrays.json import Document
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records.documents import read_document, records_in
from cliplake.catalog.sources.records.table import Row


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    yield Document(lambda: read_document(files, path, as_arrays=True), files.describe(path))


def records_by(files: Files, path: str, key: str, field: str) -> dict[str, list[Row]]:
    """The records of a document, by their value of one field."""
    found = defaultdict(list)
    for record in records_in(read_document(files, path, as_arrays=True), key):
        found[str(record.get(field))].append(record)
    return found
