"""The streams and sidecars of clips whose files nothing describes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Sidecar, Stream
from cliplake.catalog.sources.arrays import Header, kind_of, open_container
from cliplake.catalog.sources.arrays.sequence import read_documents
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess import access, dreamer
from cliplake.catalog.sources.guess.array_files import NO_VIDEO, STACK_INDEX, ArrayFiles, Probes
from cliplake.catalog.sources.guess.episode_files import PLAIN_PARTS
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.pictures import MOVIES, is_colour, main_first
from cliplake.catalog.sources.guess.sidecars import (
    PROBES,
    probe,
    with_shared_sidecars,
    with_sidecar,
)
from cliplake.catalog.sources.guess.stacks import CUTS, GROUPED, episode_groups
from cliplake.catalog.sources.parts import Clip, field_of
from cliplake.catalog.sources.records.documents import is_document
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sqltext import quote

EPISODE_GROUP = "episode_group"  # a field of the records, where a file holds many episodes
_LOCAL_PROBES, _REMOTE_PROBES = 256, 8


def with_streams(files: Files, recipe: Recipe, clips: Mapping[str, Clip], notes: Notes) -> Recipe:
    holders: dict[str, list[Clip]] = defaultdict(list)
    for clip in clips.values():
        for part in clip:
            holders[part].append(clip)
    documents = [part for part, held in holders.items() if is_document(held[0][part])]
    arrays = {part: held for part, held in holders.items() if part not in documents}
    streams = _array_streams(files, recipe, arrays, notes)
    videos = main_first(access.shown(streams))
    if not videos:
        notes.append(NO_VIDEO)
    recipe = replace(recipe, video=videos, streams=streams)
    for part in documents:
        probed = spread(holders[part], PROBES)
        probes = [probe(files, read_documents(files, one[part]), one.values()) for one in probed]
        sidecar = Sidecar(path=quote(field_of(part)))
        if _has_a_row_an_episode(files, recipe, probed[0], probes[0].value):
            sidecars = recipe.sidecars | {part: replace(sidecar, index=STACK_INDEX)}
            recipe = replace(recipe, sidecars=sidecars)
            continue
        recipe = with_sidecar(recipe, part, sidecar, probes, holders[part][0][part])
    placed = {clip[part] for part in documents for clip in holders[part]}
    loose = [name for name in files.names() if is_document(name) and name not in placed]
    if recipe.episodes in CUTS or not loose:
        return recipe
    names = [[sample_id, *clip.values()] for sample_id, clip in clips.items()]
    return with_shared_sidecars(files, recipe, loose, names, notes)


def _has_a_row_an_episode(files: Files, recipe: Recipe, clip: Clip, document: object) -> bool:
    """Of a table or list that lies beside a file of many episodes."""
    if recipe.episodes not in CUTS or not isinstance(document, list):
        return False
    arrays = {part: path for part, path in clip.items() if not is_document(path)}
    return list(episode_groups(files, arrays, recipe.episodes)) == list(range(len(document)))


def _array_streams(
    files: Files, recipe: Recipe, holders: Mapping[str, list[Clip]], notes: Notes
) -> dict[str, Stream]:
    movies = [part for part, held in holders.items() if kind_of(held[0][part]) in MOVIES]
    parts = {p: _probes(files, recipe, p, held) for p, held in holders.items() if p not in movies}
    probed = (headers for probes in parts.values() for headers in probes.values())
    if any(len(one.shape) == 5 for headers in probed for one in headers.values()):
        # Counting a video's frames is slow, but may tell which axis of such an array is time.
        parts |= {part: _probes(files, recipe, part, holders[part]) for part in movies}
    arrays = ArrayFiles(
        parts, notes, has_video=any(map(is_colour, movies)), may_be_stacked=not movies
    )
    streams: dict[str, Stream] = {}
    for part in holders:
        where = Stream(path=quote(field_of(part)))
        if part in movies:
            drafted = {part: access.movie(where, part)}
        elif recipe.episodes in GROUPED:
            drafted = _draft(arrays, part, replace(where, group=EPISODE_GROUP))
        else:
            drafted = _draft(arrays, part, where)
            drafted |= dreamer.late_actions(files, parts[part], where, notes)
        for name, stream in drafted.items():
            streams[f"{part}/{name}" if name in streams else name] = stream
    if files.remote or not any(kind_of(holders[part][0][part]) == "video" for part in movies):
        notes.append("No frame rate was read from the files; set fps to give frames a time.")
    return streams


def _probes(files: Files, recipe: Recipe, part: str, clips: Sequence[Clip]) -> Probes:
    """Files from all over the dataset: folders often differ in their keys."""
    count = _REMOTE_PROBES if files.remote or recipe.episodes in GROUPED else _LOCAL_PROBES
    one_a_folder = list({folder_of(clip[part]): clip for clip in clips}.values())
    chosen = {clip[part]: clip for clip in spread(clips, count) + spread(one_a_folder, count)}
    probes: dict[str, Mapping[str, Header]] = {}
    for path, clip in chosen.items():
        groups = (
            episode_groups(files, clip, recipe.episodes) if recipe.episodes in GROUPED else {0: ""}
        )
        with open_container(files, path) as container:
            probes[path] = container.headers(next(iter(groups.values())))
    return probes


def _draft(arrays: ArrayFiles, part: str, where: Stream) -> dict[str, Stream]:
    keys, own = arrays.keys(part), arrays.streams(part, where)
    # The name of `rgb.npz` says more than the key of its one array, which may be arr_0.
    if keys == [""] or (len(keys) == 1 and part not in PLAIN_PARTS.values()):
        return {part: replace(own.get(keys[0], where), key=keys[0] or None, optional=False)}
    named = {key or part: stream for key, stream in own.items()}
    return named | access.clock(where, keys) | {f"all_{part}": replace(where, key=EVERY_KEY)}
