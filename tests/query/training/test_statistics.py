import numpy as np
import pytest
from numpy.testing import assert_allclose

from cliplake import UsageError
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.training import quantiles, statistics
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


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f2", ">f4", "f8", "?"])
def test_quantiles_equal_numpys(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(statistics, "_PIECE_VALUES", 100)
    monkeypatch.setattr(quantiles, "_MOST_COUNTERS", 1 << 12)
    values = np.random.default_rng(0).standard_cauchy((3, 20, 4, 3)).clip(-100, 100)
    values = {"u1": abs(values), "?": values > 0}.get(dtype, values).astype(dtype)
    selection = make_lake(tmp_path, [{}] * 3, [{"x": x} for x in values], {"x": {}}).select()
    q, exact = [0, 0.01, 0.5, 0.731, 1], values.astype(float)
    assert_allclose(selection.quantiles("x", q), np.quantile(exact, q, (0, 1, 2)), rtol=1e-12)
    assert_allclose(selection.quantiles("x", 0.3, (0, 2)), np.quantile(exact, 0.3, (1, 3)))
    assert_allclose(selection.quantiles("x", q, None), np.quantile(exact, q), rtol=1e-12)


def test_quantiles_count_real_values_only(tmp_path):
    first = np.array([[0, 0, 0], [1, np.nan, np.inf], [2, np.nan, -5], [7, np.nan, 1]])
    arrays = [{"x": first}, {"x": np.array([[0, 0, 0], [4, np.nan, np.inf]])}]
    selection = make_lake(tmp_path, [{}, {}], arrays, {"x": {"first_frame": -1}}).select()
    expected = [[1, np.nan, -5], [3, np.nan, np.inf], [7, np.nan, np.inf]]
    assert_allclose(selection.quantiles("x", [0, 0.5, 1]), expected)
    for q in (50, [], "median", [[0.5]]):
        with pytest.raises(UsageError, match="from 0 to 1"):
            selection.quantiles("x", q)
