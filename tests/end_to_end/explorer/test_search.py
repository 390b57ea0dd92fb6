"""Counts and written SQL, against plain Python over the clips' known fields."""

import json
from collections import Counter
from io import BytesIO
from urllib.parse import urlencode

import duckdb
import numpy as np
import polars as pl
import pytest
from PIL import Image

import cliplake
from cliplake.explorer.facets import facet_of
from tests.end_to_end.explorer.client import ALL, CLIPS, Client
from tests.query.display.lakes import colour, lake_of

BY_ID = {clip["sample_id"]: clip for clip in CLIPS}


def counts(facet):
    pairs = zip(facet["clips"], facet["families"], strict=True)
    return dict(zip(facet["labels"], pairs, strict=True))


def test_a_facet_counts_what_the_other_filters_leave(client):
    result = client.click(client.click(ALL, "split", "test", "null")["sql"], "camera", "it's")
    assert (
        result["sql"] == f"{ALL}\nwhere (split = 'test' or split is null)\n  and camera = 'it''s'"
    )
    assert (result["count"], result["families"]) == (4, 4)
    assert counts(result["facets"]["split"]) == {"test": (4, 4), "train": (4, 4), "null": (0, 0)}
    assert counts(result["facets"]["camera"])["front"] == (10, 6)
    assert result["facets"]["split"]["chosen"] == [0, 2]
    assert client.click(client.click(result["sql"], "camera", "it's")["sql"], "split", "null")[
        "sql"
    ] == (f"{ALL}\nwhere split = 'test'")


@pytest.mark.parametrize(
    "sql",
    [
        "FROM clips WHERE mass BETWEEN 0.5 AND 2 AND mass <> 1;",
        "from clips select sample_id where mass < 1 or mass > 2 -- the ends",
        'from clips where case when mass > 1 and mass < 2 then true else "order" = 1 end',
        "select sample_id, -mass as score from clips order by score limit 20",
        "select c.sample_id from clips c where c.mass > 1 order by c.mass desc",
        "select family_id, 1 as score from families where family_id <> 'family1'",
        "select distinct family_id from clips where camera = 'front' and mass < 2",
        "select sample_id, frame from frames where height > 300",
        "select sample_id, frame from frames join clips using (sample_id) where frame = 3",
        "select sample_id, 2 as start, 9 as stop, 3 as step from clips where 'é' <> camera",
        f"{ALL} where mass < 1 union {ALL} where mass > 2",
        "with clips as (select sample_id from main.clips where mass > 1) from clips",
    ],
)
def test_a_click_narrows_any_query_and_keeps_its_order(client, sql):
    before = client.items(sql)
    narrowed = client.click(sql, "order", "1")["sql"]
    after = client.items(narrowed)
    assert after == [item for item in before if BY_ID[item["sample_id"]]["order"] == 1]
    assert 0 < len(after) < len(before)
    assert client.items(client.click(narrowed, "order", "1")["sql"]) == before
    ordered = client.search(narrowed, order={"column": "mass", "descending": True})
    masses = [BY_ID[item["sample_id"]]["mass"] for item in client.items(ordered["sql"])]
    assert masses == sorted((BY_ID[item["sample_id"]]["mass"] for item in after), reverse=True)
    assert ordered["order"] == {"column": "mass", "descending": True}


def test_typed_conditions_tick_their_values_and_scores_sort(client):
    result = client.search("select sample_id, -mass as score from clips where camera like 'f%'")
    camera = result["facets"]["camera"]
    assert [camera["labels"][code] for code in camera["chosen"]] == ["front"]
    sql = client.search(result["sql"], order={"column": "score"})["sql"]
    (card,) = client.ask("cards", {"sql": sql, "first": 0, "count": 1, "labels": ["score"]})
    assert (card["item"], card["labels"]) == ({"sample_id": "clip29"}, [["score", "-3.2"]])


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(np.arange(40, dtype=np.float32) / 10 + np.float32(0.7)),
        pl.Series([*np.linspace(-3e-9, 7e-9, 30), None, np.nan, np.inf, -np.inf]),
        pl.Series(np.arange(20) * 3 - 7),
        pl.Series(2**60 + np.arange(20)),
        pl.Series([0.1 + 0.2, 0.3, 1e300, None, np.nan]),
        pl.Series([0.7, 0.1], dtype=pl.Float32),
        pl.Series([True, False, None, True]),
        pl.Series(["2020-01-02", "2021-03-04"]).str.to_date(),
        pl.Series([["a", "b", "a"], [], None, ["b'"], ["b"]]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_the_sql_of_each_value_selects_the_clips_that_it_counts(column):
    keys = np.arange(len(column))
    facet = facet_of(column.alias("x"), keys)
    clips, _ = facet.count(keys, keys)
    with duckdb.connect() as connection:
        connection.register("clips", column.to_frame("x").to_arrow())
        for code, count in enumerate(clips):
            query = (
                f"select count(*) from (from clips offset 0) where {facet.condition('x', [code])}"
            )
            assert connection.sql(query).fetchall() == [(count,)], query
    assert sum(clips) >= len(column) - 4


def test_the_map_leaves_out_only_empty_cells(client):
    answer = client.ask("map", {"sql": ALL, "x": "order", "y": "split"})
    x, y = answer["x"]["labels"], answer["y"]["labels"]
    cells = {(x[cell["x"]], y[cell["y"]]): cell["clips"] for cell in answer["cells"]}
    assert cells == Counter((str(clip["order"]), clip["split"] or "null") for clip in CLIPS)
    assert len(client.ask("map", {"sql": ALL, "x": "camera", "y": "split"})["cells"]) == 7


def test_the_result_leaves_as_a_file_and_as_python(client, varied, tmp_path):
    result = client.click("select sample_id, 2 as start, 5 as stop from clips", "camera", "it's")
    expected = [(clip["sample_id"], 2) for clip in CLIPS if clip["camera"] == "it's"]
    _, text = client.raw(f"api/selection.jsonl?{urlencode({'sql': result['sql']})}")
    (tmp_path / "selection.jsonl").write_bytes(text)
    names = {}
    exec(result["python"], names)
    for selection in (names["sel"], varied.load_selection(tmp_path / "selection.jsonl")):
        assert selection.table.select("sample_id", "start").rows() == expected


def test_a_selection_opens_on_its_own_items(varied):
    windows = varied.select()[3:6].windows(8, stride=8, pad=(2, 0))
    with windows.explore() as explorer:
        client = Client(explorer.address)
        result = client.click(client.ask("lake")["start"], "camera", "front")
        cards = client.ask("cards", {"sql": result["sql"], "first": 0, "count": 9, "stream": "rgb"})
        page = Image.open(BytesIO(client.raw(cards[0]["reel"]["address"] + "0")[1]))
    assert [card["item"]["start"] for card in cards] == [-2, 6]
    tiles = [page.getpixel((32 * (n % 2), 32 * (n // 2))) for n in range(8)]
    assert tiles == [tuple(colour(3, frame)) for frame in (0, 0, 0, 1, 2, 3, 4, 5)]
    names = {"lake": varied, "sel": windows}
    exec(result["python"], names)
    assert names["chosen"].table["start"].to_list() == [-2, 6]


def test_a_clip_has_its_bank_events_and_family(toy_lake):
    (sample_id,) = toy_lake.sql("select min(sample_id) from futures where stream = 'rgb'").row(0)
    with toy_lake.explore() as explorer:
        page = Client(explorer.address).ask("clip", {"item": {"sample_id": sample_id}})
    panels = {panel["label"]: panel for panel in page["scene"]["groups"][0]["panels"]}
    assert panels["futures/rgb, draw 1"]["positions"] == list(range(36, 96))
    assert panels["futures/observation"]["end"] == 36
    query = """select count(*) from events where sample_id = $1 union all select n_clips - 1
        from families where family_id = (select family_id from clips where sample_id = $1)"""
    expected = toy_lake.sql(query, [sample_id]).to_series().to_list()
    assert sorted([page["tables"][0]["total"], page["family"]["total"]]) == sorted(expected)


def test_unfetched_clips_and_lakes_without_pictures_have_cards(toy_source, tmp_path):
    thin = cliplake.ingest(toy_source, tmp_path / "thin", catalog_only=True)
    thin.select()[1].fetch("rgb")
    request = {"sql": ALL, "first": 0, "count": 2}
    with thin.explore() as explorer:
        client = Client(explorer.address)
        waiting, ready = client.ask("cards", request | {"stream": "rgb"})
        assert (waiting["note"], ready["reel"]["count"]) == ("not fetched", 96)
        assert "rgb" in client.ask("clip", {"item": waiting["item"]})["unfetched"]
        frames = {"sql": "select sample_id, frame from frames"}
        assert json.loads(client.raw("api/search", frames)[1])["isUnfetched"]
        assert client.search(**frames, partial=True)["count"] == 96
    states = lake_of(tmp_path / "states", {"a": {"action": np.arange(12.0).reshape(6, 2)}})
    with states.explore() as explorer:
        client = Client(explorer.address)
        (stream,) = client.ask("lake")["streams"]
        (card,) = client.ask("cards", request | {"stream": stream["name"]})
    assert card["chart"]["lines"][1]["values"] == [1, 3, 5, 7, 9, 11]
