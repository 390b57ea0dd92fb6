import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cliplake
from cliplake import ShapeError, UsageError
from tests.query.training.lakes import make_lake


@pytest.fixture(scope="module")
def planar(tmp_path_factory):
    """Floats with their channels first, wider actions, and families of unequal size."""
    rng = np.random.default_rng(0)
    arrays = [
        {"rgb": rng.random((6, 3, 8, 8), np.float32), "action": rng.random((6, 4))} for _ in "abc"
    ]
    rows = [{"family_id": family, "task": "lift"} for family in "aab"]
    lake = make_lake(tmp_path_factory.mktemp("planar"), rows, arrays, {"rgb": {}, "action": {}})
    return lake.select().windows(3)


@pytest.fixture(scope="module")
def coded(episodes_lake):
    return episodes_lake.select().windows(3, pad=(1, 0))


@pytest.fixture(scope="module")
def datasets(coded, planar):
    options = {"controls": "action", "size": (4, 4), "channels": "last"}
    return [coded.dataset(labels="mass", **options), planar.dataset(labels="task", **options)]


def test_each_example_is_its_datasets_padded_to_one_shape(datasets):
    mixture = pickle.loads(pickle.dumps(cliplake.mix(datasets)))
    (batch,) = mixture.batches(100, mixture.epoch(), with_index=True)
    assert batch["rgb"].dtype == np.float32 and batch["action_mask"].shape == (60, 3, 4)
    assert {key for key in batch if key.endswith("_mask")} == {
        "action_mask",
        "label_mass_mask",
        "label_task_mask",
    }
    for row, index in enumerate(batch["index"]):
        is_second = index >= len(datasets[0])
        own = datasets[1][index - len(datasets[0])] if is_second else datasets[0][index]
        assert batch["dataset_index"][row] == is_second
        assert_array_equal(batch["rgb"][row], own["rgb"])
        assert_array_equal(batch["is_pad"][row], own.get("is_pad", False))
        action, mask = np.zeros((3, 4)), np.full((3, 4), is_second)
        action[:, : own["action"].shape[1]] = own["action"]
        mask[:, :2] = own.get("action_mask", np.ones(3, bool))[:, None]
        assert_array_equal(batch["action"][row], action)
        assert_array_equal(batch["action_mask"][row], mask)
        assert batch["label_task"][row] == own.get("label_task", "")
        assert batch["label_mass"][row] == own.get("label_mass", 0)
        assert batch["label_task_mask"][row] == is_second != batch["label_mass_mask"][row]


@pytest.mark.parametrize("channels", [None, "first"])
@pytest.mark.parametrize("size", [None, (2, 2)])
def test_interleaved_examples_land_in_their_rows(episodes_lake, channels, size):
    clips = episodes_lake.select()
    options = {"channels": channels, "size": size, "labels": "mass"}
    mixture = cliplake.mix([clips[clip].windows(3).dataset(**options) for clip in range(3)])
    starts = [(clip, start) for clip, count in enumerate([10, 7, 13]) for start in range(count)]
    order = list(mixture.sampler(50, levels=[]))
    clip, start = np.array(starts)[order].T
    expected = np.zeros((50, 3, *(size or (4, 4)), 3), np.uint8)
    expected[..., 0] = clip[:, None, None, None]
    expected[..., 1] = (start[:, None] + np.arange(3))[..., None, None]
    batch = mixture.read(order)
    assert_array_equal(batch["rgb"], np.moveaxis(expected, -1, 2) if channels else expected)
    assert_array_equal(batch["label_mass"], clip)


def test_probabilities_are_the_weights_times_each_samplers(coded, planar, datasets):
    mixture = pickle.loads(pickle.dumps(cliplake.mix(datasets, weights=[3, 1])))
    own = [selection.sampler(1).probabilities() for selection in (coded, planar)]
    sampler = mixture.sampler(20_000)
    assert_allclose(sampler.probabilities(), np.concatenate([0.75 * own[0], 0.25 * own[1]]))
    assert_allclose(np.bincount(list(sampler)) / 20_000, sampler.probabilities(), atol=0.005)
    only_last = planar.sampler(1, weights=np.arange(12) == 11)
    chances = mixture.sampler(1, levels=[], within=[None, only_last]).probabilities()
    assert_allclose(chances, [0.75 / 48] * 48 + [0] * 11 + [0.25])
    assert_allclose(cliplake.mix(datasets).sampler(1, levels=[]).probabilities(), 1 / 60)


def test_ranks_and_resuming(datasets):
    mixture = cliplake.mix(datasets, weights=[1, 1])
    whole = mixture.sampler(40)
    next(mixture.batches(10, whole))
    state, draws = whole.state_dict(), list(whole)
    for rank in range(3):
        sampler = mixture.sampler(40, rank=rank, world_size=3)
        sampler.load_state_dict(state)
        assert list(sampler) == draws[10 + rank :: 3]
    with pytest.raises(UsageError, match="another selection"):
        cliplake.mix(datasets[::-1]).batches(2, whole)


def test_each_dataset_keeps_its_boundary_and_its_transform(bounded_lake, episodes_lake):
    def renamed(batch):
        return {"rgb": batch["rgb"], "u": batch["action"], "u_mask": batch["action_mask"]}

    free = episodes_lake.select()[0].dataset(controls="action", transform=renamed)
    batch = cliplake.mix([bounded_lake.select().dataset(), free]).read([0, 5])
    assert batch["rgb"][:, :, 0, 0, 1].max(1).tolist() == [7, 11]
    assert batch["rgb_mask"].sum(1).tolist() == [8, 12]
    assert batch["u_mask"].sum(1).tolist() == [0, 11]


def test_what_cannot_be_mixed_is_refused(coded, planar, datasets, episodes_lake):
    with pytest.raises(ShapeError, match='channels="first"'):
        cliplake.mix([coded.dataset(), planar.dataset(transform=dict)])
    frames = episodes_lake.select("select sample_id, frame from frames")
    with pytest.raises(ShapeError, match="one form"):
        cliplake.mix([coded.dataset(), frames.dataset()])
    for bad in ([], [coded], datasets[0]):
        with pytest.raises(UsageError, match="list of datasets"):
            cliplake.mix(bad)
    for weights in ([1], [1, -1], [0, 0]):
        with pytest.raises(UsageError, match="weights must be"):
            cliplake.mix(datasets, weights)
