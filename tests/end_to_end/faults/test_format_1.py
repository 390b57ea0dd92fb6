"""`format-1` is a lake as the first release wrote it. It is never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake

FOLDER = Path(__file__).with_name("format-1")


def source_arrays(number):
    """What clip `c<number>` held. The source had four clips, of which `c3` was never fetched."""
    frames = np.arange(6 + number)
    ramp = (np.arange(40 * 40 * 3).reshape(40, 40, 3) // 50 + number).astype(np.uint8)
    return {
        "rgb": np.stack([np.roll(ramp, frame, 0) for frame in frames]),
        "depth": (frames[:, None, None] + ramp[..., 0] / 8).astype(np.float32),
        "speed": (frames / 4 + number).astype(">f8"),
        "label": np.array(f"clip {number}"),
    }


def bank():
    return np.arange(24, dtype=np.int16).reshape(2, 4, 3)


@pytest.fixture
def lake(tmp_path):
    return cliplake.open(shutil.copytree(FOLDER / "lake", tmp_path / "lake"))


def test_it_opens_whole(lake):
    assert cliplake.verify(lake.location).is_empty()
    sel = lake.select()[:3]
    for number in range(3):
        for stream, expected in source_arrays(number).items():
            assert_array_equal(sel[stream][number].read(), expected, strict=True)
    assert_array_equal(sel[0].futures["position"][0], bank())
    assert_array_equal(sel["latent"], np.arange(6).reshape(3, 2))
    assert lake.sql("select sample_id, family_id, split, n_frames, score from clips").rows() == [
        ("c0", "f0", "train", 6, 0.0),
        ("c1", "f0", "train", 7, 0.5),
        ("c2", "f1", "test", 8, 1.0),
        ("c3", "f1", "test", None, 1.5),
    ]
    assert lake.sql("select count(*), max(speed) from frames", partial=True).row(0) == (21, 3.75)
    assert (
        lake.sql("select distinct sample_id from assets where status = 'unfetched'").item() == "c3"
    )
    assert lake.sql("select n_clips from families")["n_clips"].to_list() == [2, 2]
    assert cliplake.open(lake.location, snapshot=1).sql("from cells").height == 2


def test_its_selection_loads(lake):
    loaded = lake.load_selection(FOLDER / "selection.jsonl")
    assert_array_equal(loaded["rgb"], source_arrays(1)["rgb"][[[0, 0, 1], [3, 4, 5]]])


def test_it_can_still_be_written_to(lake):
    sel = lake.select()[:1].add_stream("more", [np.arange(3)])
    assert sel["more"].read().tolist() == [[0, 1, 2]]
    assert cliplake.gc(lake.location).is_empty()
