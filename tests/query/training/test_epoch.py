import pickle
from collections import Counter

import numpy as np
import pytest

from cliplake import UsageError
from tests.query.training.lakes import make_lake


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """A trillion items. Listed, they would take 8 TB."""
    rows = [{"n_frames": 10**9}] * 1000
    return make_lake(tmp_path_factory.mktemp("long"), rows).select().windows(1)


@pytest.mark.parametrize("length", [1, 2, 63, 64, 65, 2890, 40_000])
def test_each_item_comes_once(frames, length):
    items = frames[:length]
    assert sorted(items.epoch(seed=5)) == list(items.epoch(shuffle=False)) == [*range(length)]


def test_windows_stay_implicit(frames):
    sampler = frames.epoch()
    sampler.set_epoch(0, position=10**12 - 1000)
    last = list(pickle.loads(pickle.dumps(sampler)))
    assert len(set(last)) == 1000 and min(last) < 0.01e12 < 0.99e12 < max(last) < 10**12


def test_all_orders_are_about_as_likely(frames):
    sampler, orders = frames[:4].epoch(), Counter()
    for epoch in range(360):
        sampler.set_epoch(epoch)
        orders[tuple(sampler)] += 1
    assert len(orders) == 24 and sum((n - 15) ** 2 / 15 for n in orders.values()) < 50


def test_neighbours_do_not_stay_together(frames):
    order = np.array(list(frames[:10_000].epoch()))
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.04
    assert abs(np.corrcoef(order, np.arange(10_000))[0, 1]) < 0.04
    assert list(frames[:10_000].epoch(seed=1)) != order.tolist()


@pytest.mark.parametrize("shuffle", [True, False])
def test_it_resumes_under_another_world_size(frames, shuffle):
    items = frames[:47]
    before = [items.epoch(3, shuffle, rank, 2) for rank in range(2)]
    seen = [index for turn in zip(range(6), *before, strict=False) for index in turn[1:]]
    assert before[0].state_dict() == before[1].state_dict()
    after = [items.epoch(3, shuffle, rank, 3) for rank in range(3)]
    for sampler in after:
        sampler.load_state_dict(before[0].state_dict())
    assert [len(sampler) for sampler in after] == ([11, 11, 11] if shuffle else [12, 12, 11])
    seen += [index for sampler in after for index in sampler]
    assert sorted(seen) == sorted(list(items.epoch(3, shuffle))[: 45 if shuffle else 47])


def test_evaluation_may_leave_a_rank_nothing(frames):
    assert list(frames[:1].epoch(shuffle=False, rank=1, world_size=2)) == []
    with pytest.raises(UsageError, match="leave some"):
        frames[:1].epoch(rank=1, world_size=2)


def test_ranks_come_from_torchruns_variables(frames, monkeypatch):
    sampler = frames[:6].epoch(shuffle=False)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert (list(sampler), sampler.rank, sampler.world_size) == ([1, 4], 1, 3)


def test_a_state_counts_the_batches_given_and_not_those_read_ahead(bounded_lake):
    windows = bounded_lake.select().windows(2)
    dataset, sampler = windows.dataset(allow_future_inputs=True), windows.sampler(23)
    batches = dataset.batches(5, sampler)
    positions = [sampler.state_dict()["position"] for _ in batches]
    assert (len(batches), positions) == (5, [5, 10, 15, 20, 23])
    sampler.set_epoch(0, position=15)
    assert len(dataset.batches(5, sampler)) == 2
    with pytest.raises(TypeError, match="no length"):
        len(dataset.batches(5, iter([0])))


def test_the_state_of_another_sampler_is_refused(frames):
    sampler = frames[:9].epoch()
    for other, what in [
        (frames[:9].epoch(seed=1), "seed"),
        (frames[1:10].epoch(), "selection"),
        (frames[:9].sampler(9), "order"),
    ]:
        with pytest.raises(UsageError, match=f"another {what}"):
            sampler.load_state_dict(other.state_dict())
    with pytest.raises(UsageError, match="expected the state_dict"):
        sampler.load_state_dict({"epoch": 1})
