"""Nothing from the future, and nothing of the oracle's, reaches a student or a teacher."""

import random
from collections import Counter

import numpy as np
import pytest

from cliplake import UsageError
from cliplake.storage.reader import count_decoded
from tests.query.training.lakes import coded_arrays, coded_lake, make_lake, ranges, video

BOUNDARY, LENGTH = 8, 20


def windows_of(frames, length, stride, step, pad):
    padded = [frames[0]] * pad[0] + frames + [frames[-1]] * pad[1]
    span = (length - 1) * step + 1
    return [padded[at : at + span : step] for at in range(0, len(padded) - span + 1, stride)]


def random_case(rng, lake):
    """A selection of clip 1, and the frames that each of its items shows."""
    start, stop = sorted(rng.sample(range(rng.choice([9, 12, LENGTH + 1])), 2))
    frames = range(start, stop, rng.choice([1, 1, 2, 3]))[:: rng.choice([1, 1, -1])]
    selection = ranges(lake, frames.start, frames.stop, frames.step, "sample_id = 'c001'")
    if rng.random() < 0.3:
        return selection, [list(frames)]
    shape = rng.randint(1, 6), rng.randint(1, 3), rng.randint(1, 2)
    pad = rng.choice([0, 0, 1, 4]), rng.choice([0, 0, 1, 4])
    selection, items = selection.windows(*shape, pad=pad), windows_of(list(frames), *shape, pad)
    if items and rng.random() < 0.3:
        picked = rng.choices(range(len(items)), k=2)
        return selection[picked], [items[at] for at in picked]
    return selection, items


def test_no_cut_of_any_items_shows_the_future(bounded_lake):
    rng, source, outcomes = random.Random(0), coded_arrays(1, LENGTH), Counter()
    for _ in range(250):
        selection, items = random_case(rng, bounded_lake)
        for _ in range(4 * bool(items)):
            mode, key = rng.choice([("student", "rgb"), ("teacher", "views")])
            context, horizon = rng.choice([None, None, 1, 2, 5]), rng.choice([None, None, 1, 3])
            options = {
                "context": context,
                "horizon": horizon,
                "streams": [key, "proprio", "contact"],
            }
            targets = rng.random() < 0.4
            try:
                dataset = selection.dataset(mode, include_targets=targets, **options)
            except UsageError:
                outcomes["refused"] += 1
                if context and context + max(horizon or 0, targets) <= len(items[0]):
                    assert max(max(item[:context]) for item in items) >= BOUNDARY
                continue
            outcomes["built"] += 1
            assert len(dataset) == len(items)
            for example, item in zip(dataset, items, strict=True):
                count = example[f"{key}_mask"].sum() if f"{key}_mask" in example else None
                shown = item[: len(example[key][:count])]
                assert max(shown) < BOUNDARY
                assert context in (None, len(shown))
                np.testing.assert_array_equal(example[key][:count], source[key][shown])
                assert max(example[name].max() for name in ("proprio", "contact")) <= max(shown) + 1
                assert example[key][..., 1].max() == max(shown)
                times = source["timestamps"][shown]
                np.testing.assert_array_equal(example["timestamps"][:count], times - times[0])
                names = {k.removeprefix("target_").removesuffix("_mask") for k in example}
                assert names <= {key, "proprio", "contact", "timestamps", "is_pad"}
                assert targets == any(k.startswith("target_") for k in example)
                if targets:
                    later = item[len(shown) :][:horizon]
                    target = example[f"target_{key}"][: len(later)]
                    np.testing.assert_array_equal(target, source[key][later])
    assert min(outcomes["built"], outcomes["refused"]) > 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"streams": ["position"]}, "for the oracle"),
        ({"streams": ["mass"], "allow_future_inputs": True}, "for the oracle"),
        ({"streams": ["views"]}, "for the teacher"),
        ({"mode": "teacher", "streams": ["position"]}, "for the oracle"),
        ({"streams": ["futures/rgb"]}, "bank"),
        ({"labels": ["futures/rgb"]}, "bank"),
        ({"controls": ["position"]}, "for the oracle"),
        ({"controls": ["rgb"], "streams": ["proprio"]}, "show the student the future"),
        ({"controls": ["proprio"]}, "show the student the future"),
        ({"controls": ["mass"]}, "no row for each frame"),
        ({"context": 9}, "reaches frame 8"),
    ],
)
def test_other_ways_in_are_refused(bounded_lake, options, message):
    with pytest.raises(UsageError, match=message):
        bounded_lake.select().dataset(**options)


def test_single_frames_obey_the_boundary(bounded_lake):
    frames = bounded_lake.select("select sample_id, frame from frames")
    with pytest.raises(UsageError, match="reaches frame 8"):
        frames.dataset()
    assert frames.where("frame < 8").dataset()[7]["rgb"][0, 0, 1] == 7
    assert frames.dataset(allow_future_inputs=True)[19]["rgb"][0, 0, 1] == 19
    with pytest.raises(UsageError, match="reaches frame 8"):
        frames.where("frame = 7").around(2, 1, edge="pad").dataset(context=4)


def test_derived_streams_are_the_oracles_unless_declared(tmp_path):
    selection = coded_lake(tmp_path, [LENGTH] * 2, observed_frames=BOUNDARY).select()
    values = np.tile(np.arange(LENGTH), (2, 1))
    selection = selection.add_stream("best_action", values)
    for role in ("streams", "controls"):
        with pytest.raises(UsageError, match="for the oracle"):
            selection.dataset(**{role: ["best_action"]})
    selection = selection.add_stream("latent", values, access="student")
    assert selection.dataset(streams="latent")[0]["latent"].tolist() == list(range(BOUNDARY))

    by_item = ranges(selection.lake, 4, 14).add_stream("z", values[:, 4:14], access="student")
    example = by_item.dataset(streams="z", include_targets=True, horizon=2)[1]
    assert (example["z"].tolist(), example["target_z"].tolist()) == ([4, 5, 6, 7], [8, 9])


def test_a_main_video_needs_no_declaration(tmp_path):
    arrays = [{"front": video(0, 9), "side": video(1, 9)}]
    lake = make_lake(tmp_path, [{}], arrays, {"front": {}, "side": {}}, video=["front"])
    np.testing.assert_array_equal(lake.select().dataset()[0]["rgb"], video(0, 9))
    with pytest.raises(UsageError, match="for the oracle"):
        lake.select().dataset(streams=["side"])


def test_a_guessed_video_must_look_like_one(tmp_path):
    lake = make_lake(tmp_path / "a", [{}], [{"pixels": video(0, 9)}], {"pixels": {}})
    np.testing.assert_array_equal(lake.select().dataset()[0]["rgb"], video(0, 9))
    lake = make_lake(
        tmp_path / "b", [{}], [{"particles": np.ones((9, 2, 5, 3))}], {"particles": {}}
    )
    with pytest.raises(UsageError):
        lake.select().dataset()


@pytest.mark.parametrize(("mode", "stream"), [("student", "rgb"), ("oracle", "proprio")])
def test_a_read_decodes_no_other_stream(bounded_lake, mode, stream):
    selection = bounded_lake.select()
    dataset = selection.dataset(mode, streams=[stream])
    with count_decoded() as example:
        dataset[2]
    with count_decoded() as named:
        selection[stream][2, :BOUNDARY].read()
        selection["timestamps"][2, :BOUNDARY].read()
    assert 0 < example.size_bytes == named.size_bytes
