"""A selection as a LeRobot v3.0 dataset, with an episode for each item."""

import io
import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

from cliplake.catalog.tables.schemas import RESERVED_COLUMNS
from cliplake.errors import UsageError
from cliplake.messages import progress_bar
from cliplake.query.arrays.lookup import holds_stream
from cliplake.query.export.lerobot_features import COUNTERS, Feature, choose_features, whole_clips
from cliplake.query.export.lerobot_stats import Statistics
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.storage.video import mp4
from cliplake.storage.video.packets import JPEG, Track

log = logging.getLogger("cliplake")
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_FILES_A_CHUNK, _DATA_FILE_MB, _VIDEO_FILE_MB = 1000, 100, 200
_MOST_OPEN_VIDEOS = 8  # of a camera. Clips share a file only if they are coded alike.
# As in LeRobot, the statistics of pictures come from a sample of their frames and pixels.
_SAMPLED_FRAMES, _MOST_SAMPLED_AN_EPISODE, _SAMPLED_SIDE = 2048, 100, 48
_PICTURE_AXES = ("height", "width", "channels")
_OWN_COLUMNS = ("sample_id", "trajectory_id", "cell_id", "n_frames", "fps", "length", "task")
_VideoFile = tuple[mp4.Mp4Writer, dict[str, int]]  # with its numbers in _VIDEO_PATH


def write_lerobot(selected: Selected, folder: Path, streams: Sequence[str] | None) -> None:
    items, table = selected.items.explicit(), selected.table
    fps, features = _frame_rate(table, items.step), choose_features(selected.engine, items, streams)
    tasks, rows_of, shortened = _Tasks(selected, table), [], 0
    for episode in range(len(items)):
        rows = np.array([feature.rows(items, episode) for feature in features])
        is_whole = (rows >= 0).all(0)
        if not is_whole.any():
            raise UsageError(
                f"clip {table['sample_id'][episode]!r} has no frame here at which every stream has "
                "a row; narrow the selection with having(), or name the streams to export"
            )
        rows_of.append((items.frames_of(episode)[is_whole], rows[:, is_whole]))
        shortened += not is_whole.all()
    with ExitStack() as stack, progress_bar(len(items), "exporting", "episode") as bar:
        writer = _Writer(folder, features, fps, [rows for _, rows in rows_of], stack)
        for episode, (frames, _) in enumerate(rows_of):
            writer.add(episode, tasks.of(episode, frames), tasks)
            bar.update()
    writer.write_meta(table, tasks)
    if shortened:
        log.warning("%d episodes go without the frames at which a stream has no row", shortened)
    for key, count in writer.encoded.items():
        log.warning(
            "%s: had to encode %d of %d episodes, as lossless H.264; packets are copied only for "
            "whole, upright clips of compressed video in closed groups of pictures",
            *(key, count, len(items)),
        )


def _frame_rate(table: pl.DataFrame, steps: Integers) -> Fraction:
    rates = table["fps"].cast(pl.Float64, strict=False).fill_null(np.nan).to_numpy() / np.abs(steps)
    if not (rates > 0).all() or np.ptp(rates) > 1e-3 * rates[0]:
        found = "some have none" if np.isnan(rates).any() else f"{rates.min():g} to {rates.max():g}"
        raise UsageError(
            f"LeRobot needs one frame rate for all episodes ({found}); select clips of one rate, "
            "or give it in the query, as in `select sample_id, 30 as fps from clips`"
        )
    return Fraction(rates[0]).limit_denominator(1001)


class _Tasks:
    """Each frame's task: the column `task` or, in a clip from LeRobot with several, its own."""

    def __init__(self, selected: Selected, table: pl.DataFrame) -> None:
        self.numbers: dict[str, int] = {}
        self._table, self._by_frame = table, None
        engine, items = selected.engine, selected.items.explicit()
        has_lists = {"tasks", "task_indices"} <= set(table.columns)
        if "task" not in table.columns:
            log.warning("the tasks are empty; to name them, select some column `as task`")
        elif has_lists and holds_stream(engine, items, "task_index").all():
            self._by_frame = whole_clips(engine, items, "task_index")

    def of(self, episode: int, frames: Integers) -> list[str]:
        row = self._table.row(episode, named=True)
        task = "" if row.get("task") is None else str(row["task"])
        if self._by_frame is None or not row["task_indices"] or task != row["tasks"][0]:
            return [task] * len(frames)
        texts = dict(zip(row["task_indices"], row["tasks"], strict=True))
        numbers = self._by_frame[episode].read().ravel().take(frames, mode="clip")
        return [texts.get(number, task) for number in numbers.tolist()]


class _Writer:
    def __init__(
        self,
        folder: Path,
        features: list[Feature],
        fps: Fraction,
        rows: list[Integers],
        stack: ExitStack,
    ) -> None:
        """`rows` has, for each episode, a line of rows for each feature."""
        self.encoded: Counter[str] = Counter()
        self._folder, self._features, self._fps, self._rows = folder, features, fps, rows
        self._stack, self._frames = stack, 0
        self._episodes: list[dict[str, Any]] = []
        self._statistics: dict[str, Statistics] = {}
        self._table: pq.ParquetWriter | None = None
        self._table_bytes = 0
        self._file_counts: Counter[str] = Counter()
        self._videos: dict[str, dict[Track, _VideoFile]] = defaultdict(dict)
        self._tracks: dict[str, Track] = {}  # of each camera's first episode
        self._in_videos = {f.key for n, f in enumerate(features) if self._is_video(f, n)}

    def add(self, episode: int, texts: list[str], tasks: _Tasks) -> None:
        count, first = len(texts), self._frames
        numbers = [tasks.numbers.setdefault(text, len(tasks.numbers)) for text in texts]
        entry: dict[str, Any] = {"episode_index": episode, "tasks": list(dict.fromkeys(texts))}
        entry |= {"length": count, "dataset_from_index": first, "dataset_to_index": first + count}
        columns = {}
        for feature, rows in zip(self._features, self._rows[episode], strict=True):
            if feature.key in self._in_videos:
                entry |= self._add_video(feature, episode, rows)
            elif feature.kind != "values":
                columns[feature.key] = _images(feature, episode, rows)
            if feature.kind == "values":
                values = np.concatenate(list(feature.batches(episode, rows)))
                columns[feature.key] = _column(values)
                entry |= self._count_in(feature.key, values, feature.shape, count)
            else:
                entry |= self._count_pictures(feature, episode, rows)
        frames = np.arange(count)
        times = (frames / float(self._fps)).astype(np.float32)
        episodes = np.full(count, episode)
        counters: list[NDArray[Any]] = [times, frames, episodes, first + frames, np.array(numbers)]
        for key, values in zip(COUNTERS, counters, strict=True):
            columns[key] = pa.array(values)
            entry |= self._count_in(key, values[:, None], (1,), count)
        self._episodes.append(entry | self._add_rows(pa.table(columns)))
        self._frames += count

    def write_meta(self, items: pl.DataFrame, tasks: _Tasks) -> None:
        meta = self._folder / "meta"
        (meta / "episodes/chunk-000").mkdir(parents=True)
        here = {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        episodes = pa.Table.from_pylist([entry | here for entry in self._episodes])
        for column in _described(items, episodes.column_names):
            episodes = episodes.append_column(column.name, pa.array(column.to_list()))
        pq.write_table(episodes, meta / "episodes/chunk-000/file-000.parquet")
        # LeRobot looks tasks up by the index of a pandas frame.
        index = {"name": "task", "field_name": "task", "pandas_type": "unicode"}
        index |= {"numpy_type": "object", "metadata": None}  # type: ignore[dict-item]
        pandas = {"index_columns": ["task"], "column_indexes": [], "columns": [index]}
        texts = {"task_index": list(tasks.numbers.values()), "task": list(tasks.numbers)}
        pq.write_table(
            pa.table(texts, metadata={"pandas": json.dumps(pandas)}), meta / "tasks.parquet"
        )
        totals = {key: statistics.result() for key, statistics in self._statistics.items()}
        (meta / "stats.json").write_text(json.dumps(totals, indent=4))
        robots = items["robot_type"].unique().to_list() if "robot_type" in items.columns else []
        features = {feature.key: self._declared(feature) for feature in self._features}
        for key in COUNTERS:
            dtype = "float32" if key == "timestamp" else "int64"
            features[key] = {"dtype": dtype, "shape": [1], "names": None}
        info = {
            "codebase_version": "v3.0",
            "robot_type": str(robots[0]) if len(robots) == 1 and robots[0] else None,
            "total_episodes": len(self._episodes),
            "total_frames": self._frames,
            "total_tasks": len(tasks.numbers),
            "chunks_size": _FILES_A_CHUNK,
            "data_files_size_in_mb": _DATA_FILE_MB,
            "video_files_size_in_mb": _VIDEO_FILE_MB,
            "fps": _number(self._fps),
            "splits": _splits(items["split"].to_list()),
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self._in_videos else None,
            "features": features,
        }
        (meta / "info.json").write_text(json.dumps(info, indent=4))

    def _is_video(self, feature: Feature, number: int) -> bool:
        """JPEG frames go into the table as they are, and so does depth that cannot be copied."""
        if feature.kind == "values":
            return False
        if feature.kind == "colour":
            packets = (feature.packets(at, rows[number]) for at, rows in enumerate(self._rows))
            tracks = (one and (one.track.codec, one.track.pixels) for one in packets)
            return any(track != (JPEG, "rgb24") for track in tracks)
        clips = (_copied(feature, at, rows[number]) for at, rows in enumerate(self._rows))
        codes = {clip.track.depth if clip else None for clip in clips}
        return len(codes) == 1 and None not in codes

    def _add_video(self, feature: Feature, episode: int, rows: Integers) -> dict[str, Any]:
        key = feature.key
        if not (clip := _copied(feature, episode, rows)):
            clip = mp4.encoded(feature.batches(episode, rows), self._fps)
            self.encoded[key] += 1
        self._tracks.setdefault(key, clip.track)
        files = self._videos[key]
        if clip.track in files and files[clip.track][0].size_bytes > _VIDEO_FILE_MB << 20:
            files.pop(clip.track)[0].close()
        if clip.track not in files:
            if len(files) >= _MOST_OPEN_VIDEOS:
                files.pop(next(iter(files)))[0].close()
            path, numbers = self._new_file(_VIDEO_PATH, key)
            opened = closing(mp4.Mp4Writer(path, clip.track, self._fps))
            files[clip.track] = self._stack.enter_context(opened), numbers
        file, numbers = files[clip.track]
        first = file.append(clip)
        times = {
            "from_timestamp": first / self._fps,
            "to_timestamp": (first + len(rows)) / self._fps,
        }
        fields = numbers | {name: float(time) for name, time in times.items()}
        return {f"videos/{key}/{name}": value for name, value in fields.items()}

    def _add_rows(self, rows: pa.Table) -> dict[str, int]:
        if self._table is None or self._table_bytes > _DATA_FILE_MB << 20:
            if self._table:
                self._table.close()
            path, self._table_numbers = self._new_file(_DATA_PATH, "")
            self._table = self._stack.enter_context(pq.ParquetWriter(path, rows.schema))
            self._table_bytes = 0
        self._table.write_table(rows)
        self._table_bytes += rows.nbytes
        return {f"data/{name}": number for name, number in self._table_numbers.items()}

    def _new_file(self, template: str, key: str) -> tuple[Path, dict[str, int]]:
        chunk, file = divmod(self._file_counts[key], _FILES_A_CHUNK)
        self._file_counts[key] += 1
        numbers = {"chunk_index": chunk, "file_index": file}
        path = self._folder / template.format(video_key=key, **numbers)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path, numbers

    def _count_pictures(self, feature: Feature, episode: int, rows: Integers) -> dict[str, Any]:
        count = min(max(_SAMPLED_FRAMES // len(self._rows), 1), _MOST_SAMPLED_AN_EPISODE, len(rows))
        sample = rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
        height, width, channels = feature.shape
        steps = (math.ceil(side / _SAMPLED_SIDE) for side in (height, width))
        y, x = (slice(step // 2, None, step) for step in steps)
        parts = [batch[:, y, x].copy() for batch in feature.batches(episode, sample)]
        scale = 255 if feature.kind == "colour" else 1
        pixels = np.concatenate(parts).reshape(-1, channels) / scale
        return self._count_in(feature.key, pixels, (channels, 1, 1), count)

    def _count_in(
        self, key: str, values: NDArray[Any], shape: tuple[int, ...], frames: int
    ) -> dict[str, Any]:
        """Add an episode's values to the dataset's statistics, and give its own."""
        if values.dtype.kind == "U":
            return {}
        own, numbers = Statistics(shape), values.astype(np.float64)
        numbers[np.isinf(numbers)] = np.nan
        for statistics in (own, self._statistics.setdefault(key, Statistics(shape))):
            statistics.add(numbers, frames)
        return {f"stats/{key}/{name}": value for name, value in own.result().items()}

    def _declared(self, feature: Feature) -> dict[str, Any]:
        record, dtype, shape = feature.array.record, feature.array.dtype, feature.shape
        if feature.kind == "values":
            has_names = isinstance(record.columns, tuple) and shape == (len(record.columns),)
            name = "string" if dtype.kind == "U" else dtype.name
            return {"dtype": name, "shape": shape, "names": record.columns if has_names else None}
        info: dict[str, Any] = {"is_depth_map": feature.kind == "depth"}
        if feature.kind == "depth" and record.unit in ("m", "mm"):
            info["depth_unit"] = record.unit
        if track := self._tracks.get(feature.key):
            video: dict[str, Any] = dict(zip(_PICTURE_AXES, shape, strict=True))
            video.update(codec=track.codec, pix_fmt=track.coded_pixels, fps=_number(self._fps))
            if depth := track.depth:
                video.update(depth_min=depth.near, depth_max=depth.far)
                video.update(shift=depth.log_shift or 0.0, use_log=depth.log_shift is not None)
            info |= {f"video.{name}": value for name, value in video.items()}
            info["has_audio"] = False
        kind = "video" if track else "image"
        return {"dtype": kind, "shape": shape, "names": _PICTURE_AXES, "info": info}


def _copied(feature: Feature, episode: int, rows: Integers) -> mp4.Clip | None:
    packets = feature.packets(episode, rows)
    if not packets or not (clip := mp4.copied(packets)):
        return None
    again = feature.packets(episode, rows)  # Each can be gone through only once.
    return None if again and mp4.changes_coding(again) else clip


def _column(values: NDArray[Any]) -> pa.Array:
    """A single value a frame is no list."""
    flat = values.reshape(-1)
    column = pa.array(flat.astype(flat.dtype.newbyteorder("=")))
    for size in reversed(values.shape[1:] if values.shape[1:] != (1,) else ()):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _images(feature: Feature, episode: int, rows: Integers) -> pa.Array:
    """JPEG files as they came, or depth as TIFF files."""
    packets = feature.packets(episode, rows)
    if packets and packets.track.codec == JPEG:
        files = list(map(bytes, packets.data))
    else:
        files = []
        for batch in feature.batches(episode, rows):
            for depth in batch[..., 0].astype(batch.dtype.newbyteorder("=")):
                file = io.BytesIO()
                Image.fromarray(depth).save(file, "TIFF", compression="tiff_adobe_deflate")
                files.append(file.getvalue())
    fields = [pa.array(files, pa.binary()), pa.nulls(len(files), pa.string())]
    return pa.StructArray.from_arrays(fields, ["bytes", "path"])


def _described(items: pl.DataFrame, taken: Sequence[str]) -> list[pl.Series]:
    """Each episode's origin, and its clip's single values."""
    origin = [
        items[name].alias(f"source_{name}")
        for name in ("sample_id", "start", "stop", "step")
        if name in items.columns
    ]
    taken = [*taken, *_OWN_COLUMNS, *RESERVED_COLUMNS, *(column.name for column in origin)]
    plain = (
        c
        for c in items.iter_columns()
        if c.dtype.is_numeric() or c.dtype in (pl.String, pl.Boolean)
    )
    return [*origin, *(c for c in plain if c.name not in taken and "/" not in c.name and c.count())]


def _splits(names: list[str | None]) -> dict[str, str]:
    """LeRobot knows a split as one run of episodes. The episodes' table has the others too."""
    runs = [(name, len(list(run))) for name, run in groupby(name or "train" for name in names)]
    stops = np.cumsum([length for _, length in runs]).tolist()
    if len(dict(runs)) < len(runs):
        return {}
    return {
        name: f"{stop - length}:{stop}" for (name, length), stop in zip(runs, stops, strict=True)
    }


def _number(fps: Fraction) -> float:
    return fps.numerator if fps.denominator == 1 else float(fps)
