"""The lake that release 0.2.0 wrote opens whole. `format_2.py` says what it holds."""

import io
import tarfile
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import cliplake
from tests.end_to_end.released.format_2 import FRAMES, arrays, values


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture(params=["as written", "after a commit and gc"])
def lake(request, folder):
    lake = cliplake.open(folder / "lake")
    if request.param != "as written":
        lake.select().update(seen=True)
        cliplake.gc(lake, keep=1)
    return lake


def clip(lake, sample_id):
    return lake.select("select ? as sample_id", [sample_id])


def test_its_tables(lake, folder):
    rows = lake.load_selection(folder / "selection.jsonl").table
    assert rows.select("sample_id", "split", "note", "source_name", "n_frames").rows() == [
        ("c0", "train", None, None, FRAMES),
        ("c1", "test", "corrected", None, FRAMES),
        ("c2", "train", None, None, FRAMES),
        ("videos/v", None, None, "videos", FRAMES),
        ("pictures/p", None, None, "pictures", FRAMES),
        ("recorded", None, None, None, FRAMES),
    ]
    assert lake.sql("select size from objects order by 1")["size"].to_list() == [0, 1, 2]
    query = "select time, latent from frames where sample_id = 'c1' and frame = 4"
    assert lake.sql(query).rows() == [(0.5, values(2, 2, 3, 2)[1, 1].tolist())]
    assert len(cliplake.open(lake, snapshot="as ingested").select()) == 4
    assert cliplake.verify(lake).is_empty()


def test_its_sources_and_recorded_streams(lake, folder):
    for name, expected in arrays(1).items():
        assert_array_equal(clip(lake, "c1")[name][0], expected, name)
    assert_array_equal(clip(lake, "c1").windows(2)["touch"][1], arrays(1)["touch"][4:12])
    assert_array_equal(clip(lake, "c1").futures["position"][0], values(0, 5, 4, 2, 3))
    for name in ("rgb", "action"):
        assert_array_equal(clip(lake, "recorded")[name][0], arrays(9)[name])
    with av.open(folder / "videos/v.mp4") as media:
        frames = [frame.to_ndarray(format="rgb24") for frame in media.decode(video=0)]
    assert_array_equal(clip(lake, "videos/v")["rgb"][0], frames)
    with h5py.File(folder / "pictures/p.hdf5") as file:
        frames = [np.asarray(Image.open(io.BytesIO(row))) for row in file["rgb"]]
    assert_array_equal(clip(lake, "pictures/p")["rgb"][0], frames)


def test_its_added_streams(lake):
    assert_array_equal(lake.select()[:2]["forecast"], values(1, 2, 3, 4, 2, 3))
    assert_array_equal(lake.select("from saved.windows")["rollout"], values(3, 4, 4, 2))
    assert_array_equal(lake.select("select 'c0' as sample_id, 5 as frame")["verdict"], [[7, 8]])
    records = lake.sql("select stream, role, first_frame, every, timestamps, unit from streams")
    assert set(records.rows()) >= {
        ("depth", "depth", 0, 1, None, None),
        ("touch", "data", 0, 1, "touch_times", "N"),
        ("forecast", "data", 8, 1, None, None),
        ("latent", "data", 0, 4, None, None),
        ("futures/position", "data", 8, 1, None, None),
    }
