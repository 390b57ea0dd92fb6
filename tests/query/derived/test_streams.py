import weakref
from pathlib import Path

import numpy as np
import pytest
import zarr

import cliplake
from tests.query.analysis.builders import FRAMES, build
from tests.sources import RECIPE, clip_arrays, write_source

LATENTS = np.random.default_rng(0).normal(size=(8, FRAMES, 4)).astype(np.float32)


def test_a_timed_stream_reads_back_by_frame_and_in_sql(lake):
    reverse = lake.select()[::-1].add_stream("z", LATENTS)
    np.testing.assert_array_equal(reverse["z"], LATENTS)
    reopened = cliplake.open(lake.location)
    np.testing.assert_array_equal(reopened.select().windows(2, 4)["z"][1], LATENTS[7, 4:6])
    query = "select z[2] from frames where sample_id = 'f0_static' and frame = 5"
    assert reopened.sql(query).item() == LATENTS[7, 5, 1]
    query = "from assets where stream = 'z' and sample_id = 'f0_static'"
    asset = reopened.sql(query).row(0, named=True)
    stored = zarr.open_array(f"{lake.location}/{asset['zarr_path']}", mode="r")
    np.testing.assert_array_equal(stored[asset["zarr_start"] : asset["zarr_stop"]], LATENTS[7])
    assert "z" not in cliplake.open(lake.location, snapshot=1).streams


def test_a_derived_stream_is_for_oracles_unless_declared(lake):
    selection = lake.select().add_stream("z", LATENTS).add_stream("open", LATENTS, access="student")
    with pytest.raises(cliplake.CliplakeError, match="oracle"):
        selection.dataset(streams=["z"])
    np.testing.assert_array_equal(selection.dataset(streams=["open"])[2]["open"], LATENTS[2, :3])


def test_an_iterator_may_be_ragged_and_reuse_its_buffer(lake):
    def ragged():
        buffer = np.zeros(8, np.int16)
        for count in range(8):
            buffer[:] = count
            yield buffer[:count]

    stored = lake.select().add_stream("ragged", ragged())["ragged"]
    assert [item.read().tolist() for item in stored] == [[count] * count for count in range(8)]
    scalars = lake.select().add_stream("loss", np.arange(8.0))
    assert scalars["loss"].read().tolist() == list(range(8))


def test_an_iterator_is_written_and_let_go_as_it_runs(lake):
    random, given, states = np.random.default_rng(0), [], []

    def mebibytes():
        for _ in range(64):
            files = (path for path in Path(lake.location, "arrays").rglob("*") if path.is_file())
            written = sum(path.stat().st_size for path in files) >> 20
            states.append((written, sum(array() is not None for array in given)))
            given.append(weakref.ref(array := random.integers(0, 256, (8, 1 << 17), np.uint8)))
            yield array

    lake.select().windows(1).add_stream("big", mebibytes())
    written, held = states[-1]
    assert written > 48
    assert held < 16


def test_each_window_keeps_its_own_rollout(lake):
    windows = lake.select().windows(4, 2)
    rollouts = np.arange(len(windows) * 5).reshape(-1, 5)
    stored = windows.add_stream("rollout", rollouts)
    np.testing.assert_array_equal(stored[[7, 2]]["rollout"], rollouts[[7, 2]])
    with pytest.raises(cliplake.UnknownStreamError, match="other ranges"):
        lake.select().windows(3)["rollout"]


def test_only_overwrite_replaces_and_only_the_selected_clips(lake):
    lake.select()[:4].add_stream("z", LATENTS[:4])
    lake.select()[4:].add_stream("z", LATENTS[4:])
    before = lake.snapshot
    with pytest.raises(cliplake.UsageError, match="overwrite=True"):
        lake.select()[3:5].add_stream("z", LATENTS[:2])
    with pytest.raises(cliplake.UsageError, match="access='oracle'"):
        lake.select()[3:5].add_stream("z", LATENTS[:2], access="student", overwrite=True)
    lake.select()[3:5].add_stream("z", LATENTS[:2], overwrite=True)
    expected = LATENTS[[0, 1, 2, 0, 1, 5, 6, 7]]
    np.testing.assert_array_equal(lake.select()["z"], expected)
    column = lake.sql("select z from frames join clips using (sample_id) order by file, frame")
    assert column["z"].to_list() == expected.reshape(-1, 4).tolist()
    np.testing.assert_array_equal(
        cliplake.open(lake.location, snapshot=before).select()["z"], LATENTS
    )

    assert lake.select().add_stream("z", np.arange(8), overwrite=True)["z"].shape == (8,)
    assert "z" not in lake.sql("from frames").columns
    assert lake._engine.snapshot.streams["z"].count == 8


@pytest.mark.parametrize("name", ["rgb", "Position", "state", "futures/z", "frame", "is_pad", ""])
def test_the_source_is_never_replaced(lake, name):
    with pytest.raises(cliplake.UsageError, match="name"):
        lake.select().add_stream(name, LATENTS, overwrite=True)


def test_a_name_taken_meanwhile_is_refused_at_the_commit(lake):
    def overtaken():
        cliplake.open(lake.location).select().add_stream("z", LATENTS)
        yield from LATENTS + 1

    with pytest.raises(cliplake.UsageError, match="already exists"):
        lake.select().add_stream("z", overtaken())
    np.testing.assert_array_equal(cliplake.open(lake.location).select()["z"], LATENTS)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (lambda: LATENTS[:7], {}, "has length 7"),
        (lambda: iter(LATENTS[:7]), {}, "ended after 7"),
        (lambda: iter([*LATENTS, 0]), {}, "too many"),
        (lambda: dict.fromkeys("abcdefgh", 1), {}, "single dict"),
        (lambda: [None] * 8, {}, "not a plain array"),
        (lambda: np.zeros((8, 20)), {"timed": True}, "does not fit 8 frames"),
        (lambda: LATENTS, {"access": "public"}, "access must be"),
    ],
)
def test_a_misfit_commits_nothing(lake, arrays, options, message):
    with pytest.raises(cliplake.CliplakeError, match=message):
        lake.select().add_stream("z", arrays(), **options)
    assert cliplake.open(lake.location).snapshot == 1


def test_derived_data_outlives_a_fetch_and_an_ingest(tmp_path):
    lake = build(tmp_path, catalog_only=True)
    lake.select().add_stream("z", LATENTS + 1, timed=True)
    lake.select().add_stream("z", LATENTS, timed=True, overwrite=True)
    lake.add_columns({"family_id": ["f1"], "hard": [True]})
    lake.select().fetch()
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake")
    np.testing.assert_array_equal(lake.select().where("hard")["z"], LATENTS[2:4])
    assert lake.sql("select count(*), count(z), count(speed) from frames").row(0) == (64, 64, 64)


@pytest.mark.parametrize("block_bytes", [2000, 15_000])
def test_a_lazy_array_is_copied_in_small_pieces(lake, monkeypatch, block_bytes):
    for module in ("arrays.batches", "derived.writing"):
        monkeypatch.setattr(f"cliplake.query.{module}.BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("cliplake.query.derived.add_stream._MOST_TASK_BYTES", 20_000)
    sel, sizes, read = lake.select()[::-1], [], cliplake.LazyArray.read
    expected = sel["rgb"].read()[:, :, 1:]
    monkeypatch.setattr(cliplake.LazyArray, "read", lambda a: sizes.append(a.nbytes) or read(a))
    copied = sel.add_stream("crop", sel["rgb"][:, :, 1:])
    assert 0 < max(sizes) <= block_bytes
    np.testing.assert_array_equal(copied["crop"], expected)
    assert copied["crop"].record.role == "video"


def test_nothing_is_stored_for_a_clip_that_was_replaced_meanwhile(tmp_path):
    source = write_source(tmp_path / "source", [clip_arrays(0), clip_arrays(1)])
    stale = cliplake.ingest(source, tmp_path / "lake", RECIPE).select()

    def overtaken(rgb):
        np.savez(source / "c1.npz", **clip_arrays(7))
        cliplake.ingest(source, tmp_path / "lake", sync=True)
        return rgb

    with pytest.raises(cliplake.UsageError, match="clip 'c1' have been replaced since"):
        stale.map(overtaken, "z")
    assert "z" in stale[0].map(np.copy, "z").streams


def test_a_copy_and_a_result_keep_each_clips_own_dtype(lake):
    sel = lake.select()[:2].add_stream("mixed", [np.zeros(3, np.uint8), np.ones(3, np.float32)])
    sel = sel.add_stream("copy", sel["mixed"]).map(lambda values: values, "same", "mixed")
    for name in ("copy", "same"):
        assert [item.dtype for item in sel[name]] == [np.uint8, np.float32]


def test_a_fetch_does_not_carry_a_dropped_clip_onto_the_new_snapshot(lake):
    sel = lake.select()
    lake.drop(sel[0])
    with pytest.raises(cliplake.UsageError, match="'f0_static' has been dropped"):
        sel.fetch()


def test_a_forecast_needs_a_draw(lake):
    with pytest.raises(cliplake.ShapeError, match="no draws"):
        lake.select()[0].add_stream("pred", [np.zeros((0, 4))], axes=("draw", "time"))
