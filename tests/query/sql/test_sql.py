import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source


def test_results_are_plain(lake):
    row = lake.sql("select sum(n_frames) as n, 1 as n, interval 2 hour as wait from clips")
    assert row.rows(named=True) == [{"n": 72, "n_1": 1, "wait": timedelta(hours=2)}]
    assert row["n"].dtype.is_integer()


def test_params_may_come_from_numpy_polars_or_a_set(lake):
    ids = ["c4", "c1"]
    for wanted in (pl.Series(ids), np.array(ids), set(ids), tuple(ids)):
        found = lake.select("from clips where sample_id in ? and fps = ?", [wanted, np.int64(30)])
        assert found.table["sample_id"].to_list() == ["c1", "c4"]
    assert len(lake.select().where("mass < $m", {"m": np.float32(0.75)})) == 3
    assert lake.sql("select year(?)", [np.datetime64("2020-01-02", "ns")]).item() == 2020
    for options in ({"params": "train"}, {"params": 5}, {"tables": pl.DataFrame()}):
        with pytest.raises(cliplake.UsageError, match="must be a"):
            lake.sql("select ?", **options)


def test_a_lake_stands_for_its_location(lake):
    assert cliplake.verify(lake).is_empty()
    assert cliplake.open(lake, snapshot=1).location == lake.location
    for arguments in ([None], [lake, 0], [lake, 1.5]):
        with pytest.raises(cliplake.UsageError):
            cliplake.open(*arguments)


def test_every_kind_of_read(lake):
    assert lake.sql("pivot clips on split using count(*) group by mass;").height == 2
    assert "sample_id" in lake.sql("describe frames")["column_name"]
    assert set(lake.sql("show tables")["name"]) == set(lake.tables)
    assert lake.sql("explain select count(*) from clips").height
    assert lake.sql('from "Clips" -- a comment').height == 6


def test_bad_sql_says_what_is_wrong(lake):
    with pytest.raises(cliplake.QueryError, match=r"(?s)selct.*Tables: clips"):
        lake.sql("selct 1")
    with pytest.raises(cliplake.QueryError, match=r"'mass' varies within families.*'f0'"):
        lake.sql("select mass from families")
    with pytest.raises(cliplake.QueryError):
        lake.sql("select ?", [1, 2])
    with pytest.raises(cliplake.QueryError):
        lake.sql("from t", tables={"t": object()})


@pytest.mark.parametrize(
    "query",
    [
        "copy (select 1) to '{table}'",
        "select 1; copy (select 1) to '{table}'",
        "explain analyze copy (select 1) to '{table}'",
        "with w as (copy (select 1) to '{table}') select 1",
        "copy (pivot clips on split) to '{table}'",
        "from query('with w as (copy (select 1) to ''{table}'') select 1')",
        "from enable_logging(storage = 'file', storage_path = '{table}')",
        "drop view clips",
        "set enable_external_access = true",
        "install httpfs",
        "from read_text('{outside}')",
        "from 'http://127.0.0.1:9/table.parquet'",
    ],
)
def test_a_query_only_reads_the_lake(lake, tmp_path, query):
    copy = Path(shutil.copytree(lake.location, tmp_path / "lake"))
    (outside := tmp_path / "note.txt").write_text("private")
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    with pytest.raises(cliplake.QueryError):
        cliplake.open(copy).sql(query.format(table=next(copy.glob("tables/*")), outside=outside))
    assert before == {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}


def test_threads_share_a_lake(lake):
    fresh = cliplake.open(lake.location)
    query = "select sample_id, frame from frames where frame < ?"
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda n: len(fresh.select(query, [n])["rgb"].read()), range(1, 13))
    assert list(counts) == [6 * n for n in range(1, 13)]


def test_a_lake_in_an_awkward_folder(lake, tmp_path):
    copy = shutil.copytree(lake.location, tmp_path / "split=val" / "it's [a] *lake?")
    sel = cliplake.open(copy).select("select sample_id from clips where split = 'test'")
    assert sel["speed"][:, 0].read().tolist() == [400, 500]
    assert sel.table["split"].to_list() == ["test", "test"]


def test_nan_compares_alike_in_every_row_group(tmp_path):
    clip = clip_arrays(0)
    clip["speed"][3] = np.nan
    lake = cliplake.ingest(write_source(tmp_path / "s", [clip]), tmp_path / "l", RECIPE)
    assert lake.sql("select frame from frames where speed > 99")["frame"].to_list() == [3]
    assert lake.sql("select count(*) from frames where speed < 99").item() == 11
    assert lake.sql("select max(time) from frames").item() == 11 / 30


@pytest.mark.parametrize(
    "value", ["'infinity'::date", "['-infinity'::timestamp]", "{'t': 'infinity'::timestamp_ns}"]
)
def test_dates_that_a_data_frame_cannot_hold(lake, value):
    with pytest.raises(cliplake.QueryError, match="infinite or far-off date"):
        lake.sql(f"select {value} as d")
    assert lake.sql("select [date '2020-01-02', null], null::timestamptz").height == 1


@pytest.mark.parametrize("value", [f"'{2**127}'::uhugeint", "interval 2000000000 month"])
def test_numbers_that_a_data_frame_cannot_hold(lake, value):
    with pytest.raises(cliplake.QueryError, match="cast 'big' to VARCHAR"):
        lake.sql(f"select {value} as big")


def test_no_way_to_a_column_of_frames_gives_only_the_fetched_part(tmp_path):
    source = write_source(tmp_path / "source", [clip_arrays(number) for number in range(3)])
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True)
    lake.select()[0].fetch()
    for query in ("from query_table('frames')", 'select count(*) as "show" from frames'):
        with pytest.raises(cliplake.NotFetchedError):
            lake.sql(query)
    assert "speed" in lake.sql("describe from frames")["column_name"]
    lake.select().fetch("rgb")
    for query in (
        "select frame from frames where columns('^spe') >= 0",
        "select f['speed'] from frames f",
        "select count(speed) from query_table('frames')",
        "select count(d) from main.frames f(a, b, c, d)",
        "summarize frames",
        "select count(speed) from memory.main.frames",
        'select count(speed) from "MEMORY" . frames',
        "select count(speed) from query_table('memory.main.frames')",
    ):
        with pytest.raises(cliplake.NotFetchedError, match="cliplake fetch"):
            lake.sql(query)
    assert lake.sql("with f as (from frames) select count(time) from f").item() == 36
    assert lake.sql("select count(speed) from frames", partial=True).item() == 12


@pytest.mark.parametrize("listed_as", ["speed", "others"])
def test_a_second_source_that_has_yet_to_give_a_stream_is_awaited(tmp_path, listed_as):
    lake = cliplake.ingest(write_source(tmp_path / "a", [clip_arrays(0)]), tmp_path / "l", RECIPE)
    recipe = RECIPE.replace("arrays", listed_as)
    if listed_as == "speed":
        recipe = recipe.replace('"*"', '"speed"')
    source = write_source(tmp_path / "b", [clip_arrays(1)])
    lake = cliplake.ingest(source, lake, recipe, name="b", catalog_only=True)
    sel = lake.select().fetch("rgb")
    with pytest.raises(cliplake.NotFetchedError):
        lake.sql("select count(speed) from frames")
    assert len(sel.having("speed")) == 2
    assert sel.fetch("speed")["speed"][:, 0].read().tolist() == [0, 100]
