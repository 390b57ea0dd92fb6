import multiprocessing
import pickle
import random
import shutil
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

import cliplake
from cliplake import DamageError, LakeError, UsageError
from cliplake.catalog.tables.snapshot_files import latest_number, snapshot_path
from cliplake.storage.stores.locations import open_store
from cliplake.storage.stores.range_merging import merge_ranges
from tests.catalog.sources.files.servers import HubServer
from tests.end_to_end.remote.lakes import CLIPS, FRAMES, flip, shards, videos, write_source


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "lake"))


@pytest.mark.parametrize("server", ["s3", "web", "hub"])
def test_sql_and_frames_equal_the_local_lakes(server, request, folder):
    lake, local = (
        cliplake.open(at) for at in (request.getfixturevalue(server).publish(folder), folder)
    )
    for table in local.tables:
        query = f"from {table} order by all"
        assert lake.sql(query).equals(local.sql(query))
    rgb = lake.select()["rgb"]
    np.testing.assert_array_equal(rgb[[4, 1], 3:20:5, 8:].read(), videos()[[4, 1], 3:20:5, 8:])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rgb)).read(), videos())
    assert cliplake.verify(lake.location).is_empty()


def test_a_query_fetches_only_its_tables_and_only_once(web, folder):
    for _ in range(2):
        assert cliplake.open(web.publish(folder)).sql("select count(*) from clips").item() == CLIPS
    assert [Path(path).name.split("-")[0] for path in web.gets(".parquet")] == ["clips"]


def test_a_tables_files_are_fetched_side_by_side(web, tmp_path, monkeypatch):
    monkeypatch.setattr("cliplake.catalog.tables.catalog._SMALL_FILE_BYTES", 0)
    for clips in (4, 6):
        cliplake.ingest(write_source(tmp_path / "source", clips=clips), tmp_path / "lake")
    lake = cliplake.open(web.publish(tmp_path / "lake"))
    together = threading.Barrier(len(lake._engine.catalog.files("placements")), timeout=50)
    web.fault = lambda verb, path: ("placements" in path and together.wait() and None) or None
    assert len(lake.sql("from assets")) == 6
    assert together.parties > 1 and not together.broken


def test_a_batch_is_one_round_of_requests_for_little_more_than_its_chunks(web, folder, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE_GB", "0")
    rgb = cliplake.open(web.publish(folder)).select()["rgb"]
    rgb[:, 0].read()
    web.sent.clear()
    # No request is answered until all of them have been made.
    together = threading.Barrier(CLIPS, timeout=50)
    web.fault = lambda verb, path: (together.wait() and None) or None
    np.testing.assert_array_equal(rgb[:, 8:16].read(), videos()[:, 8:16])
    assert len(web.sent) == CLIPS and not together.broken
    assert sum(web.sent) <= 1.2 * videos()[:, 8:16].nbytes


def test_a_crop_from_s3_fetches_only_its_strips(s3, tmp_path):
    clip = np.random.default_rng(0).integers(256, size=(1, 256, 256, 3), dtype="u1").repeat(16, 0)
    with cliplake.writer(tmp_path / "lake") as writer:
        writer.add({"rgb": clip})
    rgb = cliplake.open(s3.publish(tmp_path / "lake")).select()["rgb"]
    app, asked = s3._server.app, []

    def counting(environ, start_response):
        if "/arrays/" in environ["PATH_INFO"]:
            first, last = environ["HTTP_RANGE"].removeprefix("bytes=").split("-")
            asked.append(int(last) + 1 - int(first))
        return app(environ, start_response)

    s3._server.app = counting
    np.testing.assert_array_equal(rgb[0, :, 64:128, 64:128].read(), clip[:, 64:128, 64:128])
    assert 0 < sum(asked) < 0.4 * shards(tmp_path / "lake")[0].stat().st_size


@pytest.mark.parametrize("seed", range(20))
def test_merged_requests_cover_the_ranges_and_waste_little(seed):
    draw = random.Random(seed)
    starts = draw.sample(range(0, 1_000_000, 1000), draw.randint(1, 900))
    ranges = [(draw.choice("ab"), start, start + draw.choice([10, 1000])) for start in starts]
    requests = merge_ranges(ranges * 2)
    assert sorted(part for parts in requests.values() for part in parts) == sorted(ranges)
    for (name, first, last), parts in requests.items():
        assert all(other == name and first <= start < stop <= last for other, start, stop in parts)
    asked, needed = (sum(stop - start for _, start, stop in some) for some in (requests, ranges))
    assert asked <= 1.2 * needed


def test_many_ranges_on_s3_take_turns_at_few_sockets(s3, monkeypatch):
    sockets, content = threading.Semaphore(10), random.Random(0).randbytes(45_000)
    monkeypatch.setattr("cliplake.storage.stores.bucket._free_sockets", sockets)
    s3.put("lake/file", content)
    ranges = [("file", start, start + 10) for start in range(0, len(content), 1000)]
    parts = open_store(f"s3://{s3.bucket}/lake").read_ranges(ranges)
    assert list(map(bytes, parts)) == [content[start:stop] for _, start, stop in ranges]
    assert [sockets.acquire(blocking=False) for _ in range(11)] == [True] * 10 + [False]


def test_near_ranges_share_a_request():
    ranges = [("a", 0, 100), ("a", 100, 200), ("a", 210, 300), ("a", 900, 1000), ("b", 0, 100)]
    assert list(merge_ranges(ranges)) == [("a", 0, 300), ("a", 900, 1000), ("b", 0, 100)]


@pytest.mark.parametrize("server", ["s3", "web", "hub"])
def test_ranges_are_short_where_the_file_ends(server, request, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/file").write_bytes(b"0123456789")
    store = open_store(request.getfixturevalue(server).publish(tmp_path / "root"))
    for start, stop in [(2, 5), (8, 11), (10, 12), (50, 60), (3, 3)]:
        assert bytes(*store.read_ranges([("file", start, stop)])) == b"0123456789"[start:stop]
    with pytest.raises(FileNotFoundError, match="other"):
        store.read_ranges([("file", 0, 1), ("other", 0, 1)])
    for leave in (store.read, store.local_path, lambda name: store.read_ranges([(name, 0, 1)])):
        with pytest.raises(DamageError, match="leaves the lake"):
            leave("tables/../../file")


@pytest.mark.parametrize(
    ("count", "most_rounds"), [(0, 1), (1, 1), (4, 1), (5, 2), (100, 4), (1000, 7)]
)
def test_the_latest_snapshot_is_found_in_few_rounds(tmp_path, monkeypatch, count, most_rounds):
    (tmp_path / "snapshots").mkdir()
    for number in range(1, count + 1):
        (tmp_path / snapshot_path(number)).touch()
    store, rounds = open_store(tmp_path), []
    ask = type(store).which_exist
    monkeypatch.setattr(type(store), "which_exist", lambda *args: rounds.append(1) or ask(*args))
    assert latest_number(store) == count
    assert len(rounds) <= most_rounds


def test_reads_survive_failed_and_cut_requests(web, folder):
    draw, faults = random.Random(0), [None] * 12 + [500, 503, 429, "cut"]
    web.fault = lambda verb, path: draw.choice(faults)
    lake = cliplake.open(web.publish(folder))
    rgb = lake.select("from clips")["rgb"]
    for frame in range(0, FRAMES, 2):
        np.testing.assert_array_equal(rgb[:, frame].read(), videos()[:, frame])


@pytest.mark.parametrize("suffix", [".json", ".parquet", ".0"])
@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_run_of_faults_is_waited_out(web, folder, waits, suffix, fault):
    web.fail_next(suffix, *[fault] * 6)
    rgb = cliplake.open(web.publish(folder)).select()["rgb"]
    np.testing.assert_array_equal(rgb[0].read(), videos()[0])


def test_a_server_that_hides_its_listing_serves_a_lake(web, folder):
    url = web.publish(folder)
    web.fault = lambda verb, path: None if (web.folder / path[1:]).exists() else 403
    assert cliplake.open(url).snapshot == 1


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_a_refusal_gives_the_remedy(web, folder, waits, status):
    web.fault = lambda verb, path: status
    with pytest.raises(LakeError, match=f"{status}.*files are public"):
        cliplake.open(web.publish(folder))


def test_a_server_that_is_down_gives_the_remedy(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(LakeError, match="AWS_ENDPOINT_URL"):
            cliplake.open("s3://bucket/lake")


def test_an_outage_is_not_taken_for_damage(web, folder, waits):
    url = web.publish(folder)
    rgb = cliplake.open(url).select()["rgb"]
    web.fault = lambda verb, path: 503 if "arrays/" in path else None
    for use in (rgb.read, lambda: cliplake.verify(url)):
        with pytest.raises(LakeError, match="check the connection") as raised:
            use()
        assert not isinstance(raised.value, DamageError)


def test_a_server_without_ranges_gives_the_remedy(web, folder):
    web.has_ranges = False
    with pytest.raises(LakeError, match="range requests"):
        cliplake.open(web.publish(folder)).select()["rgb"].read()


def test_a_lake_behind_a_web_server_is_read_only(web, source, folder):
    url = web.publish(folder)
    with pytest.raises(LakeError, match="not a lake"):
        cliplake.open(f"{url}/elsewhere")
    for write in (lambda: cliplake.ingest(source, url), lambda: cliplake.gc(url)):
        with pytest.raises(LakeError, match="read-only"):
            write()


@pytest.mark.parametrize("location", ["ftp://host/lake", Path("s3://bucket/lake")])
def test_a_url_never_names_a_folder(location):
    with pytest.raises(UsageError, match="s3://"):
        cliplake.open(location)


@pytest.mark.parametrize("harm", ["chunk", "index", "cut", "deleted"])
def test_damage_is_an_error_until_the_file_is_restored(web, copy, harm):
    shard, url = shards(copy)[0], web.publish(copy)
    whole = shard.read_bytes()
    if harm in ("chunk", "index"):
        flip(shard, 100 if harm == "chunk" else len(whole) - 10)
    else:
        shard.write_bytes(whole[:50]) if harm == "cut" else shard.unlink()
    rgb = cliplake.open(url).select()["rgb"]
    with pytest.raises(DamageError, match=shard.parent.name):
        rgb.read()
    shard.write_bytes(whole)
    np.testing.assert_array_equal(rgb.read(), videos())


def test_verify_checks_the_servers_bytes(web, copy):
    url = web.publish(copy)
    cliplake.open(url).select()["rgb"].read()
    assert cliplake.verify(url).is_empty()
    shard, [clips], [placements] = shards(copy)[0], *map(copy.glob, ["*/clips-*", "*/placements-*"])
    flip(shard, 100)
    flip(clips, 100)
    placements.unlink()
    hurt = {path.relative_to(copy).as_posix() for path in (shard.parent, clips, placements)}
    assert set(cliplake.verify(url)["file"]) == hurt


def test_two_lakes_at_one_url_do_not_mix(web, tmp_path):
    for seed in (1, 2):
        shutil.rmtree(tmp_path / "lake", ignore_errors=True)
        cliplake.ingest(write_source(tmp_path / "source", seed), tmp_path / "lake")
        lake = cliplake.open(web.publish(tmp_path / "lake"))
        np.testing.assert_array_equal(lake.select()["rgb"].read(), videos(seed))


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process .* is multi")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_loaders_workers_read(s3, folder, method):
    loader = pytest.importorskip("torch.utils.data").DataLoader
    dataset = cliplake.open(s3.publish(folder)).select().dataset()
    dataset[0]
    context = multiprocessing.get_context(method)
    batches = loader(dataset, 3, num_workers=1, multiprocessing_context=context, timeout=250)
    np.testing.assert_array_equal(np.concatenate([batch["rgb"] for batch in batches]), videos())


def test_a_lake_on_the_hub_opens_in_one_listing_and_is_read_only(hub, folder):
    url = f"{hub.publish(folder.parent, 'v1')}@v1/{folder.name}"
    lake = cliplake.open(url)
    assert len(hub.gets("/snapshots")) == 1 and len(hub.requests) <= 3
    np.testing.assert_array_equal(lake.select()["rgb"][2].read(), videos()[2])
    with pytest.raises(LakeError, match="read-only"):
        cliplake.gc(url)
    with pytest.raises(LakeError, match="HF_TOKEN"):
        cliplake.open("hf://datasets/lab/other")


def test_the_users_token_goes_to_the_hub_and_not_to_its_cdn(hub, folder, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "dummy")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    with HubServer() as cdn:
        cdn.commits, hub.cdn_url = hub.commits, cdn.url
        cliplake.open(hub.publish(folder)).select()["rgb"][0].read()
    assert {token for _, token in hub.tokens} == {"Bearer dummy"}
    assert {token for _, token in cdn.tokens} == {None}
