import numpy as np
import pytest
from scipy.ndimage import laplace

import cliplake
from tests.query.analysis.builders import build, experiment

WEIGHTS = np.array([77, 150, 29]) / 256


def expected(video):
    luma = video @ WEIGHTS / 255
    motion = np.abs(np.diff(luma, axis=0)).mean((1, 2))
    sharpness = [laplace(frame)[1:-1, 1:-1].var() for frame in luma]
    return np.column_stack([luma.mean((1, 2)), sharpness, [motion[0], *motion]])


def signals(lake, clip, prefix=""):
    names = ", ".join(prefix + name for name in ("brightness", "sharpness", "motion"))
    query = f"select {names} from frames where sample_id = ? order by frame"
    return lake.sql(query, [clip]).to_numpy()


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_signals_agree_with_scipy(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr("cliplake.query.arrays.batches._BATCH_BYTES", batch_bytes)
    clips = experiment()
    long = np.random.default_rng(0).integers(0, 256, (21, 9, 12, 3), np.uint8)
    clips["long"] = {"family_id": "x", "trajectory_id": "x", "rgb": long, "speed": np.ones(21)}
    lake = build(tmp_path, clips)
    before = lake.snapshot
    lake.select().windows(2).add_signals()
    assert lake.snapshot == before + 1
    for name, clip in clips.items():
        assert signals(lake, name) == pytest.approx(expected(clip["rgb"]), rel=1e-5)


def test_other_layouts_give_the_same_signals(tmp_path):
    sel = build(tmp_path).select()[:1]
    video = sel["rgb"].read()
    layouts = {
        "first": np.moveaxis(video, -1, 2).astype(np.float32) / 255,
        "views": np.stack([video, video], axis=2).astype(np.uint16) * 257,
        "grey": video @ WEIGHTS / 255,
    }
    for name, values in layouts.items():
        sel = sel.add_stream(name, values, role="video").add_signals(name, prefix=f"{name}_")
        found = signals(sel.lake, "f0_static", f"{name}_")
        assert found == pytest.approx(expected(video[0]), rel=1e-5)
    with pytest.raises(cliplake.UsageError, match="already"):
        sel.add_signals("grey", prefix="grey_")
    with pytest.raises(cliplake.UsageError, match="need a picture"):
        sel.add_signals("position")


def test_sql_and_runs_trim_an_idle_start(tmp_path):
    clips = experiment()
    clips["f0_static"]["rgb"][:4] = clips["f0_static"]["rgb"][0]
    lake = build(tmp_path, clips)
    lake.select()[:2].add_signals()
    moving = lake.select("select sample_id, frame from frames where motion > 0").runs()
    assert moving.table.select("start", "stop").rows() == [(4, 8), (0, 8)]
