import json
import shutil

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from cliplake import SourceError
from cliplake.demo import write_kubric
from tests.end_to_end.cards.checks import assert_stream, edit_json


@pytest.fixture
def source(tmp_path):
    return write_kubric(tmp_path / "kubric", scenes=2, size=24, frames=24)


def pillow(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_images_and_instances_arrive_unchanged(source, ingest):
    edit_json(source / "scene_0000/metadata.json", lambda document: document["instances"].pop())
    lake = ingest(source)
    for scene in source.iterdir():
        for layer in ("rgba", "depth", "segmentation", "forward_flow"):
            decode = imagecodecs.imread if "flow" in layer else pillow
            images = np.stack([decode(path) for path in sorted(scene.glob(f"{layer}_*"))])
            assert_stream(lake, scene.name, layer.replace("rgba", "rgb"), images)
        assert images.dtype == np.uint16 and (images % 256).any()

        document = json.loads((scene / "metadata.json").read_text())
        instances = document["instances"]
        for key in ("positions", "visibility"):
            assert_stream(lake, scene.name, key, np.stack([one[key] for one in instances], axis=1))
        assert_stream(lake, scene.name, "K", document["camera"]["K"])
        objects = lake.sql("select object_id, mass from objects where sample_id = ?", [scene.name])
        assert objects.rows() == list(enumerate(one["mass"] for one in instances))
    assert lake.sql("select n_objects, fps from clips").rows() == [(3, 24), (4, 24)]


def test_ids_flow_and_cameras_agree_with_the_pixels(source, ingest):
    clips = ingest(source).select()
    masks, places = clips["segmentation"].read()[0], clips["image_positions"].read()[0]
    counts = np.stack([(masks == k + 1).sum((1, 2)) for k in range(4)], axis=1)
    np.testing.assert_array_equal(counts, clips["visibility"].read()[0])

    limits = clips.table["data_ranges"][0]["forward_flow"]
    flow = clips["forward_flow"].read()[0] / 65535 * (limits["max"] - limits["min"]) + limits["min"]
    moved = (places[11, 0] - places[10, 0]) * 24
    np.testing.assert_allclose(flow[10][masks[10] == 1][0, :2], moved[::-1], atol=1e-3)

    world = np.pad(clips["positions"].read()[0], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    seen = world @ (clips["K"].read()[0] @ np.linalg.inv(clips["R"].read()[0])[:3]).T
    np.testing.assert_allclose(seen[..., :2] / seen[..., 2:], places, atol=1e-9)


def test_a_collision_falls_between_its_frame_and_the_next(source, ingest):
    lake = ingest(source)
    velocities = lake.select()["velocities"].read()[:, 6:]
    expected = {(f"scene_{n:04}", t + 6) for n, t, *_ in np.argwhere(np.diff(velocities, axis=1))}
    found = lake.sql("select sample_id, frame from events").rows()
    assert expected and set(found) == expected


@pytest.mark.parametrize(
    ("frame_start", "frames"), [(1, [None, None, 0, 4, 23, None]), (0, [0, 0, 1, 5, None, None])]
)
def test_contacts_outside_the_video_and_resting_contact(source, ingest, frame_start, frames):
    scene, times = source / "scene_0000", (0, 0.9, 1.0, 5.5, 24.9, 25.1)
    contacts = [{"instances": [-1, 2], "frame": time, "force": 1} for time in times]
    (scene / "events.json").write_text(json.dumps({"collisions": contacts}))
    edit_json(scene / "metadata.json", lambda d: d["flags"].update(frame_start=frame_start))
    events = ingest(scene, catalog_only=True).sql("from events")
    assert events["frame"].to_list() == frames
    assert events["source_frame"].to_list() == list(times)
    assert events["is_onset"].to_list() == [True, False, False, True, True, False]
    assert set(events["sample_id"]) == {"scene_0000"}


def test_scenes_with_nothing_visible_no_contacts_or_ragged_boxes(source, ingest):
    def add_boxes(document):
        for count, instance in enumerate(document["instances"]):
            instance.update(bboxes=[[0, 0, 0.5, 1]] * count, bbox_frames=list(range(count)))

    edit_json(source / "scene_0000/metadata.json", lambda d: d.update(instances=[]))
    edit_json(source / "scene_0000/events.json", lambda d: d.update(collisions=[]))
    edit_json(source / "scene_0001/metadata.json", add_boxes)
    (source / "scene_0001/events.json").unlink()
    lake = ingest(source)
    assert lake.sql("select bbox_frames from objects")[:, 0].to_list() == [
        [],
        [0],
        [0, 1],
        [0, 1, 2],
    ]
    assert len(lake.select().having("positions")) == 1
    assert lake.sql("select sample_id, frame, object_a from events where is_onset").is_empty()


def test_an_unfinished_scene_is_reported(source, ingest, caplog):
    (source / "scene_0001/metadata.json").unlink()
    assert len(ingest(source, catalog_only=True).select()) == 1
    assert "unfinished, having no metadata.json: scene_0001" in caplog.text


def test_a_list_gives_a_scenes_split(source, ingest):
    (source / "val.txt").write_text("scene_0001\n")
    splits = ingest(source, catalog_only=True).sql("select split from clips")
    assert splits.rows() == [(None,), ("val",)]


def test_a_lost_first_image_does_not_shift_the_rest(source, ingest):
    (source / "scene_0001/depth_00000.tiff").unlink()
    with pytest.raises(SourceError, match=r"scene_0001/depth_.*23 images.*24 frames"):
        ingest(source)


def test_images_written_by_kubric(shared_data, tmp_path, ingest):
    names = {"rgba": "", "depth": "_depth", "segmentation": "_segmentation"}
    paths = {k: shared_data / f"real/kubric-png/helloworld{name}.png" for k, name in names.items()}
    for layer, path in paths.items():
        shutil.copy(path, tmp_path / f"{layer}_00000.png")
    lake = ingest(tmp_path)
    for layer, path in paths.items():
        assert_stream(lake, tmp_path.name, layer, pillow(path)[None])
    assert pillow(paths["depth"]).max() > 255 and pillow(paths["segmentation"]).ndim == 2


def test_each_layer_has_its_role(source, ingest):
    query = "select stream, role, list_contains(axes, 'y') from streams"
    found = {name: rest for name, *rest in ingest(source).sql(query).rows()}
    assert found["depth"] == ["depth", True]
    assert found["forward_flow"] == ["flow", True]
    assert found["segmentation"] == ["labels", True]
    assert found["image_positions"] == ["data", False]
    assert found["K"] == ["camera", False]
