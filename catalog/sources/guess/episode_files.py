"""Which files of a bare folder make one clip, and which part of it each is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess.names import STREAM_NAME, is_one_clip_a_folder
from cliplake.catalog.sources.guess.pictures import is_colour
from cliplake.errors import SourceError

# What a part is called, by its kind of file, where nothing says what it holds.
PLAIN_PARTS = {
    "npz": "arrays",
    "npy": "array",
    "hdf5": "datasets",
    "zarr": "zarr",
    "video": "video",
    "images": "frames",
}
_FRAME = re.compile(rf"((?:.*/)?)((?:(?:{STREAM_NAME.pattern})[._-]?)?)(\d+)(\.\w+)", re.IGNORECASE)
_PART = rf"(?P<part>{STREAM_NAME.pattern})"
_NAMED_PARTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<a>(?:.*/)?){_PART}/(?P<b>.+)",  # actions/ep3
        rf"(?P<a>.*[^/])[._-]{_PART}(?P<b>)",  # ep3_actions
        rf"(?P<a>(?:.*/)?){_PART}[._-](?P<b>[^/]+)",  # actions_ep3
    )
]

Clip = dict[str, str]  # the path of each part of a clip


def group_clips(files: Files, names: Sequence[str]) -> dict[str, Clip]:
    stems = _stems(names)
    clips: dict[str, Clip] = defaultdict(dict)
    for path, (sample_id, part) in zip(stems, _ids_and_parts(list(stems.values())), strict=True):
        part = part or PLAIN_PARTS[str(kind_of(path))]
        if clips[sample_id].setdefault(part, path) != path:
            raise SourceError(
                f"{files.describe(path)}: names the same clip and stream as "
                f"{clips[sample_id][part]}; remove or rename one of them"
            )
    # Among array files, images that no clip of theirs has are more likely plots.
    beside = {part for clip in clips.values() if not _is_all_images(clip.values()) for part in clip}
    return {name: clip for name, clip in clips.items() if not beside or beside & clip.keys()}


def _is_all_images(paths: Iterable[str]) -> bool:
    return all(kind_of(path) == "images" for path in paths)


def _stems(names: Sequence[str]) -> dict[str, str]:
    """Of each array file, Zarr folder and pattern of numbered images."""
    stems: dict[str, str] = {}
    numbers: dict[str, list[int]] = defaultdict(list)
    for name in names:
        path = re.sub(r"\.zarr/.*", ".zarr", name) if ".zarr/" in name else name
        kind = kind_of(path)
        if kind == "images" and (frame := _FRAME.fullmatch(path)):
            pattern = f"{frame[1]}{frame[2]}*{frame[4]}"
            numbers[pattern].append(int(frame[3]))
            stems[pattern] = frame[1] + frame[2].rstrip("._-")
        elif kind in PLAIN_PARTS and kind != "images":
            stems[path] = path.removesuffix(".zip").rpartition(".")[0]
    has_arrays = not _is_all_images(stems)
    for pattern, held in numbers.items():
        is_preview = has_arrays and 2 * len(held) <= max(held) - min(held)
        if len(held) == 1 or is_preview:
            del stems[pattern]
    sharing = Counter(map(folder_of, stems))
    for pattern in numbers.keys() & stems.keys():
        folder, _, name = stems[pattern].rpartition("/")
        is_whole_folder = sharing[folder] == 1 and is_colour(name)
        own = join(folder, name or "frames")
        stems[pattern] = (folder or "episode") if is_whole_folder else own
    return stems


def _ids_and_parts(stems: Sequence[str]) -> list[tuple[str, str]]:
    """The part is "" where the name does not give one."""
    if is_one_clip_a_folder(stems):
        return [(folder_of(stem) or "episode", stem.rpartition("/")[2]) for stem in stems]
    for pattern in _NAMED_PARTS:
        matches = [(pattern.fullmatch(stem), stem) for stem in stems]
        cut = [(m["a"] + m["b"], m["part"]) if m else (stem, "") for m, stem in matches]
        part_counts = Counter(sample_id for sample_id, _ in set(cut))
        if 2 * sum(count > 1 for count in part_counts.values()) > len(part_counts):
            return cut
    return [(stem, "") for stem in stems]
