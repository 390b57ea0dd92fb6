"""Moving whole clips from the journal into the lake.

A clip's file is removed only after its commit, and a clip that the lake already has is passed over.
A crash at any point therefore neither loses a clip nor doubles one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from cliplake.catalog.ingest.add_arrays import Converted, clip_digests
from cliplake.catalog.ingest.add_clips import add_clips
from cliplake.catalog.ingest.convert import Placement, Receipt, has_draws, store_array
from cliplake.catalog.ingest.recording import journal
from cliplake.catalog.ingest.recording.journal import Entry, FinishedClip, JournalError
from cliplake.catalog.ingest.recording.rules import Rules
from cliplake.catalog.recipe import Recipe, Stream
from cliplake.catalog.sources.guess.stream_meaning import stated_timed
from cliplake.catalog.sources.records.values import to_array
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_columns
from cliplake.catalog.tables.commit import commit, latest_catalog, writing_to
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import LakeError
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter

# Each task makes arrays of its own, which is not worth it for less.
_LEAST_TASK_BYTES = 8 << 20
# A smaller clip is mostly work for Python, which threads cannot share.
_LEAST_SHARED_BYTES = 64 << 10
_UNSAID = Stream(path="null")


@dataclass
class Outcome:
    catalog: Catalog
    problems: list[str] = field(default_factory=list)  # of clips that were renamed or set aside


def commit_clips(store: Store, clips: Sequence[FinishedClip], threads: int) -> Outcome:
    """An error means that the lake cannot be written now, and leaves the clips in the journal."""
    with writing_to(store):
        outcome = Outcome(latest_catalog(store))
        for _, alike in groupby(clips, lambda clip: clip.entry.recipe):
            _commit_or_set_aside(list(alike), threads, outcome)
    return outcome


def recover_clips(store: Store, folder: Path, threads: int) -> Outcome:
    """Commit the clips that other writers have left in a journal."""
    clips, problems = [], []
    for path in journal.left_behind(folder):
        try:
            clips.append(FinishedClip(path, journal.read_entry(path)))
        except FileNotFoundError:  # another writer has committed it
            pass
        except JournalError as error:
            problems += _set_aside(path, "a clip", error)
    outcome = commit_clips(store, clips, threads)
    outcome.problems += problems
    return outcome


def _commit_or_set_aside(clips: list[FinishedClip], threads: int, outcome: Outcome) -> None:
    """One clip that cannot be committed must not hold up the others, now or for later writers."""
    try:
        _commit(clips, threads, outcome)
    except (LakeError, OSError, MemoryError, RuntimeError):
        raise
    except Exception as error:
        if len(clips) == 1:
            path, entry = clips[0]
            outcome.problems += _set_aside(path, f"clip {entry.sample_id!r}", error)
            return
        _commit_or_set_aside(clips[: len(clips) // 2], threads, outcome)
        _commit_or_set_aside(clips[len(clips) // 2 :], threads, outcome)


def _set_aside(path: Path, clip: str, error: Exception) -> list[str]:
    """What to tell the user, unless another writer has dealt with the file."""
    try:
        kept = journal.set_aside(path)
    except FileNotFoundError:
        return []
    return [
        f"{clip} could not be committed ({error}); it is kept as {kept}, and the next writer "
        f"tries it again if you give that file back the suffix {path.suffix}"
    ]


def _commit(clips: list[FinishedClip], threads: int, outcome: Outcome) -> None:
    converted = _convert(outcome.catalog, clips, threads)
    renamed: dict[str, str] = {}

    def change(catalog: Catalog) -> Catalog:
        ids = _free_ids(catalog, clips, converted.placements)
        renamed.clear()
        renamed.update({clips[at].entry.sample_id: new for at, new in ids.items()})
        if not ids:
            return catalog
        entries = [clips[position].entry for position in ids]
        table = pa.table({"sample_id": list(ids.values())} | _columns(catalog, entries))
        placements = converted.placements.filter(pl.col("key").is_in(list(ids))).with_columns(
            id=pl.col("key").replace_strict(ids, return_dtype=pl.String),
            key=(pl.col("key").rank("dense") - 1).cast(pl.Int32),
        )
        recipe = _with_stepped_streams(catalog, entries)
        return add_clips(catalog, table, Converted(placements, converted.arrays), recipe)

    outcome.catalog = commit(outcome.catalog.store, change, "record")
    for clip in clips:
        clip.path.unlink(missing_ok=True)
    outcome.problems += [
        f"another writer took the id {old!r} first, so this writer's clip is in the lake as {new!r}"
        for old, new in renamed.items()
        if old != new
    ]


def _convert(catalog: Catalog, clips: list[FinishedClip], threads: int) -> Converted:
    """The `key` of a placement is its clip's position."""
    sizes = np.array([clip.entry.size_bytes for clip in clips])
    ends = np.where(sizes < _LEAST_SHARED_BYTES, 1, sizes).cumsum()
    count = min(threads, math.ceil(ends[-1] / _LEAST_TASK_BYTES))
    task_of = (ends - 1) * count // ends[-1]
    tasks = [np.flatnonzero(task_of == task).tolist() for task in np.unique(task_of)]
    store = partial(_store, catalog, clips)
    if len(tasks) == 1:
        return Converted.from_receipt(store(tasks[0]))
    receipts = [receipt for _, receipt in run_tasks(store, tasks, None)]
    return Converted.concat([Converted.from_receipt(receipt) for receipt in receipts], ())


def _store(catalog: Catalog, clips: list[FinishedClip], positions: list[int]) -> Receipt:
    placements = []
    with ArrayWriter(catalog.store) as writer:
        for position in positions:
            path, entry = clips[position]
            try:
                file = path.open("rb")
            except FileNotFoundError:  # another writer has committed it
                continue
            with file:
                for name, track in entry.tracks.items():
                    record = catalog.snapshot.streams.get(name)
                    is_drawn = has_draws(name, entry.recipe.streams.get(name, _UNSAID))
                    placement = store_array(
                        writer,
                        Placement(position, entry.sample_id, name),
                        journal.read_track(file, track),
                        has_draws=record.time_axis == 1 if record else is_drawn,
                    )
                    placements.append(placement)
        return Receipt(placements, writer.close())


def _free_ids(
    catalog: Catalog, clips: list[FinishedClip], placements: pl.DataFrame
) -> dict[int, str]:
    """The position of each clip that the lake lacks, and an id for it that no other clip has."""
    added = [name for name, record in catalog.snapshot.streams.items() if record.derived]
    digests = dict(clip_digests(placements.remove(pl.col("origin").is_in(added))).iter_rows())
    choices = {
        position: (clips[position].entry.sample_id, _second_id(clips[position]))
        for position in placements["key"].unique().sort()
    }
    holders = {}
    if catalog.files("clips"):
        wanted = [sample_id for pair in choices.values() for sample_id in pair]
        keys = stored_columns(catalog, ["sample_id"]).to_series().is_in(wanted).arg_true()
        rows = stored_columns(catalog, ["sample_id", "digest"], keys.to_numpy().astype(int))
        holders = {id_: (key, digest) for key, (id_, digest) in zip(keys, rows.rows(), strict=True)}
    dropped = set(catalog.dropped()["key"]) if holders else set()
    taken = {sample_id for sample_id, (key, _) in holders.items() if key not in dropped}

    ids = {}
    for position, (first, second) in choices.items():
        held = [holders[sample_id] for sample_id in (first, second) if sample_id in holders]
        known_keys = clips[position].entry.known_keys
        # It may have been committed, and even dropped, before its file could be removed.
        if not any(key >= known_keys and digest == digests.get(position) for key, digest in held):
            ids[position] = second if first in taken else first
            taken.add(ids[position])
    return ids


def _second_id(clip: FinishedClip) -> str:
    """For a clip whose id another writer has taken meanwhile. Every writer finds the same one."""
    return f"{clip.entry.sample_id}~{xxhash.xxh32_hexdigest(clip.path.name.encode())}"


def _columns(catalog: Catalog, entries: list[Entry]) -> dict[str, pa.Array]:
    # Another writer may have given a column or a stream another type since these were checked.
    rules = Rules(catalog, entries[0].recipe)
    for entry in entries:
        rules.admit(entry.columns, entry.tracks)
    names = dict.fromkeys(name for entry in entries for name in entry.columns)
    return {n: to_array([entry.columns.get(n) for entry in entries], n, []) for n in names}


def _with_stepped_streams(catalog: Catalog, entries: list[Entry]) -> Recipe:
    """A stream that was given a row with each frame is timed, however short its clips are."""
    recipe, in_step = entries[0].recipe, dict[str, bool]()
    for entry in entries:
        stepped = {name: track for name, track in entry.tracks.items() if track.is_stepped}
        largest = max(stepped.values(), key=lambda track: track.size_bytes, default=None)
        for name, track in stepped.items():
            assert largest is not None
            in_step[name] = in_step.get(name, True) and abs(track.shape[0] - largest.shape[0]) <= 1
    streams = dict(recipe.streams)
    for name in filter(in_step.get, in_step):
        spec = streams.get(name, _UNSAID)
        if name not in catalog.snapshot.streams and stated_timed(spec) is None:
            streams[name] = replace(spec, timed=True)
    return replace(recipe, streams=streams)
