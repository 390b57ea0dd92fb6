import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.query.select import ids as id_module
from tests.sources import RECIPE, clip_arrays, write_source


def addresses(selection):
    """The (clip, frame) that each pixel says it is."""
    return selection["rgb"][..., 0, 0, :2].read().tolist()


def ids(selection):
    return selection.table["sample_id"].to_list()


def test_an_id_is_never_a_position(lake):
    sel = lake.select(
        "select * from (values ('c4', 0), ('c1', 1), ('c3', 2)) t(sample_id, n) order by n"
    )
    expected = [[[c, t + k] for k in range(3)] for c in (4, 1, 3) for t in range(10)]
    assert addresses(sel.windows(3)) == expected
    assert sel.windows(3).table["n"].to_list() == [n for n in range(3) for _ in range(10)]


def test_order(lake):
    assert ids(lake.select("select unnest(['c5', 'c0', 'c2']) as sample_id")) == ["c0", "c2", "c5"]
    tied = lake.select("select sample_id from clips where mass > ? order by mass desc limit 5", [0])
    assert ids(tied) == ["c1", "c3", "c5", "c0", "c2"]
    inner = lake.select("select sample_id from (from clips order by sample_id desc limit 2)")
    assert ids(inner) == ["c4", "c5"]


def test_families_and_cells_expand_to_their_clips(lake):
    sel = lake.select("from families where split = 'train' order by family_id desc")
    assert ids(sel) == ["c2", "c3", "c0", "c1"]
    assert "2 families → 4 clips" in repr(sel)
    assert ids(lake.select("select cell_id from cells where mass = 1 and split = 'train'")) == [
        "c1",
        "c3",
    ]
    assert ids(lake.select("select family_id, cell_id from clips where sample_id = 'c3'")) == ["c3"]
    assert ids(lake.select("select 'c2' as trajectory_id")) == ["c2"]
    assert lake.select("select 'f1' as family_id, 2 as start, 5 as stop")["rgb"].shape[:2] == (2, 3)


def test_ranges_follow_python(lake):
    for start, stop, step in [(0, 12, 1), (2, 9, 3), (11, -1, -2), (5, 13, 4)]:
        sel = lake.select(
            "select 'c2' as sample_id, ? as start, ? as stop, ? as step", [start, stop, step]
        )
        assert addresses(sel) == [[[2, frame] for frame in range(start, stop, step)]]


def test_frames(lake, clips):
    sel = lake.select("select sample_id, frame from frames where speed in (307, 104)")
    assert addresses(sel) == [[1, 4], [3, 7]]
    assert_array_equal(sel["lens"], [clips[1]["lens"], clips[3]["lens"]])
    assert addresses(sel.where("speed > 200 and mass = 1")) == [[3, 7]]
    halved = lake.select("select sample_id, frame, speed / 2 as speed from frames")
    assert addresses(halved.where("speed in (52, 153.5) and time > 0.2")) == [[3, 7]]
    with pytest.raises(cliplake.UsageError, match=r"sel\[mask\]"):
        sel.where([True, False])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("'nope' as sample_id", "'nope'"),
        ("null as sample_id", "no clip"),
        ("'nope' as family_id", "family_id 'nope'"),
        ("'c0' as sample_id, 5 as start, 13 as stop", "outside the clip, which has 12"),
        ("'c0' as sample_id, -1 as frame", "outside"),
        ("'c0' as sample_id, 1.5 as frame", "whole numbers"),
        ("'c0' as sample_id, 5 as start", "`start` and `stop`"),
        ("'c0' as sample_id, 5 as start, 5 as stop", "no frames"),
        ("'c0' as sample_id, 1 as start, 2 as stop, 1 as frame", "`frame` alone"),
        ("unnest(['c0', 'c1', 'c0']) as sample_id", "'c0' more than once.*DISTINCT"),
        ("['c0'] as sample_id", "unnest"),
        ("'c0' as sample_id, [1] as frame", "unnest"),
        ("'c0' as sample_id, 1 as start, 2 as stop, 3 as pad_bounds", "must list"),
        ("1 as one", "names no items"),
    ],
)
def test_results_that_name_no_valid_items(lake, columns, message):
    with pytest.raises(cliplake.QueryError, match=message):
        lake.select(f"select {columns}")


def test_duplicates_can_be_kept(lake):
    sel = lake.select("select unnest(['c1', 'c0', 'c1']) as sample_id", duplicates="keep")
    assert ids(sel) == ["c0", "c1", "c1"]


def test_windows_agree_with_lists(ragged_lake):
    base = ragged_lake.select(
        "select sample_id, 1 as start, n_frames as stop, 2 as step from clips"
    )
    lengths = base.table["n_frames"]
    for length, stride, step, pad in itertools.product((1, 3, 6), (1, 2), (1, 2), ((0, 0), (2, 1))):
        expected, flags = [], []
        for clip, n_frames in enumerate(lengths):
            frames = list(range(1, n_frames, 2))
            padded = frames[:1] * pad[0] + frames + frames[-1:] * pad[1]
            is_pad = [True] * pad[0] + [False] * len(frames) + [True] * pad[1]
            for first in range(0, len(padded) - (length - 1) * step, stride):
                expected.append([[clip, frame] for frame in padded[first::step][:length]])
                flags.append(is_pad[first::step][:length])
        windows = base.windows(length, stride, step, pad=pad)
        assert addresses(windows) == expected
        assert windows["is_pad"].read().tolist() == flags
        assert addresses(windows[::-3]) == expected[::-3]
        if any(pad):
            assert windows.table["is_pad"].to_list() == flags


def test_only_overhangs_of_a_lone_clip_are_padding(lake):
    flags = lake.select("select 'c1' as sample_id").windows(3, pad=(1, 1))["is_pad"].read()
    assert np.argwhere(flags).tolist() == [[0, 0], [11, 2]]


def test_runs_keep_windows_inside_them(lake):
    kept = "frame between 2 and 5 or frame between 9 and 11 or frame = 7"
    frames = lake.select(f"select sample_id, frame from frames where sample_id = 'c1' and ({kept})")
    assert frames.runs().table.select("start", "stop").rows() == [(2, 6), (7, 8), (9, 12)]
    assert frames.runs(min_length=3).windows(3).table["start"].to_list() == [2, 3, 9]
    assert len(lake.select("select sample_id, frame from frames").runs()) == 6


def test_around(lake):
    frames = lake.select("select 'c3' as sample_id, unnest([0, 5, 11]) as frame")
    with pytest.raises(cliplake.QueryError, match='edge="drop"'):
        frames.around(1, 1)
    assert addresses(frames.around(1, 2, edge="drop")) == [[[3, 4], [3, 5], [3, 6], [3, 7]]]
    padded = frames.around(1, 1, edge="pad")
    assert padded["rgb"][..., 0, 0, 1].read().tolist() == [[0, 0, 1], [4, 5, 6], [10, 11, 11]]


def test_where_on_windows(lake):
    windows = lake.select("select sample_id, mass * 2 as twice from clips").windows(10)
    assert [w[0] for w in addresses(windows.where("twice = 2 and split = 'test'"))] == [
        [5, 0],
        [5, 1],
        [5, 2],
    ]
    assert [w[0] for w in addresses(windows.where("start = ? and family_id = 'f0'", [2]))] == [
        [0, 2],
        [1, 2],
    ]
    assert windows.where("false")["rgb"].read().shape[0] == 0


def test_narrowing_by_columns(lake):
    sel = lake.select("select sample_id, nullif(split, 'train') as SPLIT from clips")
    assert (
        ids(sel.where("split = 'test'")) == ids(sel[sel.table["split"] == "test"]) == ["c4", "c5"]
    )
    with pytest.raises(cliplake.UsageError, match=r"no column 'weight'.*mass"):
        sel.where("weight > 1")


def test_a_stream_one_row_short_is_never_read_past_its_end(lake, clips):
    windows = lake.select().windows(4)
    with pytest.raises(cliplake.IndexingError, match="'c0' has no 'action' at frame 11"):
        windows["action"].read()
    assert_array_equal(windows["action"][8, :-1], clips[0]["action"][8:])
    expected = [clip["action"][t : t + 4] for clip in clips for t in range(8)]
    assert_array_equal(windows.having("action")["action"], expected)


def test_streams_that_only_some_clips_have(tmp_path):
    clips = [clip_arrays(0), clip_arrays(1) | {"depth": np.ones((12, 2))}]
    sel = cliplake.ingest(write_source(tmp_path / "s", clips), tmp_path / "l", RECIPE).select()
    with pytest.raises(cliplake.UnknownStreamError, match=r"'c0'.*having\('depth'\)"):
        sel["depth"]
    assert ids(sel.having("depth")) == ids(sel.having(["depth", "rgb"])) == ["c1"]
    for ask in (sel.__getitem__, sel.having, sel.fetch):
        with pytest.raises(cliplake.UnknownStreamError, match=r"'dpeth'.*speed"):
            ask("dpeth")


def test_having_and_fetching_a_future_stream(toy_source, toy_lake, tmp_path):
    linked = toy_lake.select("select sample_id from futures where stream = 'rgb'")
    assert 0 < len(linked) < len(toy_lake.select())
    with pytest.raises(cliplake.UnknownStreamError, match=r"having\('futures/rgb'\)"):
        toy_lake.select().futures["rgb"]
    assert ids(toy_lake.select().having("futures/rgb")) == ids(linked)
    assert len(toy_lake.select().windows(90).having("futures/rgb")) == 7 * len(linked)
    with pytest.raises(cliplake.UnknownStreamError, match=r"no bank has 'rbg'.*rgb"):
        toy_lake.select().having("futures/rbg")

    listed = cliplake.ingest(toy_source, tmp_path / "lake", catalog_only=True).select()
    assert ids(listed.having("futures/rgb")) == ids(linked)
    fetched = listed.having("futures/rgb")[:1].fetch("futures/rgb")
    assert_array_equal(fetched.futures["rgb"], linked.futures["rgb"][:1])


def test_ids_that_share_a_hash_stay_apart(lake, monkeypatch):
    hashes = id_module._hashes
    monkeypatch.setattr(
        id_module, "_hashes", lambda ids, seed: hashes(ids, seed) >> 62 * (seed < 1)
    )
    every = cliplake.open(lake.location).select("from clips order by sample_id desc")
    assert [frames[0][0] for frames in addresses(every)] == [5, 4, 3, 2, 1, 0]


def test_ids_are_found_among_many_alike():
    known = [f"{'v' * (n % 70)}{n}{'w' * (n % 30)}" for n in range(20_000)]
    wanted = np.random.default_rng(0).integers(len(known), size=30_000).repeat(2)
    table = id_module.IdTable(pl.Series(known))
    assert_array_equal(table.keys_of(pl.Series(known).gather(wanted)), wanted)
    assert (table.keys_of(pl.Series([None, "", *(f"{name} " for name in known)])) == -1).all()


def test_time_does_not_drift(tmp_path):
    clips = [{"rgb": clip_arrays(n, 10 + n)["rgb"]} for n in range(50)]
    lake = cliplake.ingest(write_source(tmp_path / "s", clips), tmp_path / "l", RECIPE)
    last = "from frames join clips using (sample_id) where time = (n_frames - 1) / 30"
    assert addresses(lake.select(f"select sample_id, frame {last}")) == [
        [n, 9 + n] for n in range(50)
    ]


def test_lent_tables(lake):
    scores = pl.DataFrame({"sample_id": ["c2", "c0"], "score": [0.9, 0.1]})
    sel = lake.select("from scores where score > 0.5", tables={"scores": scores})
    assert sel.table.select("sample_id", "score", "family_id").rows() == [("c2", 0.9, "f1")]
    assert lake.sql("select count(*) from s", tables={"s": sel.windows(11)}).item() == 2
