"""`gc`: giving back the room that no kept snapshot needs."""

import errno
import logging
from collections.abc import Sequence
from itertools import groupby
from numbers import Integral

import polars as pl

from cliplake.catalog.ingest.convert import PENDING_FOLDER
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import numbered, open_catalog, reporting_faults
from cliplake.catalog.tables.snapshot_files import publish_snapshot
from cliplake.catalog.upkeep.compaction import compacted, small_and_alike, with_unused_rows
from cliplake.catalog.upkeep.needed_files import Needs, earlier_kept
from cliplake.errors import DamageError, LakeError, UsageError
from cliplake.messages import size_text
from cliplake.storage.layout import StoredArray
from cliplake.storage.stores.store import Store

log = logging.getLogger("cliplake")
Files = list[tuple[str, int]]  # names and sizes
_FULL = (errno.ENOSPC, errno.EDQUOT)


def collect_garbage(store: Store, keep: int | None, *, dry_run: bool) -> pl.DataFrame:
    if keep is not None and not (isinstance(keep, Integral) and keep >= 1):
        raise UsageError(f"keep must be a whole number of at least 1, not {keep!r}")
    keep = keep and int(keep)
    latest = open_catalog(store)  # a folder that is no lake gets no lock, and loses nothing
    with reporting_faults(store):
        if dry_run:
            removed = _foreseen(latest, keep)
        else:
            with store.lock(exclusive=True):
                removed = _collect(store, keep)
    return pl.DataFrame(removed, schema={"file": pl.String, "size_bytes": pl.Int64}, orient="row")


def _collect(store: Store, keep: int | None) -> Files:
    # In a folder, a writer that has lost its lease cannot commit once its draft is gone.
    drafts = _snapshot_drafts(store)
    _delete(store, drafts)
    latest = open_catalog(store)
    rewritten = _to_rewrite(latest, keep)
    has_hidden_rows = keep and not latest.dropped()["is_purged"].all()
    catalog = _compacted_if_possible(latest, rewritten) if rewritten or has_hidden_rows else latest
    is_rewritten = catalog.snapshot.tables != latest.snapshot.tables
    after = _following(catalog, keep, is_rewritten=is_rewritten)
    orphans = _orphans(after, _needs(after, latest))

    # In a bucket, such a writer may have a commit on its way; this takes its number.
    must_commit = is_rewritten or after.snapshot.oldest_kept != latest.snapshot.oldest_kept
    if must_commit or (store.remote and orphans):
        try:
            _publish(after)
        except OSError as error:
            if error.errno not in _FULL or is_rewritten:
                raise
            _delete(store, orphans)  # on a full disk the files have to go first
            _publish(after)
    _delete(store, orphans)
    if is_rewritten and rewritten and keep != 1:
        size = size_text(sum(array.shard_bytes for array in rewritten))
        log.warning(
            "rewrote %s arrays. Earlier snapshots still need the originals (%s), which a later "
            "gc frees once it expires those (keep=, or --keep)",
            f"{len(rewritten):,}",
            size,
        )
    return drafts + orphans


def _foreseen(latest: Catalog, keep: int | None) -> Files:
    after = _following(latest, keep, is_rewritten=False)
    needs = _needs(after, latest)
    for array in _to_rewrite(latest, keep) if keep == 1 else ():
        del needs.arrays[array.path]
    return _snapshot_drafts(latest.store) + _orphans(after, needs)


def _to_rewrite(latest: Catalog, keep: int | None) -> list[StoredArray]:
    """A tagged snapshot's arrays stay for good, so a copy of them would only take more room."""
    tagged = Needs(latest.store)
    tagged.add_numbered(set(latest.snapshot.tags.values()))
    arrays = small_and_alike(latest, tagged.arrays)
    if keep:
        arrays += [array for array in with_unused_rows(latest) if array.path not in tagged.arrays]
    return list({array.path: array for array in arrays}.values())


def _compacted_if_possible(latest: Catalog, arrays: Sequence[StoredArray]) -> Catalog:
    try:
        return compacted(latest, arrays)
    except DamageError as error:
        log.warning("no array was rewritten: %s", error)
    except OSError as error:
        if error.errno not in (*_FULL, None):  # Polars gives no number for a full disk
            raise
        log.warning("there was no room to rewrite arrays; run gc again once there is")
    return latest


def _following(catalog: Catalog, keep: int | None, *, is_rewritten: bool) -> Catalog:
    """gc's own snapshot. With `keep=1` it replaces the one whose content it holds anew."""
    number, oldest = catalog.snapshot.number, catalog.snapshot.oldest_kept
    if keep:
        oldest = max(oldest, number + 1 if keep == 1 and is_rewritten else number - keep + 1)
    return numbered(catalog.changed(oldest_kept=oldest), number + 1, "gc")


def _needs(after: Catalog, latest: Catalog) -> Needs:
    needs = Needs(after.store)
    needs.add(after)
    needs.add_numbered(earlier_kept(after))
    for path, problem in needs.unreadable.items():
        if path not in latest.snapshot.given_up:
            raise DamageError(f"gc cannot tell which files are needed, and removed none: {problem}")
    return needs


def _orphans(after: Catalog, needs: Needs) -> Files:
    """Receipts come first, so that none outlives its arrays."""
    folders = (PENDING_FOLDER, "arrays", "tables")
    needed, files = needs.names(), (file for name in folders for file in after.store.sizes(name))
    if not needs.unreadable:
        return [(name, size_bytes) for name, size_bytes in files if name not in needed]
    log.warning(
        "%s is damaged, and may have named any array or table; gc keeps them all until its "
        "snapshot has expired (keep=, or --keep)",
        min(needs.unreadable),
    )
    return [(name, size_bytes) for name, size_bytes in files if name.endswith(".draft")]


def _snapshot_drafts(store: Store) -> Files:
    """Snapshots themselves stay, since a number that was free again could be committed twice."""
    return [file for file in store.sizes("snapshots") if file[0].endswith(".draft")]


def _publish(after: Catalog) -> None:
    if not publish_snapshot(after.store, after.snapshot):
        raise LakeError(f"{after.store.location} was committed to during gc; run it again")


def _delete(store: Store, files: Files) -> None:
    """One folder after another, in the order given."""
    for _, names in groupby((name for name, _ in files), lambda name: name.partition("/")[0]):
        store.delete(*names)
