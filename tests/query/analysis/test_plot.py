from base64 import b64decode

import numpy as np
import polars as pl
import pytest

import cliplake


@pytest.fixture
def errors():
    return np.random.default_rng(0).random((8, 5))


def test_curves_have_the_tables_values(clean, errors, tmp_path):
    table = clean.select().scores({"a": errors, "b": 2 * errors}, ["camera", "horizon"])
    plot = cliplake.plot(table.reverse())
    panel = plot.figure.axes[0]
    rows = table.filter(score=panel.get_title("left"), camera="static")
    assert panel.lines[1].get_xydata().tolist() == rows["horizon", "mean"].to_numpy().tolist()
    band = panel.collections[1].get_paths()[0].vertices[:, 1]
    assert set(band) == {*rows["low"], *rows["high"]}
    assert [text.get_text() for text in plot.figure.legends[0].texts] == ["moving", "static"]
    assert b64decode(plot._repr_png_()).startswith(b"\x89PNG")
    with pytest.raises(cliplake.UsageError, match="must end in"):
        plot.save(tmp_path / "plot.txt")


def test_bars_keep_text_as_text_and_say_what_is_missing(clean, errors, tmp_path):
    errors[0] = np.nan
    table = (
        clean.select().scores(errors, "camera").with_columns(camera=pl.Series(["$\\x$", "_<b>"]))
    )
    plot = cliplake.plot(table)
    (panel,) = plot.figure.axes
    assert [bar.get_height() for bar in panel.patches] == table["mean"].to_list()
    assert panel.get_title("right") == "1 missing"
    assert "<b>" not in plot.save(tmp_path / "bars.svg").read_text()
    with pytest.raises(cliplake.UsageError, match="plot takes the rows that scores"):
        cliplake.plot(clean.select().table)
