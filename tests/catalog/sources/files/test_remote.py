import gc
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_archive, open_files, remote, scratch
from cliplake.errors import SourceError, UsageError
from tests.catalog.sources.files.builders import npy_bytes, sha256, tar_bytes, write_tree

MEMBERS = [(f"clip_{n}.bin", bytes([n]) * 3000) for n in range(12)]
FRAMES = np.random.default_rng(0).integers(0, 255, (100, 1000), np.uint8)
CONTENTS = {
    "clips.csv": b"id\n1\n",
    "a b/x#1%20+é.bin": b"odd name",
    "a b/empty.bin": b"",
    "shards/10.tar": tar_bytes(MEMBERS),
    "shards/2.tar.gz": tar_bytes(MEMBERS, "w:gz"),
    "frames.npy": npy_bytes(FRAMES),
}


@pytest.fixture
def source(tmp_path):
    return write_tree(tmp_path / "my data", {**CONTENTS, ".gitattributes": b"*"})


@pytest.fixture(params=["hub", "s3", "web"])
def server(request):
    return request.getfixturevalue(request.param)


def test_files_read_the_same_everywhere(server, source, scratch_files):
    with open_files(server.publish(source)) as opened:
        reopened = open_files(opened.location, revision=opened.revision)
        for files in (opened, reopened, pickle.loads(pickle.dumps(opened))):
            with files:
                assert files.remote
                for name, content in CONTENTS.items():
                    assert files.read(name) == files.local_path(name).read_bytes() == content
                    assert files.stat(name).size_bytes == len(content)
                assert files.stat("absent.npz") is None
                with pytest.raises(SourceError, match=r"absent\.npz: no such file"):
                    files.read("absent.npz")
                with pytest.raises(SourceError, match="leaves the source"):
                    files.read("../other")
    assert scratch_files() == []


@pytest.mark.parametrize("server", ["hub", "s3"], indirect=True)
def test_listings_and_sub_folders(server, source):
    url = server.publish(source)
    with open_files(url) as files:
        assert files.names() == open_files(source).names()
        assert files.glob("shards/*") == ["shards/2.tar.gz", "shards/10.tar"]
        assert (files.local_path("a b") / "x#1%20+é.bin").read_bytes() == b"odd name"
    with open_files(f"{url}/shards/") as files:
        assert files.names() == ("2.tar.gz", "10.tar")
        assert files.read("10.tar") == CONTENTS["shards/10.tar"]
    with pytest.raises(SourceError, match="no such file or folder"):
        open_files(f"{url}/shard")


@pytest.mark.parametrize("server", ["hub", "s3"], indirect=True)
def test_stat_in_bulk_comes_from_the_listing(server, tmp_path):
    url = server.publish(write_tree(tmp_path, {f"{n}.npz": b"x" * n for n in range(120)}))
    files = open_files(url)
    first = files.stat("7.npz")
    assert [files.stat(f"{n}.npz").size_bytes for n in range(120)] == list(range(120))
    assert files.stat("7.npz") == first
    assert len(server.requests) < 30


def test_a_single_file_still_reaches_what_it_names(server, source):
    with open_files(f"{server.publish(source)}/clips.csv") as files:
        assert files.names() == ("clips.csv",)
        assert files.read("frames.npy") == CONTENTS["frames.npy"]


@pytest.mark.parametrize("name", ["shards/10.tar", "shards/2.tar.gz"])
def test_threads_share_one_download_of_an_archive(server, source, name, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 100)

    def read(member):
        with open_archive(files, name, sha256=sha256(CONTENTS[name])) as archive:
            return member[0], archive.read(member[0])

    with open_files(server.publish(source)) as files, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, MEMBERS)) == MEMBERS
    assert len(server.gets(name)) == 1


def test_rows_of_a_large_file_fetch_only_their_parts(server, source, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 10_000)
    with open_files(server.publish(source)) as files:
        for _ in range(2):
            with open_container(files, "frames.npy") as container:
                np.testing.assert_array_equal(next(container.read("", 52, 57)), FRAMES[52:57])
    assert 2 <= len(server.gets("frames.npy")) <= 3


@pytest.mark.parametrize("server", ["hub", "web"], indirect=True)
def test_a_server_without_ranges_still_serves_rows(server, source, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 10_000)
    server.has_ranges = False
    with open_files(server.publish(source)) as files, open_container(files, "frames.npy") as npy:
        np.testing.assert_array_equal(next(npy.read("", 52, 97)), FRAMES[52:97])
    assert len(server.gets("frames.npy")) == 2


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("server", ["hub", "web"], indirect=True)
def test_a_download_that_breaks_off_is_resumed(server, source, has_ranges):
    server.has_ranges = has_ranges
    server.fail_next(("frames.npy/content", "data/frames.npy"), "cut", "cut")
    with open_files(server.publish(source)) as files:
        assert files.read("frames.npy") == CONTENTS["frames.npy"]
    assert len(server.gets("frames.npy")) >= 3


def test_a_download_that_never_ends_well_says_so(hub, source, waits, scratch_files):
    hub.fail_next("/content", *["cut"] * 999)
    with pytest.raises(SourceError, match=r"frames\.npy: .*check the connection"):
        open_files(hub.publish(source)).read("frames.npy")
    assert scratch_files() == []


def test_a_file_that_changes_between_parts_is_not_mixed(web, source, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 10_000)
    with open_files(web.publish(source)) as files, open_container(files, "frames.npy") as npy:
        np.save(source / "frames.npy", FRAMES[::-1])
        with pytest.raises(SourceError, match="changed while it was being read"):
            next(npy.read("", 50, 60))


def test_scratch_space_is_bounded_but_spares_what_is_in_use(
    web, tmp_path, monkeypatch, scratch_files
):
    monkeypatch.setattr(scratch, "MAX_IDLE_BYTES", 3000)
    contents = {f"{n}.bin": bytes([n]) * 1000 for n in range(9)}
    with open_files(web.publish(write_tree(tmp_path, contents))) as files:
        kept = files.local_path("0.bin")
        for name, content in contents.items():
            assert files.read(name) == content
            assert len(scratch_files()) <= 3
        assert kept.read_bytes() == contents["0.bin"]


def test_a_tag_is_resolved_once(hub, source):
    url = hub.publish(source, "v1")
    commit = hub.tags["v1"]
    with open_files(url, revision="v1") as files:
        hub.publish(write_tree(source, {"clips.csv": b"id\n2\n"}), "v1")
        assert (files.revision, files.read("clips.csv")) == (commit, b"id\n1\n")
        with open_files(files.location, revision=files.revision) as again:
            assert again.read("clips.csv") == b"id\n1\n"
        assert len(hub.gets("/revision/v1")) == 1
        moved = open_files(f"{url}@v1")
        assert moved.stat("clips.csv") != files.stat("clips.csv")
        assert moved.stat("frames.npy") == files.stat("frames.npy")


@pytest.mark.parametrize("request_kind", ["/revision/", "/tree/", "/resolve/"])
@pytest.mark.parametrize("headers", [{"Retry-After": 40}, {"RateLimit": '"api";r=0;t=40'}])
def test_the_hubs_rate_limit_is_waited_out(hub, source, waits, request_kind, headers):
    hub.fault_headers = headers
    hub.fault = lambda verb, path: 429 if request_kind in path and len(waits) < 2 else None
    with open_files(hub.publish(source)) as files:
        assert files.read("clips.csv") == CONTENTS["clips.csv"]
    assert len(waits) == 2
    assert min(waits) >= 40


def test_a_pull_request_is_a_revision(hub, source):
    url = hub.publish(source, "refs/pr/1")
    for revision in ("refs/pr/1", "refs%2Fpr%2F1"):
        with open_files(f"{url}@{revision}/shards") as files:
            assert (files.revision, files.location) == (hub.tags["refs/pr/1"], f"{url}/shards")
            assert files.read("10.tar") == CONTENTS["shards/10.tar"]


def test_keys_that_name_no_file_are_passed_over(s3, source):
    url = s3.publish(source)
    for key in ("data/", "data/shards/", "data/empty/", "data/logs//old.txt", "data//x"):
        s3.put(key, b"")
    with open_files(url) as files:
        assert files.names() == open_files(source).names()
        assert files.stat("shards") is None


@pytest.mark.parametrize(("url", "remedy"), [("gs://b/d", "gcsfuse"), ("az://b/d", "BlobFuse")])
def test_other_clouds_get_advice_that_works(url, remedy):
    with pytest.raises(UsageError, match=remedy):
        open_files(url)


def test_mistakes_get_their_remedy(hub, s3, web, source):
    url = hub.publish(source)
    with pytest.raises(SourceError, match="no such revision"):
        open_files(url, revision="v9")
    with pytest.raises(SourceError, match=r"private or gated.*HF_TOKEN"):
        open_files("hf://datasets/lab/other")
    with pytest.raises(UsageError, match="hf://datasets/owner/name"):
        open_files("hf://lab/clips")
    with pytest.raises(SourceError, match="the bucket's name"):
        open_files("s3://no-such-bucket/data")
    with pytest.raises(SourceError, match="point at the URL of a manifest"):
        open_files(web.publish(source)).names()
    with pytest.raises(UsageError, match="without a user name or a query") as refusal:
        open_files(f"{web.url}/clips.csv?token=secret")
    assert "secret" not in str(refusal.value)
    with pytest.raises(UsageError, match="only an hf:// source has revisions"):
        open_files(source, revision="v1")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_reads(server, source):
    files = open_files(f"{server.publish(source)}/clips.csv")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(files.read, "clips.csv").result() == CONTENTS["clips.csv"]


def test_a_workers_downloads_go_with_its_task(web, source, scratch_files):
    files = pickle.loads(pickle.dumps(open_files(web.publish(source))))
    gc.disable()
    try:
        with open_archive(files, "shards/2.tar.gz") as archive:
            assert (archive.read(MEMBERS[0][0]), len(scratch_files())) == (MEMBERS[0][1], 2)
        del files, archive
        assert scratch_files() == []
    finally:
        gc.enable()
