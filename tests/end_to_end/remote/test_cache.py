import gc
import multiprocessing
import random
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import cliplake
from cliplake import LakeError, UsageError
from cliplake.catalog.tables.catalog import _remembered_hash
from cliplake.storage.stores.range_cache import RangeCache, finish_storing
from tests.end_to_end.remote.lakes import CLIPS, flip, shards, videos


def read_all(url):
    np.testing.assert_array_equal(cliplake.open(url).select("from clips")["rgb"].read(), videos())
    finish_storing()


def content_of(part):
    return random.Random(str(part)).randbytes(part[2] - part[1])


def churn(seed):
    """The hits of one user of a cache that is too small, and how many of them were right."""
    cache, draw, hits, right = RangeCache("lake"), random.Random(seed), 0, 0
    for _ in range(300):
        parts = [("file", start, start + 3000 + start) for start in draw.sample(range(400), 8)]
        found = cache.get(parts)
        hits += len(found)
        right += sum(content == content_of(part) for part, content in found.items())
        cache.put({part: content_of(part) for part in parts if part not in found})
    return hits, right


def test_a_second_reader_asks_only_for_the_snapshot(web, folder):
    read_all(url := web.publish(folder))
    web.requests.clear()
    read_all(url)
    assert web.gets() == ["/lake/snapshots/00000001.json"]


def test_corrupt_cached_bytes_are_fetched_again_once(web, folder, cache):
    read_all(url := web.publish(folder))
    size = (cache / "ranges").stat().st_size
    for offset in range(size - videos().nbytes, size, 50_000):
        flip(cache / "ranges", offset)
    for table in cache.glob("lakes/*/tables/*"):
        flip(table, 50)
    _remembered_hash.cache_clear()  # the files' clock may not have ticked since they were checked
    for is_asked in (True, False):
        web.requests.clear()
        read_all(url)
        assert bool(web.gets(".0")) == bool(web.gets(".parquet")) == is_asked


def test_bytes_that_were_damaged_on_the_way_do_not_stick(web, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "lake")
    shard, url = shards(tmp_path / "lake")[0], web.publish(tmp_path / "lake")
    flip(shard, 100)
    seen = []

    def mend_after_the_index_and_the_chunks(verb, path):
        if shard.parent.name in path and (seen.append(path) or len(seen)) == 3:
            flip(shard, 100)

    web.fault = mend_after_the_index_and_the_chunks
    read_all(url)
    read_all(url)
    web.requests.clear()
    read_all(url)
    assert not web.gets(".0")


def test_a_cache_of_noise_only_misses(web, folder, cache, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "0.01")
    cache.mkdir()
    (cache / "ranges").write_bytes(random.Random(0).randbytes(7_000_000))
    read_all(web.publish(folder))


def test_processes_share_a_bounded_cache(cache, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "0.001")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for hits, right in pool.map(churn, range(4)):
            assert 0 < right == hits < 2400
    assert (cache / "ranges").stat().st_size <= 750_000
    assert RangeCache("lake").get([("file", n, 3000 + 2 * n) for n in range(400)])
    assert not RangeCache("other").get([("file", n, 3000 + 2 * n) for n in range(400)])
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "0.0005")
    churn(0)
    assert (cache / "ranges").stat().st_size <= 375_000


def test_a_reader_of_more_than_fits_stores_only_what_it_reads_twice(monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "0.001")
    cache, parts = RangeCache("lake"), [("file", n * 9000, n * 9000 + 9000) for n in range(500)]

    def is_hit(part):
        if not (found := cache.get([part])):
            cache.put_soon({part: content_of(part)})
        return bool(found)

    assert not any(map(is_hit, parts))
    kept = cache.get(parts)
    assert len(kept) > 70 and max(kept) < parts[100]
    assert [is_hit(("file", 1, 100)) for _ in range(3)] == [False, False, True]


def test_tables_are_evicted_only_from_closed_lakes(web, folder, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "0")
    first, second = (web.publish(shutil.copytree(folder, tmp_path / name)) for name in "ab")
    lake = cliplake.open(first)
    lake.sql("from clips")
    [table] = cache.glob("lakes/*/tables/*")
    read_all(second)
    assert table.exists() and len(lake.sql("from clips")) == CLIPS
    del lake
    gc.collect()
    read_all(second)
    assert not table.exists()


def test_a_cache_that_cannot_work_gives_the_remedy(web, folder, cache, monkeypatch):
    cache.touch()
    with pytest.raises(LakeError, match="CLIPLAKE_CACHE to a writable folder"):
        read_all(web.publish(folder))
    cache.unlink()
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "plenty")
    with pytest.raises(UsageError, match="number of gigabytes"):
        read_all(web.publish(folder))
