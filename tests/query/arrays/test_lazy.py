import pickle
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import cliplake
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.reader import count_decoded
from tests.sources import RECIPE, clip_arrays, write_source


def random_key(rng, shape):
    def part(size):
        kind = rng.integers(7)
        if kind == 0:
            return int(rng.integers(-size - 1, size + 1))
        if kind == 1:
            return rng.integers(-size, max(size, 1), rng.integers(4)).tolist()
        if kind == 2:
            return rng.random(size) < 0.6
        ends = [None, *range(-size - 2, size + 3)]
        return slice(rng.choice(ends), rng.choice(ends), rng.choice([None, 1, 2, 3, -1, -2]))

    parts = [part(size) if rng.random() < 0.6 else slice(None) for size in shape]
    first, last = sorted(rng.integers(len(shape) + 1, size=2))
    return (*parts[:first], ..., *parts[last:]) if rng.random() < 0.4 else tuple(parts[:last])


@pytest.mark.parametrize("stream", ["rgb", "speed", "position", "lens", "gravity"])
def test_chained_indexing_agrees_with_numpy_or_is_refused(lake, clips, stream):
    rng, agreed = np.random.default_rng(0), 0
    whole = np.stack([clip[stream] for clip in clips])
    for _ in range(500):
        lazy, expected = lake.select()[stream], whole
        for _ in range(3):
            key = random_key(rng, expected.shape)
            try:
                expected = expected[key]
            except IndexError:
                with pytest.raises(cliplake.IndexingError):
                    lazy[key]
                break
            try:
                lazy = lazy[key]
            except cliplake.IndexingError as error:
                if "outside" not in str(error):  # NumPy lets a bad index pass beside an empty one
                    assert "reorder" in str(error) or "one list" in str(error)
                else:
                    assert expected.size == 0
                break
            assert lazy.shape == expected.shape
            assert_array_equal(lazy.read(), expected, strict=True)
            agreed += 1
    assert agreed > 500


@pytest.mark.parametrize("key", [None, 1.5, "rgb", True, [[0], [0, 1]], (..., ...), slice(0, 2, 0)])
def test_unsupported_keys_are_errors(lake, key):
    with pytest.raises(cliplake.IndexingError):
        lake.select()["rgb"][key]


def test_ragged_axes(ragged_lake, ragged_clips):
    position = ragged_lake.select()["position"]
    assert position.shape == (5, None, None, 2)
    with pytest.raises(cliplake.ShapeError, match=r"'c0'.*'c1'"):
        position.read()
    with pytest.raises(cliplake.IndexingError, match="'c1'"):
        position[:, 10]
    assert position[[1, 3]].shape == (2, 9, None, 2)
    assert_array_equal(position[2].read(), ragged_clips[2]["position"])
    for key in [np.s_[:8, :3], np.s_[-4:, -1], np.s_[[0, -1], :2, 1]]:
        expected = np.stack(
            [clip["position"][key[0]][(slice(None), *key[1:])] for clip in ragged_clips]
        )
        assert_array_equal(position[:, key[0]][(slice(None), slice(None), *key[1:])], expected)

    values, mask = position.read_padded()
    assert (values.shape, mask.shape) == ((5, 20, 5, 2), (5, 20, 5))
    for item, clip in enumerate(ragged_clips):
        assert_array_equal(values[item][mask[item]], clip["position"].reshape(-1, 2))
    assert not values[~mask].any()


def test_dtypes_that_differ_widen_only_where_it_is_exact(tmp_path):
    clips = [clip_arrays(0), clip_arrays(1)]
    clips[1]["speed"] = clips[1]["speed"].astype(np.float64) / 3
    clips[0]["lens"] = np.full((3, 3), 2**60 + 1)
    sel = cliplake.ingest(write_source(tmp_path / "s", clips), tmp_path / "l", RECIPE).select()
    assert_array_equal(sel["speed"].read(), np.stack([c["speed"] for c in clips]), strict=True)
    assert_array_equal(sel["lens"][0].read(), clips[0]["lens"], strict=True)
    with pytest.raises(cliplake.ShapeError, match="dtype"):
        sel["lens"].read()


def test_indexing_reads_nothing(lake, tmp_path):
    copy = shutil.copytree(
        lake.location, tmp_path / "lake", ignore=shutil.ignore_patterns("arrays")
    )
    lazy = cliplake.open(copy).select().windows(4)["rgb"][3:40:2, ::2, 1:][[0, 5], ..., 0]
    assert (lazy.shape, lazy.dtype, len(lazy), lazy.nbytes) == ((2, 2, 5, 5), np.uint8, 2, 100)
    assert "(2, 2, 5, 5)" in repr(lazy)
    with pytest.raises(cliplake.DamageError):
        lazy.read()


def test_a_read_decodes_only_the_chunks_that_it_needs(tmp_path):
    from cliplake.demo import render_clip

    clips = [{"rgb": render_clip(seed, size=128).rgb} for seed in range(2)]
    lake = cliplake.ingest(write_source(tmp_path / "s", clips), tmp_path / "l", RECIPE)
    path, start = lake.sql("select zarr_path, zarr_start from assets where sample_id = 'c1'").row(0)
    chunk_frames = zarr.open_array(tmp_path / "l" / path).chunks[0]
    assert chunk_frames <= 16
    for frames in ([40], [3, 4, 5], [0, 95], list(range(36, 96, 4))):
        with count_decoded() as decoded:
            assert_array_equal(lake.select()["rgb"][1, frames], clips[1]["rgb"][frames])
        assert decoded.chunks == len({(start + frame) // chunk_frames for frame in frames})


def test_out_and_held_results(lake, clips):
    rgb = lake.select()["rgb"]
    held = rgb[0].read()[2:4]
    out = np.zeros((12, 6, 5, 6), np.uint8)[..., ::2]
    for number in range(1, 6):
        assert rgb[number].read(out=out) is out
        assert_array_equal(out, clips[number]["rgb"])
    assert_array_equal(held, clips[0]["rgb"][2:4])
    with pytest.raises(cliplake.ShapeError):
        rgb[0].read(out=np.zeros((12, 6, 5, 3)))


def test_pickles(lake, clips):
    sel = lake.select()[[4, 1]]
    assert_array_equal(pickle.loads(pickle.dumps(sel["rgb"][1])), clips[1]["rgb"])
    assert_array_equal(pickle.loads(pickle.dumps(sel))["rgb"][0], clips[4]["rgb"])


def test_a_small_part_pickles_alone(toy_lake):
    position = toy_lake.select().windows(4, 30, pad=(2, 0))["position"]
    for part in (position[200], position[[250, 3, 100], :, :3], position[40:44, 0]):
        assert len(pickle.dumps(part)) < len(pickle.dumps(position)) / 2
        assert_array_equal(pickle.loads(pickle.dumps(part)).read_padded()[0], part.read_padded()[0])


def test_the_form_of_an_index_does_not_change_the_work(toy_lake, monkeypatch):
    rgb, work = toy_lake.select()["rgb"], []
    for frames in ([3, 4, 5], slice(3, 6)):
        with count_decoded() as decoded:
            rgb[7, frames].read()
        work.append((decoded.chunks, decoded.size_bytes))
    assert work[0] == work[1]

    calls, read = [], ZarrReader.read
    monkeypatch.setattr(ZarrReader, "read", lambda *a, **k: calls.append(1) or read(*a, **k))
    assert len(toy_lake.select().windows(4, step=5)["rgb"][::6][:1000].read()) == 1000
    assert len(calls) == 1


def test_torch_takes_a_lazy_array(lake, clips):
    torch = pytest.importorskip("torch")
    assert_array_equal(torch.as_tensor(lake.select()["rgb"][2]), clips[2]["rgb"], strict=True)


def test_damage_names_its_clip(lake, tmp_path):
    copy = cliplake.open(shutil.copytree(lake.location, tmp_path / "lake"))
    query = "select zarr_path from assets where sample_id = 'c3' and stream = 'lens'"
    shutil.rmtree(tmp_path / "lake" / copy.sql(query).item())
    with pytest.raises(cliplake.DamageError, match="clip 'c3', stream 'lens'"):
        copy.select()[3:]["lens"].read()


@pytest.mark.parametrize("stream", ["rgb", "action", "lens"])
def test_later_batches_equal_a_first_read(ragged_lake, stream):
    clips = ragged_lake.select()[::-1]
    ranges = ragged_lake.select("select sample_id, 7 as start, 0 as stop, -2 as step from clips")
    frames = ragged_lake.select("select sample_id, 3 as frame from clips")
    windows = clips.windows(3, 2, 2).having(stream), clips.windows(2, pad=(1, 3)).having(stream)
    for sel in (*windows, ranges, ranges.windows(2, pad=(3, 1)), frames, clips[[1, 3]]):
        array = sel[stream][..., ::-1]
        for seed in range(3):
            positions = np.random.default_rng(seed).integers(-len(sel), len(sel), 7)
            assert_array_equal(array[positions], sel[stream][positions].read()[..., ::-1])
        whole = sel[stream]
        for crop in (np.s_[1:], np.s_[1:], np.s_[1:], np.s_[:1]):
            assert_array_equal(whole[positions, crop], sel[stream][positions].read()[:, crop])
    short = clips.windows(4)["action"]
    short[0].read(), short[0].read()
    with pytest.raises(cliplake.IndexingError, match="has no 'action'"):
        short[-1].read()
