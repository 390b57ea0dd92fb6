"""Which frames of which video belong to each LeRobot episode."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from cliplake.catalog.sources.arrays import video
from cliplake.catalog.sources.layouts.lerobot.dataset import INFO, Dataset, Episode, Span
from cliplake.catalog.sources.records.rows import as_number, as_object
from cliplake.errors import SourceError

_ENCODERS = {"h264": ("libx264", "avc1"), "hevc": ("libx265", "h265"), "av1": ("libsvtav1",)}


def find_frames(dataset: Dataset, camera: str, episodes: list[Episode]) -> None:
    """Give each episode its span for this camera; an absent video gets a path with no file."""
    paths = dataset.video_files[camera]
    if paths and not dataset.files.remote:
        _check_description(dataset, camera, paths[0])
    (_in_shared_files if dataset.shares_files else _in_own_files)(dataset, camera, episodes)
    without = [episode for episode in episodes if camera not in episode.spans]
    if paths:
        dataset.note(f"have no video of {camera}", [episode.index for episode in without])
    else:
        dataset.notes.append(f"{INFO} declares the camera {camera}, which has no files.")
    for episode in without:
        episode.spans[camera] = dataset.expected_span(episode, camera)


def _check_description(dataset: Dataset, camera: str, path: str) -> None:
    feature = dataset.feature(camera)
    declared = as_object(feature.get("info") or feature.get("video_info")).get("video.codec")
    with video.open(dataset.files, path) as movie:
        dataset.check_shape(camera, movie.frame_shape)
        if declared and declared not in (movie.codec, *_ENCODERS.get(movie.codec, ())):
            dataset.notes.append(f"{INFO} says {camera} is {declared}; it is {movie.codec}.")
        if movie.fps and dataset.fps and abs(movie.fps / dataset.fps - 1) > 0.01:
            dataset.notes.append(
                f"{INFO} says {dataset.fps:g} frames a second; {camera} plays at {movie.fps:g}."
            )


def _in_own_files(dataset: Dataset, camera: str, episodes: list[Episode]) -> None:
    paths = dataset.by_episode(dataset.video_files[camera], "video_path", camera)
    unequal = []
    for episode in episodes:
        if path := paths.get(episode.index):
            episode.spans[camera] = Span(path)
            if not dataset.files.remote:
                with video.open(dataset.files, path) as movie:
                    may_differ = episode.length not in (movie.declared_frames, None)
                    if may_differ and len(movie.times_s()) != episode.length:
                        unequal.append(episode.index)
    dataset.note(f"have more or fewer frames of {camera} than rows", unequal)


def _in_shared_files(dataset: Dataset, camera: str, episodes: list[Episode]) -> None:
    paths = set(dataset.video_files[camera])
    by_file: dict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        path = dataset.shared_file(episode, camera, paths)
        if path in paths and episode.length:
            by_file[path].append(episode)
    inclusive, moved, short = [], [], []
    for path, sharing in by_file.items():
        sharing.sort(key=lambda episode: _time_s(episode, camera, "from") or 0)
        starts, frame_count = _starts(dataset, camera, path, sharing)
        for episode, start, after in zip(sharing, starts, [*starts[1:], frame_count], strict=True):
            length = episode.length or 0
            # The next episode's frames must never pass for this one's.
            stop = min(start + length, after)
            if stop <= start:
                raise SourceError(
                    f"{dataset.files.describe(path)}: has no frames for episode {episode.index}, "
                    f"which starts at frame {start} of {frame_count}; the video was probably cut "
                    "off or belongs to another version of the dataset, so fetch it again"
                )
            episode.spans[camera] = Span(path, start, stop)
            first_s, last_s = (_time_s(episode, camera, end) or 0 for end in ("from", "to"))
            rate = dataset.fps or 0
            if round((last_s - first_s) * rate) == length - 1:
                inclusive.append(episode.index)
            if round(first_s * rate) != start:
                moved.append(episode.index)
            if stop - start < length:
                short.append(episode.index)
    dataset.note(f"give the last frame's time, not the end, as to_timestamp of {camera}", inclusive)
    dataset.note(f"do not start at from_timestamp × fps in {camera}; the frames count", moved)
    dataset.note(f"have fewer frames of {camera} than rows", short)


def _starts(
    dataset: Dataset, camera: str, path: str, episodes: list[Episode]
) -> tuple[list[int], int]:
    """The first frame of each episode in a file, and the file's frame count."""
    *packed, total = accumulate((episode.length or 0 for episode in episodes), initial=0)
    declared_s = [_time_s(episode, camera, "from") for episode in episodes]
    agree = packed == [round((time or 0) * (dataset.fps or 0)) for time in declared_s]
    if agree and dataset.files.remote:
        return packed, total
    with video.open(dataset.files, path) as movie:
        if agree and movie.declared_frames == total:
            return packed, total
        times = movie.times_s()
    if len(times) == total:  # Only one cut fits, however far summed float times have drifted.
        return packed, total
    if None in declared_s:
        raise SourceError(
            f"{dataset.files.describe(path)}: has {len(times)} frames for episodes of {total}, "
            f"and meta/episodes has no videos/{camera}/from_timestamp to cut it by; add that column"
        )
    period = float(np.median(np.diff(times))) if len(times) > 1 else 1 / (dataset.fps or 1)
    return np.searchsorted(times + period / 2, np.array(declared_s, float)).tolist(), len(times)


def _time_s(episode: Episode, camera: str, end: str) -> float | None:
    time = as_number(episode.fields.get(f"videos/{camera}/{end}_timestamp"), float)
    return time if time is not None and np.isfinite(time) else None
