"""Videos that are the cameras of one episode, where no word in their paths says so."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from cliplake.catalog.recipe import EpisodeKind
from cliplake.catalog.sources.arrays import kind_of, read_headers
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.companions import find_companions
from cliplake.catalog.sources.guess.names import split_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.part_names import CONTENTS, EPISODE
from cliplake.catalog.sources.guess.pictures import MOVIES, frame_count
from cliplake.catalog.sources.parts import Clip
from cliplake.catalog.sources.sampling import spread
from cliplake.errors import SourceError
from cliplake.messages import first_few

_MOST_CAMERAS = 8
_LOCAL_PROBES, _REMOTE_PROBES = 6, 2
# A folder of episodes has these too, so they do not show that it is one episode.
_OF_ANY_FOLDER = re.compile(r"(config|info|meta|metadata|args|params)\.\w+$", re.IGNORECASE)
_ONE_EPISODE = re.compile(r"(?<![a-z])(ep|episode|traj|trajectory|demo|take)[_-]?\d", re.IGNORECASE)

Cut = Callable[[str], tuple[str, str]]  # from a video's id to its episode and its camera
Episodes = dict[str, dict[str, str]]  # the id of each camera's video


def with_cameras_joined(
    files: Files,
    clips: dict[str, Clip],
    others: Collection[str],
    kind: EpisodeKind | None,
    notes: Notes,
) -> dict[str, Clip]:
    """`others` are the source's further files, which may each describe one episode."""
    if kind == "folders":
        return _joined(clips, _episodes(clips, _at_folder))
    if not all(any(kind_of(path) in MOVIES for path in clip.values()) for clip in clips.values()):
        return clips
    others = [path for path in others if not _OF_ANY_FOLDER.search(path)]
    for cut in _cuts(clips, has_others=bool(others)):
        episodes = _episodes(clips, cut)
        if not _may_be_cameras(episodes):
            continue
        verdict = _are_cameras(files, clips, episodes, others, is_by_folder=cut is _at_folder)
        joined = _joined(clips, episodes)
        cameras = first_few(list(next(iter(joined.values())).values()))
        if verdict:
            notes.append(
                f'{cameras} are the cameras of one episode; episodes = "files" keeps them apart.'
            )
            return joined
        if verdict is None:
            notes.questions.append(
                f"{cameras} are equally long, and nothing tells what they are. Choose:\n"
                'episodes = "folders"  # the cameras of one episode\n'
                'episodes = "files"  # an episode each'
            )
            break
    return clips


def with_formats_joined(files: Files, clips: dict[str, Clip], notes: Notes) -> dict[str, Clip]:
    """Parallel folders that hold the same episodes, each in a format of its own, make one clip."""
    folders = [folder.split("/") for folder in set(map(folder_of, clips))]
    for level in range(min(map(len, folders), default=0)):
        if not 2 <= len({names[level] for names in folders}) <= _MOST_CAMERAS or [""] in folders:
            continue
        formats: dict[str, set[str]] = defaultdict(set)
        for name, clip in clips.items():
            formats[name.split("/")[level]].update(p.rpartition(".")[2] for p in clip.values())
        if set.intersection(*formats.values()):
            continue
        episodes = _episodes(clips, partial(_at_level, level))
        joined = _joined(clips, episodes)
        lengths = [
            [frame_count(files, [path]) for path in clip.values()]
            for clip in spread(list(joined.values()), _REMOTE_PROBES)
        ]
        if _may_be_cameras(episodes) and _are_alike([[n for n in own if n] for own in lengths]):
            paths = first_few(list(next(iter(joined.values())).values()))
            notes.append(f'{paths} are parts of one episode; episodes = "files" keeps them apart.')
            return joined
    return clips


def _are_cameras(
    files: Files,
    clips: Mapping[str, Clip],
    episodes: Episodes,
    others: Collection[str],
    *,
    is_by_folder: bool,
) -> bool | None:
    """None where the evidence allows both."""
    joined, (first, cameras) = _joined(clips, episodes), next(iter(episodes.items()))
    folder, _, name = first.rpartition("/")
    if CONTENTS.names_a_part(name) and _ONE_EPISODE.search(folder.rpartition("/")[2]):
        name = folder.rpartition("/")[2]  # as in ep3/videos
    gain = _described(joined, others) - (each := _described(clips, others))
    if each > 0.5 or not (is_by_folder or gain > 0):
        return False
    if len(episodes) == 1 and CONTENTS.names_a_part(name):
        return False  # such as a small dataset's one folder `videos`
    is_named = is_by_folder and bool(_ONE_EPISODE.search(name))
    if is_named and not min(cameras).isdigit():
        return True
    # A folder without a number, such as `push`, is more likely a task.
    is_numbered = bool(re.search(r"\d", name))
    if not (gain > 0 or is_named or (is_numbered and len(episodes) > 1)):
        return False
    lengths = _lengths(files, joined.values())
    if not _are_alike(lengths):
        return False
    if is_numbered and (is_named or gain > 0 or len(set(map(max, lengths))) > 1):
        return True
    # Videos that each have arrays of their own, such as actions, are episodes.
    has_arrays = all(len(clips[name]) > 1 for name in cameras.values())
    return None if is_by_folder and not has_arrays else False


def are_in_step(files: Files, clips: Iterable[Clip]) -> bool:
    """Whether each clip's videos are equally long, as far as a few clips show."""
    return _are_alike(_lengths(files, clips))


def _cuts(clips: Collection[str], *, has_others: bool) -> Iterator[Cut]:
    yield _at_folder
    if has_others:
        yield _at_suffix
        depth = min((name.count("/") for name in clips), default=0)
        yield from (partial(_at_level, level) for level in range(depth))


def _at_folder(name: str) -> tuple[str, str]:
    """ep3/0"""
    folder, _, camera = name.rpartition("/")
    return folder or "episode", camera


def _at_suffix(name: str) -> tuple[str, str]:
    """ep3_0"""
    match = re.fullmatch(r"(.*[^/])[._-]([^/._-]+)", name)
    return (match[1], match[2]) if match else (name, "")


def _at_level(level: int, name: str) -> tuple[str, str]:
    """zed/ep3"""
    folders = name.split("/")
    camera = folders.pop(level)
    return "/".join(folders), camera


def _episodes(clips: Iterable[str], cut: Cut) -> Episodes:
    episodes: Episodes = defaultdict(dict)
    for name in clips:
        episode, camera = cut(name)
        episodes[episode][camera] = name
    return episodes


def _may_be_cameras(episodes: Episodes) -> bool:
    """A few names that come again in each episode."""
    cameras = {camera for held in episodes.values() for camera in held}
    sizes = [len(held) for held in episodes.values()]
    if not sizes or max(sizes) > _MOST_CAMERAS or 2 * sizes.count(1) >= len(sizes):
        return False
    if "episode" in episodes or (len(sizes) > 1 and 2 * len(cameras) > sum(sizes) + 1):
        return False
    return not any(not one or split_of(one) or EPISODE.search(one) for one in cameras)


def _joined(clips: Mapping[str, Clip], episodes: Episodes) -> dict[str, Clip]:
    joined: dict[str, Clip] = defaultdict(dict)
    for episode, cameras in episodes.items():
        for camera, name in cameras.items():
            label = f"camera_{camera}" if camera.isdigit() else camera
            for part, path in clips[name].items():
                joined[episode][label if len(clips[name]) == 1 else f"{label}_{part}"] = path
    return dict(joined)


def _described(clips: Collection[str], others: Collection[str]) -> float:
    """The share of the clips that have a further file."""
    if not others:
        return 0
    found = find_companions({name: name for name in clips}, others)
    return len({one.sample_id for one in found.values()}) / len(clips)


def _lengths(files: Files, clips: Iterable[Clip]) -> list[list[int]]:
    filmed = ([path for path in clip.values() if kind_of(path) in MOVIES] for clip in clips)
    several = [paths for paths in filmed if len(paths) > 1]
    lengths = []
    for paths in spread(several, _REMOTE_PROBES if files.remote else _LOCAL_PROBES):
        with suppress(SourceError):  # converting it reports it
            lengths.append([read_headers(files, path)[""].shape[0] for path in paths])
    return lengths


def _are_alike(lengths: list[list[int]]) -> bool:
    """Cameras that start and stop by themselves differ by a frame in fifty."""
    return bool(lengths) and all(own and max(own) - min(own) <= max(own) // 50 for own in lengths)
