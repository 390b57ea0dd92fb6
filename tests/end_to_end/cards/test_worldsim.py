import shutil

import numpy as np
import pytest

import cliplake
from cliplake.demo import write_worldsim
from tests.end_to_end.cards.checks import assert_stream, edit_json


@pytest.fixture
def source(tmp_path):
    return write_worldsim(tmp_path / "data/v2", train=4, held_out=2, size=16, latents=True)


def test_arrays_arrive_unchanged(source, ingest):
    lake = ingest(source)
    assert len(lake.select()) == 10 and len(lake.select().having("mu")) == 2
    for path in source.glob("*/*.npy"):
        assert_stream(lake, f"{path.parent.name}/1", path.stem, np.load(path)[1])
    assert_stream(lake, "train/3", "rgb", np.load(source / "train/frames.npy")[3])


def test_an_action_leads_from_its_frame_and_an_event_lands_on_the_next(source, ingest):
    lake = ingest(source)
    rows = lake.sql("""
        select frame, actions, events, lead(paddle_vx) over clip as next_vx,
            ball_vx != lag(ball_vx) over clip as bounced, sample_id
        from frames window clip as (partition by sample_id order by frame)""").rows()
    for frame, action, events, next_vx, bounced, _ in rows:
        assert (action is None, events is None) == (frame == 40, frame == 0)
        assert not next_vx or np.sign(next_vx) == action - 1
        assert not frame or bounced == bool(events & 1)
    bounces = {(row[5], row[0]) for row in rows if row[4]}
    listed = lake.sql("select sample_id, frame from events where kind = 'wall_x'").rows()
    assert bounces and set(listed) == bounces


def test_mass_is_a_column_of_clips(source, ingest):
    rows = ingest(source).sql("""
        select distinct split, clips.mass, sqrt(ball_vx ^ 2 + ball_vy ^ 2) * clips.mass
        from clips join frames using (sample_id)""")
    assert len(rows) == 10
    for split, mass, momentum in rows.rows():
        assert (0.85 <= mass <= 1.2) == (split == "holdout")
        assert momentum == pytest.approx(0.022)


def test_versions_differ_in_their_seventh_column(source, ingest, caplog):
    other = source.parent / "v3/train"
    shutil.copytree(source / "train", other)
    states = np.load(other / "states.npy")
    states[..., 6] = np.arange(41) % 2
    np.save(other / "states.npy", states)
    np.save(other / "mu_v1vae.npy", states[..., :2])
    np.save(other / "mu.npy", states[:2])
    names = ["ball_x", "ball_y", "ball_vx", "ball_vy", "paddle_x", "paddle_vx", "ball_visible"]
    edit_json(other / "meta.json", lambda meta: meta.update(state_names=names, occluder=True))

    lake = ingest(source.parent)
    assert "ball_visible" not in lake.sql("from clips").columns
    query = """
        select folder, count(clips.mass), count(frames.mass), sum(ball_visible)
        from clips join frames using (sample_id) where split = 'train' group by 1 order by 1"""
    assert lake.sql(query).rows() == [("v2/train", 164, 164, None), ("v3/train", 0, 0, 80)]
    assert_stream(lake, "v3/train/2", "mu_v1vae", states[2, :, :2])
    assert "v3/train/mu.npy is left out" in caplog.text


def test_one_split_keeps_its_name(source, ingest):
    lake = ingest(source / "val", catalog_only=True)
    assert lake.sql("select sample_id, split from clips").rows() == [
        ("val/0", "val"),
        ("val/1", "val"),
    ]


def test_an_interrupted_split_is_refused_until_left_out(source, ingest):
    (source / "val/meta.json").unlink()
    for place in (source, source / "val"):
        with pytest.raises(cliplake.SourceError, match=r"val.*no meta\.json.*interrupted"):
            ingest(place)
    recipe = cliplake.inspect(source).to_toml()
    recipe = recipe.replace("[clips]", '[clips]\nfiles = ["train/meta.json"]')
    assert len(ingest(source, recipe=recipe, catalog_only=True).select()) == 4


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("states", lambda states: states * [[[1]], [[0]]], "all zero"),
        ("states", lambda states: states[..., :6], "state_names gives 7 columns"),
        ("actions", lambda actions: actions[:, 1:], r"actions\.npy: has shape \(2, 39\)"),
    ],
)
def test_arrays_that_do_not_fit(source, ingest, name, change, message):
    path = source / f"val/{name}.npy"
    np.save(path, change(np.load(path)))
    with pytest.raises(cliplake.SourceError, match=message):
        ingest(source)
