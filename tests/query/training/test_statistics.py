import numpy as np
import pytest
from numpy.testing import assert_allclose

from cliplake import UsageError
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.training import statistics
from tests.query.training.lakes import coded_arrays, make_lake


@pytest.mark.parametrize("piece_values", [50, 10**6])
@pytest.mark.parametrize("axis", [-1, None, 0, (1, 3)])
def test_against_numpy_with_a_large_offset(tmp_path, monkeypatch, axis, piece_values):
    monkeypatch.setattr(statistics, "_PIECE_VALUES", piece_values)
    values = np.random.default_rng(0).normal(1e8, [1, 2, 3], (4, 7, 20, 3))
    selection = make_lake(tmp_path, [{}] * 4, [{"x": x} for x in values], {"x": {}}).select()
    reduced = tuple(set(range(4)) - set(np.array(() if axis is None else axis).reshape(-1) % 4))
    mean, std = selection.mean_std("x", axis)
    assert_allclose(mean, values.mean(reduced), rtol=1e-14)
    assert_allclose(std, values.std(reduced), rtol=1e-6)


@pytest.mark.parametrize("piece_values", [40, 10**6])
def test_ragged_axes_count_real_values_only(episodes_lake, monkeypatch, piece_values):
    monkeypatch.setattr(statistics, "_PIECE_VALUES", piece_values)
    clips = [coded_arrays(clip, frames) for clip, frames in enumerate([12, 9, 15, 10, 7])]
    selection = episodes_lake.select()
    for name, row_shape in {"position": (3,), "rgb": (3,), "proprio": (), "mass": ()}.items():
        rows = np.concatenate([clip[name].reshape(-1, *row_shape) for clip in clips])
        mean, std = selection.mean_std(name)
        assert mean.shape == std.shape == row_shape
        assert_allclose((mean, std), (rows.mean(0, float), rows.std(0, float)))
    assert selection.mean_std("position", axis=2)[0][4] == 8


def test_one_long_clip_is_read_in_small_pieces(tmp_path, monkeypatch):
    rgb = np.zeros((256, 128, 128, 3), np.uint8)
    rgb[::2] = 2, 4, 6
    selection = make_lake(tmp_path, [{}], [{"rgb": rgb}]).select()
    sizes, read = [], StreamArray.read
    monkeypatch.setattr(StreamArray, "read", lambda array: sizes.append(array.size) or read(array))
    assert_allclose(selection.mean_std("rgb"), [[1, 2, 3]] * 2)
    assert sum(sizes) == rgb.size > 10 * max(sizes)


def test_bad_arguments_are_refused(episodes_lake):
    with pytest.raises(UsageError, match="axis=9"):
        episodes_lake.select().mean_std("rgb", 9)
    with pytest.raises(UsageError, match="no items"):
        episodes_lake.select()[:0].mean_std("rgb")
