"""What the values in JSON, text and tables beside the clips become."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Sidecar, Stream
from cliplake.catalog.sources.arrays import PICKLES, kind_of
from cliplake.catalog.sources.arrays.json import arrays_of
from cliplake.catalog.sources.file_names import ClipFinder
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.array_files import PER_STEP
from cliplake.catalog.sources.guess.names import is_prose
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.pictures import frame_count
from cliplake.catalog.sources.guess.splits import is_split_list
from cliplake.catalog.sources.records.documents import lists_in, read_document, records_in
from cliplake.catalog.sources.records.rows import Row, as_object
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sources.sidecars import group_field
from cliplake.catalog.sqltext import literal, quote
from cliplake.errors import SourceError

_EVENTS = re.compile(r"event|collision|contact|segment|subtask", re.IGNORECASE)
_OBJECTS = re.compile(r"object|instance|entit|bodies|actor|agents", re.IGNORECASE)
_WHEN = re.compile(r"(^|_)(frame|time|timestamp|t|step|start|begin)(_|$)", re.IGNORECASE)
_ACTION = re.compile(r"(^|[/_.])(actions?|controls?)$", re.IGNORECASE)
_NOT_A_CLIPS = re.compile(r"score|result|report|audit|selection|backup|(?<![a-z])logs?\b")
_NAMES_A_CLIP = re.compile(r"^(key|id)$|episode|clip|video|sample|traj|scene|^ep", re.IGNORECASE)
_MOST_VALUES_A_CELL = 16  # a camera's matrix is still a value of a column
_FEWEST_FRAMES_TO_TELL = 6
_MOST_SHARED_FILES = 16
PROBES = 8

Owned = dict[int, list[Row]]  # the records of each clip


class Probe(NamedTuple):
    """One clip's document."""

    value: Any
    frame_count: Callable[[], int | None]  # called only where there are lists to measure


@dataclass
class Contents:
    streams: dict[str, Stream] = field(default_factory=dict)  # by key
    tables: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the keys of each one's list


def probe(files: Files, value: Any, paths: Iterable[str]) -> Probe:
    """`paths` are the clip's files."""
    return Probe(value, cache(partial(frame_count, files, list(paths))))


def guess_contents(name: str, probes: Sequence[Probe], where: Stream) -> Contents:
    """Which lists have a row a step, and which are objects or events. The rest are columns."""
    lists: dict[tuple[str, ...], list[tuple[list[Any], Probe]]] = defaultdict(list)
    arrays: dict[str, NDArray[Any]] = {}
    for one in probes:
        own = [(keys, items) for keys, items in lists_in(one.value) if items]
        for keys, items in own:
            lists[keys].append((items, one))
        if own:
            arrays = arrays_of(one.value, name) | arrays
    found, where = Contents(), replace(where, optional=True)
    ranked = sorted(lists, key=lambda keys: not _named_table("/".join(keys) or name))
    for keys in ranked:
        key, (first, example) = "/".join(keys), lists[keys][0]
        label = key or name
        inside = {k: a for k, a in arrays.items() if f"{k}/".startswith(f"{key}/".lstrip("/"))}
        is_records = isinstance(first[0], dict)
        table = _named_table(label) if is_records else None
        is_stepped = not table and _is_stepped(label, lists[keys], inside)
        if is_stepped or (not table and _is_a_signal(label, inside, is_records=is_records)):
            for inner in inside:
                is_action = _ACTION.search(label) and not _WHEN.search(inner[len(key) :].strip("/"))
                role = "action" if is_action and inside[inner].dtype.kind != "U" else None
                found.streams[inner] = replace(
                    where, key=inner or None, timed=is_stepped or None, role=role
                )
        elif is_records and not any(map(_names_files, inside.values())):
            table = table or ("events" if any(map(_WHEN.search, first[0])) else "objects")
            tracks = [
                k for k, a in inside.items() if table == "objects" and _is_a_track(a, example)
            ]
            found.streams |= {inner: replace(where, key=inner, time_axis=1) for inner in tracks}
            if not tracks or len(tracks) < len(inside):
                found.tables.setdefault(table, keys)
    return found


def _names_files(array: NDArray[Any]) -> bool:
    first = str(array.flat[0]) if array.dtype.kind == "U" and array.size else ""
    return kind_of(first) is not None or first.endswith(PICKLES)


def _is_a_track(array: NDArray[Any], clip: Probe) -> bool:
    """Whether each object has a value for each frame."""
    is_long = array.ndim > 1 and array.shape[1] >= _FEWEST_FRAMES_TO_TELL
    return is_long and array.shape[1] == clip.frame_count()


def _named_table(label: str) -> str | None:
    return "events" if _EVENTS.search(label) else "objects" if _OBJECTS.search(label) else None


def _is_stepped(
    label: str, lists: Sequence[tuple[list[Any], Probe]], arrays: Collection[str]
) -> bool:
    counts = [(len(items), one.frame_count()) for items, one in lists if len(items) > 1]
    fitting = [(rows, frames) for rows, frames in counts if frames and abs(rows - frames) <= 1]
    if not arrays or 2 * len(fitting) <= len(lists):
        return False
    if len({rows for rows, _ in counts}) == 1 < len({frames for _, frames in counts}):
        return False  # the clips differ in length, and the list does not
    # In a short clip, the three numbers of a position fit its length by chance.
    is_long = max(frames for _, frames in fitting) >= _FEWEST_FRAMES_TO_TELL
    is_named = any(PER_STEP.search(name.rpartition("/")[2]) for name in (label, *arrays))
    is_flat = not isinstance(lists[0][0][0], list | dict) and "position" in label
    return is_long or len(set(fitting)) > 1 or (is_named and not is_flat)


def _is_a_signal(label: str, arrays: dict[str, NDArray[Any]], *, is_records: bool) -> bool:
    """Numbers that do not keep step with the frames, but are too many for a column, or actions."""
    if not arrays or any(array.dtype.kind == "U" for array in arrays.values()):
        return False
    is_action = any(
        _ACTION.search(key or label) and len(array) > 1 for key, array in arrays.items()
    )
    sizes = [len(array) if is_records else array.size for array in arrays.values()]
    return is_action or max(sizes) > _MOST_VALUES_A_CELL


def with_contents(
    recipe: Recipe, name: str, found: Contents, inside: tuple[str, ...] = ()
) -> Recipe:
    """`inside` is the column, if any, that holds the document's fields."""
    streams = dict(recipe.streams)
    for key, stream in found.streams.items():
        own = name if key in ("", "value") else key
        while own in (*streams, "rgb", "is_pad"):
            own = f"{name}/{own}"
        streams[own] = stream
    tables = {
        table: ".".join(map(quote, (*inside, *keys) or (name,)))
        for table, keys in found.tables.items()
        if getattr(recipe.clips, table) is None
        if not any(stream.table == table for stream in streams.values())
    }
    return replace(recipe, streams=streams, clips=replace(recipe.clips, **tables))


def with_sidecar(
    recipe: Recipe, name: str, sidecar: Sidecar, probes: Sequence[Probe], example: str
) -> Recipe:
    """`example` is the path of one of its files."""
    where = Stream(path=sidecar.path, group=quote(group_field(name)) if sidecar.by else None)
    firsts = [one.value[0] for one in probes if isinstance(one.value, list) and one.value]
    if firsts and all(isinstance(first, dict) for first in firsts):
        has_rows = any(len(one.value) != 1 for one in probes) or _named_table(name)
        sidecar = replace(sidecar, rows=bool(has_rows))
        if not has_rows:
            probes = [one._replace(value=one.value[0]) for one in probes]
            where = replace(where, index="0")
    found = guess_contents(name, probes, where)
    if kind_of(example) == "parquet" and found.streams and not (sidecar.by or where.index):
        # Its columns are typed already, and may hold pictures.
        return with_contents(recipe, name, Contents({"": replace(where, key=EVERY_KEY)}))
    if sidecar.by:
        found.streams.pop(sidecar.by, None)
        found.tables = {
            table: () if keys == ("value",) else keys for table, keys in found.tables.items()
        }
    recipe = replace(recipe, sidecars=recipe.sidecars | {name: sidecar})
    return with_contents(recipe, name, found)


def with_shared_sidecars(
    files: Files, recipe: Recipe, paths: Sequence[str], clips: Sequence[Sequence[str]], notes: Notes
) -> Recipe:
    """Of these files, those that each describe many of the clips, given by their ids and paths."""
    paths = [path for path in paths if not _NOT_A_CLIPS.search(path.lower())]
    finder = cache(partial(ClipFinder, clips))
    for path in sorted(paths, key=lambda path: path.count("/"))[:_MOST_SHARED_FILES]:
        try:
            document = read_document(files, path)
        except SourceError:  # it is reported as left out
            continue
        is_table = path.lower().endswith((".csv", ".tsv"))
        for key, by, owned in _naming_fields(document, path, finder, len(clips)):
            if is_table and finder().find(by, path):
                notes.checks.append(f"{path} has no header row, so it gives no columns; add one.")
                continue
            name = re.sub(r"\W+", "_", key or path.rpartition("/")[2].rpartition(".")[0])
            while name in recipe.sidecars:
                name += "_"
            chosen = spread(list(owned), PROBES)
            probes = [probe(files, owned[clip], clips[clip]) for clip in chosen]
            # The lists of the splits fill one column between them.
            field = "label" if is_split_list(path) else None
            sidecar = Sidecar(path=literal(path), records=key, by=by, field=field)
            recipe = with_sidecar(recipe, name, sidecar, probes, path)
            notes.append(f"{path} describes {len(owned):,} clips, which it names by {by}.")
    return recipe


def _naming_fields(
    document: Any, path: str, finder: Callable[[], ClipFinder], clip_count: int
) -> Iterator[tuple[str | None, str, Owned]]:
    """The key of each list of records that names clips, its field that does, and their owners."""
    if whole := _naming_field(records_in(document), path, finder, clip_count):
        yield None, *whole
        return
    inner = [key for key, value in as_object(document).items() if isinstance(value, list | dict)]
    for key in inner[:_MOST_SHARED_FILES]:
        if naming := _naming_field(records_in(document, key), path, finder, clip_count):
            yield key, *naming


def _naming_field(
    records: list[Row], path: str, finder: Callable[[], ClipFinder], clip_count: int
) -> tuple[str, Owned] | None:
    if not records or len(records[0]) < 2:
        return None
    for by in (by for by, example in records[0].items() if _may_name_a_clip(by, example)):
        values = defaultdict(list)
        for record in records:
            values[str(record.get(by))].append(record)
        if not any(finder().find(value, path) for value in spread(list(values), 16)):
            continue
        fitting = {value: clips for value in values if (clips := finder().find(value, path))}
        owned = {min(clips): values[value] for value, clips in fitting.items() if len(clips) == 1}
        # A split may have only one clip.
        least = 1 if is_split_list(path) else min(2, clip_count)
        if len(owned) == len(fitting) >= max(min(clip_count, len(values)) / 2, least):
            return by, owned
    return None


def _may_name_a_clip(name: str, value: object) -> bool:
    if type(value) not in (str, int) or is_prose(str(value)):
        return False
    # Plain numbers could count anything.
    return not str(value).isdigit() or bool(_NAMES_A_CLIP.search(name))
