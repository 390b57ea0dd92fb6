"""Drafting a recipe for a dataset with manifests."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import msgspec
import pyarrow as pa

from cliplake.catalog.recipe import Clips, Recipe
from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.expressions import cast, evaluate
from cliplake.catalog.sources.files import Files, open_files
from cliplake.catalog.sources.layouts.manifest.bank_rules import clip_side
from cliplake.catalog.sources.layouts.manifest.banks import (
    draft_banks,
    draft_own_banks,
    is_bank_file,
)
from cliplake.catalog.sources.layouts.manifest.documents import draft_documents, with_documents
from cliplake.catalog.sources.layouts.manifest.factors import draft_factors
from cliplake.catalog.sources.layouts.manifest.fields import Field, completed, fields_of, named
from cliplake.catalog.sources.layouts.manifest.index import draft_index
from cliplake.catalog.sources.layouts.manifest.listings import patterns_of, records_key
from cliplake.catalog.sources.layouts.manifest.paths import Location, Locator, Places
from cliplake.catalog.sources.layouts.manifest.repeats import with_file_names
from cliplake.catalog.sources.layouts.manifest.roles import Roles, draft_roles
from cliplake.catalog.sources.layouts.manifest.settings import FPS, FRAME_COUNT, OBSERVED, Settings
from cliplake.catalog.sources.layouts.manifest.streams import (
    draft_streams,
    find_locations,
    holds_arrays,
    shows_colour,
)
from cliplake.catalog.sources.layouts.manifest.survey import Survey, survey
from cliplake.catalog.sources.layouts.names import folder_of, slashed
from cliplake.catalog.sources.layouts.splits import split_lists
from cliplake.catalog.sources.records import read_records
from cliplake.errors import SourceError
from cliplake.messages import first_few


def detect(files: Files) -> Recipe | None:
    found = survey(files, files.names())
    if not found.clips:
        return None
    places = Places(files, cache(lambda: _listing(files)), pa.chunked_array([], pa.string()))
    paths = [path for one in found.clips for field in one.path_fields for path in field.texts]
    if files.only and not any(map(places.is_loose, paths)):
        found = survey(files, places.listing())
    patterns, key = patterns_of(found.clips), records_key(found.clips)
    notes = [f"Clips: {first_few(patterns)}.", *found.notes]
    records = with_file_names(read_records(files, patterns, records=key, keep=True))
    table = records.table
    fields = fields_of(table.drop_columns(["manifest_file", "manifest_files"]))

    if {"sample_id", "digest", "npz"} <= set(table.column_names):
        # An export to NPZ: its other paths name files of the dataset that it came from.
        fields = [
            one
            for one in fields
            if one.name == "npz" or not (one.names_files or one.may_name_folders)
        ]

    index, archive = None, next((field for field in fields if field.names_archives), None)
    if found.index:
        index, indexed = draft_index(places, found.index, paths, notes)
        places, archive = replace(places, indexed=indexed), None
    locator = Locator(places, table, fields, notes)
    if archive:  # its members cannot be seen
        located = [Location(f, f.sql, tuple(f.texts), f.name) for f in fields if f.names_files]
    else:
        located = find_locations(locator, fields, index is not None)
    if patterns == ("selection.jsonl",):  # a downloader fetches only the files of one mode
        located = [replace(one, optional=True) for one in located]
    own = [one for one in located if not is_bank_file(one, located)]
    if not any(map(holds_arrays, own)) or _is_a_bystander(files, found, own, len(table)):
        if files.only in patterns and not kind_of(files.only):
            raise SourceError(
                f"{files.describe(files.only)}: no field names a file in or below its folder (the "
                f"fields are {first_few(fields, 12)}); point at the dataset's top folder, or write a "
                "recipe (docs/recipes.md)"
            )
        return None
    if not (files.only or index or archive) and (unlisted := _unlisted_files(files, table, own)):
        notes.append(f"Check: no record names {first_few(unlisted)}; they are left out.")
    archive_sql = locator.archives(archive) if archive else None
    streams, videos = draft_streams(places, own, archive_sql, notes)
    is_packed = bool(archive or (index and index.archive != "null"))
    documents = draft_documents(places, table, own, is_packed=is_packed, notes=notes)
    table = with_documents(files, records, documents).table
    described = fields_of(table.select(list(documents)))
    clips = Clips(files=patterns, records=key, documents=documents)
    recipe = Recipe(video=videos, clips=clips, asset_index=index, streams=streams)

    main, file = (
        _main_file(table, own),
        Field(("manifest_file",), "manifest_file", table["manifest_file"]),
    )
    settings = Settings(found.documents, notes)
    roles = draft_roles(
        fields,
        described,
        file,
        main,
        settings.weights(),
        split_lists(files, dict(records.counts)),
        notes,
    )
    recipe = _with_roles(recipe, [*fields, *described], roles, settings, notes)

    futures = []
    if found.banks or len(own) < len(located):
        side = clip_side(table, fields, roles)
        futures = [kind for one in found.banks for kind in draft_banks(places, one, side, notes)]
        futures += draft_own_banks(recipe.clips, [o for o in located if o not in own], side, notes)
    elif index:
        notes.append("No list of future banks was found.")
    return msgspec.structs.replace(recipe, futures=tuple(futures), notes=tuple(notes))


def _main_file(table: pa.Table, locations: Sequence[Location]) -> Field:
    best = max(locations, key=lambda one: (holds_arrays(one), one.field.count, shows_colour(one)))
    return Field(best.field.keys, best.sql, evaluate("streams", table, {"p": cast(best.sql)})[0])


def _with_roles(
    recipe: Recipe, fields: Sequence[Field], roles: Roles, settings: Settings, notes: list[str]
) -> Recipe:
    factors, columns = draft_factors(fields, roles, settings.names("factors"), notes)
    cohorts = roles.cohort_names
    numbers = [field for field in fields if not field.is_nested and not field.is_text]
    fps, n_frames = (completed(named(numbers, *names)) for names in (FPS, FRAME_COUNT))
    observed = settings.number(OBSERVED, fields, cohorts)
    has_event_files = any(stream.table for stream in recipe.streams.values())
    clips = msgspec.structs.replace(
        recipe.clips,
        **roles.sql,
        n_frames=n_frames.sql
        if n_frames
        else settings.frame_count(len(roles.sample_id.values), cohorts),
        fps=fps.sql if fps else None,
        columns=columns,
        objects=_listed_rows(fields, "objects"),
        events=None if has_event_files else _listed_rows(fields, "events"),
    )
    return msgspec.structs.replace(
        recipe,
        fps=None if fps else settings.number(FPS, (), cohorts),
        observed_frames=int(observed) if observed else None,
        factors=tuple(factors),
        clips=clips,
        sampler=settings.sampler(cohorts, factors),
    )


def _listing(files: Files) -> Sequence[str]:
    """Every file of the source, or of the folder of a manifest that was named by itself."""
    if not files.only:
        return files.names()
    try:
        folder = files.location.removesuffix(files.only)
        with open_files(folder, revision=files.revision) as beside:
            return beside.names()
    except SourceError:  # a web server lists nothing
        return files.names()


def _is_a_bystander(files: Files, found: Survey, own: Sequence[Location], rows: int) -> bool:
    """Whether a table, such as one of scores, names a small part of a folder of episodes."""
    if files.only or found.index or any("manifest" in one.paths[0].lower() for one in found.clips):
        return False
    kinds = [kind_of(one.examples[0]) for one in own]
    kinds = [kind for kind in kinds if kind not in ("images", "json", "zarr")]
    return sum(kind_of(name) in kinds for name in files.names()) > 2 * rows * len(kinds)


def _unlisted_files(files: Files, table: pa.Table, own: Sequence[Location]) -> list[str]:
    """Files that lie beside those of the clips, are of their kind, and belong to no clip."""
    columns = evaluate("streams", table, {str(at): cast(one.sql) for at, one in enumerate(own)})
    paths = (path for column in columns for path in column.to_pylist() if path)
    known = set(map(slashed, paths))
    places = {(folder_of(path), kind_of(path)) for path in known if kind_of(path) != "json"}
    if any("*" in path for path in known):
        return []
    return [n for n in files.names() if n not in known and (folder_of(n), kind_of(n)) in places]


def _listed_rows(fields: Sequence[Field], name: str) -> str | None:
    for field in named(fields, name):
        kind = field.values.type
        if pa.types.is_list(kind) and pa.types.is_struct(kind.value_type):
            return field.sql
    return None
