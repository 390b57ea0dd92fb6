"""Zarr replay buffers: `data/<key>` holds all steps, and `meta/episode_ends` cuts them."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from cliplake.catalog.recipe import Clips, Recipe, Stream
from cliplake.catalog.sources.arrays import open_container, read_array
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.access import every_array
from cliplake.catalog.sources.guess.names import split_of
from cliplake.catalog.sources.guess.pictures import video_keys
from cliplake.catalog.sources.records import Records, from_rows
from cliplake.catalog.sources.records.rows import Row, finished
from cliplake.errors import SourceError

_ENDS = re.compile(r"(?:(.*)/)?meta/episode_ends/(?:\.zarray|zarr\.json)")


def detect(files: Files) -> Recipe | None:
    headers = []
    for buffer in _buffers(files):
        with open_container(files, buffer) as container:
            headers.append(container.headers("data"))
    if not headers:
        return None
    videos = video_keys(headers)
    rows = Stream(path="buffer", group="'data'", start="first_row", stop="end_row", timed=True)
    return Recipe(
        layout="replay_buffer",
        video=videos,
        clips=Clips(n_frames="end_row - first_row"),
        streams=every_array(rows, videos),
        notes=("A replay buffer states no frame rate; set fps to give frames a time.",),
    )


def records(files: Files, recipe: Recipe) -> Records:
    buffers = _buffers(files)
    if not buffers:
        raise SourceError(f"{files.location}: has no meta/episode_ends; point at the .zarr folder")
    rows: list[Row] = []
    origins: list[str] = []
    notes: list[str] = []
    for buffer in buffers:
        stem = buffer.removesuffix(".zip").removesuffix(".zarr")
        for episode in _episodes(files, buffer, notes):
            row = {"sample_id": f"episode_{episode['episode_index']}", **episode, "buffer": buffer}
            if len(buffers) > 1:
                row |= {"sample_id": f"{stem}/{row['sample_id']}", "folder": stem}
                row.setdefault("split", split_of(stem))
            rows.append(row)
            origins.append(files.describe(buffer))
    hidden = ("buffer", "first_row", "end_row")
    return finished(from_rows(rows, origins), hidden=hidden, notes=notes)


def _buffers(files: Files) -> list[str]:
    buffers = []
    for name in files.names():
        if "episode_ends" in name and (match := _ENDS.fullmatch(name)):
            buffers.append(match[1] or ".")
        elif name.endswith(".zarr.zip"):
            with open_container(files, name) as container:
                if "episode_ends" in container.headers("meta"):
                    buffers.append(name)
    return list(dict.fromkeys(buffers))


def _episodes(files: Files, buffer: str, notes: list[str]) -> Iterator[Row]:
    where = files.describe(buffer)
    with open_container(files, buffer) as container:
        ends = read_array(container, "meta/episode_ends").ravel()
        if ends.dtype.kind not in "iu" or not len(ends):
            raise SourceError(
                f"{where}: meta/episode_ends holds no whole numbers; the buffer is probably "
                "empty, so record it again"
            )
        bounds = [0, *ends.tolist()]
        if (np.diff(bounds) < 0).any() or not bounds[-1]:
            raise SourceError(
                f"{where}: meta/episode_ends does not rise; it must hold each episode's end row, "
                "the running total of the lengths"
            )
        for key, header in container.headers("data").items():
            row_count = header.shape[0] if header.shape else 0
            if row_count < bounds[-1]:
                raise SourceError(
                    f"{where}: data/{key} has {row_count} rows, but the last episode ends at "
                    f"{bounds[-1]}; the buffer was probably not written in full, so copy it again"
                )
            if row_count > bounds[-1]:
                extra = row_count - bounds[-1]
                notes.append(f"{where}: data/{key} has {extra} rows after the last episode.")
        per_episode = {
            key: read_array(container, f"meta/{key}").tolist()
            for key, header in container.headers("meta").items()
            if key != "episode_ends"
            and header.shape[:1] == ends.shape
            and len(header.shape) <= 2
            and header.dtype.kind in "biufU"
        }
    for index, (first, end) in enumerate(pairwise(bounds)):
        if first == end:
            notes.append(f"{where}: episode {index} has no rows, and is left out.")
            continue
        own = {key: values[index] for key, values in per_episode.items()}
        yield {**own, "episode_index": index, "first_row": first, "end_row": end}
