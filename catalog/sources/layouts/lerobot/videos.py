"""Which frames of which video were recorded in each LeRobot episode.

Pairing those frames with the episode's rows needs every row's time, so it waits for the conversion.
"""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from cliplake.catalog.sources.arrays import video
from cliplake.catalog.sources.arrays.video_rows import read_times
from cliplake.catalog.sources.layouts.lerobot.dataset import INFO, Dataset, Episode, Span
from cliplake.catalog.sources.records.rows import as_number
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
    declared = dataset.picture_info(camera).get("video.codec")
    found = video.describe(dataset.files, path)
    dataset.check_shape(camera, (*found.size, 1 if dataset.is_depth(camera) else 3))
    if declared and declared not in (found.codec, *_ENCODERS.get(found.codec, ())):
        dataset.notes.append(f"{INFO} says {camera} is {declared}; it is {found.codec}.")
    if found.fps and dataset.fps and abs(found.fps / dataset.fps - 1) > 0.01:
        dataset.notes.append(
            f"{INFO} says {dataset.fps:g} frames a second; {camera} plays at {found.fps:g}."
        )


def _in_own_files(dataset: Dataset, camera: str, episodes: list[Episode]) -> None:
    paths = dataset.by_episode(dataset.video_files[camera], "video_path", camera)
    unequal = []
    for episode in episodes:
        if path := paths.get(episode.index):
            episode.spans[camera] = Span(path)
            frames = 0 if dataset.files.remote else video.describe(dataset.files, path).frames
            if frames and episode.length not in (frames, None):
                unequal.append(episode.index)
    dataset.note(f"have more or fewer frames of {camera} than rows", unequal)


def _in_shared_files(dataset: Dataset, camera: str, episodes: list[Episode]) -> None:
    paths = set(dataset.video_files[camera])
    by_file: dict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        path = dataset.shared_file(episode, camera, paths)
        if path in paths and episode.length:
            by_file[path].append(episode)
    inclusive, unequal = [], []
    for path, sharing in by_file.items():
        sharing.sort(key=lambda episode: _time_s(episode, camera, "from") or 0)
        is_inclusive = all(_spare_frames(dataset, one, camera) == -1 for one in sharing)
        cuts = _cuts(dataset, camera, path, sharing, is_inclusive=is_inclusive)
        for episode, frames in zip(sharing, cuts, strict=True):
            if not frames:
                raise SourceError(
                    f"{dataset.files.describe(path)}: has no frames for episode {episode.index}; "
                    "the video was probably cut off or belongs to another version of the dataset, "
                    "so fetch it again"
                )
            episode.spans[camera] = Span(path, frames.start, frames.stop)
            if len(frames) != episode.length:
                unequal.append(episode.index)
            elif is_inclusive:
                inclusive.append(episode.index)
    dataset.note(f"give the last frame's time, not the end, as to_timestamp of {camera}", inclusive)
    dataset.note(f"have more or fewer frames of {camera} than rows", unequal)


def _cuts(
    dataset: Dataset, camera: str, path: str, episodes: list[Episode], *, is_inclusive: bool
) -> list[range]:
    """The frames of each episode in a file."""
    bounds = list(accumulate((episode.length or 0 for episode in episodes), initial=0))
    packed = list(map(range, bounds, bounds[1:]))
    starts_s = [_time_s(episode, camera, "from") for episode in episodes]
    # With a frame for each row, only one cut fits, however far summed float times have drifted.
    is_even = is_inclusive or not any(_spare_frames(dataset, one, camera) for one in episodes)
    if is_even and dataset.files.remote:
        if [round((time or 0) * (dataset.fps or 0)) for time in starts_s] == bounds[:-1]:
            return packed
    elif is_even and video.describe(dataset.files, path).frames == bounds[-1]:
        return packed
    with video.open(dataset.files, path) as movie:
        times = movie.scan.times_s
    if is_even and len(times) == bounds[-1]:
        return packed
    if None in starts_s:
        raise SourceError(
            f"{dataset.files.describe(path)}: has {len(times)} frames for episodes of "
            f"{bounds[-1]}, and meta/episodes has no videos/{camera}/from_timestamp to cut it by; "
            "add that column"
        )
    period = float(np.median(np.diff(times))) if len(times) > 1 else 1 / (dataset.fps or 1)
    ends = times + period / 2  # A frame is the nearest up to this time.
    starts = np.searchsorted(ends, np.array(starts_s, float)).tolist()
    cuts = []
    for episode, start, following in zip(episodes, starts, [*starts[1:], len(times)], strict=True):
        stop = start + (episode.length or 0)
        if _spare_frames(dataset, episode, camera) is not None and not is_inclusive:
            stop = int(np.searchsorted(ends, _time_s(episode, camera, "to") or 0))
        if stop - start == episode.length and stop < following and episode.times:
            # Such an end may only have been counted from the rows. LeRobot goes by their times.
            last_s = times[start] + read_times(dataset.files, episode.times)[-1]
            last = int(np.searchsorted(ends, last_s))
            stop = last + 1 if stop <= last < following else stop
        # The next episode's frames must never pass for this one's.
        cuts.append(range(start, min(stop, following)))
    return cuts


def _spare_frames(dataset: Dataset, episode: Episode, camera: str) -> int | None:
    """How many more frames than rows an episode's timestamps give it, if it has both of those."""
    start_s, end_s = _time_s(episode, camera, "from"), _time_s(episode, camera, "to")
    if start_s is None or end_s is None or end_s < start_s or not end_s or not dataset.fps:
        return None
    return round((end_s - start_s) * dataset.fps) - (episode.length or 0)


def _time_s(episode: Episode, camera: str, end: str) -> float | None:
    time = as_number(episode.fields.get(f"videos/{camera}/{end}_timestamp"), float)
    return time if time is not None and np.isfinite(time) else None
