"""Compiled: what Python calls, and how a job is shared with helper threads.

A helper never leaves compiled code, so waking it takes no GIL. None is at work between turns.
"""

from cliplake.storage import native
from cliplake.storage.native import exchange, fetch_add, least, load64, part, store64
from cliplake.storage.read.kernel import fields as f
from cliplake.storage.read.kernel.fetch import announce
from cliplake.storage.read.kernel.loop import work
from cliplake.storage.read.kernel.plan import plan

# Each thread takes about this many grains, so that all end together, but none over this work.
_GRAINS, _MOST_GRAIN_WORK = 16, 1 << 20
_LEAST_ANNOUNCED_PIECES = 8
# A waiting thread looks this often, for about 0.1 ms, before it sleeps.
_LOOKS = 256
_NAP_US = 50


@part
def enter(step: int, own: int) -> int:
    """Plan a job, run one turn of it, or serve others' jobs for good."""
    if step == f.PLAN:
        return plan(own)
    while True:
        job = _begin_turn(own) if step == f.RUN else _await_job(own)
        work(job, own)
        if step == f.RUN:
            return _end_turn(job)
        fetch_add(job, f.FINISHED, 1)


@part
def _begin_turn(job: int) -> int:
    count, helpers = load64(job, f.PIECE_COUNT), load64(job, f.HELPER_COUNT)
    grains = _GRAINS * (helpers + 1) if helpers else 1
    grain = least(count // grains, count * _MOST_GRAIN_WORK // load64(job, f.WORK))
    store64(job, f.GRAIN, grain if grain > 0 else 1)
    store64(job, f.HALT, 0)
    store64(job, f.FINISHED, 0)
    is_first = load64(job, f.NEXT_PIECE) == 0
    for number in range(helpers):
        helper = load64(job, f.HELPERS + number)
        native.lock(helper + 8 * f.MUTEX)
        exchange(helper, f.POSTED, job)
        native.unlock(helper + 8 * f.MUTEX)
        native.signal(helper + 8 * f.CONDITION)
    # Announcing is wasted on cached data, so only a batch that met the disk turns it on.
    if is_first and count >= _LEAST_ANNOUNCED_PIECES:
        store64(job, f.DISK_READS, native.disk_reads(job + 8 * f.USAGE))
        if load64(job, f.IS_COLD):
            announce(job)
    return job


@part
def _end_turn(job: int) -> int:
    # A helper that has not woken yet finds the job withdrawn.
    working = looks = 0
    for number in range(load64(job, f.HELPER_COUNT)):
        working += exchange(load64(job, f.HELPERS + number), f.POSTED, 0) == 0
    while fetch_add(job, f.FINISHED, 0) < working:
        looks += 1
        if looks < 4 * _LOOKS:
            native.yield_core()
        else:
            native.sleep_us(_NAP_US)
    count = load64(job, f.PIECE_COUNT)
    if count >= _LEAST_ANNOUNCED_PIECES:
        store64(job, f.IS_COLD, native.disk_reads(job + 8 * f.USAGE) > load64(job, f.DISK_READS))
    if load64(job, f.FAULT):
        return load64(job, f.FAULT)
    return f.DONE if load64(job, f.NEXT_PIECE) >= count * f.PIECE_BYTES else f.UNFINISHED


@part
def _await_job(own: int) -> int:
    job = looks = 0
    while not job and looks < _LOOKS:
        native.yield_core()
        job, looks = exchange(own, f.POSTED, 0), looks + 1
    native.lock(own + 8 * f.MUTEX)
    while not job:
        job = exchange(own, f.POSTED, 0)
        if not job:
            native.wait(own + 8 * f.CONDITION, own + 8 * f.MUTEX)
    native.unlock(own + 8 * f.MUTEX)
    return job
