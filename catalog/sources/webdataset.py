"""WebDataset shards: TAR members named `<key>.<field>`, in any order, make one clip a key."""

import gzip
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from cliplake.catalog.containers import kind_of, open_container
from cliplake.catalog.files import Files, explained, limits
from cliplake.catalog.recipe import Recipe, Stream
from cliplake.catalog.records import Records, from_rows
from cliplake.catalog.sources.streams import (
    every_array,
    folder_of,
    is_colour,
    is_one_clip_a_folder,
    is_video,
    listed,
    main_first,
    split_of,
    video_keys,
)
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError

_SHARDS = (".tar", ".tar.gz", ".tgz")
_PICKLES = {"pkl", "pickle", "pyd", "pt", "pth", "ckpt", "joblib"}
_WHOLE_NUMBERS = {"cls", "cls2", "class", "count", "index", "inx", "id"}
_TEXTS = {"txt", "text", "transcript", "caption"}
_DOCUMENTS = {"json", "jsn"}
_MAX_VALUE_BYTES = 16 << 20
_OURS = ("sample_id", "key", "shard")

Sample = dict[str, str]  # the member of each field


class _Scan:
    """Every shard, read once: the path of each array, and the value of each small field."""

    def __init__(self, files: Files) -> None:
        self.rows: list[dict[str, Any]] = []
        self.streams: dict[str, Stream] = {}
        self.pickles: dict[str, str] = {}  # one member of each pickled field
        self.unread: set[str] = set()
        self._drafted: set[str] = set()
        for shard in _shards(files):
            with files.archive(shard) as members:
                for key, sample in _samples(members.names()).items():
                    self.rows.append(self._row(members, sample) | {"key": key, "shard": shard})
                    if split := split_of(re.sub(r"[-_.]", "/", shard)) or split_of(folder_of(key)):
                        self.rows[-1].setdefault("split", split)

    def _row(self, members: Files, sample: Sample) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for field, member in sample.items():
            name = field.removesuffix(".gz")
            suffix = name.rpartition(".")[2].lower()
            if suffix in _WHOLE_NUMBERS | _TEXTS | _DOCUMENTS:
                value = _value(members, member, suffix)
                is_plain = name == suffix and isinstance(value, dict)
                row |= _apart(value) if is_plain else {name: value}
            elif suffix in _PICKLES or kind_of(member):
                is_still = kind_of(member) == "images" and "*" not in member
                # As a pattern, one image reads as a sequence: a clip of one frame.
                row[_column(field)] = f"{member}*" if is_still else member
                if field not in self._drafted:
                    self._drafted.add(field)
                    self._draft(members, field, member, suffix)
            else:
                self.unread.add(field)
        return row

    def _draft(self, members: Files, field: str, member: str, suffix: str) -> None:
        where = Stream(path=quote(_column(field)), archive="shard")
        if suffix in _PICKLES:
            self.pickles[_column(field)] = members.describe(member)
            self.streams[field] = where
        elif kind_of(member) in ("images", "video"):
            self.streams[field] = replace(where, access="student" if is_colour(field) else "oracle")
        else:
            with open_container(members, member) as container:
                headers = container.headers()
            if list(headers) == [""]:
                seen = is_video("" if field == suffix else field, headers[""])
                self.streams[field] = replace(where, access="student" if seen else "oracle")
                return
            for name, stream in every_array(where, video_keys([headers]), field).items():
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
    videos = main_first(name for name, one in scan.streams.items() if one.access == "student")
    return Recipe(layout="webdataset", video=videos, streams=scan.streams)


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
    repeats = len({row["key"] for row in scan.rows}) < len(scan.rows)
    for row in scan.rows:
        row["sample_id"] = f"{row['shard']}/{row['key']}" if repeats else row["key"]
    notes = ["Keys repeat between shards, so each sample_id starts with its shard."] * repeats
    if scan.unread:
        notes.append(
            f"The fields {listed(sorted(scan.unread))} are of no known kind, and are left out."
        )
    table = from_rows(scan.rows, [files.describe(row["shard"]) for row in scan.rows])
    hidden = tuple(name for name in table.table.column_names if name.endswith(_column("")))
    return Records(table.table, table.locate, hidden, (*table.notes, *notes))


def _shards(files: Files) -> list[str]:
    return [name for name in files.names() if name.lower().endswith(_SHARDS)]


def _column(field: str) -> str:
    return f"{field}:member"


def _apart(document: dict[str, Any]) -> dict[str, Any]:
    return {f"source_{name}" if name in _OURS else name: value for name, value in document.items()}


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
        return (
            int(text)
            if suffix in _WHOLE_NUMBERS and re.fullmatch(r"-?(0|[1-9]\d*)\s*", text)
            else text
        )


def _samples(names: Sequence[str]) -> dict[str, Sample]:
    samples: dict[str, Sample] = defaultdict(dict)
    for key, field, member in _split_names(
        [name for name in names if "." in name.rpartition("/")[2]]
    ):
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
    for name in names:
        suffix = name[cuts[name][-1] + 1 :]
        for cut in cuts[name]:
            key, field = name[:cut], name[cut + 1 :]
            if field[:1].isdigit():
                # A frame number is padded with zeros, or a file with no number shows the key.
                is_field = bool(re.match(r"0\d\d", field) and uses[field] > 1) or (
                    key in plain and suffix not in plain[key]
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
