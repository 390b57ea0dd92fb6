"""A column that comes with a fetch never answers for the fetched clips alone."""

import json

import numpy as np
import pytest

import cliplake
from cliplake import NotFetchedError
from tests.end_to_end.explorer.client import ALL, Client

GRIPS = [7, 8, 7, 8]


@pytest.fixture
def lake(tmp_path):
    """Four clips, of which the first two are fetched."""
    (source := tmp_path / "source").mkdir()
    for number, grip in enumerate(GRIPS):
        np.savez(source / f"{number}.npz", rgb=np.zeros((3, 8, 8, 3), np.uint8))
        np.save(source / f"{number}.npy", np.array(grip))
    rows = [{"sample_id": str(number), "side": number % 2} for number in range(4)]
    (source / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    streams = {
        "rgb": {"path": "sample_id || '.npz'", "key": "rgb"},
        "grip": {"path": "sample_id || '.npy'", "table": "clips"},
    }
    recipe = {"clips": {"files": ["clips.jsonl"]}, "streams": streams}
    listed = cliplake.ingest(source, tmp_path / "lake", recipe=recipe, catalog_only=True)
    listed.select()[:2].fetch(["rgb"])
    return cliplake.open(tmp_path / "lake")


def test_a_query_that_names_the_column_needs_every_clip(lake):
    queries = [
        "from clips where grip = 7",
        'select count("GRIP") from clips',
        "from (from clips) as c where c.grip is not null",
        "from clips join (values (7)) as wanted(grip) using (grip)",
        "from clips where columns('^gr') = 7",
        "pivot clips on grip",
        "from memory.main.clips where grip = 7",
        "from families where grip = 7",
    ]
    for query in queries:
        with pytest.raises(NotFetchedError, match=r"2 clips .*fetch\(\['grip'\]\).*partial=True"):
            lake.sql(query)
    assert lake.sql(queries[0], partial=True)["sample_id"].to_list() == ["0"]
    lake.select().fetch(["grip"])
    assert cliplake.open(lake.location).sql(queries[0])["sample_id"].to_list() == ["0", "2"]


def test_before_any_fetch_an_unknown_column_points_to_one(lake):
    listed = cliplake.open(lake.location, snapshot=1)
    for call in (
        lambda: listed.sql("select grip from clips"),
        lambda: listed.select().where("grip"),
    ):
        with pytest.raises(cliplake.CliplakeError, match=r"come with sel.fetch\(\['grip'\]\)"):
            call()


def test_whole_rows_and_namesakes_need_no_fetch(lake, tmp_path):
    everything = lake.select("from clips")
    assert lake.sql("from clips")["grip"].to_list() == [7, 8, None, None]
    assert everything.table["grip"].to_list() == [7, 8, None, None]
    assert len(lake.sql("select * exclude (grip) from clips")) == 4
    assert len(lake.select("select sample_id, side as grip from clips").where("grip = 1")) == 2
    assert len(everything.where("side > avg(side) over ()")) == 2
    everything.export(tmp_path / "clips.duckdb", to="duckdb")
    everything.export(tmp_path / "selection.jsonl")
    assert len(lake.load_selection(tmp_path / "selection.jsonl")) == 4


def test_a_selection_needs_only_its_own_clips(lake):
    everything = lake.select("select *, 1 as extra from clips")
    for call in [
        lambda: everything.where("grip = 7"),
        lambda: everything[1:3].where("Grip is null"),
        lambda: everything.sample(1, by="grip"),
        lambda: lake.select().sampler(4, weights={True: 1}, by="grip = 7"),
    ]:
        with pytest.raises(NotFetchedError, match=r"selected clips, such as '2'.*cliplake fetch"):
            call()
    assert len(everything.where("grip = 7", partial=True)) == 1
    assert len(everything[:2].where("grip = 7")) == 1
    assert everything[:2].dataset(labels="grip").read([0, 1])["label_grip"].tolist() == GRIPS[:2]
    assert len(everything.fetch(["grip"]).where("grip = 7")) == 2


def test_the_explorer_offers_no_facet_that_would_miscount(lake):
    with lake.explore() as explorer:
        client = Client(explorer.address)
        facets = [facet["name"] for facet in client.ask("search", {"sql": ALL})["facets"]]
        assert "side" in facets and "grip" not in facets
        query = {"sql": f"{ALL} where grip = 7", "partial": True}
        assert client.ask("search", query)["count"] == 1
        cards = client.ask("cards", {"sql": ALL, "first": 0, "count": 4, "labels": ["grip"]})
        assert [len(card["labels"]) for card in cards] == [1, 1, 0, 0]
