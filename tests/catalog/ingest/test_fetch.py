import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.catalog.ingest.estimate import Estimate
from tests.sources import RECIPE, clip_arrays, read_lines, write_source


@pytest.fixture
def clips():
    return [clip_arrays(number, 10 + number % 3) for number in range(40)]


@pytest.fixture
def lake(tmp_path, clips):
    source = write_source(tmp_path / "source", clips)
    return cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True)


def test_unfetched_data_is_an_error_that_gives_the_command(lake):
    assert set(lake.sql("select status from assets")["status"]) == {"unfetched"}
    partly = lake.select("from clips")[:2].fetch()
    assert partly.table["n_frames"].to_list() == [10, 11]
    assert partly["speed"][:, 0].read().tolist() == [0, 100]
    for ask in (
        lambda: lake.select()["rgb"],
        lambda: lake.select()["speed"],
        lambda: lake.select().windows(4),
        lambda: lake.sql("select count(*) from frames"),
        lambda: lake.select("select sample_id, frame from frames where speed > 0"),
    ):
        with pytest.raises(cliplake.NotFetchedError, match="cliplake fetch"):
            ask()
    assert lake.sql("select count(*) from frames", partial=True).item() == 21
    assert len(lake.select().having("speed")) == 40


def test_a_frames_column_waits_for_its_own_stream(lake):
    lake.select().fetch(mode="student")
    assert lake.sql("select count(*) from frames").item() == 439
    lake.select()[:5].fetch("arrays")
    assert lake.sql("select max(frame) from frames").item() == 11
    for query in ("select max(speed) from frames", "from frames", "select f.* from frames f"):
        with pytest.raises(cliplake.NotFetchedError, match="'arrays'"):
            lake.sql(query)


def test_many_small_fetches_equal_one_ingest(lake, clips, tmp_path):
    for number in np.random.default_rng(0).permutation(40).tolist():
        lake.select()[number].fetch("rgb" if number % 2 else None)
    before = lake.select()
    assert before.table["digest"].null_count() == 20
    after = before.fetch()
    assert after.fetch().snapshot == after.snapshot == lake.snapshot == before.snapshot + 1
    assert max(map(len, lake._engine.snapshot.tables.values())) <= 7

    whole = cliplake.ingest(tmp_path / "source", tmp_path / "whole", RECIPE)
    for table in (
        "clips",
        "families",
        "frames",
        "(select * exclude (zarr_path, zarr_start, zarr_stop) from assets)",
    ):
        expected = whole.sql(f"from {table} order by all")
        assert (
            lake.sql(f"from {table}")
            .select(expected.columns)
            .sort(expected.columns[:2])
            .equals(expected)
        )
    assert_array_equal(after["position"][17], clips[17]["position"])


def test_ranges_of_unknown_clips_are_checked_once_fetched(lake, tmp_path):
    path = lake.select("select 'c0' as sample_id, 8 as start, 11 as stop").export(
        tmp_path / "s.jsonl"
    )
    assert read_lines(path)[0]["digest"] is None
    with pytest.raises(cliplake.QueryError, match="outside the clip, which has 10"):
        lake.load_selection(path).fetch()


def test_a_failed_fetch_commits_nothing_and_resumes(tmp_path):
    rng = np.random.default_rng(0)
    clips = [{"rgb": rng.integers(0, 256, (8, 96, 96, 3), np.uint8)} for _ in range(12)]
    source, path = write_source(tmp_path / "source", clips), tmp_path / "lake"
    sel = cliplake.ingest(source, path, RECIPE, catalog_only=True).select()
    hidden = (source / "c11.npz").rename(tmp_path / "hidden")
    with (
        ThreadPoolExecutor(1) as in_order,
        pytest.raises(cliplake.SourceError, match=r"'c11'.*npz"),
    ):
        sel.fetch(executor=in_order)
    assert cliplake.open(path).snapshot == 1
    hidden.rename(source / "c11.npz")
    (source / "c0.npz").unlink()  # already converted, so not needed again
    assert_array_equal(sel.fetch()["rgb"], [clip["rgb"] for clip in clips])
    assert not list(path.glob("pending/*"))


def test_a_file_rewritten_since_the_index_is_not_mixed_in(lake, tmp_path):
    sel = lake.select()[:2].fetch("rgb")
    np.savez(tmp_path / "source/c1.npz", **clip_arrays(99))
    with pytest.raises(cliplake.SourceError, match=r"'c1'.*rewritten"):
        sel.fetch()


def test_converting_in_waves_gives_the_same_lake(monkeypatch, toy_source, toy_lake, tmp_path):
    monkeypatch.setattr("cliplake.catalog.ingest.materialize._ASSETS_A_WAVE", 300)
    waved = cliplake.ingest(toy_source, tmp_path / "waved")
    assert waved.snapshot == 1
    for query in (
        "select sample_id, n_frames, digest from clips",
        "select sample_id, frame, time, position from frames",
        "from events",
        "from futures",
    ):
        assert waved.sql(f"{query} order by all").equals(toy_lake.sql(f"{query} order by all"))


@pytest.mark.parametrize("content", ["signals", "blank video"])
def test_a_dry_run_tells_what_a_fetch_stores(tmp_path, content):
    def size_bytes():
        return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())

    rng, source, path = np.random.default_rng(0), tmp_path / "source", tmp_path / "lake"
    source.mkdir()
    for number in range(40):
        video = np.zeros((8, 64, 64, 3), np.uint8)
        video[:, :4] = rng.integers(0, 256, (8, 4, 64, 3))
        arrays = {"state": rng.random((200, 20))} if content == "signals" else {"rgb": video}
        np.savez(source / f"{number}.npz", **arrays)
    sel = cliplake.ingest(source, path, catalog_only=True).select()
    before, estimate = size_bytes(), sel.fetch_size()
    assert size_bytes() == before
    sel.fetch()
    assert estimate.store_bytes == pytest.approx(size_bytes() - before, rel=0.25)
    shutil.rmtree(source)
    assert sel.fetch_size() == Estimate(0, 0)
