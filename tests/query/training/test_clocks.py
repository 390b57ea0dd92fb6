"""Every kind of stream lines up with the frames of an example, by its record."""

import itertools
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cliplake
from cliplake import UsageError
from tests.query.training.lakes import coded_lake, make_lake, ranges, video

QUARTER = {"every": 4, "access": "student"}


def test_a_mapped_control_keeps_its_frames(shared_data, tmp_path):
    (tmp_path / "source").mkdir()
    shutil.copy(
        path := min((shared_data / "real/metaworld-npz").rglob("*.npz")), tmp_path / "source"
    )
    clips = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select()
    clips = clips.map(lambda a: a, "norm", streams="action", access="student", role="action")
    batch = clips.windows(4).dataset(controls=["action", "norm"]).read([0, 50, 97])
    assert_array_equal(batch["norm"], batch["action"])
    assert_array_equal(batch["norm"][0], np.load(path)["action"][1:5])


def test_role_and_access_decide_what_is_a_control(tmp_path):
    streams = {
        "rgb": {},
        "control_points": {"access": "oracle"},
        "expert_action": {"access": "oracle"},
        "torque": {"access": "student", "role": "action"},
        "force": {"role": "action"},
        "action": {"access": "student", "role": "data"},
    }
    arrays = dict.fromkeys(streams, np.arange(9.0)) | {"rgb": video(0, 9)}
    clips = make_lake(tmp_path, [{}], [arrays], streams).select()
    for name in ("torque", "force"):
        assert clips.dataset(context=2, controls=name)[0][name].tolist() == [*range(9)]
    for name in ("control_points", "expert_action"):
        with pytest.raises(UsageError, match="for the oracle"):
            clips.dataset(controls=name)
    with pytest.raises(UsageError, match="show the student the future"):
        clips.dataset(controls="action")


def test_the_main_video_is_the_students(shared_data, tmp_path):
    clips = cliplake.ingest(shared_data / "real/batch-of-one-npz", tmp_path / "lake").select()
    assert_array_equal(clips.dataset()[0]["rgb"], clips["rgb"][0].read())


def test_a_missing_timestamp_never_turns_seconds_into_frames(tmp_path):
    arrays = [{"rgb": video(0, 8), "timestamps": np.arange(length) / 10} for length in (8, 7)]
    streams = {"rgb": {}, "timestamps": {"timed": True}}
    clips = make_lake(tmp_path / "a", [{}, {}], arrays, streams).select()
    with pytest.raises(UsageError, match="'c001' has only 7 'timestamps'"):
        clips.dataset()
    covered = clips.windows(4).having("timestamps").dataset()
    assert_allclose(covered.read(range(9))["timestamps"], [np.arange(4) / 10] * 9)
    with_fps = make_lake(tmp_path / "b", [{}, {}], arrays, streams, fps=10).select()
    assert_allclose(with_fps.dataset().read([0, 1])["timestamps"], [np.arange(8) / 10] * 2)


def test_a_sensor_with_its_own_times_stops_where_the_future_starts(tmp_path):
    arrays = {
        "rgb": video(0, 10),
        "timestamps": 5 + np.arange(10) / 30,
        "force": np.arange(47.0),
        "force_times": 5 + np.arange(47) / 150,
    }
    own = {"timestamps": "force_times", "access": "student"}
    streams = {"rgb": {}, "timestamps": {}, "force": own, "force_times": own}
    windows = make_lake(tmp_path, [{}], [arrays], streams).select().windows(4)
    batch = windows.dataset(streams=["rgb", "force"], context=3, include_targets=True).read([2, 6])
    assert batch["force"].tolist() == [[*range(10, 25)], [*range(30, 45)]]
    assert batch["target_force"].tolist() == [[*range(25, 30)], [45, 46, 0, 0, 0]]
    assert batch["target_force_mask"].sum(1).tolist() == [5, 2]
    assert_allclose(batch["timestamps"], [np.arange(3) / 30] * 2)


def test_a_forecast_lies_under_its_own_frames(tmp_path):
    clips = coded_lake(tmp_path, [20] * 2, observed_frames=8).select()
    draws = np.arange(8, 14) + np.array([[100.0], [200.0], [300.0]])
    clips = clips.add_stream("pred", [draws] * 2, first_frame=8, axes=("draw", "time"))
    example = clips.dataset("oracle", streams="pred", labels="pred", include_targets=True)[1]
    assert example["pred"].shape == (3, 8) and not example["pred_mask"].any()
    assert_array_equal(example["target_pred"], np.pad(draws, ((0, 0), (0, 6))))
    assert_array_equal(example["label_pred"], np.pad(draws, ((0, 0), (8, 6))))
    assert_array_equal(example["label_pred_mask"], example["label_pred"] > 0)
    mean, _ = clips.windows(10, stride=10).mean_std("pred", axis="draw")
    assert_allclose(mean, draws.mean(1))


def test_latents_of_single_frames_train_as_windows(tmp_path):
    lake = coded_lake(tmp_path, [9, 7])
    frames = lake.select("select sample_id, frame from frames")
    frames = frames.map(lambda rgb: rgb[:, 0, 0, :2], "z", access="student")
    assert frames.dataset(streams="z")[10]["z"].tolist() == [1, 1]
    example = lake.select().windows(4).dataset(streams="z", context=3, include_targets=True)[7]
    assert example["z"].tolist() == [[1, 1], [1, 2], [1, 3]]
    assert example["target_z"].tolist() == [[1, 4]]


@pytest.fixture(scope="module")
def quarter_rate(tmp_path_factory):
    """`z` holds the last frame that each of its rows covers, and frame 18 starts the future."""
    arrays = [{"rgb": video(0, 32), "z": np.arange(3, 32, 4)}]
    folder = tmp_path_factory.mktemp("quarter")
    return make_lake(folder, [{}], arrays, {"rgb": {}, "z": QUARTER}, observed_frames=18)


def test_latents_at_a_quarter_of_the_rate_come_as_they_are_read(quarter_rate):
    windows = ranges(quarter_rate, 0, 20).windows(12, stride=4)
    batch = windows.dataset(streams="z", context=8, include_targets=True).read([0, 1, 2])
    assert batch.keys() == {"z", "target_z", "timestamps"}
    assert_array_equal(np.hstack([batch["z"], batch["target_z"]]), windows["z"].read())
    beside = ranges(quarter_rate, 0, 16).windows(3, stride=4, step=4)
    assert beside.dataset(streams="z", context=2)[1]["z"].tolist() == [7, 11]
    example = quarter_rate.select().dataset(streams="z", include_targets=True)[0]
    assert example["z"].tolist() == [3, 7, 11, 15]
    assert example["target_z"].tolist() == [19, 23, 27, 31]


def test_no_row_that_covers_the_future_is_an_input(quarter_rate):
    shapes = itertools.product([0, 1, 6], [1, 2, 4], [1, 2, 3, 4, 5], [1, 2, 4], [0, 2])
    for start, stride, step, context, pad in shapes:
        windows = ranges(quarter_rate, start, 18).windows(context + 1, stride, step, pad=(pad, 0))
        if not len(windows):
            continue
        dataset = windows.dataset(streams=["rgb", "z"], context=context, include_targets=True)
        batch = dataset.read(range(len(dataset)))
        last_input, first_target = batch["rgb"][:, -1:, 0, 0, 1], batch["target_rgb"][..., 0, 0, 1]
        assert ((batch["z"] <= last_input) | (batch["z"] < first_target)).all()
        assert batch["z"].max(initial=0) < 18


def test_a_stream_stored_on_windows_is_cut_by_its_clock(tmp_path):
    windows = coded_lake(tmp_path, [20]).select().windows(8, stride=6, step=2)
    windows = windows.add_stream("rollout", [np.arange(5.0, 11)], first_frame=5, access="student")
    example = windows.dataset(streams="rollout", context=6, include_targets=True)[0]
    assert example["rollout"].tolist() == [0, 0, 0, 0, 0, 5]
    assert example["rollout_mask"].tolist() == [False] * 5 + [True]
    assert example["target_rollout"].tolist() == [6, 7, 8, 9, 10]
    assert windows.dataset(streams="rollout")[0]["rollout"].max() == 7
    windows = windows.add_stream("z", [np.array([3, 7])], **QUARTER)
    example = windows.dataset(streams="z", context=6, include_targets=True)[0]
    assert (example["z"].tolist(), example["target_z"].tolist()) == ([3], [7])


def test_statistics_count_real_values_only(tmp_path):
    rng = np.random.default_rng(0)
    actions, rgb = rng.normal(5, 1, (2, 9, 2)), rng.integers(0, 256, (2, 9, 3, 8, 8), np.uint8)
    actions[:, 0], actions[0, 4, 1] = 0, np.nan
    arrays = [{"rgb": rgb[clip], "action": actions[clip]} for clip in range(2)]
    streams = {"rgb": {}, "action": {"first_frame": -1}}
    clips = make_lake(tmp_path, [{}, {}], arrays, streams).select()
    real = actions[:, 1:]
    for selection in (clips, clips.windows(3, stride=3)):
        assert_allclose(
            selection.mean_std("action"), [np.nanmean(real, (0, 1)), np.nanstd(real, (0, 1))]
        )
    assert_allclose(clips.mean_std("rgb")[0], rgb.mean((0, 1, 3, 4)))
    assert_allclose(clips.mean_std("rgb", axis=-1)[0], rgb.mean((0, 1, 2, 3)))
