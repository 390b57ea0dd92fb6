"""Toy-v0: one folder an episode, packed as one tar.gz a split, or unpacked."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import TypedDict

import xxhash

from cliplake.catalog.recipe import EVERY_KEY, LEFT_OUT, Clips, Recipe, Stream
from cliplake.catalog.sources.arrays import open_container, read_array
from cliplake.catalog.sources.file_names import chosen_names, folder_name, folder_of
from cliplake.catalog.sources.files import Files, open_archive
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.guess.left_out import by_pattern
from cliplake.catalog.sources.guess.names import has_manifest
from cliplake.catalog.sources.records import Records, from_rows, peek_document, read_json
from cliplake.catalog.sources.records.rows import Row, finished, merged, read_object
from cliplake.catalog.sources.usage import Usage
from cliplake.errors import SourceError
from cliplake.messages import first_few

_ARCHIVE = re.compile(r"(?:.*/)?([^/]+)\.(?:tar\.gz|tgz|tar)")
_SPLIT_LIST = re.compile(r"(?:.*/)?splits/([^/]+)\.json")
_SPLIT_NAME = re.compile(r"train|val|eval_\w+")
_PARTS = ("rgb", "states", "segmentation")
_SIDECARS = ("metadata", "config")


class _Entry(TypedDict):
    path: str


class _SplitList(TypedDict):
    episodes: list[_Entry]


def detect(files: Files) -> Recipe | None:
    if not _is_toy_v0(files):
        return None
    packed = partial(Stream, archive="archive_file")
    states = partial(packed, path="states_file")
    return Recipe(
        layout="toy_v0",
        factors=("split",),
        clips=Clips(trajectory_id="states_digest"),
        streams={
            "rgb": access.seen(packed(path="rgb_file")),
            "segmentation": packed(path="segmentation_file", role="labels"),
            "timestamps": access.known(states(key="timestamps", unit="s", optional=True)),
            "states": states(key=EVERY_KEY),
        },
        notes=("Episodes whose states.npz hold identical arrays share a trajectory_id.",),
    )


def records(files: Files, recipe: Recipe) -> Records:
    names = chosen_names(files, recipe)
    episodes: dict[str, tuple[Row, str]] = {}
    notes: list[str] = []
    for row, where in _episodes(files, names, notes):
        first, first_where = episodes.setdefault(row["sample_id"], (row, where))
        # An archive that was unpacked beside itself holds the same episodes twice.
        if any(first.get(field) != row.get(field) for field in ("states_digest", *_SIDECARS)):
            raise SourceError(
                f"{where}: differs from {first_where}, yet both are episode {row['sample_id']!r}; "
                "remove one, or ingest them into separate lakes"
            )
    splits = {row["split"] for row, _ in episodes.values()}
    entries: dict[str, Row] = {}
    for split, path in _by_split(files, _SPLIT_LIST).items():
        if split not in splits:
            notes.append(f"{path} lists a split whose episodes are not here; it is left out")
            continue
        for entry in read_object(files, path, _SplitList)["episodes"]:
            sample_id = "/".join(PurePosixPath(entry["path"].replace("\\", "/")).parts[-2:])
            if sample_id not in episodes:
                raise SourceError(
                    f"{files.describe(path)}: lists {entry['path']}, but its split has no such "
                    "episode; download or unpack that split again"
                )
            entries[sample_id] = entry
        if unlisted := [n for n in episodes if folder_of(n) == split and n not in entries]:
            notes.append(f"{path} does not list {first_few(unlisted)}, ingested all the same")
    rows = [merged(row, entries.get(name, {})) for name, (row, _) in episodes.items()]
    hidden = ["states_digest", *(f"{part}_file" for part in ("archive", *_PARTS))]
    origins = [where for _, where in episodes.values()]
    return finished(from_rows(rows, origins), hidden=hidden, notes=notes)


def used(files: Files, recipe: Recipe) -> Usage:
    names = chosen_names(files, recipe)
    archives, lists = filter(_ARCHIVE.fullmatch, names), _by_split(files, _SPLIT_LIST).values()
    return Usage([*_episode_files(names), *archives, *lists])


def _is_toy_v0(files: Files) -> bool:
    """An archive is opened only where everything else fits, and then the smallest."""
    if _holds_episodes(files, "rgb.npz", "metadata.json", "config.json"):
        return True
    archives, lists = _by_split(files, _ARCHIVE), _by_split(files, _SPLIT_LIST)
    if lists:
        document = peek_document(files, min(lists.values()))
        if not (isinstance(document, dict) and "episodes" in document):
            return False
        if _holds_episodes(files, "rgb.npz"):
            return True
    elif has_manifest(files):
        return False
    packed = [path for s, path in archives.items() if s in lists or _SPLIT_NAME.fullmatch(s)]
    sizes = {path: info.size_bytes for path in packed if (info := files.stat(path))}
    if not sizes:
        return False
    with open_archive(files, min(sizes, key=sizes.__getitem__)) as members:
        return _holds_episodes(members, "rgb.npz")


def _holds_episodes(files: Files, *beside_states: str) -> bool:
    folders = map(folder_of, files.glob("**/states.npz"))
    return any(all(files.stat(join(f, name)) for name in beside_states) for f in folders)


def _by_split(files: Files, pattern: re.Pattern[str]) -> dict[str, str]:
    return {found[1]: name for name in files.names() if (found := pattern.fullmatch(name))}


def _episodes(files: Files, names: list[str], notes: list[str]) -> Iterator[tuple[Row, str]]:
    for archive in filter(None, map(_ARCHIVE.fullmatch, names)):
        with open_archive(files, archive[0]) as members:
            held = list(members.names())
            if others := sorted(set(held).difference(_episode_files(held))):
                notes.append(
                    f"{LEFT_OUT}{first_few(list(by_pattern(others)), 3)} in {archive[0]}: no part "
                    "of this layout. Unpack the archive, and `inspect` gives the lines to add."
                )
            for folder in _episode_folders(held):
                row = _episode(members, folder, default_split=archive[1])
                yield {"archive_file": archive[0]} | row, members.describe(folder)
    for folder in _episode_folders(names):
        row = _episode(files, folder, default_split=folder_name(files, ""))
        yield {"archive_file": None} | row, files.describe(folder)


def _episode_folders(names: list[str]) -> list[str]:
    marks = (name for name in names if name.rpartition("/")[2] in ("rgb.npz", "states.npz"))
    return list(dict.fromkeys(map(folder_of, marks)))


def _episode_files(names: list[str]) -> list[str]:
    own = [*(f"{part}.npz" for part in _PARTS), *(f"{name}.json" for name in _SIDECARS)]
    return [join(folder, name) for folder in _episode_folders(names) for name in own]


def _episode(files: Files, folder: str, *, default_split: str) -> Row:
    place = PurePosixPath(folder or files.location)
    split = place.parent.name or default_split
    row: Row = {"sample_id": f"{split}/{place.name}", "split": split, "episode": place.name}
    for part in _PARTS:
        path = join(folder, f"{part}.npz")
        row[f"{part}_file"] = path if part != "segmentation" or files.stat(path) else None
    with open_container(files, row["states_file"]) as container:
        states = {key: read_array(container, key) for key in sorted(container.headers())}
    # The arrays, not the file: two ZIP files of the same arrays can differ in their bytes.
    content = xxhash.xxh3_64()
    for key, array in states.items():
        content.update(f"{key}{array.dtype}{array.shape}".encode() + array.tobytes())
    row["states_digest"] = content.hexdigest()
    scalars = {key: array.item() for key, array in states.items() if not array.ndim}
    if isinstance(scalars.get("delta_t"), float) and scalars["delta_t"] > 0:
        row["fps"] = round(1 / scalars["delta_t"], 4)  # float32 does not hold 1/12 exactly
    lengths = {len(states[key]) for key in ("position", "timestamps") if key in states}
    row["n_frames"] = min(lengths, default=None)
    paths = {name: join(folder, f"{name}.json") for name in _SIDECARS}
    sidecars = {name: read_json(files, path) for name, path in paths.items() if files.stat(path)}
    return merged(row, scalars, sidecars)
