"""A LeRobot dataset's description, and the files that it really has."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import read_json
from cliplake.catalog.sources.records.rows import as_number, as_object
from cliplake.errors import SourceError
from cliplake.messages import first_few

INFO = "meta/info.json"
ROWS = "data"  # the part of an episode that is not a camera
_OWN_FILE = re.compile(r"episode[_-](\d+)\.\w+$")
_SHARED_FILE = re.compile(r"chunk[_-](\d+)/(?:.*/)?file[_-](\d+)\.\w+$")
_SLOT = re.compile(r"\{(\w+)(?::0?(\d)d)?\}")


class Span(NamedTuple):
    """A file, and the rows or frames of it that are one episode's."""

    path: str
    start: int | None = None
    stop: int | None = None


@dataclass
class Episode:
    index: int
    fields: dict[str, Any]
    length: int | None = None
    spans: dict[str, Span] = field(default_factory=dict)  # of its rows, and of each camera
    times: str = ""  # the address of its rows' times, if it has any


class Dataset:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.notes: list[str] = []
        self.info: dict[str, Any] = read_json(files, INFO)
        version = str(self.info.get("codebase_version"))
        self.features = as_object(self.info.get("features"))
        if not re.match(r"v?[23]\b", version) or not self.features:
            raise SourceError(
                f"{files.describe(INFO)}: LeRobot {version} is not read, or it lists no features; "
                "convert the dataset to v2.0, v2.1 or v3.0 with LeRobot's own scripts"
            )
        fps = as_number(self.info.get("fps"), float)
        self.fps = fps if fps and 0 < fps < math.inf else None
        if self.fps is None:
            self.notes.append(f"{INFO} gives no usable fps, so clips have none.")
        # Some datasets keep other tables beside their frames, such as annotations.
        tables = [name for name in self._numbered_files("parquet") if not name.startswith("meta/")]
        top = str(self.info.get("data_path")).partition("/")[0]
        self.data_files = [name for name in tables if name.startswith(f"{top}/")] or tables
        self.shares_files = any(_SHARED_FILE.search(name) for name in self.data_files)
        self.video_files = self._find_videos()
        self.cameras = list(self.video_files)
        self._numbered: dict[str, dict[tuple[int, int], str]] = {}

    @staticmethod
    def is_at(files: Files, path: str) -> bool:
        info = read_json(files, path) if files.stat(path) else None
        return isinstance(info, dict) and "codebase_version" in info

    def feature(self, key: str) -> dict[str, Any]:
        return as_object(self.features.get(key))

    def picture_info(self, key: str) -> dict[str, Any]:
        feature = self.feature(key)
        return as_object(feature.get("video_info")) | as_object(feature.get("info"))

    def is_depth(self, key: str) -> bool:
        info = self.picture_info(key)
        return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))

    def note(self, what: str, episodes: Sequence[int]) -> None:
        if episodes:
            self.notes.append(f"Episodes {first_few(episodes)} {what}.")

    def check_shape(self, key: str, shape: tuple[int, ...]) -> None:
        declared = self.feature(key).get("shape")
        # A scalar is declared as [1], and a picture may be declared channel-first.
        if isinstance(declared, list) and _sizes(declared) != _sizes(shape):
            self.notes.append(f"{INFO} gives {key} the shape {declared}; it has {list(shape)}.")

    def by_episode(self, paths: Sequence[str], template: str, camera: str = "") -> dict[int, str]:
        """Each episode's own file, by the number in its name."""
        candidates: dict[int, list[str]] = defaultdict(list)
        for path in paths:
            if number := _OWN_FILE.search(path):
                candidates[int(number[1])].append(path)
        found, elsewhere = {}, []
        for index, names in candidates.items():
            expected = self._expected(template, Episode(index, {}), camera)
            if expected not in names and len(names) > 1:
                raise SourceError(
                    f"{self.files.location}: episode {index} could be {first_few(names)}; remove "
                    f"the stale file, or correct {template} in {INFO}"
                )
            found[index] = expected if expected in names else names[0]
            if expected not in names:
                elsewhere.append(index)
        where = f"{template} in {INFO} puts {camera or 'them'}"
        self.note(f"are not where {where}, and were found by name", elsewhere)
        return found

    def shared_file(self, episode: Episode, part: str, paths: Collection[str]) -> str:
        """The file of `data`, or of a camera, that an episode shares with others."""
        if part not in self._numbered:
            self._numbered[part] = {}
            for path in paths:
                if match := _SHARED_FILE.search(path):
                    self._numbered[part][int(match[1]), int(match[2])] = path
        expected = self.expected_span(episode, part).path
        if expected in paths:
            return expected
        slots = self._slots(episode, "" if part == ROWS else part)
        numbers = slots["chunk_index"], slots["file_index"]
        if None in numbers and len(paths) == 1:
            return next(iter(paths))
        if None in numbers and ROWS in episode.spans:  # Then a video is numbered as its rows are.
            like_rows = _SHARED_FILE.search(episode.spans[ROWS].path)
            numbers = (int(like_rows[1]), int(like_rows[2])) if like_rows else numbers
        found = self._numbered[part].get(numbers)
        note = f"The files of {part} are not where {INFO} says, and were found by number."
        if found and note not in self.notes:
            self.notes.append(note)
        return found or expected

    def expected_span(self, episode: Episode, part: str) -> Span:
        """Where the metadata puts an episode's rows or camera, for one that has no such file."""
        if part == ROWS:
            return Span(self._expected("data_path", episode, ""))
        return Span(self._expected("video_path", episode, part))

    def _slots(self, episode: Episode, camera: str) -> dict[str, Any]:
        prefix = f"videos/{camera}" if camera else "data"
        chunk_size = as_number(self.info.get("chunks_size"), int) or 1000
        return {
            "episode_index": episode.index,
            "episode_chunk": episode.index // chunk_size,
            "video_key": camera,
            "chunk_index": as_number(episode.fields.get(f"{prefix}/chunk_index"), int),
            "file_index": as_number(episode.fields.get(f"{prefix}/file_index"), int),
        }

    def _expected(self, template: str, episode: Episode, camera: str) -> str:
        slots = self._slots(episode, camera)
        text = self.info.get(template) or "{video_key}/episode_{episode_index:06d}.mp4"
        # Not str.format, which would let a dataset reach into Python objects.
        return _SLOT.sub(lambda slot: str(slots.get(slot[1])).zfill(int(slot[2] or 0)), str(text))

    def _numbered_files(self, kind: str) -> list[str]:
        names = (name for name in self.files.names() if kind_of(name) == kind)
        return [name for name in names if _OWN_FILE.search(name) or _SHARED_FILE.search(name)]

    def _find_videos(self) -> dict[str, list[str]]:
        declared = [key for key in self.features if self.feature(key).get("dtype") == "video"]
        found: dict[str, list[str]] = {key: [] for key in declared}
        for path in self._numbered_files("video"):
            folders = [part for part in path.split("/")[1:-1] if not re.match(r"chunk[_-]\d", part)]
            camera = next((key for key in declared if f"/{key}/" in f"/{path}"), "/".join(folders))
            if camera in declared or (camera and path.startswith("video")):
                found.setdefault(camera, []).append(path)
        # Files may be kept under the last word of a camera's name.
        for key in (key for key in declared if not found[key]):
            short = key.rpartition(".")[2]
            if short in found and short not in declared:
                found[key] = found.pop(short)
        if undeclared := [key for key in found if key not in declared]:
            self.notes.append(f"{INFO} does not declare {first_few(undeclared)}, which has videos.")
        return found


def _sizes(shape: Sequence[Any]) -> list[str]:
    return sorted(str(size) for size in shape if size != 1)
