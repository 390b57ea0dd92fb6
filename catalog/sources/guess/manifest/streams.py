"""The streams that a record's files hold: by their headers if loose, else by their names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as changed
from pathlib import PurePosixPath

from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Stream
from cliplake.catalog.sources.arrays import kind_of, read_headers
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.guess import access, dreamer
from cliplake.catalog.sources.guess.array_files import NO_VIDEO, UNNAMED_KEYS, ArrayFiles, Probes
from cliplake.catalog.sources.guess.manifest.fields import FOLDER_WORDS, PATH_WORDS, Field, words_of
from cliplake.catalog.sources.guess.manifest.paths import Location, Locator, Places
from cliplake.catalog.sources.guess.manifest.survey import may_name_clips
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.pictures import is_colour, main_first
from cliplake.errors import SourceError
from cliplake.messages import first_few

_COLOUR_WORDS = {"rgb", "rgba", "video", "videos", "frames", "images", "pixels", "color", "render"}
_VIEW_WORDS = {"views", "multiview", "multiviews", "multicam", "multi", "mv", "rig", "teacher"}
_CAMERA_WORDS = {"camera", "cameras", "calibration", "poses", "intrinsics"}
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
    if len(found) == 1 and has_index and has_own_folder(found[0]):
        folder = rf"regexp_replace({found[0].sql}, '[/\\][^/\\]*$', '')"
        beside = locator.below(found[0].field, folder, folder_of(found[0].examples[0]))
        found += locator.other_than(found, beside)
    for field in sorted(filter(may_name_clips, fields), key=lambda field: -field.level_count):
        if not found and 2 * field.level_count > field.count / 4:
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
    is_named = bool(words & _COLOUR_WORDS or is_video) and is_colour(" ".join(words))
    return is_named and not is_still(location)


def is_still(location: Location) -> bool:
    """Whether each record names one picture, and no sequence. A TIFF file may hold many."""
    path = location.examples[0].lower()
    return kind_of(path) == "images" and "*" not in path and not path.endswith((".tif", ".tiff"))


def is_description(location: Location) -> bool:
    return kind_of(location.examples[0]) == "json" and bool(marks(location) & _DESCRIPTION_WORDS)


def holds_arrays(location: Location) -> bool:
    return not is_description(location) and not marks(location) & _PREVIEW_WORDS


def draft_streams(
    places: Places, locations: Sequence[Location], archive: str | None, notes: Notes
) -> tuple[dict[str, Stream], tuple[str, ...]]:
    """The streams, and the names of those that can be the main video."""
    if skipped := [one.label for one in locations if marks(one) & _PREVIEW_WORDS]:
        notes.append(f"Previews are not streams: {first_few(skipped)}.")
    by_name = _by_name([one for one in locations if holds_arrays(one)])
    indexed = places.in_index([path for one in by_name.values() for path in one.examples])
    parts = {
        name: _probes(places, [p for p in one.examples if p not in indexed and archive is None])
        for name, one in by_name.items()
    }
    has_video = any(shows_colour(one) and not parts[name] for name, one in by_name.items())
    arrays = ArrayFiles(parts, notes, has_video=has_video)
    streams: dict[str, Stream] = {}
    for name, one in by_name.items():
        where = Stream(path=one.sql, archive=archive, optional=one.optional)
        has_keys = kind_of(one.examples[0]) not in ("npy", "video", "images")
        if _holds_views(one) and "views" not in streams:
            axis = arrays.time_axis(name)
            drafted = {"views": access.other_views(replace(where, time_axis=axis))}
            notes.append(f"{one.label} is the teacher's `views`.")
            if axis == "auto":
                notes.append("Time is the longer of its first two axes; if not, set time_axis.")
        elif marks(one) & _EVENT_WORDS and not any(stream.table for stream in streams.values()):
            drafted = {name: replace(where, key=EVERY_KEY, table="events")}
        elif is_still(one):
            drafted = {name: replace(where, timed=False)}
        elif parts[name] and has_keys:
            drafted = _seen(arrays, name, where, parts[name])
            drafted |= dreamer.late_actions(places.files, parts[name], where, notes)
        else:
            where = replace(arrays.streams(name, where).get("", where), optional=one.optional)
            if shows_colour(one) or (len(by_name) == 1 and is_colour(name)):
                name = "rgb" if not access.shown(streams) and "rgb" not in by_name else name
                drafted = {name: access.seen(where) if shows_colour(one) else access.known(where)}
            else:
                drafted = {name: replace(where, key=EVERY_KEY) if has_keys else where}
        if has_keys and all(s.key != EVERY_KEY for s in drafted.values()):
            drafted[f"{next(iter(drafted))}_others"] = replace(where, key=EVERY_KEY)
        for key, stream in drafted.items():
            while key in streams:
                key = f"{name}_{key}"
            streams[key] = stream
    main = main_first(access.shown(streams))
    notes.append(f"The main video is {main[0]}; students may read it." if main else NO_VIDEO)
    return streams, main


def _holds_views(location: Location) -> bool:
    words = marks(location)
    is_named = words & _VIEW_WORDS and is_colour(" ".join(words)) and not words & _CAMERA_WORDS
    return bool(is_named) and kind_of(location.examples[0]) not in ("video", "images")


def _seen(arrays: ArrayFiles, name: str, where: Stream, probes: Probes) -> dict[str, Stream]:
    """The streams of a file whose arrays are known."""
    keys, own = arrays.keys(name), arrays.streams(name, where)
    if len(keys) == 1 and keys[0] in UNNAMED_KEYS:
        stream = own.get(keys[0], where)
        return {name: replace(stream, key=keys[0] or None, optional=where.optional)}
    videos = access.shown(own)
    if len(videos) == 1 and all(videos[0] in held for held in probes.values()):
        own[videos[0]] = replace(own[videos[0]], optional=where.optional)
    rest = f"{name}_others" if own or name == "rgb" else name
    return own | access.clock(where, keys) | {rest: replace(where, key=EVERY_KEY)}


def _probes(places: Places, paths: Sequence[str]) -> Probes:
    """Of the files that open. Conversion reports the others."""
    probes = {}
    for path in paths[:2] if places.files.remote else paths:
        if kind_of(path) in ("npy", "npz", "hdf5", "zarr"):
            with suppress(SourceError):
                probes[path] = read_headers(places.files, path)
    return probes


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


def has_own_folder(location: Location) -> bool:
    folders = {folder_of(path) for path in location.examples}
    return len(folders) == len(set(location.examples)) > 1
