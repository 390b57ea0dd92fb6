"""Zarr replay buffers: `data/<key>` holds all steps, and `meta/episode_ends` cuts them."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from cliplake.catalog.recipe import Clips, Recipe, Stream
from cliplake.catalog.sources.arrays import Header, open_container, read_array
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.access import every_array
from cliplake.catalog.sources.guess.names import splits_of
from cliplake.catalog.sources.guess.pictures import video_keys
from cliplake.catalog.sources.records import Records, from_rows
from cliplake.catalog.sources.records.rows import Row, finished
from cliplake.catalog.sources.usage import Usage, toml_lines
from cliplake.errors import SourceError
from cliplake.messages import first_few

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
        streams=every_array(rows, videos, (key for one in headers for key in one)),
        notes=("A replay buffer states no frame rate; set fps to give frames a time.",),
    )


def records(files: Files, recipe: Recipe) -> Records:
    buffers = _buffers(files)
    if not buffers:
        raise SourceError(f"{files.location}: has no meta/episode_ends; point at the .zarr folder")
    rows: list[Row] = []
    origins: list[str] = []
    notes: list[str] = []
    stems = [buffer.removesuffix(".zip").removesuffix(".zarr") for buffer in buffers]
    for buffer, stem, split in zip(buffers, stems, splits_of(stems), strict=True):
        for episode in _episodes(files, buffer, notes):
            row = {"sample_id": f"episode_{episode['episode_index']}", **episode, "buffer": buffer}
            if len(buffers) > 1:
                row |= {"sample_id": f"{stem}/{row['sample_id']}", "folder": stem}
                row.setdefault("split", split)
            rows.append(row)
            origins.append(files.describe(buffer))
    hidden = ("buffer", "first_row", "end_row")
    return finished(from_rows(rows, origins), hidden=hidden, notes=notes)


def used(files: Files, recipe: Recipe) -> Usage:
    buffers, notes = _buffers(files), []
    for buffer in buffers:
        where = files.describe(buffer)
        with open_container(files, buffer) as container:
            for key, remark in container.remarks("meta").items():
                if key.startswith("meta"):  # the others are reported with the arrays of `data`
                    notes.append(f"{key} in {where}: {remark}")
            meta = container.headers("meta")
            read = {"episode_ends", *_per_episode(meta, meta["episode_ends"].shape[:1])}
            others = [
                key
                for key in container.headers()
                if not key.startswith("data/") and key.removeprefix("meta/") not in read
                if all(stream.key != key for stream in recipe.streams.values())
            ]
        if others:
            lines = toml_lines("streams", others[0], path="buffer", key=others[0])
            notes.append(
                f"{first_few(others)} in {where}: neither a row a step nor a value an episode. To "
                f"give the first to each clip, add:\n{lines}"
            )
    return Usage(buffers, notes, lambda: pa.table({"buffer": buffers}))


def _per_episode(meta: Mapping[str, Header], count: tuple[int, ...]) -> list[str]:
    return [
        key
        for key, (dtype, shape) in meta.items()
        if key != "episode_ends"
        and shape[:1] == count
        and len(shape) <= 2
        and dtype.kind in "biufU"
    ]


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
        keys = _per_episode(container.headers("meta"), ends.shape)
        per_episode = {key: read_array(container, f"meta/{key}").tolist() for key in keys}
    for index, (first, end) in enumerate(pairwise(bounds)):
        if first == end:
            notes.append(f"{where}: episode {index} has no rows, and is left out.")
            continue
        own = {key: values[index] for key, values in per_episode.items()}
        yield {**own, "episode_index": index, "first_row": first, "end_row": end}
