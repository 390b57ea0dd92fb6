"""Handing a selection to other libraries, and the manners of a read in a notebook."""

import signal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from cliplake.errors import DamageError, ShapeError, TooLargeError
from cliplake.query.arrays import adapters
from cliplake.query.arrays import stream_array as lazy
from tests.query.display.ipython import run_cells
from tests.query.display.lakes import video

VIDEOS = np.stack([video(clip, 20) for clip in range(4)])


@pytest.mark.parametrize("chunk_bytes", [500, 5000, 60_000, 1 << 20])
def test_dask_gives_the_same_values_in_any_chunks(lake, monkeypatch, chunk_bytes):
    monkeypatch.setattr(adapters, "_CHUNK_BYTES", chunk_bytes)
    array = lake.select()["rgb"][:4].to_dask()
    assert np.prod(array.chunksize) <= chunk_bytes
    for key in (np.s_[:], np.s_[::-1, 3], np.s_[[2, 0], 5:9], np.s_[1, 2, 3, 4, 0], np.s_[:0]):
        np.testing.assert_array_equal(array[key].compute(), VIDEOS[key], strict=True)


def test_adapters_read_nothing_until_computed(frameless_lake):
    rgb = frameless_lake.select()["rgb"][:4]
    for mean in (rgb.to_dask().mean(), rgb.to_xarray().mean("time")):
        with pytest.raises(DamageError):
            mean.compute()


def test_xarray_names_axes_and_items(lake):
    selection = lake.select()
    array = selection["rgb"][[3, 0], 2::3].to_xarray()
    assert array.dims == ("item", "time", "y", "x", "channel")
    assert array.sample_id.values.tolist() == ["clip3", "clip0"]
    np.testing.assert_array_equal(array.sel(time=5), VIDEOS[[3, 0], 5])
    windows = selection[2].windows(4, stride=8)["height"].to_xarray()
    assert windows.start.values.tolist() == [0, 8, 16]
    np.testing.assert_array_equal(windows, 3 * (windows.start + windows.time))
    matched = selection[:4].matched("trajectory_id", "camera")["height"].to_xarray()
    assert matched.dims == ("set", "variant", "time")
    assert selection["height"][2, 5].to_xarray().compute().item() == 15
    assert selection[:0]["rgb"][:, :3].to_xarray().shape == (0, 3, 18, 24, 3)
    assert "time" not in selection["height"][:, -2:].to_xarray().coords


def test_ragged_arrays_are_refused(lake):
    with pytest.raises(ShapeError, match="common size"):
        lake.select()["rgb"].to_xarray()


def test_tables_pass_through_arrow(toy_lake):
    windows = toy_lake.select("from clips where split = 'test'").windows(48, stride=48)
    ids = toy_lake.sql("select sample_id from clips where split = 'test'")["sample_id"]
    expected = sorted((sample_id, start) for sample_id in ids for start in (0, 48))
    assert sorted(pl.DataFrame(windows).select("sample_id", "start").rows()) == expected
    frame = pd.DataFrame.from_arrow(windows)
    assert sorted(zip(frame["sample_id"], frame["start"], strict=True)) == expected
    with duckdb.connect() as connection:
        assert sorted(connection.sql("select sample_id, start from windows").fetchall()) == expected


def test_stream_names_complete(toy_lake, tmp_path):
    names = f"""import cliplake
sel = cliplake.open({toy_lake.location!r}).select()
pairs, futures = sel.matched("family_id"), sel.futures"""
    lines = {'sel["seg': "segmentation", 'pairs["dep': "depth", 'futures["v': "velocity"}
    cells = [f"get_ipython().Completer.complete(line_buffer={line!r})[1]" for line in lines]
    shown, _ = run_cells([names, *cells], tmp_path)
    for forms, name in zip(shown, lines.values(), strict=True):
        assert name in forms["text/plain"]


def test_a_read_past_memory_is_refused_before_it_starts(toy_lake):
    huge = toy_lake.select()["rgb"][np.zeros(2_000_000, int)][:, np.zeros(10_000, int)]
    with pytest.raises(TooLargeError, match=r"15.4 TB.*batches"):
        huge.read()


def test_ctrl_c_stops_a_long_read_and_the_next_one_works(lake, monkeypatch):
    rgb, pieces, read = lake.select()["rgb"][:4], [], lazy.StreamArray._fill

    def interrupted(*arguments):
        pieces.append(read(*arguments))
        if len(pieces) == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(lazy, "_PIECE_BYTES", 1000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lazy.StreamArray, "_fill", interrupted)
        rgb.read()
    assert len(pieces) == 2
    np.testing.assert_array_equal(rgb.read(), VIDEOS)
