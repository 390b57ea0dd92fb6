"""`verify`: finding every damaged file, and the clips that it affects."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial

import polars as pl
import xxhash

from cliplake.catalog.ingest.worker_check import WorkerCheck
from cliplake.catalog.tables.clips import live_keys, stored_columns
from cliplake.catalog.tables.commit import reporting_faults
from cliplake.catalog.tables.schemas import IS_CLIP
from cliplake.catalog.tables.snapshot import TableFile
from cliplake.catalog.tables.snapshot_files import snapshot_path
from cliplake.catalog.tasks import run_tasks
from cliplake.catalog.upkeep.needed_files import KeptFiles, kept_files
from cliplake.catalog.upkeep.rescue import readable
from cliplake.errors import DamageError
from cliplake.messages import progress_bar
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.verify import check_array
from cliplake.storage.stores.store import Store

_FINDINGS = pl.Schema({"file": pl.String(), "problem": pl.String(), "clips": pl.List(pl.String)})
_FILES_A_TASK = 8
_READ_BYTES = 16 << 20


def find_damage(store: Store, executor: Executor | None) -> pl.DataFrame:
    with reporting_faults(store):
        kept = kept_files(store)
        return findings(kept, damaged_files(kept, executor))


def damaged_files(kept: KeptFiles, executor: Executor | None) -> dict[str, str]:
    """Each damaged snapshot, table file or array, with what is wrong with it."""
    store = kept.latest.store
    named: dict[str, TableFile | StoredArray] = {**kept.needs.tables, **kept.needs.arrays}
    stored = [named[path] for path in named if path not in kept.given_up]
    tasks = [stored[at : at + _FILES_A_TASK] for at in range(0, len(stored), _FILES_A_TASK)]
    problems = {p: why for p, why in kept.needs.unreadable.items() if p not in kept.given_up}
    with progress_bar(len(stored), "verifying", "file") as bar:
        workers = WorkerCheck(store, snapshot_path(kept.latest.snapshot.number))
        check = partial(_check, store.uncached())
        for task, found in run_tasks(workers.guard(check) if executor else check, tasks, executor):
            problems |= found
            bar.update(len(task))
    # `gc` may have expired some snapshots meanwhile, and their files are no loss.
    if problems:
        now = kept_files(store).needs
        needed = {*now.tables, *now.arrays, *now.unreadable}
        problems = {path: problem for path, problem in problems.items() if path in needed}
    return dict(sorted(problems.items()))


def findings(kept: KeptFiles, problems: dict[str, str]) -> pl.DataFrame:
    """A file that only earlier snapshots need affects no clips."""
    catalog, rows = kept.latest, []
    for path, problem in problems.items():
        clips: list[str] = []
        with suppress(DamageError):  # the table that would tell is damaged too
            clips = _clips_affected(kept, path)
        problem = problem.split("; ")[0].removeprefix(f"{catalog.store.location}/")
        rows.append((path, problem, clips))
    return pl.DataFrame(rows, schema=_FINDINGS, orient="row")


def _check(store: Store, task: Sequence[TableFile | StoredArray]) -> dict[str, str]:
    problems = {}
    for stored in task:
        try:
            if isinstance(stored, StoredArray):
                check_array(store, stored)
                continue
            if _hash(store, stored) != stored.xxh3:
                problems[stored.path] = f"{stored.path} is altered"
        except FileNotFoundError:
            problems[stored.path] = f"{stored.path} is missing"
        except DamageError as error:
            problems[stored.path] = str(error)
    return problems


def _hash(store: Store, file: TableFile) -> str:
    """Of one byte more than the file should have, if it does."""
    hasher = xxhash.xxh3_128()
    for start in range(0, file.size_bytes, _READ_BYTES):
        stop = start + _READ_BYTES
        stop += stop >= file.size_bytes
        hasher.update(store.read_ranges([(file.path, start, min(stop, file.size_bytes + 1))])[0])
    return hasher.hexdigest()


def _clips_affected(kept: KeptFiles, path: str) -> list[str]:
    catalog = kept.latest
    if path.startswith("arrays/"):
        placed = catalog.scan("placements").filter(array=path).collect()
        placed = placed.filter(~readable(catalog.store.uncached(), kept.needs.arrays[path], placed))
        clips = placed.filter(IS_CLIP)["id"]
        if len(banks := placed.filter(~IS_CLIP)):
            links = catalog.scan("futures").join(
                banks.lazy().select("origin", bank_key="key"), on=["origin", "bank_key"]
            )
            clips = pl.concat([clips, links.collect()["sample_id"]])
        return clips.unique(maintain_order=True).to_list()
    first_key = 0
    for file in catalog.files("clips"):
        if file.path == path:
            keys = pl.col("key").is_between(first_key, first_key + file.rows - 1)
            listed = catalog.scan("sources").filter(IS_CLIP, keys).select("id").collect()
            return listed["id"].unique(maintain_order=True).to_list()
        first_key += file.rows
    current = [file.path for files in catalog.snapshot.tables.values() for file in files]
    if path in (snapshot_path(kept.last_number), *current):
        return stored_columns(catalog, ["sample_id"], live_keys(catalog)).to_series().to_list()
    return []
