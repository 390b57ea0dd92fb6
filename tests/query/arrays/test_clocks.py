"""Reads follow the stream's record: its first frame, its rate, its own times and its draws."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source

FRAMES = 12


def ingest(tmp_path, clips):
    return cliplake.ingest(write_source(tmp_path / "source", clips), tmp_path / "lake", RECIPE)


@pytest.fixture
def lake(tmp_path):
    return ingest(tmp_path, [clip_arrays(number) for number in range(2)])


def numbered(*shape):
    return np.arange(2 * np.prod(shape, dtype=int)).reshape(2, *shape)


def test_a_range_has_each_row_of_a_slower_stream_once(lake):
    latents = numbered(3, 2)
    sel = lake.select().add_stream("z", latents, every=4)
    assert_array_equal(sel["z"], latents)
    assert sel["z"].frames().tolist() == [[0, 4, 8]] * 2
    for length, stride, step in itertools.product((1, 2, 4, 6, 8), (1, 3, 4), (1, 2, 4, 5)):
        windows = sel.windows(length, stride, step)
        z, ranges = windows["z"], windows.table.select("sample_id", "start", "stop").rows()
        for position, (clip, start, stop) in enumerate(ranges):
            rows = [f // 4 for f in range(start, stop, step) if f // 4 != (f - step) // 4]
            assert_array_equal(z[position], latents[int(clip[1]), rows], strict=True)
            assert z[position].frames().tolist() == [4 * row for row in rows]
        assert len(windows.having("z")) == len(windows)
    assert sel.windows(8)["z"].shape == (10, 2, 2)
    backwards = lake.select("select 'c1' sample_id, 8 as start, 0 as stop, -1 as step")
    assert_array_equal(backwards["z"][0], latents[1, [2, 1]])
    frames = lake.select("select 'c1' sample_id, unnest([3, 4, 11]) as frame")
    assert_array_equal(frames["z"], latents[1, [0, 1, 2]])
    padded = sel[1].windows(8, stride=4, pad=(4, 4))["z"]
    assert_array_equal(padded, latents[1, [[0, 0], [0, 1], [1, 2], [2, 2]]])


def test_a_sampled_forecast_is_read_under_its_own_frames(lake):
    draws = numbered(3, 5, 2)
    sel = lake.select().add_stream("pred", draws, first_frame=7, axes=("draw", "time", "value"))
    assert_array_equal(sel["pred"], draws)
    assert sel["pred"][:, 1, 1:3].axes == ("item", "time", "value")
    assert sel["pred"][0, 1, 1:3].frames().tolist() == [8, 9]
    with pytest.raises(cliplake.IndexingError, match="frame 0: the stream covers frames 7 to 11"):
        sel.windows(4)["pred"].read()
    windows = sel.windows(4).having("pred")["pred"]
    expected = np.stack([draws[clip, :, at : at + 4] for clip in (0, 1) for at in (0, 1)])
    assert_array_equal(windows, expected)
    assert_array_equal(pickle.loads(pickle.dumps(windows[3, ::-2, 1:])), expected[3, ::-2, 1:])
    ragged = lake.select("select 'c1' sample_id, unnest([7, 9]) as start, 12 as stop")["pred"]
    assert_array_equal(ragged[:, :, -2:], [draws[1, :, 3:]] * 2)
    assert ragged.read_padded()[1].sum() == 3 * (5 + 3)
    frames = lake.select("select sample_id, 9 as frame from clips")["pred"]
    assert frames.axes == ("item", "draw", "value")
    assert_array_equal(frames, draws[:, :, 2])

    mean = sel.map(lambda pred: pred.mean(axis=1), "mean", "pred")
    twice = mean.map(lambda pred: 2 * pred, "twice", "pred").windows(5)[-1]
    assert_array_equal(twice["mean"][0], draws[1].mean(axis=0))
    assert_array_equal(twice["twice"][0], 2 * draws[1])


def test_a_bank_comes_whole_and_knows_its_frames(toy_lake):
    clip = toy_lake.select().having("futures/rgb")[0]
    bank, of_window = clip.futures["rgb"], clip.windows(4)[0].futures["rgb"]
    assert bank.axes == ("item", "draw", "time", "y", "x", "channel")
    assert of_window.shape == bank.shape
    assert of_window.frames().tolist() == [list(range(36, 96))]


def test_a_sensor_with_its_own_times_gives_each_window_its_samples(tmp_path):
    times = (np.arange(5 * FRAMES) / 150).astype(np.float32)
    clips = [
        clip_arrays(n) | {"timestamps": np.arange(FRAMES) / 30, "imu_time": times, "imu": imu}
        for n, imu in enumerate(numbered(5 * FRAMES, 3))
    ]
    lake = ingest(tmp_path, clips)
    sel, imu = lake.select(), numbered(5 * FRAMES, 3)
    assert_array_equal(sel["imu"], imu)
    assert_array_equal(sel["imu"].frames(), [np.arange(5 * FRAMES) // 5] * 2)
    expected = [imu[clip, 5 * at : 5 * at + 20] for clip in (0, 1) for at in range(FRAMES - 3)]
    assert_array_equal(sel.windows(4)["imu"], expected)
    assert_array_equal(lake.select("select sample_id, 7 as frame from clips")["imu"], imu[:, 35])
    scaled = sel.map(lambda samples: samples * 2, "scaled", "imu")
    assert_array_equal(scaled.windows(4)["scaled"], 2 * np.array(expected))

    sel = sel.add_stream("when", [[0.05, 0.06, 0.3], [100.0, 101.0]], timestamps="when")
    sel = sel.add_stream("key", [[1, 2, 3], [4, 5]], timestamps="when")
    assert [keys.read().tolist() for keys in sel[0].windows(4, 4)["key"]] == [[1, 2], [], [3]]
    frames = lake.select("select 'c0' as sample_id, unnest([1, 2, 10]) as frame")
    assert frames.having("key")["key"].read().tolist() == [2, 3]
    with pytest.raises(cliplake.ShapeError, match=r"'c1'.*from 100 to 101"):
        sel.windows(4)["key"]
    with pytest.raises(cliplake.ShapeError, match="does not fit 2 timestamps"):
        sel.add_stream("other", [[1, 2, 3], [4, 5, 6]], timestamps="when")


def test_a_stream_one_row_short_is_timed(lake):
    deltas = numbered(FRAMES - 1, 2)
    windows = lake.select().add_stream("delta", deltas).windows(4).having("delta")
    assert_array_equal(windows["delta"][:8], [deltas[0, at : at + 4] for at in range(8)])


def test_results_and_copies_keep_their_inputs_frames(lake):
    late = numbered(FRAMES - 1, 2)
    sel = lake.select().add_stream("push", late, first_frame=1, role="action", unit="N")
    sel = sel.map(lambda push: push, "norm", streams="push", access="student")
    windows = sel.windows(4).having("push")
    assert_array_equal(windows["norm"], windows["push"].read())
    assert sel["norm"].record.role == "action"

    sel = sel.add_stream("thin", sel["push"][:, 2::3]).add_stream("back", sel["push"][:, ::-1])
    thin = sel["thin"].record
    assert (thin.first_frame, thin.every, thin.role, thin.unit) == (3, 3, "action", "N")
    assert not sel["back"].record.timed
    assert sel.add_stream("copy", sel["rgb"])["copy"].record.access == "oracle"


def test_a_range_is_known_by_its_padding_and_kind(lake):
    cut = lake.select("select 'c0' as sample_id, 10 as start, 12 as stop")
    padded = cut.windows(4, pad=(2, 0)).map(lambda speed: speed, "seen", "speed")
    assert padded["seen"].read().tolist() == padded["seen"].frames().tolist() == [[10, 10, 10, 11]]
    plain = lake.select("select 'c0' as sample_id, 8 as start, 12 as stop")
    with pytest.raises(cliplake.UnknownStreamError, match="other ranges"):
        plain["seen"]
    plain.map(lambda speed: speed, "seen", "speed")
    both = lake.select("from assets where stream = 'seen' order by pad_bounds")
    assert both["seen"].read().tolist() == [[10, 10, 10, 11], [8, 9, 10, 11]]
    assert len(both.add_stream("again", np.zeros(2))) == 2

    lake.select().windows(1).add_stream("of_ranges", np.zeros(2 * FRAMES))
    assert not len(lake.select("select sample_id, frame from frames").having("of_ranges"))
    assert lake.select("from assets where stream = 'rgb'").kind == "clips"


def test_frames_of_a_forecast_on_a_range_count_from_its_first(lake):
    windows = lake.select()[1].windows(4, stride=3, step=2)
    stored = windows.add_stream("next", np.zeros((2, 3, 5)), first_frame=2)
    assert stored["next"].frames().tolist() == [[4, 6, 8], [7, 9, 11]]


@pytest.mark.parametrize("shape", [(), (5,), (2, 3)])
def test_latents_of_single_frames_read_as_windows(lake, shape):
    latents = numbered(FRAMES, *shape)
    frames = lake.select("select sample_id, frame from frames")
    frames[:0:-1].add_stream("z", latents.reshape(-1, *shape)[:0:-1])
    sel = lake.select()
    with pytest.raises(cliplake.UnknownStreamError, match="not for all those selected of clip c0"):
        sel.windows(4)["z"]
    windows = sel.windows(3, step=2).having("z")["z"]
    starts = [(0, at) for at in range(1, 8)] + [(1, at) for at in range(8)]
    expected = np.stack([latents[clip, at : at + 5 : 2] for clip, at in starts])
    assert_array_equal(windows, expected)
    assert_array_equal(windows[2:, ..., -1], expected[2:, ..., -1])
    assert_array_equal(sel.having("z")["z"], latents[1:])
    assert windows.axes[:2] == ("item", "time")


def test_bfloat16_is_stored_exactly(lake):
    torch = pytest.importorskip("torch")
    latents = torch.randn(2, FRAMES, 4, requires_grad=True).bfloat16()
    stored = lake.select().add_stream("z", latents)["z"].read()
    assert stored.dtype == np.float32
    assert torch.equal(torch.from_numpy(stored).bfloat16(), latents)


def test_a_state_after_the_last_frame_can_be_selected(tmp_path):
    success = np.arange(FRAMES + 1) // FRAMES
    lake = ingest(tmp_path, [clip_arrays(n) | {"success": success} for n in range(2)])
    ends = lake.select("select sample_id, frame from frames where success = 1")
    assert ends["success"].read().tolist() == [1, 1]
    assert ends.around(2, 1, edge="pad")["success"].read().tolist() == [[0, 0, 1, 1]] * 2
    assert not len(ends.having("rgb"))
    assert lake.select().windows(4)["rgb"].read().shape[:2] == (18, 4)
    with pytest.raises(cliplake.QueryError, match="outside the clip"):
        lake.select(f"select 'c0' as sample_id, {FRAMES + 1} as frame")


def test_a_name_for_unlike_streams_reads_those_of_the_selected_clips(tmp_path):
    clips = [clip_arrays(0), clip_arrays(1)]
    clips[1]["late"] = clips[1].pop("rgb")
    recipe = 'video = ["rgb", "late"]\n' + RECIPE.replace(
        'key = "rgb"', 'key = "rgb"\noptional = true'
    )
    recipe += '[streams.late]\npath = "path"\nkey = "late"\noptional = true\nfirst_frame = 2\n'
    source = write_source(tmp_path / "source", clips)
    sel = cliplake.ingest(source, tmp_path / "lake", recipe).select()
    assert_array_equal(sel[1].windows(2).having("rgb")["rgb"][0], clips[1]["late"][:2])
    assert sel.windows(2).having("rgb").table["start"].to_list() == [*range(11), *range(2, 13)]
    with pytest.raises(cliplake.ShapeError, match="'late' has first_frame=2"):
        sel["rgb"]


def test_fetching_a_stream_brings_its_times(tmp_path):
    clips = [clip_arrays(0) | {"imu": np.arange(24), "imu_time": np.arange(24) / 60}]
    recipe = RECIPE + "".join(
        f'[streams.{name}]\npath = "path"\nkey = "{name}"\ntimestamps = "imu_time"\n'
        for name in ("imu", "imu_time")
    )
    source = write_source(tmp_path / "source", clips)
    sel = cliplake.ingest(source, tmp_path / "lake", recipe, catalog_only=True).select()
    assert sel.fetch(["rgb", "imu"]).windows(2)["imu"][3].read().tolist() == [6, 7, 8, 9]


def test_a_clip_that_goes_by_its_fps_does_not_wait_for_the_times_of_others(tmp_path):
    own = {"imu": np.arange(24), "imu_time": np.arange(24) / 60}
    clips = [clip_arrays(0) | own, clip_arrays(1) | own | {"timestamps": np.arange(12) / 30}]
    recipe = RECIPE + "".join(
        f'[streams.{name}]\npath = "path"\nkey = "{name}"\ntimestamps = "imu_time"\n'
        for name in own
    )
    recipe += """[streams.timestamps]\npath = "if(id = 'c1', path, null)"\nkey = "timestamps"\n"""
    source = write_source(tmp_path / "source", clips)
    first = cliplake.ingest(source, tmp_path / "lake", recipe, catalog_only=True).select()[0]
    assert first.fetch(["rgb", "imu"]).windows(2)["imu"][3].read().tolist() == [6, 7, 8, 9]
