"""A bare folder of episodes: array files, videos or numbered images, and the files beside them."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy

import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.recipe import EpisodeKind, Part, Recipe, Sidecar
from cliplake.catalog.sources.arrays import Container, kind_of, open_container, read_array, video
from cliplake.catalog.sources.file_names import chosen_names, folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess import dreamer
from cliplake.catalog.sources.guess.array_files import STACK_INDEX
from cliplake.catalog.sources.guess.episode_files import group_files
from cliplake.catalog.sources.guess.episode_streams import EPISODE_GROUP, with_streams
from cliplake.catalog.sources.guess.names import split_in_name, splits_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.pictures import MOVIES
from cliplake.catalog.sources.guess.splits import listed_splits, split_lists
from cliplake.catalog.sources.guess.stacks import (
    CUTS,
    GROUPED,
    episode_groups,
    guess_cut,
    step_count,
)
from cliplake.catalog.sources.keys import Shapes
from cliplake.catalog.sources.parts import (
    Clip,
    clips_of,
    field_of,
    match_files,
    match_parts,
    narrow_first,
    parts_for,
)
from cliplake.catalog.sources.records import Records, from_rows
from cliplake.catalog.sources.records.documents import is_document
from cliplake.catalog.sources.records.rows import Row, finished, merged, set_apart
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sources.sidecars import with_sidecars
from cliplake.catalog.sources.usage import Usage
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError

_LONGEST_SCALAR_BYTES = 1024
_CUT_PROBES, _SCALAR_PROBES = 4, 32


def detect(files: Files, chosen: Recipe | None = None) -> Recipe | None:
    """`chosen` says what an episode is, and may narrow the files."""
    recipe = replace(chosen or Recipe(), layout="episodes")
    found = group_files(files, chosen_names(files, recipe), recipe.episodes)
    notes = deepcopy(found.notes)
    if not found.clips:
        return None
    if notes.questions:
        return notes.added_to(recipe)
    recipe = replace(recipe, parts=tuple(parts_for(found.clips, found.joining)))
    probed = [_array_files(clip) for clip in spread(list(found.clips.values()), _CUT_PROBES)]
    if not recipe.episodes and not any(kind_of(p) in MOVIES for c in probed for p in c.values()):
        recipe = replace(recipe, episodes=guess_cut(files, probed, notes))
    asked = list(notes.questions)
    recipe = with_streams(files, recipe, found.clips, notes)
    notes.questions = asked or notes.questions
    return notes.added_to(recipe)


def records(files: Files, recipe: Recipe) -> Records:
    parts = _parts(files, recipe)
    clips = clips_of(files, parts, chosen_names(files, recipe))
    if not clips:
        raise SourceError(
            f"{files.location}: holds no arrays or videos; check the path, and the recipe's `parts`"
        )
    dreamer.refuse_replay_chunks(files)
    is_indexed = any(stream.index == STACK_INDEX for stream in recipe.streams.values())
    kind: EpisodeKind | None = "axis 0" if is_indexed else recipe.episodes
    kind = kind if kind in GROUPED else None
    notes: list[str] = []
    names = [(name, *clip.values()) for name, clip in clips.items()]
    listed = listed_splits(files, split_lists(files), names, notes)
    if kind in CUTS:  # a file of many episodes is named as a folder of them would be
        by_folder = [
            one or split_in_name(name) for name, one in zip(clips, splits_of([*clips]), strict=True)
        ]
    else:
        by_folder = splits_of(list(map(folder_of, clips)))
    splits = [first or second for first, second in zip(listed, by_folder, strict=True)]
    hidden = [*dict.fromkeys(field_of(part.name) for part in parts), EPISODE_GROUP]
    has_splits = any(splits)
    has_scalars = not files.remote and (
        kind is not None
        or any(kind_of(part.files) in ("hdf5", "zarr") for part in parts)
        or any(any(_scalars(files, one, [""])) for one in spread([*clips.values()], _SCALAR_PROBES))
    )
    rows, origins = [], []
    for (sample_id, clip), split in zip(clips.items(), splits, strict=True):
        row = dict.fromkeys(hidden) | _row(sample_id, clip)
        if has_splits:
            row["split"] = split
        movie = next((path for path in clip.values() if kind_of(path) == "video"), None)
        if movie and recipe.fps is None and not files.remote:
            row["fps"] = video.frame_rate(files, movie)
        groups = episode_groups(files, _array_files(clip), kind) if kind else {0: ""}
        values = _scalars(files, clip if has_scalars else {}, list(groups.values()))
        for (at, group), fields in zip(groups.items(), values, strict=True):
            own = row | set_apart(fields, ("sample_id", "folder", "name", STACK_INDEX, *hidden))
            own[EPISODE_GROUP] = group or None
            if kind in CUTS:
                own |= {"sample_id": f"{sample_id}/{at}", STACK_INDEX: at}
            if kind == "flags":
                own["n_frames"] = step_count(group)
            rows.append(own)
            origins.append(files.describe(next(iter(clip.values()))))
    found = finished(from_rows(rows, origins), hidden=hidden, notes=notes)
    return found if recipe.parts else with_sidecars(files, found, _with_json(recipe, parts))


def used(files: Files, recipe: Recipe) -> Usage:
    parts = _parts(files, recipe)
    fields = ["sample_id", "folder", "name", *(field_of(part.name) for part in parts)]

    def outline() -> pa.Table:
        clips = clips_of(files, parts, chosen_names(files, recipe))
        rows = [_row(*clip) for clip in clips.items()]
        if rows and recipe.episodes in GROUPED:
            groups = episode_groups(
                files, _array_files(next(iter(clips.values()))), recipe.episodes
            )
            rows[0][EPISODE_GROUP] = next(iter(groups.values()))
        schema = pa.schema(dict.fromkeys([*fields, EPISODE_GROUP], pa.string()))
        return pa.Table.from_pylist(rows, schema)

    implied = () if recipe.parts else [part for part in parts if part.files.endswith(".json")]
    notes = []
    if files.remote and any(kind_of(part.files) in ("hdf5", "zarr") for part in parts):
        notes.append("any attributes of the array files: only those of a local source are read.")
    return Usage([*split_lists(files), *match_parts(implied, files.names())], notes, outline)


def keys_in_records(shapes: Shapes) -> list[str]:
    return [key for key, shape in shapes.items() if shape == () or key.startswith("@")]


def extended(stored: Recipe, files: Files, known: pl.DataFrame) -> Recipe:
    """Draft the recipe again, with every `known` file still in its clip and its stream."""
    old: dict[str, tuple[str, str]] = {}
    for sample_id, origin, path in known.select("id", "origin", "path").iter_rows():
        field = stored.streams[origin].path.strip('"') if origin in stored.streams else ""
        if field.endswith(field_of("")):
            own = sample_id.rpartition("/")[0] if stored.episodes in CUTS else sample_id
            old[path] = own, field.removesuffix(field_of(""))
    parts = list(stored.parts) or parts_for(_as_clips(old))
    ids = {sample_id for sample_id, _ in old.values()}
    matched = match_files(parts, files.names())
    old |= {
        path: (at, part.name) for path, (at, part) in matched.items() if part.joins and at in ids
    }

    fresh = group_files(files, files.names(), stored.episodes)
    renamed = _stored_names(fresh.clips, old)
    joined: dict[str, tuple[str, str]] = {}
    for clip in fresh.clips.values():
        if len(owners := {old[path][0] for path in clip.values() if path in old}) == 1:
            joined |= {p: (min(owners), renamed[part]) for part, p in clip.items() if p not in old}
    # A file that lies where others of its part do needs no pattern of its own.
    joined = {p: one for p, one in joined.items() if p not in matched or matched[p][0] != one[0]}
    joining = {renamed[part] for part in fresh.joining}
    parts = _with_more(parts, parts_for(_as_clips(joined), joining), old)

    placed = {
        path for clip in clips_of(files, parts, files.names()).values() for path in clip.values()
    }
    apart = {
        path: (sample_id, renamed[part])
        for sample_id, clip in fresh.clips.items()
        if placed.isdisjoint(clip.values())
        for part, path in clip.items()
    }
    parts = _with_more(parts, parts_for(_as_clips(apart), joining), old)
    recipe = Recipe(layout="episodes", episodes=stored.episodes, parts=tuple(parts))
    notes = Notes()
    return notes.added_to(with_streams(files, recipe, clips_of(files, parts, files.names()), notes))


def _stored_names(fresh: Mapping[str, Clip], old: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """The name that each part of a fresh grouping has in the lake, or else a free one."""
    taken = {part for _, part in old.values()}
    names = {
        part: old[path][1] for clip in fresh.values() for part, path in clip.items() if path in old
    }
    for part in (part for clip in fresh.values() for part in clip if part not in names):
        is_taken = part in taken and part in names.values()
        names[part] = f"{part}_{len(names)}" if is_taken else part
    return names


def _with_more(
    parts: list[Part], more: list[Part], old: Mapping[str, tuple[str, str]]
) -> list[Part]:
    """A new pattern goes before wider ones, unless it would take a known file from its clip."""
    if not more:
        return parts
    ordered = narrow_first([*parts, *more])
    found = match_parts(ordered, old)
    is_kept = all((at, part.name) == old[path] for path, (at, part) in found.items())
    return ordered if is_kept else [*parts, *more]


def _as_clips(placed: Mapping[str, tuple[str, str]]) -> dict[str, Clip]:
    clips: dict[str, Clip] = defaultdict(dict)
    for path, (sample_id, part) in placed.items():
        clips[sample_id][part] = path
    return clips


def _parts(files: Files, recipe: Recipe) -> list[Part]:
    """A recipe without any leaves them to the files' names, with every video a clip."""
    if recipe.parts:
        return list(recipe.parts)
    found = group_files(files, chosen_names(files, recipe), recipe.episodes or "files")
    return parts_for(found.clips, found.joining)


def _with_json(recipe: Recipe, parts: list[Part]) -> Recipe:
    names = (part.name for part in parts if part.files.endswith(".json"))
    return replace(recipe, sidecars={name: Sidecar(path=quote(field_of(name))) for name in names})


def _row(sample_id: str, clip: Clip) -> Row:
    folder, _, name = sample_id.rpartition("/")
    paths = {field_of(part): path for part, path in clip.items()}
    return {"sample_id": sample_id, "folder": folder, "name": name} | paths


def _array_files(clip: Clip) -> Clip:
    return {part: path for part, path in clip.items() if not is_document(path)}


def _scalars(files: Files, clip: Clip, groups: list[str]) -> list[Row]:
    """For each group: its single numbers and short texts, such as a mass, and attributes."""
    rows: list[Row] = [{} for _ in groups]
    for part, path in clip.items():
        if kind_of(path) in ("npz", "hdf5", "zarr") or (kind_of(path) == "npy" and groups[0]):
            with open_container(files, path) as container:
                shared = container.attributes()
                rows = [
                    merged(row, _single_values(container, part, group), shared)
                    for row, group in zip(rows, groups, strict=True)
                ]
    return rows


def _single_values(container: Container, part: str, group: str) -> Row:
    return {
        key or part: read_array(container, join(group, key)).item()
        for key, (dtype, shape) in container.headers(group).items()
        if not shape and dtype.kind in "biufU" and dtype.itemsize <= _LONGEST_SCALAR_BYTES
    }
