"""The fields of a table of records, nested ones too, as detection looks at them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.expressions import distinct_count, row_hashes
from cliplake.catalog.sources.guess.names import is_prose
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sqltext import quote, scratch_cursor

ID_WORDS = {"id", "uid", "uuid", "key", "name", "index", "idx", "number"}
PATH_WORDS = {"path", "paths", "relpath", "file", "files", "filename", "filepath", "uri", "npz"}
FOLDER_WORDS = {"dir", "directory", "folder", "prefix", "root"}
BANK_WORDS = {"future", "futures", "bank", "banks", "draws", "references", "evaluator"}

_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
_SHA256 = re.compile(r"(sha256:)?[0-9a-f]{64}", re.IGNORECASE)
_SAMPLE_ROWS = 12
_MAX_LISTED_FILES = 8


def words_of(text: str) -> list[str]:
    """`sampleID`, `Sample ID` and `sample_id` have the same words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower())


@dataclass(frozen=True, eq=False)
class Field:
    keys: tuple[str, ...]  # from the column down
    sql: str
    values: pa.ChunkedArray

    def __str__(self) -> str:
        return ".".join(self.keys)

    @cached_property
    def name(self) -> str:
        """Its own key in snake case; a bare `id` or `path` takes its parent's key too."""
        own = words_of(self.keys[-1])
        is_bare = set(own) <= ID_WORDS | PATH_WORDS | {"sha256"}
        return "_".join(words_of("_".join(self.keys[-2:])) if is_bare else own)

    @cached_property
    def words(self) -> set[str]:
        return set(words_of(str(self)))

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.values.type))

    @property
    def is_integer(self) -> bool:
        return bool(pa.types.is_integer(self.values.type))

    @property
    def is_label(self) -> bool:
        """Whether its values can name things."""
        is_long = bool(self.sample) and not self.texts
        return self.is_integer or (
            self.is_text and not (self.names_files or self.is_sha256 or is_long)
        )

    @property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(self.values.type))

    @property
    def count(self) -> int:
        return int(len(self.values) - self.values.null_count)

    @cached_property
    def distinct(self) -> pa.Array:
        return pc.unique(self.values).drop_null()

    @cached_property
    def level_count(self) -> int:
        return count_distinct(self)

    @cached_property
    def present(self) -> np.ndarray:
        return np.asarray(self.values.is_valid())

    @cached_property
    def sample(self) -> dict[int, Any]:
        """Some values from all over the table, by row."""
        rows = np.flatnonzero(self.present)[spread(range(self.count), _SAMPLE_ROWS)].tolist()
        found = {row: self.values[row].as_py() for row in rows}
        return {row: value for row, value in found.items() if value != ""}

    @cached_property
    def texts(self) -> list[str]:
        """Of the sample, unless they are prose: too long or too deep for a path or a name."""
        texts = list(self.sample.values()) if self.is_text else []
        return [] if any(map(is_prose, texts)) else texts

    @cached_property
    def names_files(self) -> bool:
        return 2 * sum(kind_of(text) is not None for text in self.texts) > len(self.texts)

    @property
    def names_archives(self) -> bool:
        endings = [text.lower().endswith(_ARCHIVES) and not kind_of(text) for text in self.texts]
        return bool(endings) and all(endings)

    @property
    def is_sha256(self) -> bool:
        return bool(self.texts) and all(map(_SHA256.fullmatch, self.texts))

    @property
    def may_name_folders(self) -> bool:
        has_slash = all(re.search(r"[/\\]", text) and "://" not in text for text in self.texts)
        is_named = bool(self.words & (PATH_WORDS | FOLDER_WORDS))
        is_file = self.names_files or self.names_archives or self.is_sha256
        return bool(self.texts) and not is_file and (has_slash or is_named)


def fields_of(table: pa.Table) -> list[Field]:
    """Every column and every field inside one, outermost first. Empty ones are left out."""
    columns = zip(table.column_names, table.columns, strict=True)
    found = [leaf for name, values in columns for leaf in _below((name,), _readable(name), values)]
    return sorted(found, key=lambda field: len(field.keys))


def named(fields: Iterable[Field], *names: str) -> list[Field]:
    """The fields with these names, in the names' order."""
    fields = list(fields)
    return [field for name in names for field in fields if field.name == name]


def completed(fields: Sequence[Field]) -> Field | None:
    """The first field, filled in from the others that only its empty rows have.

    Two manifests of one dataset may each have their own name for the same thing.
    """
    if not fields:
        return None
    whole = fields[0]
    for field in fields[1:]:
        if field.values.type == whole.values.type and not (whole.present & field.present).any():
            values = pc.coalesce(whole.values, field.values)
            whole = Field(whole.keys, f"coalesce({whole.sql}, {field.sql})", values)
    return whole


def count_distinct(*fields: Field) -> int:
    """Of the fields' combinations, in the rows that have them all."""
    return _count_where(np.logical_and.reduce([field.present for field in fields]), *fields)


def determines(first: Field, second: Field) -> bool:
    """Whether rows that agree in the first field agree in the second."""
    return count_distinct(first, second) == _count_where(first.present & second.present, first)


def _count_where(is_counted: np.ndarray, *fields: Field) -> int:
    return distinct_count(row_hashes(*(field.values for field in fields))[is_counted])


def _readable(name: str) -> str:
    """Quoted only where SQL needs it, since people edit the recipe."""
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name) and name.lower() not in _keywords()
    return name if is_plain else quote(name)


@cache
def _keywords() -> set[str]:
    query = "select keyword_name from duckdb_keywords() where keyword_category <> 'unreserved'"
    with scratch_cursor() as connection:
        return {word for (word,) in connection.sql(query).fetchall()}


def _below(keys: tuple[str, ...], sql: str, values: pa.ChunkedArray) -> Iterator[Field]:
    if values.null_count == len(values):
        return
    field = Field(keys, sql, values)
    yield field
    if pa.types.is_struct(values.type):
        for child, column in zip(values.type, values.flatten(), strict=True):
            yield from _below((*keys, child.name), f"{sql}.{_readable(child.name)}", column)
    elif pa.types.is_list(values.type):
        yield from _listed_files(field)


def _listed_files(field: Field) -> Iterator[Field]:
    """Each place in a short list of files, or of objects that name files, such as cameras."""
    kind, values = field.values.type.value_type, field.values
    if not (pa.types.is_string(kind) or pa.types.is_struct(kind)):
        return
    longest = pc.max(pc.list_value_length(values)).as_py()
    if longest > _MAX_LISTED_FILES:
        return
    items = [item for listed in field.sample.values() for item in listed]
    texts = (
        [child.name for child in kind if pa.types.is_string(child.type)]
        if kind.num_fields
        else [None]
    )
    for child in texts:
        paths = [item and item[child] for item in items] if child else items
        if not (paths and all(path and kind_of(path) for path in paths)):
            continue
        label = child if child and len(texts) > 1 else field.keys[-1]
        for at in range(longest):
            long_enough = pc.if_else(pc.greater(pc.list_value_length(values), at), values, None)
            listed = pc.list_flatten(pc.list_slice(long_enough, at, at + 1))
            places = pc.subtract(pc.cumulative_sum(long_enough.is_valid().cast("int64")), 1)
            column = listed.take(pc.if_else(long_enough.is_valid(), places, None))
            sql = f"{field.sql}[{at + 1}]"
            if child:
                column, sql = pc.struct_field(column, [child]), f"{sql}.{_readable(child)}"
            yield Field((*field.keys[:-1], f"{label}_{at + 1}"), sql, column)
