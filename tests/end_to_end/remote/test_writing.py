import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import cliplake
from cliplake import LakeError
from cliplake.catalog.tables.commit import commit, writing_to
from cliplake.storage.stores import leases
from cliplake.storage.stores.bucket import BucketConnection
from cliplake.storage.stores.locations import open_store
from cliplake.storage.write.writer import ArrayWriter
from tests.end_to_end.remote.lakes import CLIPS, videos


@pytest.fixture
def url(s3):
    return f"s3://{s3.bucket}/some lakes/one"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(leases, "_MOST_PAUSE_S", 0.04)


@pytest.fixture
def between(s3):
    """Installs `meddle(environ, forward)`, which may give a status to answer with instead."""

    def install(meddle):
        app = s3._server.app

        def meddling(environ, start_response):
            if status := meddle(environ, lambda: list(app(environ, lambda *args: None))):
                start_response(status, [("Content-Length", "0")])
                return []
            return app(environ, start_response)

        s3._server.app = meddling

    return install


def names(url, folder=""):
    return {name for name, _ in open_store(url).sizes(folder)}


def leave_orphan(url):
    with open_store(url).writing("arrays/orphan/zarr.json") as draft:
        draft.write_text("{}")


def test_ingest_fetch_map_repair_and_gc(url, source, monkeypatch, tmp_path):
    lake = cliplake.ingest(source, url, catalog_only=True)
    lake.select()[:2].fetch()
    lake.select()[:2].map(lambda rgb: rgb.max(axis=(2, 3)), "peak")
    assert not names(url, "leases") | names(url, "pending")
    shard = min(name for name in names(url, "arrays") if name.endswith("c.0.0.0.0"))
    open_store(url).delete(shard)
    leave_orphan(url)
    assert len(cliplake.verify(url, repair=True)) == 1
    assert "arrays/orphan/zarr.json" in cliplake.gc(url, keep=1)["file"]
    assert not names(url, "arrays/orphan") and cliplake.verify(url).is_empty()
    monkeypatch.setenv("CLIPLAKE_CACHE", str(tmp_path / "another machine"))
    fetched = cliplake.open(url).select()[:2]
    np.testing.assert_array_equal(fetched["rgb"].read(), videos()[:2])
    np.testing.assert_array_equal(fetched["peak"].read(), videos()[:2].max(axis=(2, 3)))


def test_gc_rewrites_a_shard_in_a_bucket(url, source):
    lake = cliplake.ingest(source, url)
    lake.select().add_stream("copy", videos())
    lake.drop(lake.select()[1:])
    cliplake.gc(lake, keep=1)
    assert sum(size for _, size in open_store(url).sizes("arrays")) < 2.1 * videos()[0].nbytes
    np.testing.assert_array_equal(cliplake.open(url).select()["copy"], videos()[:1])


def test_writers_at_once_lose_no_commit(s3, folder):
    url = s3.publish(folder)

    def add(name):
        lake = cliplake.open(url)
        lake.add_columns(
            lake.sql("select sample_id from clips").with_columns(pl.lit(1).alias(name))
        )

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, ["a", "b", "c"]))
    assert cliplake.open(url).sql("select sum(a + b + c) from clips").item() == 3 * CLIPS


@pytest.mark.parametrize("status", ["500 Lost", "409 Conflict"])
def test_a_commit_whose_reply_is_lost_or_that_collides_counts_once(url, between, status):
    left = [status]

    def meddle(environ, forward):
        if environ["REQUEST_METHOD"] == "PUT" and left:
            if status == "500 Lost":
                forward()
            return left.pop()

    between(meddle)
    store = open_store(url)
    assert store.create("snapshots/1", b"ours") and not left
    assert not store.create("snapshots/1", b"theirs")
    assert store.read("snapshots/1") == b"ours"


def test_a_server_without_conditional_writes_is_refused(url, source, between):
    between(lambda environ, forward: environ.pop("HTTP_IF_NONE_MATCH", None) and None)
    with pytest.raises(LakeError, match="conditional writes"):
        cliplake.ingest(source, url)
    assert not names(url)


def test_a_wrong_bucket_and_missing_rights_give_the_remedy(url, source, between):
    with pytest.raises(LakeError, match="bucket's name"):
        cliplake.ingest(source, "s3://no-such-bucket/lake")
    between(lambda environ, forward: environ["REQUEST_METHOD"] == "PUT" and "403 Forbidden")
    with pytest.raises(LakeError, match="their rights"):
        cliplake.ingest(source, url)


def test_a_new_lake_needs_an_empty_prefix(s3, source):
    s3.put("work/notes.txt", b"mine")
    with pytest.raises(LakeError, match=r"notes\.txt"):
        cliplake.ingest(source, f"s3://{s3.bucket}/work")


@pytest.fixture
def upload(url, monkeypatch):
    """Uploads a file of two parts, and says whether the bucket then has it."""
    monkeypatch.setattr("cliplake.storage.stores.bucket._PART_BYTES", 5 << 20)
    content, store = np.random.default_rng(0).bytes(6 << 20), open_store(url)

    def upload():
        with store.writing("arrays/large/c.0") as draft:
            draft.write_bytes(content)
        return store.read("arrays/large/c.0") == content

    return upload


@pytest.mark.parametrize("busy_verb", ["POST", "PUT"])
def test_a_large_upload_waits_as_the_server_asks(s3, upload, waits, busy_verb):
    s3.fault_headers = {"Retry-After": "300"}
    s3.fault = lambda verb, path: 503 if verb == busy_verb and not waits else None
    assert upload() and min(waits) >= 300


def test_an_upload_may_fail_after_its_status(s3, upload, waits):
    s3.fault_body = b"\n<Error><Code>InternalError</Code></Error>"

    def at_the_end(verb, path):
        has_parts = any(earlier == "PUT" and "large" in at for earlier, at in s3.requests)
        return 200 if verb == "POST" and has_parts and not waits else None

    s3.fault = at_the_end
    assert upload() and len(waits) == 1


@pytest.mark.parametrize("is_done", [False, True])
def test_an_upload_that_the_server_no_longer_knows(upload, between, is_done):
    def meddle(environ, forward):
        if environ["REQUEST_METHOD"] == "POST" and "uploadId" in environ["QUERY_STRING"]:
            if is_done:
                forward()
            return "404 NoSuchUpload"

    between(meddle)
    with nullcontext() if is_done else pytest.raises(LakeError, match="dropped the upload"):
        assert upload()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_worker_uploads_a_large_file(upload, url):
    open_store(url).create("file", b"content")
    open_store(url).read_ranges([("file", 0, 3)])  # starts the client that a fork would break
    worker = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not upload()))
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_an_upload_states_its_type_so_that_no_server_gzips_it(upload, url, between):
    types = []
    between(lambda environ, forward: types.append(environ.get("CONTENT_TYPE")))
    leave_orphan(url)
    upload()
    assert types.count("application/x-cliplake") == 3


def test_a_refused_upload_leaves_no_parts(s3, upload):
    s3.fault = lambda verb, path: 403 if verb == "PUT" else None
    with pytest.raises(LakeError, match="their rights"):
        upload()
    assert "DELETE" in [verb for verb, _ in s3.requests]


def test_many_arrays_go_up_side_by_side(s3, url):
    together = threading.Barrier(6, timeout=50)
    s3.fault = lambda verb, path: (together.wait() and None) or None
    with ArrayWriter(open_store(url)) as writer:
        for stream in "abc":
            writer.append(stream, [np.arange(5)])
        writer.close()
    assert not together.broken


def test_a_profile_names_the_server(s3, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {s3.url}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # This makes no request, so a failure here sends none to Amazon.
    assert BucketConnection("s3://lab/lake").url("file") == f"{s3.url}/lab/lake/file"


def test_a_listing_goes_past_its_first_page(s3, monkeypatch):
    monkeypatch.setattr("cliplake.storage.stores.bucket._PAGE", 2)
    for number in range(5):
        s3.put(f"lake/tables/{number}", b"x" * number)
    s3.put("lake/tables-of-others", b"")
    listed = open_store(f"s3://{s3.bucket}/lake").sizes("tables")
    assert list(listed) == [(f"tables/{number}", number) for number in range(5)]


@pytest.mark.parametrize("first_is_exclusive", [False, True])
def test_writers_and_gc_wait_for_each_other(url, caplog, first_is_exclusive):
    def enter():
        with open_store(url).lock(exclusive=not first_is_exclusive):
            return "entered"

    with ThreadPoolExecutor(1) as pool:
        with open_store(url).lock(exclusive=first_is_exclusive):
            second = pool.submit(enter)
            while "waiting" not in caplog.text:
                assert not second.done()
                time.sleep(0.01)
            assert not second.done()
        assert second.result() == "entered"


def test_a_heartbeat_keeps_a_lease_past_its_term(s3, url, monkeypatch, caplog):
    def with_old_grants(connection, folder):
        for file in listing(connection, folder):
            age = timedelta(days=file.name.endswith(".shared"))
            yield file._replace(written=file.written - age)

    def enter():
        with open_store(url).lock(exclusive=True):
            pass

    listing, store = BucketConnection.list, open_store(url)
    monkeypatch.setattr(BucketConnection, "list", with_old_grants)
    monkeypatch.setattr(leases, "_BEATS_A_LEASE", leases.LEASE_S / 0.05)
    with ThreadPoolExecutor(1) as pool:
        with store.lock():
            while sum(path.endswith(".beat") for _, path in s3.requests) < 2:
                time.sleep(0.01)
            rival = pool.submit(enter)
            while not (rival.done() or "waiting" in caplog.text):
                time.sleep(0.01)
            assert store.create("snapshots/1", b"") and not rival.done()
        rival.result()


def elsewhere(call, *arguments):
    """In another thread, which shares no lock with this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments).result()


def expire_all(monkeypatch):
    """From now on, every lease counts as silent."""
    monkeypatch.setattr(leases.Lease, "_beat", lambda *args: None)
    monkeypatch.setattr(leases, "LEASE_S", -1)


@pytest.mark.parametrize("stalls", ["before its check", "after its check"])
def test_a_writer_that_has_lost_its_lease_commits_nothing(s3, folder, monkeypatch, stalls):
    url, collected = s3.publish(folder), []
    store, write = open_store(url), BucketConnection.write_if_absent
    expire_all(monkeypatch)

    def collect():
        if not collected:
            collected.append(None)
            collected.extend(elsewhere(cliplake.gc, url)["file"])

    def stalled_write(self, name, content):
        if name.startswith("snapshots/"):
            collect()
        return write(self, name, content)

    def change(catalog):
        changed = catalog.replaced("events", pl.LazyFrame({"sample_id": ["clip_00"]}))
        if stalls == "before its check":
            collect()
        return changed

    monkeypatch.setattr(BucketConnection, "write_if_absent", stalled_write)
    with pytest.raises(LakeError, match="has taken its lock"), writing_to(store):
        commit(store, change, "test")
    assert collected[1].startswith("tables/events")
    assert "events" not in cliplake.open(url).tables and cliplake.verify(url).is_empty()


@pytest.mark.parametrize("step", ["sizes", "delete"])
def test_a_gc_that_has_lost_its_lease_deletes_nothing(s3, folder, monkeypatch, step):
    url = s3.publish(folder)
    leave_orphan(url)
    expire_all(monkeypatch)
    kind = type(open_store(url))
    original = getattr(kind, step)

    def take_lock():
        with open_store(url).lock():
            pass

    def after_a_writer_has_come(self, *names):
        elsewhere(take_lock)
        return original(self, *names)

    monkeypatch.setattr(kind, step, after_a_writer_has_come)
    with pytest.raises(LakeError, match="has taken its lock"):
        cliplake.gc(url)
    assert open_store(url).exists("arrays/orphan/zarr.json")
