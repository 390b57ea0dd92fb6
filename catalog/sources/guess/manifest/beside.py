"""What lies beside a manifest's clips, or inside its records, without being named as arrays."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Sidecar, Stream
from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.expressions import texts_of
from cliplake.catalog.sources.file_names import folder_of, slashed
from cliplake.catalog.sources.files import Files, limits
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess.companions import companions_as_sql
from cliplake.catalog.sources.guess.episode_files import group_files
from cliplake.catalog.sources.guess.manifest.fields import Field
from cliplake.catalog.sources.guess.manifest.paths import Location, Locator
from cliplake.catalog.sources.guess.manifest.record_lists import Findings, RecordList
from cliplake.catalog.sources.guess.manifest.streams import holds_arrays, stream_name
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.sidecars import (
    PROBES,
    Contents,
    Probe,
    guess_contents,
    probe,
    with_contents,
    with_shared_sidecars,
    with_sidecar,
)
from cliplake.catalog.sources.guess.splits import is_split_list
from cliplake.catalog.sources.parts import whole_of
from cliplake.catalog.sources.records import format_by_name
from cliplake.catalog.sources.records.documents import is_document, read_document
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sqltext import literal


class Beside(NamedTuple):
    arrays: list[Location]
    sidecars: list[Location]
    shared: list[str]  # documents that may each describe many clips


def are_sidecars(files: Files, lists: Sequence[RecordList]) -> bool:
    """Whether these tables each describe one episode of a bare folder, and name only its files."""
    paths = [path for one in lists for path in one.paths]
    if files.only or any("manifest" in path.lower() or is_split_list(path) for path in paths[:99]):
        return False
    if len(paths) == 1 and len(lists[0].fields[0].values) > 1:
        return False
    kinds = {kind_of(text) for one in lists[0].fields if one.names_files for text in one.texts}
    if kinds - {"images"} and not paths[0].endswith(".json"):  # the parts of one manifest
        return False
    clips = group_files(files, files.names()).clips
    own = next((clip for clip in clips.values() if paths[0] in clip.values()), {})
    placed = {path for clip in clips.values() for path in clip.values()}
    named = [slashed(text) for one in lists[0].fields if one.names_files for text in one.texts]
    named = [whole_of(path) for name in named for path in (name, join(folder_of(paths[0]), name))]
    is_whole = placed.intersection(named) <= set(own.values())
    return bool(own) and is_whole and 2 * len(placed.intersection(paths)) > len(paths)


def find_beside(
    files: Files,
    found: Findings,
    locator: Locator,
    table: pa.Table,
    fields: Sequence[Field],
    located: Sequence[Location],
    main: Location,
) -> Beside:
    texts = [] if files.remote else _named_texts(locator, files, fields)
    if files.only:
        return Beside([], texts, [])
    read = {path for one in (*found.clips, *found.index, *found.banks) for path in one.paths}
    others, shared = _unnamed_files(files, table, [*located, *texts], main, read)
    sidecars = [one for one in others if is_document(one.examples[0])]
    return Beside([one for one in others if one not in sidecars], texts + sidecars, shared)


def _unnamed_files(
    files: Files, table: pa.Table, located: Sequence[Location], main: Location, read: set[str]
) -> tuple[list[Location], list[str]]:
    """Files that no record names, but whose names follow a clip's; and the documents left over."""
    columns = {
        one.sql: [slashed(p or "") for p in texts_of(table, "streams", one.sql)] for one in located
    }
    known = read.union(*columns.values())
    wholes = dict.fromkeys(whole_of(name) for name in files.names() if name not in known)
    left = [p for p in wholes if p not in known and (kind_of(p) or is_document(p))]
    left = [
        path
        for path in left
        if not is_split_list(path) and (kind_of(path) != "images" or "*" in path)
    ]
    found = companions_as_sql(main.sql, columns[main.sql], left) if left else []
    locations = [
        Location(
            main.field,
            one.sql,
            tuple(spread(list(one.paths.values()), PROBES)),
            one.label or ("text" if min(one.paths.values()).endswith(".txt") else "more"),
            len(one.paths) < len(set(columns[main.sql])),
        )
        for one in found
    ]
    taken = {path for one in found for path in one.paths.values()}
    return locations, [path for path in left if is_document(path) and path not in taken]


def _named_texts(locator: Locator, files: Files, fields: Sequence[Field]) -> list[Location]:
    """The text files and tables that records name."""
    naming = [f for f in fields if f.texts and not f.names_files and all(map(is_document, f.texts))]
    found = locator.files([field for field in naming if field.level_count > 1 or field.count == 1])
    return [one for one in found if one.examples[0] in files.names()]


class Describer:
    """Adds to a recipe what the clips' JSON, text and tables hold."""

    def __init__(self, files: Files, table: pa.Table, main: Location) -> None:
        self._files, self._table, self._main = files, table, main
        self._sample = table.take(spread(range(len(table)), PROBES))

    def described(
        self,
        recipe: Recipe,
        own: Sequence[Location],
        beside: Beside,
        sample_id: Field,
        notes: Notes,
    ) -> Recipe:
        """`own` are the files that give the clips' streams."""
        named = [one for one in own if kind_of(one.examples[0]) == "json" and holds_arrays(one)]
        sidecars = beside.sidecars if self._files.remote else beside.sidecars + named
        recipe = self._with_documents(self._with_sidecars(recipe, sidecars))
        return self._with_shared(self._with_own_lists(recipe, sample_id), beside.shared, notes)

    def _with_sidecars(self, recipe: Recipe, locations: Sequence[Location]) -> Recipe:
        for one in locations:
            name, probes = stream_name(one), list(self._probes(one.sql))
            while name in (*recipe.sidecars, *recipe.clips.documents):
                name += "_"
            if not any(s.path == one.sql and s.key == EVERY_KEY for s in recipe.streams.values()):
                recipe = with_sidecar(recipe, name, Sidecar(path=one.sql), probes, one.examples[0])
            elif any(_has_single_values(held.value) for held in probes):
                recipe = replace(recipe, sidecars=recipe.sidecars | {name: Sidecar(path=one.sql)})
        return recipe

    def _with_documents(self, recipe: Recipe) -> Recipe:
        for name, sql in recipe.clips.documents.items():
            found = guess_contents(name, list(self._probes(sql)), Stream(path=sql))
            recipe = with_contents(recipe, name, found, inside=(name,))
        return recipe

    def _with_shared(self, recipe: Recipe, paths: Sequence[str], notes: Notes) -> Recipe:
        if not paths:
            return recipe
        columns = (
            texts_of(self._table, "clips", sql) for sql in (recipe.clips.sample_id, self._main.sql)
        )
        names = [list(filter(None, own)) for own in zip(*columns, strict=True)]
        return with_shared_sidecars(self._files, recipe, paths, names, notes)

    def _with_own_lists(self, recipe: Recipe, sample_id: Field) -> Recipe:
        """Lists in the records themselves that have a row a step."""
        manifests = self._table["manifest_file"].unique().to_pylist()
        nested = [one.name for one in self._sample.schema if _may_hold_steps(one.type)]
        if not (nested := [name for name in nested if name not in recipe.clips.documents]):
            return recipe
        where, key = Stream(path="manifest_file"), recipe.clips.records or ""
        if len(manifests) < len(self._table) or not manifests[0].endswith(".json"):
            sizes = [info.size_bytes for path in manifests if (info := self._files.stat(path))]
            is_plain = len(sample_id.keys) == 1 and sample_id.level_count == len(self._table)
            is_plain &= (
                re.search(r"[:=|]", key + str(sample_id)) is None and "(" not in sample_id.sql
            )
            if (
                not is_plain
                or max(sizes) > limits.MAX_JSON_BYTES
                or "csv" in map(format_by_name, manifests)
            ):
                return recipe
            group = f"{literal(f'[{key}:{sample_id}=')} || {sample_id.sql} || ']'"
            where = replace(where, group=group, index="0")
        records = self._sample.select(nested).to_pylist()
        probes = [probe(self._files, *pair) for pair in zip(records, self._mains(), strict=True)]
        found = guess_contents("records", probes, where)
        stepped = {key: stream for key, stream in found.streams.items() if stream.timed}
        return with_contents(recipe, "records", Contents(stepped))

    def _mains(self) -> list[list[str]]:
        return [[slashed(path or "")] for path in texts_of(self._sample, "streams", self._main.sql)]

    def _probes(self, sql: str) -> Iterator[Probe]:
        for path, mains in zip(texts_of(self._sample, "sidecars", sql), self._mains(), strict=True):
            if path and self._files.stat(path):
                yield probe(self._files, read_document(self._files, path), mains)


def _may_hold_steps(kind: pa.DataType) -> bool:
    """A list of texts is more likely one of tags."""
    return bool(pa.types.is_nested(kind)) and kind != pa.list_(pa.string())


def _has_single_values(document: object) -> bool:
    values = document.values() if isinstance(document, dict) else ()
    return any(not isinstance(value, list | dict) for value in values)
