"""A bare folder of episodes: NPZ, NPY, HDF5 or video files, with no manifest.

Files that share a stem make one clip. Where files are named for what they hold
(`ep3/rgb.npy`, `ep3/actions.npy`), each folder makes one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from cliplake.catalog.containers import SUFFIXES, read_headers, video
from cliplake.catalog.files import Files
from cliplake.catalog.recipe import EVERY_KEY, Recipe, Stream
from cliplake.catalog.records import Records, from_rows, read_json
from cliplake.catalog.sources import dreamer
from cliplake.catalog.sources.array_files import NO_VIDEO, ArrayFiles, Probes
from cliplake.catalog.sources.few import spread
from cliplake.catalog.sources.names import chosen_names, folder_of, is_one_clip_a_folder, split_of
from cliplake.catalog.sources.sidecars import FOLDER_DOCUMENTS, Row, finished, merged, set_apart
from cliplake.catalog.sources.splits import listed_splits
from cliplake.catalog.sources.videos import is_colour, main_first
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError

_KINDS = {
    ".npz": "arrays",
    ".npy": "array",
    **dict.fromkeys(SUFFIXES["hdf5"], "datasets"),
    **dict.fromkeys(SUFFIXES["video"], "video"),
}
_LOCAL_PROBES, _REMOTE_PROBES = 256, 8

Clip = dict[str, str]  # the path of each part of a clip


def detect(files: Files) -> Recipe | None:
    clips = _clips(files, files.names())
    if not clips:
        return None
    paths: dict[str, list[str]] = defaultdict(list)
    for clip in clips.values():
        for part, path in clip.items():
            paths[part].append(path)
    count = _REMOTE_PROBES if files.remote else _LOCAL_PROBES
    movies = [part for part, held in paths.items() if _kind(held[0]) == "video"]
    parts = {
        part: _probes(files, held, count) for part, held in paths.items() if part not in movies
    }
    probed = (headers for probes in parts.values() for headers in probes.values())
    if any(len(one.shape) == 5 for headers in probed for one in headers.values()):
        # Counting a video's frames is slow, but may tell which axis of such an array is time.
        parts |= {part: _probes(files, paths[part], count) for part in movies}
    notes: list[str] = []
    arrays = ArrayFiles(parts, notes, has_video=any(map(is_colour, movies)))
    streams: dict[str, Stream] = {}
    for part, held in paths.items():
        drafted = _draft(arrays, part, is_movie=part in movies)
        drafted |= dreamer.late_actions(files, parts.get(part, {}), _where(part), notes)
        if twice := sorted(drafted.keys() & streams.keys()):
            raise SourceError(
                f"{files.describe(held[0])}: another file of its clip also holds {twice[0]!r}; "
                "move one kind of file to another folder, or name the streams in a recipe"
            )
        streams |= drafted
    videos = [name for name, stream in streams.items() if stream.access == "student"]
    if not videos:
        notes.append(NO_VIDEO)
    if files.remote or not movies:
        notes.append("No frame rate was read from the files; set fps to give frames a time.")
    return Recipe(layout="episodes", video=main_first(videos), streams=streams, notes=tuple(notes))


def records(files: Files, recipe: Recipe) -> Records:
    clips = _clips(files, chosen_names(files, recipe))
    if not clips:
        raise SourceError(
            f"{files.location}: holds no {', '.join(_KINDS)} files; point at the episodes' folder"
        )
    dreamer.refuse_replay_chunks(files)
    notes: list[str] = []
    listed = listed_splits(files, [(name, *clip.values()) for name, clip in clips.items()], notes)
    splits = [
        split or split_of(folder_of(name))
        for name, split in zip(clips, listed or [None] * len(clips), strict=True)
    ]
    has_splits, documents = any(splits), _documents(files, clips)
    rows = []
    for (sample_id, clip), split in zip(clips.items(), splits, strict=True):
        folder, _, name = sample_id.rpartition("/")
        row: Row = {"sample_id": sample_id, "folder": folder, "name": name}
        if has_splits:
            row["split"] = split
        movie = next((path for path in clip.values() if _kind(path) == "video"), None)
        if movie and recipe.fps is None and not files.remote:
            with video.open(files, movie) as opened:
                row["fps"] = opened.fps
        held = (read_json(files, path) for path in documents[sample_id])
        fields = merged({}, *(one for one in held if isinstance(one, dict)))
        row |= set_apart(fields, ("sample_id", "folder", "name"))
        rows.append(row | {_column(part): path for part, path in clip.items()})
    origins = [files.describe(min(clip.values())) for clip in clips.values()]
    hidden = sorted({_column(part) for clip in clips.values() for part in clip})
    return finished(from_rows(rows, origins), hidden=hidden, notes=notes)


def _documents(files: Files, clips: Collection[str]) -> dict[str, list[str]]:
    """Each clip's JSON files: named after it, or in a folder that it has to itself."""
    present = {name for name in files.names() if name.endswith(".json")}
    sharing = Counter(map(folder_of, clips))
    found = {}
    for clip in clips:
        starts = [f"{clip}{mark}" for mark in "/_."]
        if sharing[folder_of(clip)] == 1:
            starts.append(clip[: clip.rfind("/") + 1])
        paths = [f"{start}{name}.json" for start in starts for name in FOLDER_DOCUMENTS]
        found[clip] = [path for path in dict.fromkeys([f"{clip}.json", *paths]) if path in present]
    return found


def _kind(path: str) -> str | None:
    return _KINDS.get("." + path.rpartition(".")[2].lower())


def _column(part: str) -> str:
    return f"{part}_file"


def _where(part: str) -> Stream:
    return Stream(path=quote(_column(part)))


def _clips(files: Files, names: Sequence[str]) -> dict[str, Clip]:
    paths = list(filter(_kind, names))
    stems = [path.rpartition(".")[0] for path in paths]
    by_folder = is_one_clip_a_folder(stems)
    clips: dict[str, Clip] = defaultdict(dict)
    for path, stem in zip(paths, stems, strict=True):
        folder, _, name = stem.rpartition("/")
        sample_id, part = (folder or "episode", name) if by_folder else (stem, str(_kind(path)))
        if clips[sample_id].setdefault(part, path) != path:
            raise SourceError(
                f"{files.describe(path)}: names the same clip and stream as "
                f"{clips[sample_id][part]}; remove or rename one of them"
            )
    return clips


def _probes(files: Files, paths: Sequence[str], count: int) -> Probes:
    """Files from all over the dataset: folders often differ in their keys."""
    one_a_folder = list({folder_of(path): path for path in paths}.values())
    chosen = dict.fromkeys(spread(paths, count) + spread(one_a_folder, count))
    return {path: read_headers(files, path) for path in chosen}


def _draft(arrays: ArrayFiles, part: str, *, is_movie: bool) -> dict[str, Stream]:
    where = _where(part)
    if is_movie:
        return {part: replace(where, access="student" if is_colour(part) else "oracle")}
    keys, own = arrays.keys(part), arrays.streams(part, where)
    # The name of `rgb.npz` says more than the key of its one array, which may be arr_0.
    if keys == [""] or (len(keys) == 1 and part not in _KINDS.values()):
        return {part: replace(own.get(keys[0], where), key=keys[0] or None, optional=False)}
    return own | {f"all_{part}": replace(where, key=EVERY_KEY)}
