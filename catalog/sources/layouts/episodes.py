"""A bare folder of episodes: array files, videos or numbered images, with no manifest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Stream
from cliplake.catalog.sources.arrays import kind_of, open_container, read_array, read_headers, video
from cliplake.catalog.sources.file_names import chosen_names, folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess import access, dreamer
from cliplake.catalog.sources.guess.array_files import NO_VIDEO, STACK_INDEX, ArrayFiles, Probes
from cliplake.catalog.sources.guess.episode_files import PLAIN_PARTS, Clip, group_clips
from cliplake.catalog.sources.guess.names import FOLDER_DOCUMENTS, split_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.pictures import is_colour, main_first
from cliplake.catalog.sources.guess.splits import listed_splits, split_lists
from cliplake.catalog.sources.records import Records, from_rows, read_json
from cliplake.catalog.sources.records.rows import Row, finished, merged, set_apart
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError

_LOCAL_PROBES, _REMOTE_PROBES = 256, 8
_LONGEST_SCALAR_BYTES = 1024


def detect(files: Files) -> Recipe | None:
    clips = group_clips(files, files.names())
    if not clips:
        return None
    paths: dict[str, list[str]] = defaultdict(list)
    for clip in clips.values():
        for part, path in clip.items():
            paths[part].append(path)
    count = _REMOTE_PROBES if files.remote else _LOCAL_PROBES
    movies = [part for part, held in paths.items() if kind_of(held[0]) in ("video", "images")]
    parts = {part: _probes(files, paths[part], count) for part in paths if part not in movies}
    probed = (headers for probes in parts.values() for headers in probes.values())
    if any(len(one.shape) == 5 for headers in probed for one in headers.values()):
        # Counting a video's frames is slow, but may tell which axis of such an array is time.
        parts |= {part: _probes(files, paths[part], count) for part in movies}
    notes = Notes()
    arrays = ArrayFiles(parts, notes, has_video=any(map(is_colour, movies)))
    streams: dict[str, Stream] = {}
    for part, held in paths.items():
        where = Stream(path=quote(_column(part)))
        drafted = _draft(arrays, part, where, is_movie=part in movies)
        drafted |= dreamer.late_actions(files, parts.get(part, {}), where, notes)
        if twice := sorted(drafted.keys() & streams.keys()):
            raise SourceError(
                f"{files.describe(held[0])}: another file of its clip also holds {twice[0]!r}; "
                "move one kind of file to another folder, or name the streams in a recipe"
            )
        streams |= drafted
    videos = access.shown(streams)
    if not videos:
        notes.append(NO_VIDEO)
    if files.remote or not any(kind_of(paths[part][0]) == "video" for part in movies):
        notes.append("No frame rate was read from the files; set fps to give frames a time.")
    return notes.added_to(Recipe(layout="episodes", video=main_first(videos), streams=streams))


def records(files: Files, recipe: Recipe) -> Records:
    clips = group_clips(files, chosen_names(files, recipe))
    if not clips:
        raise SourceError(f"{files.location}: holds no arrays or videos; check the path")
    dreamer.refuse_replay_chunks(files)
    is_stacked = any(stream.index == STACK_INDEX for stream in recipe.streams.values())
    notes: list[str] = []
    listed = listed_splits(
        files, split_lists(files), [(name, *clip.values()) for name, clip in clips.items()], notes
    )
    splits = [
        split or split_of(name if is_stacked else folder_of(name))
        for name, split in zip(clips, listed, strict=True)
    ]
    has_splits, documents = any(splits), _documents(files, clips)
    hidden = sorted({_column(part) for clip in clips.values() for part in clip})
    has_scalars = not files.remote and any(
        _scalars(files, clip) for clip in spread(list(clips.values()), _LOCAL_PROBES // 8)
    )
    rows = []
    for (sample_id, clip), split in zip(clips.items(), splits, strict=True):
        folder, _, name = sample_id.rpartition("/")
        row: Row = {"sample_id": sample_id, "folder": folder, "name": name}
        if has_splits:
            row["split"] = split
        movie = next((path for path in clip.values() if kind_of(path) == "video"), None)
        if movie and recipe.fps is None and not files.remote:
            row["fps"] = video.frame_rate(files, movie)
        held = (read_json(files, path) for path in documents[sample_id])
        fields = merged({}, *(one for one in held if isinstance(one, dict)))
        fields = merged(fields, _scalars(files, clip)) if has_scalars else fields
        row |= set_apart(fields, ("sample_id", "folder", "name", STACK_INDEX, *hidden))
        row |= {_column(part): path for part, path in clip.items()}
        rows += _unstacked(files, row, clip) if is_stacked else [row]
    origins = [files.describe(next(filter(None, map(row.get, hidden)))) for row in rows]
    return finished(from_rows(rows, origins), hidden=hidden, notes=notes)


def _scalars(files: Files, clip: Clip) -> Row:
    """The single numbers and short texts of a clip's NPZ files, such as a mass."""
    found = {}
    for path in (path for path in clip.values() if kind_of(path) == "npz"):
        with open_container(files, path) as container:
            for key, (dtype, shape) in container.headers().items():
                if not shape and dtype.kind in "biufU" and dtype.itemsize <= _LONGEST_SCALAR_BYTES:
                    found[key] = read_array(container, key).item()
    return found


def _unstacked(files: Files, row: Row, clip: Clip) -> list[Row]:
    """A record for each place on the first axis of the array that has the most axes."""
    shapes = (one.shape for path in clip.values() for one in read_headers(files, path).values())
    count = (*max(shapes, key=len, default=()), 0)[0]
    return [row | {"sample_id": f"{row['sample_id']}/{at}", STACK_INDEX: at} for at in range(count)]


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


def _column(part: str) -> str:
    return f"{part}_file"


def _probes(files: Files, paths: Sequence[str], count: int) -> Probes:
    """Files from all over the dataset: folders often differ in their keys."""
    one_a_folder = list({folder_of(path): path for path in paths}.values())
    chosen = dict.fromkeys(spread(paths, count) + spread(one_a_folder, count))
    return {path: read_headers(files, path) for path in chosen}


def _draft(arrays: ArrayFiles, part: str, where: Stream, *, is_movie: bool) -> dict[str, Stream]:
    if is_movie:
        return {part: access.movie(where, part)}
    keys, own = arrays.keys(part), arrays.streams(part, where)
    # The name of `rgb.npz` says more than the key of its one array, which may be arr_0.
    if keys == [""] or (len(keys) == 1 and part not in PLAIN_PARTS.values()):
        return {part: replace(own.get(keys[0], where), key=keys[0] or None, optional=False)}
    return own | {f"all_{part}": replace(where, key=EVERY_KEY)}
