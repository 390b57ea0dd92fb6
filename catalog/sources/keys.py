"""Which arrays of a file the streams of a recipe take, and which they pass over."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX, Stream
from cliplake.catalog.sources.arrays import DOCUMENT, ArrayFile, Header
from cliplake.catalog.sources.arrays.container import below
from cliplake.catalog.sources.arrays.episodes import GROUP, STEPS
from cliplake.catalog.sources.files.paths import join

Shapes = dict[str, tuple[int, ...] | None]  # by key; None for what is not read as an array


class Unread(msgspec.Struct, frozen=True, array_like=True):
    """Keys of one file that do not reach the lake, or not as they are stored."""

    origin: str  # a stream that reads other keys of the file
    path: str
    reason: str  # "" where one more stream could take them
    shapes: Shapes


def keys_taken(
    streams: Mapping[str, Stream], origin: str, headers: Mapping[str, Header]
) -> list[str]:
    """The arrays of a group that one stream takes."""
    stream = streams[origin]
    if stream.key == EVERY_KEY:
        claimed = {
            key
            for name in _in_same_file(streams, origin)
            if streams[name].key != EVERY_KEY and streams[name].group == stream.group
            for key in keys_taken(streams, name, headers)
        }
        return [key for key in headers if key not in claimed]
    for key in (stream.key or origin, stream.key or origin.rpartition("/")[2], ""):
        if key in headers:
            return [key]
    if stream.key is not None or not headers:
        return []
    most_axes = max(len(header.shape) for header in headers.values())
    main = [key for key, header in headers.items() if len(header.shape) == most_axes]
    return main if len(main) == 1 else []


def unread_keys(
    container: ArrayFile, streams: Mapping[str, Stream], origin: str, groups: Mapping[str, str]
) -> Iterator[Unread]:
    """Those in the group of the stream `origin`.

    `groups` has the group of each stream that is known to read this file for the same clip.
    """
    outer = _plain(groups[origin])
    if outer == DOCUMENT or any(_is_inside(outer, _plain(other)) for other in groups.values()):
        return
    headers = container.headers(groups[origin])
    taken: set[str] = set()
    opened: set[str] = set()  # groups, which in an NPZ are also keys of JSON text
    for name, whole_group in _with_unfetched(streams, origin, groups).items():
        group = _plain(whole_group)
        if group == outer:
            taken.update(keys_taken(streams, name, headers))
        elif _is_inside(group, outer):
            opened.add(inner := group[len(outer) :].lstrip("/"))
            taken.update(join(inner, k) for k in keys_taken(streams, name, below(headers, inner)))
    by_reason: dict[str, Shapes] = defaultdict(dict)
    for key in headers:
        if key not in taken and key not in opened and key.partition("/")[0] not in taken:
            by_reason[""][key] = headers[key].shape
    for key, reason in container.remarks(groups[origin]).items():
        by_reason[reason][key] = None
    for reason, shapes in by_reason.items():
        yield Unread(origin, container.path, reason, shapes)


def _with_unfetched(
    streams: Mapping[str, Stream], origin: str, groups: Mapping[str, str]
) -> dict[str, str]:
    """A fetch may take only some of a file's streams, and the others' keys are not left out."""
    known = {None: ""} | {streams[name].group: group for name, group in groups.items()}
    found = {}
    for name in _in_same_file(streams, origin):
        sql = streams[name].group or ""
        is_constant = sql.startswith("'") and sql.count("'") == 2 and sql.endswith("'")
        found[name] = known.get(sql or None, sql[1:-1] if is_constant else groups[origin])
    return found | dict(groups)


def _in_same_file(streams: Mapping[str, Stream], origin: str) -> list[str]:
    """A bank's streams never share a file with a clip's."""

    def file_of(name: str) -> tuple[str | None, ...]:
        bank_kind = name.split("/")[1] if name.startswith(FUTURES_PREFIX) else None
        return bank_kind, streams[name].archive, streams[name].path

    own = file_of(origin)
    return [name for name in streams if file_of(name) == own]


def _plain(group: str) -> str:
    """Without the part that picks an episode, as every episode of a file has the same keys."""
    return GROUP.sub("", group).removeprefix(STEPS).strip("/")


def _is_inside(group: str, outer: str) -> bool:
    return group != outer and group.startswith(f"{outer}/" if outer else "")
