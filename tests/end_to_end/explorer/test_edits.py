import pytest

import cliplake
from tests.end_to_end.explorer.client import ALL, Client

HEAVY = f"{ALL} where mass > 2.95"


@pytest.fixture
def editing(own_lake):
    with own_lake.explore(edit=True) as explorer:
        yield Client(explorer.address)


def edit(client, action, sql=ALL, **options):
    snapshot = client.ask("lake")["snapshot"]
    return client.ask("edit", {"sql": sql, "snapshot": snapshot, "action": action, **options})


def test_each_edit_is_a_snapshot_and_can_be_undone(editing, own_lake):
    first = own_lake.snapshot
    assert edit(editing, "set", HEAVY, name="bad", value="true") == "Set bad to true for 3 clips"
    edit(editing, "set", items=[{"sample_id": "clip00"}], name="camera", value="7")
    edit(editing, "drop", items=[{"sample_id": "clip29"}])
    lake = cliplake.open(own_lake.location)
    assert lake.snapshot == own_lake.snapshot == first + 3
    assert lake.sql(f"{ALL} where bad or camera = '7' order by 1").to_series().to_list() == [
        *("clip00", "clip27", "clip28")
    ]
    result = editing.search()
    assert (result["count"], result["facets"]["bad"]["clips"]) == (29, [2, 27])
    for _ in range(3):
        editing.ask("undo", {})
    assert own_lake.sql("from clips").equals(cliplake.open(lake, first).sql("from clips"))
    assert "no edit to undo" in editing.refusal("undo", {})


def test_each_clip_gets_the_whole_of_a_list(editing, own_lake):
    edit(editing, "set", HEAVY, name="corner", value="[1, 2, 3]")
    edit(editing, "set", HEAVY, name="Camera", value="7")
    rows = own_lake.sql("select corner, camera from clips where mass > 2.95").rows()
    assert rows == [([1, 2, 3], "7")] * 3


def test_spans_gather_in_a_saved_selection(editing, own_lake):
    for start in (2, 9, 2):
        span = {"sample_id": "clip04", "start": start, "stop": start + 3, "step": 1}
        edit(editing, "save", items=[span], name="slips")
    ((_, sql),) = editing.ask("lake")["saved"]
    assert own_lake.select(sql).table.select("start", "stop").rows() == [(2, 5), (9, 12)]
    assert editing.click(sql, "split", "train")["count"] == 2


def test_a_stale_page_and_an_undo_over_another_writer_are_refused(editing, own_lake):
    stale = {"sql": ALL, "snapshot": own_lake.snapshot, "action": "drop"}
    edit(editing, "drop", HEAVY)
    assert "has changed" in editing.refusal("edit", stale)
    cliplake.open(own_lake).select()[:1].update(theirs=1)
    assert "another program" in editing.refusal("undo", {})
    assert cliplake.open(own_lake).sql("select count(*), sum(theirs) from clips").row(0) == (27, 1)


def test_an_emptied_lake_still_answers_and_a_pinned_one_is_not_edited(editing, own_lake):
    edit(editing, "drop")
    assert (editing.search()["count"], editing.items(ALL)) == (0, [])
    with pytest.raises(cliplake.UsageError, match="cannot be edited"):
        cliplake.open(own_lake, 1).explore(edit=True)


def test_fetch_gives_a_card_its_pictures(toy_source, tmp_path):
    thin = cliplake.ingest(toy_source, tmp_path / "thin", catalog_only=True)
    with thin.explore(edit=True) as explorer:
        client = Client(explorer.address)
        edit(client, "fetch", items=client.items(ALL)[:1])
        cards = client.ask("cards", {"sql": ALL, "first": 0, "count": 2, "stream": "rgb"})
    assert ["reel" in card for card in cards] == [True, False]
