"""Every call sees the columns that `sel.table` shows."""

import numpy as np
import pytest

import cliplake

QUERY = """select sample_id, mass - 1 as a_0, 2 * mass as a_1, 'x' as family_id, 5 as __row,
    split as key from clips"""


@pytest.mark.parametrize(
    "condition",
    [
        "columns('^a_') >= 0 and a_1 < 9",
        "columns('^st(art|ep)$') = 1",
        "columns(* exclude (digest))::varchar <> '0'",
        "#2 > 1",
        "items['start'] = 2",
        "items.start = 2 and family_id = 'x'",
        "__row = 5 and is_pad[1]",
        "mass > (select avg(mass) from items)",
        "start = (select max(i.start) from items i where i.sample_id = items.sample_id)",
        "sample_id in (from (select sample_id from frames where speed = 204))",
        "key = 'nope' and key::int > 0",
        "nullif(mass, 1) > 0",
    ],
)
def test_where_gives_what_sql_gives_on_the_table(ragged_lake, condition):
    windows = ragged_lake.select(QUERY).windows(4, pad=(1, 0))
    query = f"select sample_id, start from items where {condition} order by all"
    expected = ragged_lake.sql(query, tables={"items": windows}).rows()
    assert windows.where(condition).table.select("sample_id", "start").rows() == expected


def test_a_random_condition_is_drawn_for_each_window(ragged_lake):
    windows = ragged_lake.select()[[4] * 20].windows(2)
    counts = windows.where("random() < 0.5").table["start"].value_counts()["count"]
    assert counts.n_unique() > 1


def test_a_condition_on_clips_leaves_windows_implicit(lake):
    windows = lake.select().windows(4).where("lower(split) = 'test'")
    assert (len(windows), len(windows._selected.items.key)) == (18, 2)


def test_groups_may_be_any_column_or_expression(lake):
    windows = lake.select(QUERY).windows(4)
    assert windows.sample(1, by="start").table["start"].n_unique() == 1
    assert len(windows.sample(1)) == len(windows)
    first = windows.where("row_number() over (partition by key order by start desc, sample_id) = 1")
    assert first.table.select("sample_id", "start").rows() == [("c0", 8), ("c4", 8)]
    with pytest.raises(cliplake.UsageError, match="one value an item"):
        windows.where("avg(mass) > 0")


def test_any_name_can_go_beside_a_group(lake):
    sel = lake.select("select 'f1' as family_id, 7 as key, 8 as __key")
    assert sel.table.select("sample_id", "key", "__key").rows() == [("c2", 7, 8), ("c3", 7, 8)]


def test_single_frames_see_their_row_of_frames(lake):
    frames = lake.select("select sample_id, frame from frames")
    assert frames.where("frames.speed = 203 and mass < 1")["speed"].read().tolist() == [203]


def test_padding_of_padding_is_padding(lake):
    overhangs = lake.select()[0].windows(1, pad=(1, 1))[[0, -1]]
    again = overhangs.windows(3, pad=(2, 2))
    assert again["is_pad"].read().all()
    np.testing.assert_array_equal(again["speed"], [[0] * 3] * 3 + [[11] * 3] * 3)


@pytest.mark.parametrize(
    "query",
    [
        "from clips where mass = ? or true order by 5 desc, split, 1 limit 4",
        "select distinct on (split) * from clips where mass >= ? order by split, sample_id desc",
        "select * replace (? as mass) from clips",
        "select * rename (mass as weight) from clips where mass = ?",
        "with clips as (select 'c1' as sample_id, ? as mass) from clips",
        "from clips as c(sample_id, other) where mass = ?",
        "from clips join (select ? as mass, 7 as more) using (mass) order by sample_id",
    ],
)
def test_a_star_over_clips_keeps_what_the_query_gave(lake, query):
    result = lake.sql(query, [0.5])
    assert lake.select(query, [0.5]).table.select(result.columns).rows() == result.rows()


def test_names_that_differ_only_in_case(lake):
    sel = lake.select("""select sample_id, 'a' as "Split", 'b' as split from clips""")
    assert sel.where("split = 'b'").table.select("Split", "split").rows() == [("a", "b")] * 6
