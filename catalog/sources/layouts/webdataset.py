"""WebDataset shards: TAR members named `<key>.<field>`, in any order, make one clip a key."""

import gzip
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Stream
from cliplake.catalog.sources.arrays import PICKLES, kind_of, read_headers
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files, explained, limits, open_archive
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.guess.array_files import ArrayFiles, Probes
from cliplake.catalog.sources.guess.names import is_one_clip_a_folder, split_in_name, split_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.other_formats import why_unread
from cliplake.catalog.sources.guess.pictures import main_first
from cliplake.catalog.sources.records import Records, from_rows
from cliplake.catalog.sources.records.rows import Row, finished, set_apart
from cliplake.catalog.sources.usage import Usage, toml_lines
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError
from cliplake.messages import first_few

_SHARDS = (".tar", ".tar.gz", ".tgz")
_PICKLES = {suffix[1:] for suffix in PICKLES}
_WHOLE_NUMBERS = {"cls", "cls2", "class", "count", "index", "inx", "id"}
_TEXTS = {"txt", "text", "transcript", "caption"}
_DOCUMENTS = {"json", "jsn"}
_MAX_VALUE_BYTES = 16 << 20
_OURS = ("sample_id", "key", "shard")
_FIRST_FRAME = re.compile(r"(.*)\.00+[01]\.(?:png|jpe?g|tiff?)", re.IGNORECASE)

Sample = dict[str, str]  # the member of each field


class _Scan:
    """Every shard, read once: the path of each array, and the value of each small field."""

    def __init__(self, files: Files) -> None:
        self.rows: list[Row] = []
        self.streams: dict[str, Stream] = {}
        self.pickles: dict[str, str] = {}  # one member of each pickled field
        self.unread: set[str] = set()
        self.bare: list[str] = []  # the members that have no suffix
        self.notes = Notes()
        self._probes: dict[str, Probes] = {}  # the first member of each field of arrays
        for shard in _shards(files):
            with open_archive(files, shard) as members:
                self.bare += (n for n in members.names() if "." not in n.rpartition("/")[2])
                for key, sample in group_samples(members.names()).items():
                    row = self._row(members, shard, sample)
                    self.rows.append(row | {"key": key, "shard": shard})
                    if split := split_in_name(shard) or split_of(folder_of(key)):
                        self.rows[-1].setdefault("split", split)
        self._draft_arrays()

    def _row(self, members: Files, shard: str, sample: Sample) -> Row:
        row: Row = {}
        for field, member in sample.items():
            name = field.removesuffix(".gz")
            suffix = name.rpartition(".")[2].lower()
            if suffix in _WHOLE_NUMBERS | _TEXTS | _DOCUMENTS:
                value = _value(members, member, suffix)
                is_plain = name == suffix and isinstance(value, dict)
                row |= set_apart(value, _OURS) if is_plain else {name: value}
            elif suffix in _PICKLES or kind_of(member):
                is_still = kind_of(member) == "images" and "*" not in member
                # As a pattern, one image reads as a sequence: a clip of one frame.
                row[_column(field)] = f"{member}*" if is_still else member
                row[_column(field, "shard")] = shard
                if field not in self.streams:
                    self._draft(members, field, member, suffix)
            else:
                self.unread.add(field)
        return row

    def _draft(self, members: Files, field: str, member: str, suffix: str) -> None:
        where = Stream(path=quote(_column(field)), archive=quote(_column(field, "shard")))
        if suffix in _PICKLES:
            self.pickles[_column(field)] = members.describe(member)
            self.streams[field] = where
        elif kind_of(member) in ("images", "video"):
            self.streams[field] = access.movie(where, field)
        else:
            self.streams[field] = where
            self._probes[field] = {member: read_headers(members, member)}

    def _draft_arrays(self) -> None:
        has_video = bool(access.shown(self.streams))
        arrays = ArrayFiles(self._probes, self.notes, has_video=has_video)
        for field in self._probes:
            where = self.streams[field]
            own = arrays.streams(field, where)
            if arrays.keys(field) == [""]:
                self.streams[field] = replace(own.get("", where), optional=False)
                continue
            self.streams[field] = replace(where, key=EVERY_KEY)
            for name, stream in (own | access.clock(where, arrays.keys(field))).items():
                self.streams[f"{field}/{name}" if name in self.streams else name] = stream


# Detection and indexing both need every shard, and reading one may mean downloading it.
_scans: WeakKeyDictionary[Files, _Scan] = WeakKeyDictionary()


def detect(files: Files) -> Recipe | None:
    # A folder of episodes may well have an archive lying in it.
    loose = sum(kind_of(name) in ("npz", "npy", "video", "hdf5") for name in files.names())
    if len(_shards(files)) <= loose:
        return None
    scan = _scans[files] = _Scan(files)
    if not scan.streams:
        return None
    videos = main_first(access.shown(scan.streams))
    return scan.notes.added_to(Recipe(layout="webdataset", video=videos, streams=scan.streams))


def records(files: Files, recipe: Recipe) -> Records:
    scan = _scans.pop(files, None) or _Scan(files)
    if not scan.rows:
        raise SourceError(f"{files.location}: holds no TAR file with samples; check the path")
    for name, stream in recipe.streams.items():
        if member := scan.pickles.get(stream.path.strip('"')):
            raise SourceError(
                f"{member}: a pickle, which is never loaded because it could run code; save the "
                "field as NPY, or draft a recipe with `cliplake inspect` and delete its "
                f"stream {name!r}"
            )
    joined = _joined(scan.rows)
    rows, repeats = joined or scan.rows, joined is None
    for row in rows:
        row["sample_id"] = f"{row['shard']}/{row['key']}" if repeats else row["key"]
    notes = []
    if repeats:
        notes.append("Keys repeat between shards, so each sample_id starts with its shard.")
    found = from_rows(rows, [files.describe(row["shard"]) for row in rows])
    hidden = (name for name in found.table.column_names if name.endswith((":member", ":shard")))
    return finished(found, hidden=hidden, notes=notes)


def used(files: Files, recipe: Recipe) -> Usage:
    scan = _scans[files] = _scans.get(files) or _Scan(files)
    notes = [
        f"the field {field} of the shards: {why_unread(f'.{field}') or 'of no known kind'}."
        for field in sorted(scan.unread)
    ]
    if scan.bare:
        notes.append(f"{first_few(scan.bare)} in the shards: no suffix tells what they hold.")
    read = {stream.path for stream in recipe.streams.values()}
    for field, one in scan.streams.items():
        if one.path not in read and one.path.strip('"') not in scan.pickles:
            keys = {"key": EVERY_KEY} if one.key else {}
            lines = toml_lines("streams", field, path=one.path, archive=one.archive, **keys)
            notes.append(f"the field {field} of the shards: no stream reads it. Add:\n{lines}")
            read.add(one.path)
    return Usage(_shards(files), notes)


def _shards(files: Files) -> list[str]:
    return [name for name in files.names() if name.lower().endswith(_SHARDS)]


def _column(field: str, what: str = "member") -> str:
    return f"{field}:{what}"


def _joined(rows: list[Row]) -> list[Row] | None:
    """One row a key, where shards hold different fields of it; None where they reuse keys."""
    by_key: dict[str, Row] = {}
    for row in rows:
        held = by_key.setdefault(row["key"], {})
        if (held.keys() & row.keys()) - {"key", "shard", "split"}:
            return None
        if held and held.get("split") != row.get("split"):
            return None
        held |= row | held
    return list(by_key.values())


def _value(members: Files, member: str, suffix: str) -> Any:
    with explained(members, member), members.open(member) as file:
        stream = gzip.GzipFile(fileobj=file) if member.endswith(".gz") else file
        content = stream.read(_MAX_VALUE_BYTES + 1)
        limits.check_limit(
            members.describe(member), "bytes", len(content), _MAX_VALUE_BYTES, "save it as NPY"
        )
        text = content.decode("utf-8-sig")
        if suffix in _DOCUMENTS:
            return json.loads(text)
        is_number = suffix in _WHOLE_NUMBERS and re.fullmatch(r"-?(0|[1-9]\d*)\s*", text)
        return int(text) if is_number else text


def group_samples(names: Sequence[str]) -> dict[str, Sample]:
    samples: dict[str, Sample] = defaultdict(dict)
    with_suffix = [name for name in names if "." in name.rpartition("/")[2]]
    for key, field, member in _split_names(with_suffix):
        samples[key][field] = member
    for sample in samples.values():
        _join_frames(sample)
    return samples


def _split_names(names: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each member's key and field. The usual cut is at the first dot, which breaks `mass_0.85`."""
    if is_one_clip_a_folder([name.rpartition(".")[0] for name in names]):
        for name in names:
            folder, _, field = name.rpartition("/")
            yield folder or "sample", field, name
        return
    cuts = {name: _cuts(name) for name in names}
    uses = Counter(name[cut + 1 :] for name in names for cut in cuts[name])
    plain: dict[str, set[str]] = defaultdict(set)
    for name in names:
        plain[name[: cuts[name][-1]]].add(name[cuts[name][-1] + 1 :])
    padded = {match[1] for name in names if (match := _FIRST_FRAME.fullmatch(name))}
    for name in names:
        suffix = name[cuts[name][-1] + 1 :]
        for cut in cuts[name]:
            key, field = name[:cut], name[cut + 1 :]
            if field[:1].isdigit():
                # `a.json` shows that `a.7.png` is part of `a`, and so does `a.000.png`.
                is_field = (key in plain and suffix not in plain[key]) or (
                    key in padded and plain[name[: cuts[name][-1]]] == {suffix}
                )
            else:
                is_field = key in plain or uses[field] > 1
            if is_field:
                break
        yield key, field, name


def _cuts(name: str) -> list[int]:
    """The dots at which a member's name may be cut."""
    dots = [at for at in range(name.rfind("/") + 1, len(name)) if name[at] == "."]
    return dots[:-1] if name.endswith(".gz") and len(dots) > 1 else dots


def _join_frames(sample: Sample) -> None:
    """Numbered images (`a.000.png`, `a.001.png`) become one field, an image sequence."""
    sequences: dict[tuple[str, str], list[str]] = defaultdict(list)
    for field in sample:
        if kind_of(f".{field}") == "images" and (parts := re.fullmatch(r"(.*?)\d+(\.\w+)", field)):
            sequences[parts[1], parts[2]].append(field)
    for (prefix, suffix), fields in sequences.items():
        matched = [one for one in sample if one.startswith(prefix) and one.endswith(suffix)]
        # `cam0.png` and `cam1.png` are views, so a bare or set-apart number is what marks a frame.
        if (
            matched == fields
            and not prefix[-1:].isalpha()
            and not prefix.startswith(("cam", "view"))
        ):
            stem = sample[fields[0]][: -len(fields[0])]
            for field in fields:
                del sample[field]
            sample[(prefix.rstrip("._-") + suffix).lstrip(".")] = f"{stem}{prefix}*{suffix}"
