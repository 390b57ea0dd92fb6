"""Set operators, `having` and `save` on windows, which they do not list all at once."""

import operator
import shutil
import tracemalloc

import numpy as np
import pytest

import cliplake
from cliplake.query.select import columns, thinning
from cliplake.query.select.items import Items
from cliplake.query.select.sets import combined_items


def listed(sel):
    """Each window's clip, frames and padding, from what it reads."""
    if not len(sel):
        return []
    (speeds, is_real), (is_pad, _) = sel["speed"].read_padded(), sel["is_pad"].read_padded()
    rows = zip(speeds, is_pad, is_real, strict=True)
    return [(*speed[real].tolist(), *pad[real].tolist()) for speed, pad, real in rows]


def random_windows(rng, clips):
    chosen = clips[rng.integers(len(clips), size=rng.integers(5))]
    if rng.random() < 0.3:
        chosen = chosen.windows(7, stride=3)
    pad = [(0, 0), (0, 0), (1, 0), (1, 1)][rng.integers(4)]
    windows = chosen.windows(rng.choice([3, 3, 3, 4]), rng.choice([1, 1, 2, 3]), pad=pad)
    return windows[::-2] if rng.random() < 0.2 else windows


def test_set_operators_on_windows_agree_with_lists(ragged_lake, monkeypatch):
    monkeypatch.setattr(thinning, "_ITEMS_A_TEST", 20)
    rng, clips = np.random.default_rng(0), ragged_lake.select()
    for _ in range(80):
        a, b = random_windows(rng, clips), random_windows(rng, clips)
        ones, others = list(dict.fromkeys(listed(a))), listed(b)
        assert listed(a | b) == list(dict.fromkeys(ones + others))
        assert listed(a & b) == [window for window in ones if window in others]
        assert listed(a - b) == [window for window in ones if window not in others]
        assert ("is_pad" in a - b) == ("is_pad" in a)


def test_a_difference_keeps_the_columns_of_its_query(lake):
    sel = lake.select("select sample_id, sample_id || '!' as loud from clips").windows(4)
    table = (sel - sel.where("start between 2 and 7 or loud = 'c0!'")).table
    expected = [(f"c{n}!", start) for n in range(1, 6) for start in (0, 1, 8)]
    assert table.select("loud", "start").rows() == expected


def test_ranges_whose_traits_do_not_fit_one_number_stay_apart():
    # Without care, the keys' digit would be multiplied by 2**64, and so be lost.
    key, start = np.array([0, 1, 0, 1]), np.array([0, 0, 2**32 - 1, 0])
    count, ones = np.array([2, 2, 2, 2**32 - 1]), np.ones(4, int)
    items = Items("ranges", key, start, ones, count, np.arange(4))
    assert combined_items(items, items.take(np.array([1])), "-").row.tolist() == [0, 2, 3]


@pytest.mark.parametrize("combine", [operator.or_, operator.and_, operator.sub])
def test_millions_of_windows_take_little_memory(lake, combine):
    clips = lake.select()
    windows, others = clips.windows(4, pad=(0, 200_000)), clips[::2].windows(4, pad=(0, 100_000))
    tracemalloc.start()
    count = len(combine(windows, others))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    shared = 3 * 100_009
    expected = {operator.or_: len(windows), operator.and_: shared}
    assert count == expected.get(combine, len(windows) - shared)
    assert peak_bytes < 60e6


def test_having_leaves_windows_unlisted(ragged_lake):
    windows = ragged_lake.select().windows(3, pad=(1, 0))
    kept = windows.having(["action", "is_pad"])
    assert listed(kept) == listed(windows.where("stop < n_frames"))
    assert len(kept._items.key) == 5


def test_windows_are_saved_in_pieces_with_the_columns_of_their_query(lake, tmp_path, monkeypatch):
    lake = cliplake.open(shutil.copytree(lake.location, tmp_path / "lake"))
    query = "select sample_id, mass, 'mine' as split, 2 * mass as twice from clips"
    windows = lake.select(query).windows(4, 2, pad=(1, 0))
    with monkeypatch.context() as patch:
        patch.setattr(columns, "_BATCH_ITEMS", 7)
        windows.save("windows").update(mass=9.0)
    again = lake.select("from saved.windows")
    assert listed(again) == listed(windows)
    assert again.table.select("split", "twice").equals(windows.table.select("split", "twice"))
    assert set(again.table["mass"]) == {9.0}


def test_windows_that_cannot_be_listed_in_memory_are_refused(lake):
    windows = lake.select().windows(2, pad=(2**31 - 1, 2**31 - 1))
    for call in (lambda: windows[1:], lambda: windows.sample(1, by="start")):
        with pytest.raises(cliplake.TooLargeError, match="stride"):
            call()
