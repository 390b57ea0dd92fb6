import json

import numpy as np
import pytest

from cliplake import SourceError
from cliplake.demo import write_pickcube
from tests.end_to_end.cards.checks import assert_stream, edit_json


@pytest.fixture
def source(tmp_path):
    return write_pickcube(tmp_path / "pickcube", trajs=2, frames=8)


def load(path):
    with np.load(path) as clip:
        return clip["frames"], json.loads(str(clip["meta"]))


def test_clips_labels_and_cameras(source, ingest):
    lake, document = ingest(source), json.loads((source / "index.json").read_text())
    battery = {camera["name"]: camera for camera in document["battery"]}
    for clip, record in zip(lake.sql("from clips").to_dicts(), document["index"], strict=True):
        assert record.items() <= clip.items()
        assert (clip["family_id"], clip["camera_group"]) == (record["traj"], record["group"])
        assert clip["trajectory_id"] == f"{record['traj']}/{record['kind']}"
        assert clip["az"] == battery.get(record["cam"], {}).get("az")

        frames, meta = load(source / record["path"])
        assert_stream(lake, clip["sample_id"], "rgb", frames)
        assert_stream(lake, clip["sample_id"], "extrinsic_cv", meta["cam_params"]["extrinsic_cv"])
        rows = lake.sql("from frames where sample_id = ? order by frame", [clip["sample_id"]])
        assert rows["progress"].to_list() == meta["progress"]
        assert rows.select(*meta["states"][0]).to_dicts() == meta["states"]


def test_the_cube_reprojects_onto_its_pixels(source, ingest):
    clips = ingest(source).select("from clips where camera_group in ('train', 'canonical')")
    cube = np.pad(clips["cube"].read(), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    seen = cube @ (clips["intrinsic_cv"].read() @ clips["extrinsic_cv"].read()).swapaxes(1, 2)
    rgb = clips["rgb"].read().astype(int)
    for clip, frame in np.ndindex(cube.shape[:2]):
        red = np.argwhere(rgb[clip, frame, ..., 0] > 3 * rgb[clip, frame, ..., 1]) + 0.5
        x, y, z = seen[clip, frame]
        assert np.abs(red.mean(0) - (y / z, x / z)).max() < 1.5


def test_the_older_layout_with_cameras_by_frame_and_no_index(source, tmp_path, ingest):
    frames, meta = load(source / "clips/traj_1__success__canonical.npz")
    del meta["progress"]
    meta["cam_params"]["extrinsic_cv"] = [meta["cam_params"]["extrinsic_cv"]] * len(frames)
    meta["grasped"] = [False] * 4 + [True] * 4
    for task in ("PickCube", "PushCube"):
        (tmp_path / "old" / task / "success").mkdir(parents=True)
        path = tmp_path / "old" / task / "success/traj_1__canonical.npz"
        np.savez(path, frames=frames, meta=[json.dumps(meta)])
    lake = ingest(tmp_path / "old")
    assert lake.sql("select family_id, kind, cam from clips").rows() == [
        ("PickCube/traj_1", "success", "canonical"),
        ("PushCube/traj_1", "success", "canonical"),
    ]
    query = "select min(frame), any_value(extrinsic_cv) from frames where grasped"
    assert lake.sql(query).rows() == [(4, meta["cam_params"]["extrinsic_cv"][0])]


def test_number_ids_further_fields_and_windows_paths(source, ingest):
    def change(document):
        document["ladder"] = [{"name": "rung"}]
        for record in document["index"]:
            path = record["path"].replace("/", "\\")
            record.update(traj=int(record["traj"][5:]), blind_frac=0.25, path=path)

    edit_json(source / "index.json", change)
    lake = ingest(source, catalog_only=True)
    query = "select sample_id, family_id, trajectory_id, blind_frac from clips limit 1"
    assert lake.sql(query).rows() == [("traj_0__success__train_00", "0", "0/success", 0.25)]


def test_a_record_must_name_its_traj(source, ingest):
    edit_json(source / "index.json", lambda document: document["index"][3].pop("traj"))
    with pytest.raises(SourceError, match=r"index\.json.*`traj`.*\[3\]"):
        ingest(source)


def test_a_meta_that_is_cut_off_is_an_error(source, ingest):
    path = source / "clips/traj_1__success__canonical.npz"
    frames, meta = load(path)
    np.savez(path, frames=frames, meta=json.dumps(meta)[:-40])
    with pytest.raises(SourceError, match=path.name):
        ingest(source)
