"""Drafting a recipe for a dataset with manifests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import pyarrow as pa
import tomli_w
from msgspec.structs import replace as replace_keys

from cliplake.catalog.recipe import Clips, Futures, Recipe, Stream
from cliplake.catalog.sources.arrays import DOCUMENT, kind_of
from cliplake.catalog.sources.asset_index import open_index
from cliplake.catalog.sources.expressions import cast, evaluate
from cliplake.catalog.sources.file_names import slashed
from cliplake.catalog.sources.files import Files, open_files
from cliplake.catalog.sources.guess.manifest.bank_rules import drafted_clips
from cliplake.catalog.sources.guess.manifest.banks import draft_banks, draft_own_banks, is_bank_file
from cliplake.catalog.sources.guess.manifest.beside import (
    Beside,
    Describer,
    are_sidecars,
    find_beside,
)
from cliplake.catalog.sources.guess.manifest.clip_fields import (
    CLIP_IDS,
    ClipFields,
    draft_clip_fields,
)
from cliplake.catalog.sources.guess.manifest.documents import draft_documents
from cliplake.catalog.sources.guess.manifest.factors import draft_factors
from cliplake.catalog.sources.guess.manifest.fields import (
    Field,
    completed,
    determines,
    fields_of,
    named,
)
from cliplake.catalog.sources.guess.manifest.index import draft_index
from cliplake.catalog.sources.guess.manifest.paths import Location, Locator, Places
from cliplake.catalog.sources.guess.manifest.record_lists import (
    Findings,
    RecordList,
    patterns_of,
    records_key,
)
from cliplake.catalog.sources.guess.manifest.settings import FPS, FRAME_COUNT, OBSERVED, Settings
from cliplake.catalog.sources.guess.manifest.streams import (
    draft_streams,
    find_locations,
    holds_arrays,
    is_still,
    shows_colour,
)
from cliplake.catalog.sources.guess.manifest.survey import survey
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.splits import split_lists
from cliplake.catalog.sources.manifests import with_documents, with_file_names
from cliplake.catalog.sources.parts import whole_of
from cliplake.catalog.sources.records import read_records
from cliplake.catalog.sqltext import free_name, literal
from cliplake.errors import SourceError
from cliplake.messages import first_few

_START_WORDS, _STOP_WORDS = {"start", "begin", "first", "from"}, {"stop", "end", "last", "to"}
_PLACE_WORDS = {"frame", "frames", "step", "row", "index", "idx", "time", "timestamp", "sec", "s"}


@dataclass(frozen=True)
class Examined:
    """A dataset's clips and streams, before its settings and banks are drafted."""

    recipe: Recipe
    places: Places
    table: pa.Table
    fields: list[Field]
    described: list[Field]  # the fields of the clips' own JSON files
    main: Field  # each clip's main file
    chosen: ClipFields
    settings: Settings
    bank_lists: Sequence[RecordList]
    bank_files: list[Location]  # named by the clips' own records
    notes: Notes


@lru_cache(maxsize=1)  # several layouts ask in turn, and the manifests may be large
def examine(files: Files) -> Examined | None:
    found = survey(files, files.names())
    if not found.clips or are_sidecars(files, found.clips):
        return None
    places = Places(files, cache(lambda: _listing(files)))
    paths = [path for one in found.clips for field in one.path_fields for path in field.texts]
    if files.only and not any(map(places.is_loose, paths)):
        found = survey(files, places.listing())
    patterns, key = patterns_of(found.clips), records_key(found.clips)
    notes = found.notes
    notes.insert(0, f"Clips: {first_few(patterns)}.")
    records = with_file_names(read_records(files, patterns, records=key, keep=True))
    table = records.table
    fields = fields_of(table.drop_columns(["manifest_file", "manifest_files"]))

    if {"sample_id", "digest", "npz"} <= set(table.column_names):
        # An export to NPZ: its other paths name files of the dataset that it came from.
        fields = [f for f in fields if f.name == "npz" or not (f.names_files or f.may_name_folders)]

    index, archive = None, next((field for field in fields if field.names_archives), None)
    if found.index:
        index = draft_index(places, found.index, paths, notes)
        places, archive = replace(places, index=open_index(files, index)), None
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
                f"fields are {first_few(fields, 12)}); point at the dataset's top folder, or "
                "write a recipe (docs/recipes.md)"
            )
        return None
    best = max(own, key=lambda one: (holds_arrays(one), one.field.count, shows_colour(one)))
    main = Field(best.field.keys, best.sql, evaluate("streams", table, {"p": cast(best.sql)})[0])
    if _lists_steps(files, found, main) or _lists_frames(files, own, main):
        return None
    _ask_of_ranges(fields, main, notes)
    is_packed = bool(archive or (index and index.archive != "null"))
    documents, packed = draft_documents(places, table, own, is_packed=is_packed, notes=notes)
    beside = Beside([], [], [])
    if not is_packed:
        named_so = [*located, *(replace(best, sql=sql) for sql in documents.values())]
        beside = find_beside(files, found, locator, table, fields, named_so, best)
    own += beside.arrays
    archive_sql = locator.archives(archive) if archive else None
    streams, videos = draft_streams(places, own, archive_sql, notes)
    for name, sql in packed.items():
        whole = Stream(path=sql, archive=archive_sql, group=literal(DOCUMENT), table="clips")
        streams[free_name(name, streams)] = replace_keys(whole, optional=True)
    table = with_documents(files, records, documents).table
    described = fields_of(table.select(list(documents)))
    clips = Clips(files=patterns, records=key, documents=documents)
    recipe = Recipe(video=videos, clips=clips, asset_index=index, streams=streams)

    settings = Settings(found.documents, notes)
    file = Field(("manifest_file",), "manifest_file", table["manifest_file"])
    lists = split_lists(files, dict(records.counts))
    chosen = draft_clip_fields(fields, described, file, main, settings.weights(), lists, notes)
    if not is_packed:
        recipe = replace_keys(recipe, clips=replace_keys(clips, sample_id=chosen.sql["sample_id"]))
        recipe = Describer(files, table, best).described(
            recipe, own, beside, chosen.sample_id, notes
        )
    bank_files = [one for one in located if one not in own]
    return Examined(
        recipe,
        places,
        table,
        fields,
        described,
        main,
        chosen,
        settings,
        found.banks,
        bank_files,
        notes,
    )


def draft_recipe(found: Examined, canonical: str | None = None) -> Recipe:
    """`canonical` is SQL over `clip`: the only renders that banks of rendered futures show."""
    examine.cache_clear()
    recipe, notes = _with_settings(found), found.notes
    futures: list[Futures] = []
    if found.bank_lists or found.bank_files:
        clips = replace(drafted_clips(found.table, found.fields, found.chosen), canonical=canonical)
        for listed in found.bank_lists:
            futures += draft_banks(found.places, listed, clips, notes)
        futures += draft_own_banks(recipe.clips, found.bank_files, clips, notes)
    elif recipe.asset_index:
        notes.append("No list of future banks was found.")
    return notes.added_to(replace_keys(recipe, futures=tuple(futures)))


def _with_settings(found: Examined) -> Recipe:
    recipe, chosen, settings = found.recipe, found.chosen, found.settings
    fields = [*found.fields, *found.described]
    factors, columns = draft_factors(fields, chosen, settings.names("factors"), found.notes)
    numbers = [field for field in fields if not field.is_nested and not field.is_text]
    fps, n_frames = (completed(named(numbers, *names)) for names in (FPS, FRAME_COUNT))
    observed = settings.number(OBSERVED, fields)
    has_event_files = any(stream.table == "events" for stream in recipe.streams.values())
    clips = replace_keys(
        recipe.clips,
        **chosen.sql,
        n_frames=n_frames.sql if n_frames else settings.frame_count(len(found.table)),
        fps=fps.sql if fps else None,
        columns=columns,
        objects=_listed_rows(fields, "objects") or recipe.clips.objects,
        events=None if has_event_files else _listed_rows(fields, "events") or recipe.clips.events,
    )
    return replace_keys(
        recipe,
        fps=None if fps else settings.number(FPS),
        observed_frames=int(observed) if observed else None,
        factors=tuple(factors),
        clips=clips,
        sampler=settings.sampler(chosen.cohort_names, factors),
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


def _is_a_bystander(files: Files, found: Findings, own: Sequence[Location], rows: int) -> bool:
    """Whether a table, such as one of scores, names a small part of a folder of episodes."""
    if files.only or found.index or any("manifest" in one.paths[0].lower() for one in found.clips):
        return False
    kinds = [kind_of(one.examples[0]) for one in own]
    kinds = [kind for kind in kinds if kind not in ("images", "json", "zarr")]
    return sum(kind_of(name) in kinds for name in files.names()) > 2 * rows * len(kinds)


def _lists_steps(files: Files, found: Findings, main: Field) -> bool:
    """Whether one table has several rows for each clip, such as its steps or its events."""
    paths = [path for one in found.clips for path in one.paths]
    if files.only or len(paths) > 1 or "manifest" in paths[0].lower():
        return False
    fields = found.clips[0].fields
    has_id = any(one.level_count == len(one.values) for one in named(fields, *CLIP_IDS))
    return 2 * main.level_count <= main.count and not has_id


def _lists_frames(files: Files, own: Sequence[Location], main: Field) -> bool:
    """Whether the records only name the numbered pictures of sequences, one by one."""
    if files.only or not all(is_still(one) for one in own if holds_arrays(one)):
        return False
    return all(whole_of(slashed(path)) != slashed(path) for path in main.texts)


def _ask_of_ranges(fields: Sequence[Field], main: Field, notes: Notes) -> None:
    """Records that share a file and give a range are parts of it, but ranges have no one form."""
    starts, stops = (
        [f for f in fields if not f.is_nested and f.words & ends and f.words <= ends | _PLACE_WORDS]
        for ends in (_START_WORDS, _STOP_WORDS)
    )
    if not (starts and stops) or main.level_count == main.count:
        return
    start, stop = (max(some, key=lambda field: field.is_integer) for some in (starts, stops))
    if determines(main, start):  # as where several manifests list one clip
        return
    lines = tomli_w.dumps({"start": start.sql, "stop": stop.sql}).strip()
    notes.questions.append(
        f"several records name the same {main}, with their own {start} and {stop}. As drafted, "
        "each clip is the whole file. To make it that part, give each stream of such a file these "
        "lines, which must count frames from 0 and stop after the last (so add 1 to a last frame, "
        f"and multiply seconds by the frame rate):\n{lines}"
    )


def _listed_rows(fields: Sequence[Field], name: str) -> str | None:
    for field in named(fields, name):
        kind = field.values.type
        if pa.types.is_list(kind) and pa.types.is_struct(kind.value_type):
            return field.sql
    return None
