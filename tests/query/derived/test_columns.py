import shutil

import pandas as pd
import polars as pl
import pytest

import cliplake


def test_columns_join_by_id_and_reach_families(lake):
    scores = pd.DataFrame({"sample_id": ["f2_moving", "f0_static"], 'a "b"': [0.1, 0.7]})
    assert lake.add_columns(scores.set_index("sample_id")) is lake
    lake.add_columns(pl.DataFrame({"family_id": ["f3"], "tag": ["odd"]}).cast(pl.Categorical))
    table = cliplake.open(lake.location).select().table
    assert table['a "b"'].to_list() == [0.7, None, None, None, None, 0.1, None, None]
    assert lake.sql("select family_id from families where tag = 'odd'").item() == "f3"
    assert lake.select().scores('a "b"').row(0)[-2:] == (2, 6)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas])
def test_a_selections_own_table_adds_only_what_is_new(toy_lake, tmp_path, convert):
    lake = cliplake.open(shutil.copytree(toy_lake.location, tmp_path / "lake"))
    before = lake.select().table
    for name in ("first", "second"):
        table = lake.select()[::-2].table.with_columns((pl.col("n_objects") / 2).alias(name))
        lake.add_columns(convert(table))
    after = lake.select().table
    assert after.drop("first", "second").equals(before)
    expected = [n / 2 if at % 2 else None for at, n in enumerate(before["n_objects"])]
    assert after["first"].to_list() == after["second"].to_list() == expected
    edited = table.with_columns(pl.col("n_objects") + 0.25, third=1)
    with pytest.raises(cliplake.UsageError, match=r"'n_objects'.*already has it"):
        lake.add_columns(convert(edited))
    with pytest.raises(cliplake.UsageError, match="already has it"):
        lake.add_columns(convert(before))


@pytest.mark.parametrize("table", ["families", "cells"])
def test_a_table_of_groups_adds_only_what_is_new(lake, table):
    before = lake.select().table.columns
    lake.add_columns(lake.sql(f"select *, 2 * n_clips as twice from {table}"))
    after = lake.select().table
    assert set(after.columns) == {*before, "twice"}
    assert after["twice"].to_list() == [4] * 8


def test_columns_are_replaced_only_on_request(lake):
    lake.add_columns({"sample_id": ["f0_static"], "error": [1]})
    lake.add_columns({"sample_id": ["f0_moving"], "error": [2.5]})
    with pytest.raises(cliplake.UsageError, match="overwrite=True"):
        lake.add_columns({"sample_id": ["f0_static"], "error": [3]})
    with pytest.raises(cliplake.UsageError, match="holds Float64"):
        lake.add_columns({"sample_id": ["f1_static"], "error": ["high"]})
    lake.add_columns({"sample_id": ["f0_static"], "error": [3]}, overwrite=True)
    assert lake.select().table["error"].to_list()[:3] == [3, 2.5, None]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sample_id": ["f0_static"], "MASS": [1]}, "already has it"),
        ({"sample_id": ["f0_static"], "start": [1]}, "reserved"),
        ({"sample_id": ["f0_static"] * 2, "x": [1, 2]}, "several rows"),
        ({"sample_id": ["nobody"], "x": [1]}, "no sample_id 'nobody'"),
        ({"sample_id": [None], "x": [1]}, "no sample_id None"),
        ({"x": [1], "y": [2]}, "needs sample_id"),
        ("scores.csv", "DataFrame|needs sample_id"),
    ],
)
def test_refused_columns(lake, columns, message):
    with pytest.raises(cliplake.UsageError, match=message):
        lake.add_columns(columns, overwrite=True)
