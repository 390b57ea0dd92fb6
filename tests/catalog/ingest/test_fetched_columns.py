"""Updates of a column that comes with a fetch lie over it, as they do over a listed one."""

import json

import numpy as np
import polars as pl
import pytest

import cliplake
from cliplake.catalog.sources.arrays import DOCUMENT
from tests.sources import RECIPE, clip_arrays, write_source

WITH_DOCUMENTS = f"""{RECIPE}
[streams.meta]
path = "id || '.json'"
group = "'{DOCUMENT}'"
table = "clips"
"""


@pytest.fixture
def source(tmp_path):
    folder = write_source(tmp_path / "source", [clip_arrays(number) for number in range(4)])
    for number in range(4):
        describe(folder, number, score=1, size=2)
    return folder


def describe(source, number, **fields):
    (source / f"c{number}.json").write_text(json.dumps(fields))


def column(lake, name):
    return lake.sql(f"select {name} from clips", partial=True).to_series().to_list()


def test_an_update_outlasts_the_fetch(source, tmp_path):
    describe(source, 3, score=0.5, split="train")
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS, catalog_only=True)
    lake.select()[0].fetch("meta")
    lake.select()[1].update(Score=8)
    lake.add_columns(pl.DataFrame({"sample_id": ["c2"], "score": [9]}))
    lake.select()[3].update(split="val").fetch("meta")
    lake.select().fetch("meta")
    assert column(lake, "score") == [1, 8, 9, 0.5]
    assert "source_split" not in lake.select().table


@pytest.mark.parametrize("catalog_only", [False, True])
def test_a_sync_replaces_the_fetched_values_but_not_the_updates(source, tmp_path, catalog_only):
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS)
    lake.select()[1:3].update(score=7)
    for number in range(2):
        describe(source, number, score=3.5)
    lake = cliplake.ingest(source, lake, sync=True, catalog_only=catalog_only)
    assert column(lake, "size") == [None, None, 2, 2]
    lake.select().fetch()
    assert column(lake, "score") == [3.5, 7, 7, 1]
    exported = lake.select()[1:].export(tmp_path / "part", to="lake")
    assert column(cliplake.open(exported), "score") == [7, 7, 1]


def test_a_copy_gets_such_a_column_only_whole(source, tmp_path, caplog):
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS, catalog_only=True)
    lake.select()[0].fetch("meta")
    copy = cliplake.ingest(lake, tmp_path / "copy")
    assert "score" not in copy.select().table
    assert "left out" in caplog.text
    lake.select().fetch("meta")
    assert column(cliplake.ingest(lake, copy), "score") == [1] * 4

    write_source(source, [clip_arrays(number) for number in range(5)])
    describe(source, 4, score=5)
    lake = cliplake.ingest(source, lake, catalog_only=True)
    with pytest.raises(cliplake.SourceError, match="not fetched the column 'score'"):
        cliplake.ingest(lake, copy, sync=True)


def test_a_sync_names_the_added_streams_that_leave_with_a_clip(source, tmp_path, caplog):
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS)
    lake.select().add_stream("mine", np.ones((4, 2)))
    np.savez(source / "c1.npz", **clip_arrays(9))
    assert len(cliplake.ingest(source, lake, sync=True).select().having("mine")) == 3
    assert "clips c1 lose the added streams mine" in caplog.text.replace("'", "")


def test_the_name_of_a_dropped_one_is_the_users(source, tmp_path):
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS)
    lake.select()[0].update(score=7)
    lake.drop(columns="score").select()[1:].update(score="mine")
    np.savez(source / "c1.npz", **clip_arrays(9))
    assert column(cliplake.ingest(source, lake, sync=True), "score") == [None, *["mine"] * 3]


def test_values_that_an_update_cannot_lie_over_are_refused(source, tmp_path):
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS)
    lake.select()[0].update(score=7)
    for number in range(4):
        describe(source, number, score=[{"a": 1}])
    with pytest.raises(cliplake.SourceError, match="'score' has been set to values of type Int64"):
        cliplake.ingest(source, lake, sync=True)


def test_a_partly_fetched_column_is_refused_however_it_is_spelled(source, tmp_path):
    lake = cliplake.ingest(source, tmp_path / "lake", WITH_DOCUMENTS, catalog_only=True)
    lake.select()[0].fetch("meta")
    position = lake.sql("from clips").columns.index("score") + 1
    for spelling in ("score", "c['score']", "struct_extract(c, 'Score')", f"#{position}"):
        with pytest.raises(cliplake.NotFetchedError, match="'score' is incomplete"):
            lake.sql(f"select {spelling} from clips c")
    assert len(lake.sql("select c['sample_id'] from clips c where sample_id != 'score'")) == 4
