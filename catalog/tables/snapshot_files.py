"""The numbered files that hold a lake's snapshots."""

from contextlib import suppress
from itertools import compress

import msgspec
import xxhash

from cliplake.catalog.tables import format_1
from cliplake.catalog.tables.snapshot import FORMAT_VERSION, Snapshot
from cliplake.errors import DamageError, LakeError
from cliplake.storage.stores.store import Store

# How far past the last known snapshot one round of the search looks.
_NEAR, _FAR = range(7), (8, 12, 16, 24, 32, 64, 128, 256, 512, 2048)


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
            raise _newer(where, f"format version {envelope.format_version}")
        if xxhash.xxh3_128_hexdigest(bytes(envelope.snapshot)) != envelope.xxh3:
            raise ValueError("its checksum does not match")
        snapshot = _decoded(where, envelope)
        if snapshot.number != number:
            raise ValueError("its number is wrong")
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


def _decoded(where: str, envelope: _Envelope) -> Snapshot:
    if envelope.format_version == 1:
        return format_1.read(bytes(envelope.snapshot))
    if envelope.format_version != FORMAT_VERSION:
        raise ValueError("its format version is wrong")
    try:
        return msgspec.json.decode(envelope.snapshot, type=Snapshot)
    except msgspec.ValidationError as error:  # the checksum was right, so this is as written
        raise _newer(where, str(error)) from error


def _newer(where: str, sign: str) -> LakeError:
    return LakeError(f"{where} was written by a newer release ({sign}); upgrade cliplake")


def publish_snapshot(store: Store, snapshot: Snapshot) -> bool:
    """Says whether the number was still free."""
    body = msgspec.json.encode(snapshot)
    envelope = _Envelope(FORMAT_VERSION, xxhash.xxh3_128_hexdigest(body), msgspec.Raw(body))
    if not store.create(snapshot_path(snapshot.number), msgspec.json.encode(envelope)):
        return False
    with suppress(OSError, LakeError):  # the commit stands without it
        store.create(_marker_path(snapshot.number), b"", durable=False)
    return True
