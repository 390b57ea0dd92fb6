"""The streams that a record's files hold: by their headers if loose, else by their names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace as changed
from pathlib import PurePosixPath

from msgspec.structs import replace

from cliplake.catalog.containers import Header, kind_of, open_container
from cliplake.catalog.recipe import EVERY_KEY, Stream
from cliplake.catalog.sources import dreamer
from cliplake.catalog.sources.few import listed
from cliplake.catalog.sources.manifest.fields import (
    FOLDER_WORDS,
    PATH_WORDS,
    Field,
    words_of,
)
from cliplake.catalog.sources.manifest.paths import Location, Locator, Places
from cliplake.catalog.sources.manifest.survey import may_name_clips
from cliplake.catalog.sources.names import folder_of
from cliplake.catalog.sources.streams import is_colour, main_first, video_keys
from cliplake.errors import SourceError

_COLOUR_WORDS = {"rgb", "rgba", "video", "videos", "frames", "images", "pixels", "color", "render"}
_VIEW_WORDS = {"views", "multiview", "multiviews", "multicam", "multi", "mv", "rig", "teacher"}
_EVENT_WORDS = {"events", "event", "collisions"}
_DESCRIPTION_WORDS = {"meta", "metadata", "config", "info", "manifest", "schema"}
_PREVIEW_WORDS = {"preview", "thumbnail", "thumb", "poster", "gallery"}
_FILLER_WORDS = PATH_WORDS | FOLDER_WORDS | {"name", "asset", "assets", "rel", "relative", "value"}


def find_locations(locator: Locator, fields: Sequence[Field], has_index: bool) -> list[Location]:
    """Every file that the records name, outright or by their folder or their id."""
    found = locator.files([field for field in fields if field.names_files])
    for field in fields:
        if field.may_name_folders:
            found += locator.other_than(found, locator.folders(field))
    if len(found) == 1 and has_index and _has_own_folder(found[0]):
        folder = rf"regexp_replace({found[0].sql}, '[/\\][^/\\]*$', '')"
        beside = locator.below(found[0].field, folder, folder_of(found[0].examples[0]))
        found += locator.other_than(found, beside)
    for field in sorted(filter(may_name_clips, fields), key=lambda field: -len(field.distinct)):
        if not found and 2 * len(field.distinct) > field.count / 4:
            found = locator.folders(field)
    return found


def stream_name(location: Location) -> str:
    words = [word for word in words_of(location.label) if word not in _FILLER_WORDS]
    if not words or "".join(words).isdigit():
        words = words_of(_shared_stem(location)) or words
    return "_".join(words) or "clip"


def marks(location: Location) -> set[str]:
    """The words that say what a file holds."""
    return {*words_of(location.label), *words_of(_shared_stem(location))}


def shows_colour(location: Location) -> bool:
    words = marks(location) - {"future", "futures"}
    is_video = kind_of(location.examples[0]) in ("video", "images")
    return bool(words & _COLOUR_WORDS or is_video) and is_colour(" ".join(words))


def holds_arrays(location: Location) -> bool:
    kind, words = kind_of(location.examples[0]), marks(location)
    is_description = kind == "json" and words & _DESCRIPTION_WORDS
    return not is_description and not words & _PREVIEW_WORDS


def draft_streams(
    places: Places, locations: Sequence[Location], archive: str | None, notes: list[str]
) -> tuple[dict[str, Stream], tuple[str, ...]]:
    """The streams, and the names of those that can be the main video."""
    if skipped := [one.label for one in locations if not holds_arrays(one)]:
        notes.append(f"Descriptions and previews are not streams: {listed(skipped)}.")
    by_name = _by_name([one for one in locations if holds_arrays(one)])
    indexed = places.in_index([path for one in by_name.values() for path in one.examples])
    streams: dict[str, Stream] = {}
    videos: list[str] = []
    for name, one in by_name.items():
        where = Stream(path=one.sql, archive=archive, optional=one.optional)
        loose = [path for path in one.examples if path not in indexed and archive is None]
        headers = _headers(places, loose)
        words = marks(one)
        is_views = words & _VIEW_WORDS and is_colour(" ".join(words)) and "views" not in streams
        if is_views and not words & {"camera", "cameras", "calibration", "poses", "intrinsics"}:
            is_views = _has_many_arrays(one) or kind_of(one.examples[0]) == "npy"
        else:
            is_views = False
        if is_views:
            drafted = {"views": replace(where, time_axis="auto", access="teacher")}
            notes.append(
                f"{one.label} is the teacher's `views`. Of its first two axes, the longer is taken "
                "for time; set time_axis if a clip has more views than frames."
            )
        elif words & _EVENT_WORDS and not any(stream.table for stream in streams.values()):
            drafted = {name: replace(where, key=EVERY_KEY, table="events")}
        elif headers and _has_many_arrays(one):
            keys = video_keys(headers) if is_colour(name) else ()
            drafted = _seen(places, name, where, keys, headers, loose, notes)
        elif shows_colour(one) or (len(by_name) == 1 and is_colour(name)):
            name = "rgb" if not videos and "rgb" not in by_name else name
            drafted = {name: replace(where, access="student")}
        else:
            drafted = {name: replace(where, key=EVERY_KEY) if _has_many_arrays(one) else where}
        if _has_many_arrays(one) and all(s.key != EVERY_KEY for s in drafted.values()):
            drafted[f"{next(iter(drafted))}_others"] = replace(where, key=EVERY_KEY)
        for key, stream in drafted.items():
            while key in streams:
                key = f"{name}_{key}"
            streams[key] = stream
            videos += [key] * (stream.access == "student")
    if videos:
        notes.append(f"The main video is {main_first(videos)[0]}; students may read it.")
    else:
        notes.append('No video was found; if there is one, give its stream access = "student".')
    return streams, main_first(videos)


def _seen(
    places: Places,
    name: str,
    where: Stream,
    videos: Sequence[str],
    headers: Sequence[Mapping[str, Header]],
    paths: Sequence[str],
    notes: list[str],
) -> dict[str, Stream]:
    """The streams of a file whose arrays are known."""
    keys = {key for one in headers for key in one}
    if keys == {"arr_0"} or keys == {""}:
        return {
            name: replace(where, key=min(keys) or None, access="student" if videos else "oracle")
        }
    streams = {
        key: replace(
            where,
            key=key,
            access="student",
            optional=where.optional or len(videos) > 1 or not all(key in one for one in headers),
        )
        for key in videos
    }
    with_actions = [path for path, one in zip(paths, headers, strict=False) if "action" in one]
    if with_actions:
        is_late, note = dreamer.actions_come_late(places.files, with_actions)
        notes += [note] if note else []
        if is_late:
            streams["action"] = replace(where, key="action", first_frame=-1, optional=True)
    rest = f"{name}_others" if streams or name == "rgb" else name
    return streams | {rest: replace(where, key=EVERY_KEY)}


def _headers(places: Places, paths: list[str]) -> list[Mapping[str, Header]]:
    """Of those that open; `paths` is cut down to them. Conversion reports the others."""
    headers = {}
    for path in paths[:2] if places.files.remote else paths:
        try:
            if kind_of(path) in ("npz", "hdf5", "zarr"):
                with open_container(places.files, path) as container:
                    headers[path] = container.headers()
        except SourceError:
            continue
    paths[:] = headers
    return list(headers.values())


def _has_many_arrays(location: Location) -> bool:
    return kind_of(location.examples[0]) not in ("npy", "video", "images")


def _by_name(locations: Sequence[Location]) -> dict[str, Location]:
    """Manifests that spell one file's field differently give one stream."""
    named: dict[str, Location] = {}
    for one in locations:
        name = stream_name(one)
        same = [
            key
            for key, other in named.items()
            if key == name or _shared_stem(one) == _shared_stem(other) != ""
            if not (one.field.present & other.field.present).any()
            if kind_of(one.examples[0]) == kind_of(other.examples[0])
        ]
        if same:
            other = named[same[0]]
            sql, optional = f"coalesce({other.sql}, {one.sql})", one.optional or other.optional
            named[same[0]] = changed(other, sql=sql, optional=optional)
            continue
        while name in named:
            name += "_" + PurePosixPath(one.examples[0]).suffix[1:].lower()
        named[name] = one
    return named


def _shared_stem(location: Location) -> str:
    """The file name, less its suffix, where each record's file has the same one."""
    stems = {PurePosixPath(path).stem for path in location.examples}
    return stems.pop() if len(stems) == 1 and not re.search(r"\d\d", min(stems)) else ""


def _has_own_folder(location: Location) -> bool:
    folders = {folder_of(path) for path in location.examples}
    return len(folders) == len(set(location.examples)) > 1
