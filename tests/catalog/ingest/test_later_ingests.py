"""Sources that grow, move and change, and lakes of several sources."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, read_lines, write_manifest, write_source


def episode(number, n_frames=8):
    rng = np.random.default_rng(number)
    return {
        "rgb": rng.integers(0, 256, (n_frames, 8, 8, 3), np.uint8),
        "action": rng.random((n_frames, 2)),
    }


@pytest.fixture
def folder(tmp_path):
    for number, split in enumerate(("train", "train", "train", "test")):
        (tmp_path / "episodes" / split).mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / "episodes" / split / f"e{number}.npz", **episode(number))
    return tmp_path / "episodes"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lake"


def splits(lake):
    return dict(lake.sql("select sample_id, split from clips").rows())


@pytest.mark.parametrize("catalog_only", [False, True])
def test_a_moved_file_moves_its_clip_with_its_derived_data(folder, path, caplog, catalog_only):
    lake = cliplake.ingest(folder, path, catalog_only=catalog_only)
    clip = lake.select("from clips where sample_id = 'train/e2'")
    clip.add_stream("z", [np.arange(8)], timed=True).update(note="mine").save("kept")
    (folder / "train/e2.npz").rename(folder / "test/e2.npz")
    lake = cliplake.ingest(folder, path, catalog_only=catalog_only)
    assert splits(lake) == {
        "test/e3": "test",
        "train/e0": "train",
        "train/e1": "train",
        "test/e2": "test",
    }
    assert "0 added, 1 moved, 0 lost" in caplog.text
    moved = lake.select("from saved.kept").fetch()
    assert moved.table.select("sample_id", "note").rows() == [("test/e2", "mine")]
    assert_array_equal(moved["rgb"][0], episode(2)["rgb"])
    query = "select z from frames where sample_id = 'test/e2' order by frame"
    assert lake.sql(query, partial=True)["z"].to_list() == list(range(8))


def test_a_dropped_clip_does_not_come_back_by_moving(folder, path):
    lake = cliplake.ingest(folder, path)
    lake.drop(lake.select("from clips where sample_id = 'train/e2'"))
    (folder / "train/e2.npz").rename(folder / "test/e2.npz")
    assert len(splits(cliplake.ingest(folder, path))) == 3


def test_sync_replaces_changed_clips_and_drops_lost_ones(folder, path, tmp_path):
    shutil.copy(folder / "train/e0.npz", folder / "train/e0.tmp.npz")
    lake = cliplake.ingest(folder, path)
    lake.select().add_stream("z", np.ones((5, 8))).update(note="mine")
    (folder / "train/e0.tmp.npz").unlink()
    np.savez(folder / "train/e1.npz", **episode(9, n_frames=11))
    with pytest.raises(cliplake.SourceError, match=r"'train/e1' has changed.*sync=True"):
        cliplake.ingest(folder, path)
    lake, fresh = (
        cliplake.ingest(folder, path, sync=True),
        cliplake.ingest(folder, tmp_path / "fresh"),
    )
    for query in (
        "select sample_id, n_frames, digest from clips",
        "select sample_id, frame, action from frames",
    ):
        assert lake.sql(f"{query} order by 1, 2").equals(fresh.sql(f"{query} order by 1, 2"))
    assert lake.log().select("action", "changed", "dropped").row(-1) == ("sync", 1, 1)
    # What was derived from the old arrays goes with them.
    assert "train/e1" not in lake.select().having("z").table["sample_id"]
    assert lake.select().table["note"].to_list() == ["mine"] * 4
    assert_array_equal(
        cliplake.open(path, 1).select("from clips where sample_id = 'train/e1'")["rgb"][0],
        episode(1)["rgb"],
    )
    assert cliplake.ingest(folder, path, sync=True).snapshot == lake.snapshot


def test_a_lost_clip_stays_until_a_sync_and_may_come_back(folder, path, caplog):
    cliplake.ingest(folder, path)
    (folder / "train/e1.npz").unlink()
    assert len(splits(cliplake.ingest(folder, path))) == 4
    assert "1 lost; sync=True" in caplog.text
    assert len(splits(cliplake.ingest(folder, path, sync=True))) == 3
    np.savez(folder / "train/e1.npz", **episode(7))
    lake = cliplake.ingest(folder, path)
    assert_array_equal(
        lake.select("from clips where sample_id = 'train/e1'")["rgb"][0], episode(7)["rgb"]
    )
    assert len(lake.sql("from frames")) == 4 * 8


def test_sync_takes_a_corrected_field(tmp_path, path):
    source = write_source(tmp_path / "source", [clip_arrays(number) for number in range(2)])
    cliplake.ingest(source, path, RECIPE)
    write_manifest(source, [row | {"mass": 7.0} for row in read_lines(source / "manifest.jsonl")])
    with pytest.raises(cliplake.SourceError, match=r"'mass' differs.*sync=True"):
        cliplake.ingest(source, path)
    assert cliplake.ingest(source, path, sync=True).sql("from cells")["mass"].to_list() == [7.0]


@pytest.mark.parametrize(
    "edited",
    [
        RECIPE.replace("fps = 30", 'fps = 30\nvideo = ["short"]').replace(
            "streams.rgb", "streams.long"
        )
        + '[streams.short]\npath = "path"',
        RECIPE + '[streams.action]\npath = "path"\nfirst_frame = 1',
        RECIPE + '[streams.speed]\npath = "path"\ntimed = false',
        RECIPE + '[streams.slow]\npath = "path"\nevery = 4\nunit = "m"',
        RECIPE[: RECIPE.index("[streams.arrays]")],
        RECIPE[: RECIPE.index("[streams.rgb]")] + RECIPE[RECIPE.index("[streams.arrays]") :],
    ],
    ids=["video", "first_frame", "timed", "every", "file removed", "stream given back"],
)
def test_an_edited_recipe_and_its_undoing_give_fresh_lakes(tmp_path, path, edited):
    clips = [
        clip_arrays(n) | {"short": clip_arrays(n, 7)["rgb"], "slow": np.arange(3.0)}
        for n in range(2)
    ]
    source = write_source(tmp_path / "source", clips)
    cliplake.ingest(source, path, RECIPE)
    for number, recipe in enumerate((edited, RECIPE)):
        lake, fresh = (cliplake.ingest(source, to, recipe) for to in (path, tmp_path / f"{number}"))
        for table in (
            "streams",
            "clips",
            "frames",
            "(select sample_id, stream, digest from assets)",
        ):
            found, expected = (one.sql(f"from {table} order by 1, 2") for one in (lake, fresh))
            assert sorted(found.columns) == sorted(expected.columns)
            assert found.select(expected.columns).rows() == expected.rows(), table


@pytest.fixture
def two_sources(tmp_path, path):
    one = write_source(tmp_path / "one", [clip_arrays(number) for number in range(2)])
    two = write_source(tmp_path / "two", [clip_arrays(number, 9) for number in range(5, 8)])
    write_manifest(
        two, [row | {"mass": "heavy", "robot": "arm"} for row in read_lines(two / "manifest.jsonl")]
    )
    cliplake.ingest(one, path, "observed_frames = 4" + RECIPE)
    recipe = RECIPE + '[streams.action]\npath = "path"\nfirst_frame = 1'
    return one, two, cliplake.ingest(two, path, recipe, name="two", catalog_only=True)


def test_a_named_source_keeps_its_ids_types_and_fetches(two_sources):
    one, two, lake = two_sources
    assert lake.sql("select sample_id, family_id, source_name, mass, two_mass from clips").rows()[
        1:3
    ] == [
        ("c1", "f0", None, 1.0, None),
        ("two/c0", "two/f0", "two", None, "heavy"),
    ]
    fetched = lake.select("from clips where sample_id = 'two/c1'").fetch()
    assert_array_equal(fetched["rgb"][0], clip_arrays(6, 9)["rgb"])
    lake = lake.select().fetch().lake
    assert lake.sql("select count(*), sum(n_families) from cells").row(0) == (3, 4)
    assert_array_equal(lake.select()["speed"][:, 0], [0, 100, 500, 600, 700])
    for source, name in ((one, None), (two, "two")):
        assert cliplake.ingest(source, lake, name=name).snapshot == lake.snapshot
    (two / "manifest.jsonl").write_text((two / "manifest.jsonl").read_text().split("\n")[0])
    assert list(splits(cliplake.ingest(two, lake, name="two", sync=True))) == ["c0", "c1", "two/c0"]


def test_streams_of_one_name_keep_their_own_clocks(two_sources):
    lake = two_sources[2].select().fetch().lake
    query = "select stream, first_frame, count from streams where stream like '%action' order by 1"
    assert lake.sql(query).rows() == [("action", 0, 2), ("two/action", 1, 3)]
    frames = lake.select("select sample_id, 1 as frame from clips")
    assert_array_equal(frames[0]["action"][0], clip_arrays(0)["action"][1])
    assert_array_equal(frames[2]["action"][0], clip_arrays(5, 9)["action"][0])


def test_a_second_source_needs_a_name(two_sources, path):
    with pytest.raises(cliplake.UsageError, match="a word such as"):
        cliplake.ingest(two_sources[1], path, name="a/b")
    with pytest.raises(cliplake.SourceError, match="has changed"):
        cliplake.ingest(two_sources[1], path, RECIPE)
