"""Snapshots: the numbered, immutable files that say what a lake holds."""

from contextlib import suppress
from itertools import compress

import msgspec
import xxhash

from cliplake.catalog.recipe import Access, Recipe
from cliplake.errors import DamageError, LakeError
from cliplake.storage.stores.store import Store

FORMAT_VERSION = 1
# How far past the last known snapshot one round of the search looks.
_NEAR, _FAR = range(7), (8, 12, 16, 24, 32, 64, 128, 256, 512, 2048)


class TableFile(msgspec.Struct, frozen=True):
    path: str
    rows: int
    size_bytes: int
    xxh3: str


class StreamInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A stream that at least one clip has in the lake."""

    origin: str  # the recipe's name for it, or for the file in which it was found
    source_key: str = ""  # its key in that file, where the recipe takes every key
    timed: bool
    timed_is_guess: bool = False
    first_frame: int = 0
    access: Access = "oracle"
    columns: tuple[str, ...] | str = ()
    table: str | None = None
    derived: bool = False  # added by a user, not read from the source
    per_item: bool = False  # one array for each range or frame, not for each clip
    dtypes: tuple[str, ...] = ()
    shape: tuple[int | None, ...] | None = None  # None where clips differ, on an axis or in rank
    count: int = 0


class FrameColumn(msgspec.Struct, frozen=True):
    stream: str
    component: str | None
    dtype: str
    depth: int  # how many lists are nested around a value
    first_frame: int


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    number: int = 0  # 0: nothing is committed yet
    source: str = ""
    revision: str | None = None
    recipe: Recipe = Recipe()
    recipe_given: bool = False
    has_families: bool = False
    lists_lengths: bool = False  # `n_frames` comes from the source, and not only from arrays
    notes: tuple[str, ...] = ()
    streams: dict[str, StreamInfo] = {}
    unfetched: dict[str, int] = {}  # assets not yet converted, by the recipe's stream name
    frame_columns: dict[str, FrameColumn] = {}
    added_columns: tuple[str, ...] = ()
    added_by: dict[str, str] = {}  # an added column, and the id by which all its values were given
    varying_columns: dict[str, str] = {}  # a clips column, and a family within which it varies
    tables: dict[str, tuple[TableFile, ...]] = {}
    oldest_kept: int = 1  # `gc` has expired the snapshots before this one
    given_up: tuple[str, ...] = ()  # damaged files that a repair has replaced


class _Envelope(msgspec.Struct):
    format_version: int
    xxh3: str = ""
    snapshot: msgspec.Raw = msgspec.Raw()


def snapshot_path(number: int) -> str:
    return f"snapshots/{number:08d}.json"


def _marker_path(number: int) -> str:
    """An empty file that tells a lost snapshot from one that was never committed."""
    return f"snapshots/{number:08d}.done"


def latest_number(store: Store) -> int:
    """Numbers have no gaps, so a search finds the last one without a listing, which HTTP lacks."""
    known = 0
    while True:
        probes = {snapshot_path(known + step): known + step for step in (*_NEAR, *_FAR)}
        probes |= {_marker_path(known + step): known + step for step in _NEAR}
        found = max(compress(probes.values(), store.which_exist(list(probes))), default=known)
        if found + 2 <= known + _NEAR[-1]:  # one absent number may be a lost snapshot
            return found
        known = found


def read_snapshot(store: Store, number: int) -> Snapshot:
    where = f"{store.location}/{snapshot_path(number)}"
    try:
        envelope = msgspec.json.decode(store.read(snapshot_path(number)), type=_Envelope)
        if envelope.format_version > FORMAT_VERSION:
            raise LakeError(
                f"{where} has format version {envelope.format_version}, and this cliplake reads "
                f"up to {FORMAT_VERSION}; upgrade cliplake"
            )
        if xxhash.xxh3_128_hexdigest(bytes(envelope.snapshot)) != envelope.xxh3:
            raise ValueError("its checksum does not match")
        snapshot = msgspec.json.decode(envelope.snapshot, type=Snapshot)
        if (snapshot.number, envelope.format_version) != (number, FORMAT_VERSION):
            raise ValueError("its number or format version is wrong")
        return snapshot
    except FileNotFoundError:
        latest = latest_number(store)
        if not 0 < number <= latest:
            raise LakeError(
                f"{store.location} has no snapshot {number}; the latest is {latest}"
            ) from None
        fault = "is missing"
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        fault = f"is damaged ({error})"
    raise DamageError(
        f"{where} {fault}; restore it from a copy, open an earlier snapshot, or run "
        f"`cliplake verify {store.location} --repair`"
    )


def publish_snapshot(store: Store, snapshot: Snapshot) -> bool:
    """Says whether the number was still free."""
    body = msgspec.json.encode(snapshot)
    envelope = _Envelope(FORMAT_VERSION, xxhash.xxh3_128_hexdigest(body), msgspec.Raw(body))
    if not store.create(snapshot_path(snapshot.number), msgspec.json.encode(envelope)):
        return False
    with suppress(OSError, LakeError):  # the commit stands without it
        store.create(_marker_path(snapshot.number), b"")
    return True
