import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import cliplake
from cliplake import DamageError, IndexingError, UsageError
from tests.query.training.lakes import coded_lake, make_lake, video


@pytest.fixture
def reader_threads():
    """Those of this test: an earlier one may have left a pass unfinished."""
    earlier = set(threading.enumerate())
    return lambda: [t for t in set(threading.enumerate()) - earlier if "cliplake-batches" in t.name]


@pytest.fixture(scope="module")
def large_frames(tmp_path_factory):
    """Batches large enough to be recycled."""
    arrays = [{"rgb": video(clip, 4, 128)} for clip in range(24)]
    return make_lake(tmp_path_factory.mktemp("large"), [{}] * 24, arrays).select().dataset()


def test_batches_follow_the_sampler(episodes_lake, reader_threads):
    windows = episodes_lake.select().windows(3)
    dataset, sampler = windows.dataset(labels="position"), windows.sampler(23)
    batches = list(dataset.batches(5, sampler, with_index=True))
    assert [len(batch["rgb"]) for batch in batches] == [5, 5, 5, 5, 3]
    assert np.concatenate([batch["index"] for batch in batches]).tolist() == list(sampler)
    for batch in batches:
        for row, index in enumerate(batch.pop("index")):
            np.testing.assert_equal({key: batch[key][row] for key in batch}, dataset[index])
    in_order = np.concatenate([batch["rgb"] for batch in dataset.batches(7)])
    np.testing.assert_array_equal(in_order, windows["rgb"].read())
    assert not reader_threads()


@pytest.mark.parametrize("holder", ["array", "view", "memoryview", "tensor"])
def test_what_the_caller_holds_is_not_recycled(large_frames, holder):
    hold = {"array": np.asarray, "view": lambda rgb: rgb[:, 1:], "memoryview": memoryview}.get(
        holder
    )
    hold = hold or pytest.importorskip("torch").from_numpy
    held = [hold(batch["rgb"]) for batch in large_frames.batches(1)]
    for clip, values in enumerate(held):
        assert (np.asarray(values)[..., 0] == clip).all()


def test_a_pass_keeps_no_batch_that_the_caller_lets_go(large_frames):
    given = []
    for batch in large_frames.batches(1):
        assert not batch["rgb"].flags.owndata  # it is lent by the pool, and goes back when it dies
        given.append(weakref.ref(batch["rgb"]))
        # This batch, and one for each of the two threads, which may be slow to move on.
        assert sum(array() is not None for array in given) <= 3
    assert len(given) == 24


def test_an_abandoned_pass_stops_its_threads(large_frames, reader_threads):
    for _ in large_frames.batches(1):
        assert reader_threads()
        break
    assert not reader_threads()


def test_an_error_comes_in_its_batchs_turn(large_frames, reader_threads):
    batches = large_frames.batches(1, [0, 1, 99, 2])
    assert [next(batches)["rgb"][0, 0, 0, 0, 0] for _ in range(2)] == [0, 1]
    with pytest.raises(IndexingError, match="99"):
        next(batches)
    assert not reader_threads()


def test_damage_is_raised(tmp_path):
    dataset = coded_lake(tmp_path, [9, 9]).select().dataset()
    for file in filter(Path.is_file, (tmp_path / "lake/arrays").rglob("*")):
        file.unlink()
    with pytest.raises(DamageError):
        list(dataset.batches(2))


def test_a_sampler_of_other_items_is_refused(bounded_lake, toy_lake):
    clips = bounded_lake.select()
    pairs = [
        (clips[:4], clips[1:]),
        (clips, clips[::-1]),
        (clips, clips.windows(20)[:4]),
        (clips.windows(2), clips.windows(2, step=2, pad=(0, 1))),
        (clips, toy_lake.select()[:5]),
    ]
    for own, other in pairs:
        dataset, sampler = own.dataset(allow_future_inputs=True), other.sampler(4, levels=[])
        with pytest.raises(UsageError, match="another selection"):
            dataset.batches(2, sampler)
        with pytest.raises(UsageError, match="another selection"):
            dataset[next(iter(sampler))]
    again = cliplake.open(bounded_lake.location).select("select sample_id from clips")
    assert len(list(clips.dataset().batches(2, again.sampler(4)))) == 2
