import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cliplake
from cliplake import IndexingError, NotFetchedError, UnknownStreamError, UsageError
from tests.query.training.lakes import coded_arrays, make_lake, ranges, video


def frames_of(rgb):
    return rgb[..., 0, 0, 1].tolist()


@pytest.mark.parametrize(
    ("options", "inputs", "targets"),
    [
        ({}, range(8), range(8, 20)),
        ({"horizon": 3}, range(8), range(8, 11)),
        ({"context": 2}, range(2), range(2, 20)),
        ({"context": 2, "horizon": 1}, range(2), range(2, 3)),
        ({"context": 12, "allow_future_inputs": True}, range(12), range(12, 20)),
        ({"mode": "oracle", "streams": "rgb"}, range(8), range(8, 20)),
    ],
)
def test_cuts(bounded_lake, options, inputs, targets):
    example = bounded_lake.select().dataset(include_targets=True, **options)[3]
    assert frames_of(example["rgb"]) == list(inputs)
    assert frames_of(example["target_rgb"]) == list(targets)


def test_the_boundary_is_an_absolute_frame(bounded_lake):
    example = ranges(bounded_lake, 3, 14, 2).dataset(include_targets=True)[0]
    assert frames_of(example["rgb"]) + frames_of(example["target_rgb"]) == [3, 5, 7, 9, 11, 13]
    assert_array_equal(example["timestamps"], np.array([0, 25 - 9, 49 - 9]) / 64)
    with pytest.raises(UsageError, match="different places"):
        ranges(bounded_lake, 0, 10).windows(4).dataset()
    windows = bounded_lake.select().windows(4)
    assert frames_of(windows.dataset(allow_future_inputs=True)[6]["rgb"]) == [6, 7, 8, 9]
    assert frames_of(windows.dataset("oracle", horizon=1)[-1]["rgb"]) == [16, 17, 18]


def test_unequal_items_are_padded_to_one_shape(episodes_lake):
    dataset = episodes_lake.select().dataset("oracle", streams=["position", "mass", "action"])
    for clip, frames in enumerate([12, 9, 15, 10, 7]):
        source, example = coded_arrays(clip, frames), dataset[clip]
        assert example["position"].shape == (15, 5, 3)
        assert example["mass"] == clip
        for name in ("position", "action"):
            mask = example[f"{name}_mask"]
            assert_array_equal(example[name][mask].reshape(source[name].shape), source[name])
            assert not example[name][~mask].any()
        times = example["timestamps"][example["timestamps_mask"]]
        assert_array_equal(times, source["timestamps"] - 100 * clip)


def test_padded_windows_mark_only_the_overhangs(episodes_lake):
    windows = episodes_lake.select()[[4, 1]].windows(3, pad=(1, 1))
    batch = windows.dataset(context=2, include_targets=True, controls="action").read([0, 1, 6, 7])
    assert frames_of(batch["rgb"]) == [[0, 0], [0, 1], [5, 6], [0, 0]]
    assert frames_of(batch["target_rgb"]) == [[1], [2], [6], [1]]
    assert batch["rgb"][:, 0, 0, 0, 0].tolist() == [4, 4, 4, 1]
    assert batch["is_pad"].tolist() == [[1, 0], [0, 0], [0, 0], [1, 0]]
    assert batch["target_is_pad"].tolist() == [[0], [0], [1], [0]]
    assert batch["action"][..., 0].tolist() == [[1, 1, 2], [1, 2, 3], [6, 0, 0], [1, 1, 2]]
    assert batch["action_mask"].tolist() == [[0, 1, 1], [1, 1, 1], [1, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize("step", [2, 3])
def test_skipped_actions_are_stacked(episodes_lake, step):
    dataset = episodes_lake.select()[0].windows(3, step=step).dataset(controls=["action"])
    actions = np.pad(coded_arrays(0, 12)["action"], ((0, step), (0, 0)))
    for start, example in enumerate(dataset):
        expected = actions[start : start + 3 * step].reshape(3, step, 2)
        assert_array_equal(example["action"], expected)
        assert_array_equal(example["action_mask"], expected.any(-1))


def test_labels_follow_the_frames_that_are_returned(bounded_lake):
    selection = bounded_lake.select()
    example = selection.dataset(labels=["proprio", "mass"])[2]
    assert (example["label_proprio"].tolist(), example["label_mass"]) == ([*range(1, 9)], 2)
    example = selection.dataset(labels="proprio", include_targets=True, horizon=2)[2]
    assert example["label_proprio"].tolist() == [*range(1, 11)]


def test_each_clip_keeps_its_own_clock(tmp_path):
    nanoseconds = 1_700_000_000_000_000_001 + np.array([0, 3, 7, 12], np.uint64)
    arrays = [{"rgb": video(clip, 4)} for clip in range(4)]
    arrays[1]["timestamps"] = arrays[3]["timestamps"] = nanoseconds
    streams = {"rgb": {}, "timestamps": {"optional": True}}
    lake = make_lake(tmp_path, [{"fps": 4}, {"fps": 4}, {}, {}], arrays, streams)
    times = lake.select().windows(2, step=2).dataset().read(range(8))["timestamps"]
    assert_allclose(times, np.outer([0.5, 0.5, 7, 9, 2, 2, 7, 9], [0, 1]))


def test_every_example_has_one_native_dtype(tmp_path):
    arrays = [
        {"rgb": video(0, 8), "x": np.arange(8, dtype=d), "y": np.ones(8, ">f4")} for d in "Bh"
    ]
    lake = make_lake(tmp_path, [{}, {}], arrays, {"rgb": {}, "x": {}, "y": {}})
    for example in lake.select().dataset("oracle"):
        assert (example["x"].dtype, example["y"].dtype) == (np.int16, np.float32)
        assert (example["x"].tolist(), example["y"].tolist()) == ([*range(8)], [1] * 8)


def test_unfetched_data_is_reported_at_construction(bounded_lake, tmp_path):
    source = bounded_lake._engine.snapshot.sources[""].location
    lake = cliplake.ingest(source, tmp_path / "lake", bounded_lake.recipe, catalog_only=True)
    with pytest.raises(NotFetchedError, match="fetch"):
        lake.select().dataset()
    fetched = lake.select()[:2].fetch(mode="student")
    assert frames_of(fetched.dataset()[1]["rgb"]) == [*range(8)]
    for mode in ("teacher", "oracle"):
        with pytest.raises(NotFetchedError):
            fetched.dataset(mode)
    with pytest.raises(NotFetchedError, match="c002"):
        lake.select().dataset()


def test_it_indexes_like_a_list_and_pickles(bounded_lake):
    dataset = pickle.loads(pickle.dumps(bounded_lake.select().dataset()))
    assert [example["rgb"][0, 0, 0, 0] for example in dataset] == [0, 1, 2, 3, 4]
    assert dataset[np.int32(-1)]["rgb"][0, 0, 0, 0] == 4
    assert dataset.read([])["rgb"].shape == (0, 8, 4, 4, 3)
    for index in (5, -6, 1.0, "rgb", slice(2), [0, 1]):
        with pytest.raises(IndexingError):
            dataset[index]


@pytest.mark.parametrize(
    ("narrow", "options", "message"),
    [
        (slice(None), {"mode": "pupil"}, "mode must be"),
        (slice(None), {"include_targets": True}, "say where the targets start"),
        (slice(None), {"context": 6, "horizon": 2}, "'c004' has 7 frames"),
        (slice(None), {"horizon": 7}, "'c004' has 7 frames"),
        (slice(None), {"context": 0}, "context must be"),
        (slice(None), {"context": 2, "horizon": 0, "include_targets": True}, "no targets"),
        (slice(None), {"mode": "oracle", "streams": "action", "controls": "action"}, "twice"),
        (slice(None), {"labels": True}, "list of text"),
        (slice(None), {"size": 64}, "height, width"),
        (slice(None), {"size": (4, 4), "streams": "proprio"}, "axes y and x"),
        (slice(None), {"channels": 3}, "channels must be"),
        (slice(None), {"transform": "flip"}, "a function"),
        (slice(0), {}, "empty"),
    ],
)
def test_bad_options_are_refused(episodes_lake, narrow, options, message):
    with pytest.raises(UsageError, match=message):
        episodes_lake.select()[narrow].dataset(**options)


def test_streams_that_do_not_fit_are_refused(episodes_lake, tmp_path):
    for role in ("streams", "controls", "labels"):
        with pytest.raises(UnknownStreamError, match="did you mean 'action'"):
            episodes_lake.select().dataset(**{role: ["acton"]})
    with pytest.raises(UsageError, match="run forwards"):
        ranges(episodes_lake, 5, 0, -1).dataset(controls="action")
    arrays = [{"rgb": video(0, 9), "reward": np.ones(5)}]
    lake = make_lake(tmp_path, [{}], arrays, {"rgb": {}, "reward": {"timed": True}})
    with pytest.raises(UsageError, match="frames 0 to 4, but the dataset needs 0 to 8"):
        lake.select().dataset(labels="reward")


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.uint16])
@pytest.mark.parametrize("channels", ["first", "last"])
def test_pictures_come_in_one_size_and_order(tmp_path, dtype, channels):
    rng = np.random.default_rng(0)
    rgb, depth = rng.integers(0, 256, (7, 10, 12, 3)).astype(dtype), rng.random((7, 10, 12))
    arrays = [{"rgb": rgb, "planar": np.moveaxis(rgb, 3, 1), "depth": depth, "x": np.ones((7, 3))}]
    clips = make_lake(tmp_path, [{}], arrays, {name: {} for name in arrays[0]}).select()
    options = {"labels": ["planar", "depth", "x"], "channels": channels}
    for size, expected in [(None, rgb), ((5, 9), clips["rgb"].resize(5, 9)[0].read())]:
        example = clips.dataset(size=size, **options)[0]
        assert example["label_depth"].shape == expected.shape[:3]
        expected = np.moveaxis(expected, 3, 1) if channels == "first" else expected
        assert_array_equal(example["rgb"], expected, strict=True)
        assert_allclose(example["label_planar"], expected, atol=0 if size is None else 1)
        assert example["rgb"].flags.c_contiguous and example["label_x"].shape == (7, 3)


def test_the_mask_of_unequal_pictures_moves_with_their_channels(tmp_path):
    arrays = [{"rgb": video(1, 6, size) + 1} for size in (6, 8)]
    example = make_lake(tmp_path, [{}, {}], arrays).select().dataset(channels="first")[0]
    assert_array_equal(example["rgb_mask"], example["rgb"] > 0, strict=True)


def test_a_transform_sees_whole_batches_in_the_loaders_threads(bounded_lake):
    threads = set()

    def clip_numbers(batch):
        threads.add(threading.current_thread())
        return {"clip": batch["rgb"][:, 0, 0, 0, 0], "text": ["a"] * len(batch["rgb"])}

    dataset = bounded_lake.select().dataset(transform=clip_numbers)
    assert [batch["clip"].tolist() for batch in dataset.batches(3)] == [[0, 1, 2], [3, 4]]
    assert threading.current_thread() not in threads
    assert dataset[3] == {"clip": 3, "text": "a"}
    with pytest.raises(UsageError, match="must return the batch"):
        bounded_lake.select().dataset(transform=lambda batch: None)[0]


def test_labels_may_be_columns(tmp_path):
    rows = [
        {"task": "püsh", "won": True, "goal": [1.5, 2], "physics": {"mass": 2}},
        {"task": None, "won": None, "goal": [3.0], "physics": {"mass": 3}},
        {"task": "lift", "won": False, "goal": None, "physics": {"mass": 4}},
    ]
    lake = make_lake(tmp_path, rows, [{"rgb": video(0, 3)}] * 3)
    windows = lake.select("select sample_id, physics.mass * 2 as twice from clips").windows(2)
    dataset = windows.dataset(labels=["task", "won", "goal", "physics.mass", "twice", "start"])
    batch = {key: values.tolist() for key, values in dataset.read([1, 2, 5]).items()}
    del batch["rgb"], batch["timestamps"]
    assert batch == {
        "label_task": ["püsh", "", "lift"],
        "label_task_mask": [True, False, True],
        "label_won": [True, False, False],
        "label_won_mask": [True, False, True],
        "label_goal": [[1.5, 2], [3, 0], [0, 0]],
        "label_goal_mask": [[True, True], [True, False], [False, False]],
        "label_physics.mass": [2, 3, 4],
        "label_twice": [4, 6, 8],
        "label_start": [1, 0, 1],
    }
    with pytest.raises(UsageError, match="name a field"):
        windows.dataset(labels="physics")


def test_each_source_has_its_own_boundary(tmp_path):
    for name, observed in [("early", 3), ("late", 5)]:
        part = make_lake(tmp_path / name, [{}], [{"rgb": video(0, 8)}], observed_frames=observed)
        lake = cliplake.ingest(
            tmp_path / name / "source", tmp_path / "lake", part.recipe, name=name
        )
    batch = lake.select().dataset(include_targets=True).read([0, 1])
    assert frames_of(batch["rgb"]) == [[0, 1, 2, 0, 0], [0, 1, 2, 3, 4]]
    assert frames_of(batch["target_rgb"]) == [[3, 4, 5, 6, 7], [5, 6, 7, 0, 0]]
    with pytest.raises(UsageError, match=r"'early/c000' reaches frame 3"):
        lake.select().dataset(context=4)
