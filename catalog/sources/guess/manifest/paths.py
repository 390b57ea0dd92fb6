"""From the values of a manifest to the files that they name, loose or in the asset index."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from os.path import commonprefix

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.asset_index import IndexLookup
from cliplake.catalog.sources.expressions import cast, evaluate, recipe_sql
from cliplake.catalog.sources.file_names import folder_of, slashed
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import normal_form
from cliplake.catalog.sources.guess.manifest.fields import Field
from cliplake.catalog.sources.guess.names import split_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.parts import whole_of
from cliplake.catalog.sqltext import literal

_MAX_HITS = 2000
_MAX_FILES_A_CLIP = 64
_MANIFEST_FOLDER = "regexp_extract(manifest_file, '.*/')"
_OWN_NAME = "\x01"  # stands, in a file's name, for the name of its folder
# Each path that starts with a record's base, and how it goes on.
_RESTS = r"""
    with based as (
        select path, if(head = path, regexp_replace(head, '\.\w+$', ''), head) as base
        from ({heads})
    ), cut as (
        select path, base, path[length(base) + 1:] as rest, '/' || parse_filename(base) as own
        from based semi join owners using (base) where path <> base
    )
    select path, base, if(starts_with(rest, own || '_') or starts_with(rest, own || '.'),
        '/{own_name}' || rest[length(own) + 1:], rest) as rest
    from cut"""
_WHOLES = """
    select coalesce(whole, rest) as tail, count(distinct base) as n, min(base)
    from ({rests}) left join wholes using (rest) group by tail order by n desc, tail"""
_IS_PART = r"(?i)\.(png|jpe?g|tiff?)$|\.zarr/"  # of a sequence of images, or of a Zarr folder


@dataclass(frozen=True)
class Location:
    """One file of each record."""

    field: Field
    sql: str
    examples: tuple[str, ...]
    label: str  # what the manifest or the folder calls this file
    optional: bool = False  # some records' paths lead nowhere


@dataclass(frozen=True)
class Places:
    files: Files
    listing: Callable[[], Sequence[str]]
    index: IndexLookup | None = None

    def known(self, test: Callable[[pa.Array], pa.Array]) -> pa.Table:
        """Each `path`, loose or in the index, that passes the test."""
        found = [self._loose.filter(test(self._loose["path"]))]
        return pa.concat_tables([self.index.paths_where(test), *found] if self.index else found)

    @cached_property
    def _loose(self) -> pa.Table:
        return pa.table({"path": pa.array(self.listing(), pa.string())})

    def in_index(self, paths: Sequence[str]) -> set[str]:
        positions = self.index.matches(pa.array(paths, pa.string()))[0] if self.index else ()
        return {paths[at] for at in positions}

    def is_loose(self, path: str) -> bool:
        return normal_form(path) is not None and self.files.stat(path) is not None


@dataclass(frozen=True)
class Locator:
    """Finds the files of one table's records."""

    _places: Places
    _table: pa.Table
    _fields: Sequence[Field]
    _notes: Notes

    def archives(self, field: Field) -> str:
        return next((one.sql for one in self.files([field])), field.sql)

    def files(self, fields: Sequence[Field]) -> list[Location]:
        """Of fields whose values are file names."""
        samples = {field: tuple(map(slashed, field.texts)) for field in fields}
        indexed = self._places.in_index([path for paths in samples.values() for path in paths])
        found = []
        for field, paths in samples.items():
            sql, examples = field.sql, paths
            if not any(path in indexed or self._places.is_loose(path) for path in paths):
                sql, examples = next(self._bases(field), (sql, ()))
                if not examples and "://" in paths[0]:  # where a file once came from
                    continue
                self._notes.append(
                    f"{field} names files such as {examples[0]}."
                    if examples
                    else f"{field} names files that were not found, such as {paths[0]}."
                )
            found.append(Location(field, sql, examples or paths, field.name))
        return found

    def folders(self, field: Field) -> list[Location]:
        """The files that a field's values name as a folder, or as a file name without its end."""
        bases = list(self._bases(field))
        return [one for sql, examples in bases for one in self.below(field, sql, examples[0])]

    def below(self, field: Field, sql: str, example: str) -> list[Location]:
        plain = rf"regexp_replace(replace({cast(sql)}, '\', '/'), '^\./|/$', '', 'g')"
        owners = evaluate("streams", self._table, {"base": plain}).drop_null()
        depths = pc.unique(pc.count_substring(owners["base"], "/")).to_pylist()
        heads = " union all ".join(
            f"select path, regexp_extract(path, '^(?:[^/]*/){{{depth}}}[^/]*') as head from known"
            for depth in depths
        )
        # The few banks of a large release lie in a folder of their own.
        ends = [end.as_py() or "" for end in pc.min_max(owners["base"]).values()]
        start = commonprefix(ends)  # noqa: RUF071
        known = self._places.known(lambda paths: pc.starts_with(paths, start))
        rests = _RESTS.format(heads=heads, own_name=_OWN_NAME)
        with recipe_sql("streams", owners=owners, known=known) as connection:
            query = f"select distinct rest from ({rests}) where regexp_matches(path, '{_IS_PART}')"
            pieces = connection.sql(query).to_arrow_table()["rest"]
            wholes = pa.array(map(whole_of, pieces.to_pylist()), pa.string())
            connection.register("wholes", pa.table({"rest": pieces, "whole": wholes}))
            tails = connection.sql(_WHOLES.format(rests=rests)).fetchall()
        tails = [row for row in tails if kind_of(row[0])]
        if len(tails) > _MAX_FILES_A_CLIP:
            self._notes.append(
                f"The folders of {field}, such as {example}, hold files of {len(tails)} different "
                f"names; only the {_MAX_FILES_A_CLIP} commonest became streams."
            )
        owner_count = pc.count_distinct(owners["base"]).as_py()
        has_slash = any(text.endswith(("/", "\\")) for text in field.texts)
        base = rf"rtrim({sql}, '/\')" if has_slash else sql
        found = []
        for tail, count, first in tails[:_MAX_FILES_A_CLIP]:
            path = first + tail.replace(_OWN_NAME, first.rpartition("/")[2])
            parts = f" || parse_filename({base}) || ".join(map(literal, tail.split(_OWN_NAME)))
            label = re.sub(r"\.\w+$", "", tail).replace(_OWN_NAME, "").strip("/*_.- ")
            if not label:  # as in depth/0001.npy
                folders = [*reversed(folder_of(example).split("/")), field.name]
                label = next(name for name in folders if name and not split_of(name))
            found.append(Location(field, f"{base} || {parts}", (path,), label, count < owner_count))
        return found

    def other_than(self, found: Sequence[Location], more: Sequence[Location]) -> list[Location]:
        """Those of `more` that no record names through one of `found` as well."""
        if not found or not more:
            return list(more)
        rows = sorted({row for one in found for row in one.field.sample})
        columns = {str(at): cast(one.sql) for at, one in enumerate([*found, *more])}
        table = evaluate("streams", self._table.take(rows), columns)
        paths = [{slashed(path) for path in column.to_pylist() if path} for column in table]
        named = set().union(*paths[: len(found)])
        return [one for one, own in zip(more, paths[len(found) :], strict=True) if not own & named]

    def _bases(self, field: Field) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each expression that leads from a field's values to known paths, with some of them."""
        values = {row: slashed(str(value)).rstrip("/") for row, value in field.sample.items()}
        depth = min((value.count("/") for value in values.values()), default=-1)
        # A path written on another machine fits once its first folders are dropped.
        for dropped in range(depth + 1):
            tails = {row: value.split("/", dropped)[-1] for row, value in values.items()}
            if len(set(tails.values())) < len(set(values.values())):
                return
            sql = field.sql
            if dropped:
                start = rf"^(\.[/\\])?([^/\\]*[/\\]){{{dropped}}}"
                sql = f"regexp_replace({sql}, {literal(start)}, '')"
            prefixes = self._prefixes(field, tails)
            if prefixes:
                yield from ((" || ".join([*parts, sql]), hits) for parts, hits in prefixes)
                return

    def _prefixes(
        self, field: Field, tails: dict[int, str]
    ) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        patterns = {
            row: re.escape(tail).replace(r"\*", "[^/]*") for row, tail in tails.items() if tail
        }
        end = r"(?:$|/|\.\w+$)"
        if not patterns:
            return []
        any_tail = f"(?:^|/)(?:{'|'.join(patterns.values())}){end}"
        known = self._places.known(lambda paths: pc.match_substring_regex(paths, any_tail))
        hits = known["path"].to_pylist()
        explained: dict[tuple[str, ...], set[tuple[int, str]]] = defaultdict(set)
        for row, pattern in patterns.items():
            matches = map(re.compile(f"(|.*?/){pattern}{end}").match, hits)
            for prefix in islice(dict.fromkeys(match[1] for match in matches if match), _MAX_HITS):
                for parts in self._spellings(field, row, prefix):
                    explained[parts].add((row, prefix + tails[row]))
        chosen: list[tuple[tuple[str, ...], tuple[str, ...]]] = []
        unplaced = {row for found in explained.values() for row, _ in found}
        while explained:
            best = max(explained, key=lambda parts: len(explained[parts]))
            found = explained.pop(best)
            if len(found) < len(tails) * (0.75 if chosen else 0.5):
                break
            chosen.append((best, tuple(path for _, path in sorted(found))))
            explained = {parts: others - found for parts, others in explained.items()}
            unplaced -= {row for row, _ in found}
        # Otherwise some records' files lie in a folder that no field leads to.
        return [] if unplaced else chosen

    def _spellings(self, field: Field, row: int, prefix: str) -> Iterator[tuple[str, ...]]:
        """The ways to write a folder in SQL, those that follow the record first."""
        if "manifest_file" in self._table.column_names:
            beside = folder_of(self._table["manifest_file"][row].as_py()) + "/"
            if prefix.startswith(beside):
                rest = prefix.removeprefix(beside)
                yield (_MANIFEST_FOLDER, literal(rest)) if rest else (_MANIFEST_FOLDER,)
        labels = [
            (other.sql, str(other.values[row].as_py()))
            for other in self._fields
            if other.is_label and other is not field
        ]
        choices = [
            [*(f"{sql} || '/'" for sql, text in labels if text == folder), literal(folder + "/")]
            for folder in prefix.split("/")[:-1]
        ]
        yield from islice(product(*choices), 64)
