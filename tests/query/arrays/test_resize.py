import math
import pickle

import numpy as np
import pytest
from PIL import Image

import cliplake
from cliplake.errors import UsageError
from cliplake.query.arrays.resize_kernel import resample
from cliplake.storage import buffers
from tests.sources import write_source

STREAMS = {
    "rgb": {"role": "video", "axes": ["time", "y", "x", "channel"]},
    "planes": {"role": "video", "axes": ["time", "view", "channel", "y", "x"]},
    "depth": {"role": "depth", "axes": ["time", "y", "x"]},
    "flow": {"role": "flow", "axes": ["time", "y", "x", "channel"]},
    "flow_yx": {"role": "flow", "axes": ["time", "channel", "y", "x"], "unit": "pixels (y, x)"},
    "codes": {"role": "flow", "axes": ["time", "y", "x", "channel"]},
    "goal": {"role": "video", "axes": ["y", "x", "channel"]},
    "speed": {},
}
SIZES = [(5, 40, 48), (7, 24, 30), (5, 40, 48)]


def arrays(number, count, height, width):
    rng = np.random.default_rng(number)
    return {
        "rgb": rng.integers(0, 256, (count, height, width, 3), np.uint8),
        "planes": rng.random((count, 2, 3, height, width), np.float32),
        "depth": rng.integers(0, 9999, (count, height, width), np.uint16),
        "flow": np.full((count, height, width, 2), [6.0, 4.0], np.float32),
        "flow_yx": np.full((count, 2, height, width), 8.0, np.float16),
        "codes": np.zeros((count, height, width, 2), np.uint16),
        "goal": rng.integers(0, 256, (height, width, 3), np.uint8),
        "speed": np.zeros(count),
    }


def ingest(folder, clips):
    streams = {name: {"path": "path", "key": name, **STREAMS[name]} for name in clips[0]}
    recipe = {"clips": {"files": ["manifest.jsonl"], "sample_id": "id"}, "streams": streams}
    return cliplake.ingest(write_source(folder / "source", clips), folder / "lake", recipe)


@pytest.fixture(scope="module")
def clips():
    return [arrays(number, *size) for number, size in enumerate(SIZES)]


@pytest.fixture(scope="module")
def sel(tmp_path_factory, clips):
    return ingest(tmp_path_factory.mktemp("resize"), clips).select()


def pillow(pictures, height, width, method=Image.Resampling.BILINEAR):
    return np.stack([Image.fromarray(one).resize((width, height), method) for one in pictures])


def distance(a, b):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    return np.abs(a.astype(float) - b).max()


def test_any_size_is_within_a_level_of_pillow():
    rng = np.random.default_rng(0)
    for _ in range(60):
        height, width, new_height, new_width = (rng.integers(1, 12, 4) ** 2).tolist()
        pictures = rng.integers(0, 256, (3, height, width, rng.choice([1, 3])), np.uint8)
        pictures[1], pictures[2] = 0, 255
        resample(pictures, out := np.empty((3, new_height, new_width, pictures.shape[3]), "u1"))
        flat = pictures[..., 0] if pictures.shape[3] == 1 else pictures
        assert distance(out, pillow(flat, new_height, new_width).reshape(out.shape)) <= 1
        assert (out[1].max(), out[2].min()) == (0, 255)


def test_floats_and_bytes_agree_with_torch(sel, clips):
    torch = pytest.importorskip("torch")

    def expected(planes):
        options = {"mode": "bilinear", "antialias": True}
        return torch.nn.functional.interpolate(torch.tensor(planes), (17, 64), **options).numpy()

    views = sel["planes"][0].resize(17, 64).read()
    assert distance(views[:, 1], expected(clips[0]["planes"][:, 1])) < 1e-5
    rgb = sel["rgb"][0].resize(17, 64).read().transpose(0, 3, 1, 2)
    assert distance(rgb, expected(clips[0]["rgb"].transpose(0, 3, 1, 2))) <= 1


def test_clips_of_unlike_sizes_come_out_alike(sel, clips):
    small = sel["rgb"].resize(20, 24)
    assert (small.shape, small.axes) == ((3, None, 20, 24, 3), sel["rgb"].axes)
    expected = np.stack([pillow(clip["rgb"][1:4], 20, 24) for clip in clips])
    assert distance(small[:, 1:4].read(), expected) <= 1
    assert (
        distance(
            sel.windows(3, stride=9, step=1)["rgb"].resize(20, 24)[:, 1:].read(), expected[:, :2]
        )
        <= 1
    )
    values, mask = small.read_padded()
    assert (values.shape, mask.sum(1).tolist()) == ((3, 7, 20, 24, 3), [5, 7, 5])


def test_indexing_before_crops_and_indexing_after_picks(sel, clips):
    cropped = sel["rgb"][0, ::2, 4:36, ::-1, 1].resize(16, 16)
    assert distance(cropped.read(), pillow(clips[0]["rgb"][::2, 4:36, ::-1, 1], 16, 16)) <= 1
    small = sel["rgb"][:, :5].resize(20, 24)
    whole = small.read()
    assert np.array_equal(
        small[[2, 1]][:, 3, 5:9, :, 2][..., [7, 0]].read(), whole[[2, 1], 3, 5:9][:, :, [7, 0], 2]
    )
    assert np.array_equal(pickle.loads(pickle.dumps(small[1])).read(), whole[1])
    assert distance(small[1].resize(10, 6).read(), pillow(whole[1], 10, 6)) <= 1
    assert np.array_equal(sel["rgb"][0].resize(40, 48).read(), clips[0]["rgb"])


def test_a_still_picture(sel, clips):
    small = sel["goal"][:, 2:].resize(11, 9)
    assert distance(small.read(), pillow([clip["goal"][2:] for clip in clips], 11, 9)) <= 1
    assert np.array_equal(small[1, 4].read(), small.read()[1, 4])


def test_depth_takes_the_nearest_value_and_flow_is_rescaled(sel, clips):
    expected = pillow(clips[0]["depth"].astype("i4"), 24, 80, Image.Resampling.NEAREST)
    assert distance(sel["depth"][0].resize(24, 80).read(), expected.astype("u2")) == 0
    assert np.allclose(sel["flow"][0].resize(10, 96).read(), [12, 1])
    assert np.allclose(sel["flow"][0, ..., 1].resize(10, 96).read(), 1)
    assert np.allclose(sel["flow_yx"][0].resize(10, 96).read().transpose(0, 2, 3, 1), [2, 16])


def test_a_stored_copy_has_the_same_values_and_meaning(tmp_path, clips):
    sel = ingest(tmp_path, [{"rgb": clip["rgb"]} for clip in clips]).select()
    stored = sel.add_stream("small", sel["rgb"].resize(8, 8), access="student")
    windows = stored.windows(2)
    assert np.array_equal(windows["small"].read(), windows["rgb"].resize(8, 8).read())


def test_a_read_holds_few_pictures_at_full_size(tmp_path, monkeypatch):
    video = np.zeros((256, 256, 256, 3), np.uint8)
    small = ingest(tmp_path, [{"rgb": video}]).select()["rgb"].resize(16, 16)
    shapes, empty = [], buffers.empty
    monkeypatch.setattr(buffers, "empty", lambda s, dtype: shapes.append(s) or empty(s, dtype))
    assert not small.read().any()
    assert video[0].size <= max(map(math.prod, shapes)) <= video.size / 4


def test_what_cannot_be_resized_is_refused(sel):
    for array, size, cause in [
        (sel["speed"], (4, 4), "no pictures"),
        (sel["rgb"][:, :, 0], (4, 4), "no pictures"),
        (sel["codes"], (4, 4), "not displacements"),
        (sel["rgb"], (0, 4), "height"),
        (sel["rgb"], (4, 0.5), "width"),
    ]:
        with pytest.raises(UsageError, match=cause):
            array.resize(*size)
