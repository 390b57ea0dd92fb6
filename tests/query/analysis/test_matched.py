import json
from pathlib import Path

import numpy as np
import pytest

import cliplake
from cliplake.demo import write_toy_v0
from tests.end_to_end.cards.toy import toy_arrays, toy_rows
from tests.query.analysis.builders import experiment

CAMERAS = {"camera": ["static", "moving"]}


def test_static_against_moving_aligns_the_source_frames(toy_lake, toy_source):
    rows, arrays = toy_rows(toy_source), toy_arrays(toy_source)
    plain = "renderer = 'enriched' and appearance = 'primary' and not panel and not camera_ood"
    matched = toy_lake.select().where(plain).matched("trajectory_id", CAMERAS)
    rgb = matched["rgb"]
    assert rgb.shape == (len(matched), 2, 96, 16, 16, 3)
    assert len(matched) == sum(name.endswith("_moving") for name in rows)
    assert matched.incomplete.is_empty()
    values = rgb[:, :, 40].read()
    for at, trajectory in enumerate(matched.sets["trajectory_id"]):
        for variant, camera in enumerate(CAMERAS["camera"]):
            expected = arrays(rows[f"{trajectory}_{camera}"]["rgb_path"])["rgb"][40]
            np.testing.assert_array_equal(values[at, variant], expected)


def test_scene_by_camera_groups(toy_lake):
    groups = toy_lake.select().where("abcd_group is not null")
    matched = groups.matched("family_id", {"scene": ["static", "dynamic"], **CAMERAS})
    assert matched.table["abcd_group"].to_list() == list("ABCD") * 3
    assert matched.table["variant"].to_list() == [0, 1, 2, 3] * 3
    assert matched.table.group_by("set").n_unique()["family_id"].to_list() == [1] * 3


def test_the_renderer_bridge_has_three_variants_not_four(toy_lake):
    bridge = toy_lake.select().where("bridge is not null")
    matched = bridge.matched("trajectory_id", ["renderer", "camera"])
    assert matched.variants.rows() == [
        ("enriched", "moving"),
        ("enriched", "static"),
        ("legacy", "static"),
    ]
    position = matched["position"][:, :, :, :3].read()
    assert len(position) == 3
    assert (position == position[:, :1]).all()


def test_six_appearances(tmp_path):
    source = write_toy_v0(tmp_path / "source", train=2, held_out=2, size=16, frames=4)
    everything = cliplake.ingest(source, tmp_path / "lake").select()
    groups = everything.matched("trajectory_id")
    assert groups["rgb"].shape[1:3] == (6, 4)
    assert set(groups.table["split"]) == {"eval_same_physics_diff_appearance"}
    assert set(groups.incomplete["n_items"]) == {1}
    assert len(groups.incomplete) + 6 * len(groups) == len(everything)
    labelled = groups.selection.matched("trajectory_id", "metadata.appearance")
    assert (len(labelled), len(labelled.variants)) == (len(groups), 6)


def test_views_that_were_never_rendered_are_missing(pickcube):
    document = json.loads(
        Path(pickcube._engine.snapshot.sources[""].location, "index.json").read_text()
    )
    battery = [camera["name"] for camera in document["battery"]]
    matched = pickcube.select().matched("trajectory_id", {"cam": battery})
    rendered = {(f"{clip['traj']}/{clip['kind']}", clip["cam"]) for clip in document["index"]}
    wanted = {(trajectory, camera) for trajectory, _ in rendered for camera in battery}
    assert set(matched.incomplete.rows()) == wanted - rendered != set()
    assert matched.table["cam"].to_list() == battery * 4


def test_a_clash_names_the_confounding_columns(toy_lake):
    enriched = toy_lake.select().where("renderer = 'enriched'")
    with pytest.raises(cliplake.UsageError, match=r"differ in appearance, panel, camera_ood[;,]"):
        enriched.matched("trajectory_id", "camera")


def test_sets_keep_the_order_of_the_query_and_narrow(clean):
    selection = clean.select("from clips where sample_id != 'f1_moving' order by mass desc")
    matched = selection.matched("trajectory_id", "camera")
    assert matched.sets["trajectory_id"].to_list() == ["t3", "t2", "t0"]
    assert matched.incomplete.rows() == [("t1", "moving")]
    assert matched[-1].table["sample_id"].to_list() == ["f0_moving", "f0_static"]
    assert [len(one) for one in matched] == [1, 1, 1]


def test_windows_match_on_their_frames(clean):
    matched = clean.select().windows(4, 4).matched("trajectory_id", CAMERAS)
    assert matched["rgb"].shape[:3] == (8, 2, 4)
    np.testing.assert_array_equal(matched["rgb"][3, 1], experiment()["f1_moving"]["rgb"][4:])


@pytest.mark.parametrize("vary", ["camera", None, CAMERAS])
def test_nothing_selected(clean, vary):
    matched = clean.select().where("false").matched("trajectory_id", vary)
    assert (len(matched), len(matched.table), len(matched.incomplete)) == (0, 0, 0)
    assert len(matched["rgb"].read()) == 0


@pytest.mark.parametrize(
    ("same", "vary", "message"),
    [
        ("trajectory", "camera", "no column 'trajectory'"),
        ("camera", "camera", "also in `vary`"),
        ("family_id", {"camera": "static"}, "must list"),
        ("family_id", {"camera": [1, 2]}, "must list"),
        ("family_id", {"camera": {"static", "moving"}}, "must list"),
        ("family_id", 3, "expected text"),
    ],
)
def test_refusals(clean, same, vary, message):
    with pytest.raises(cliplake.UsageError, match=message):
        clean.select().matched(same, vary)
