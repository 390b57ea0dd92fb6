"""LeRobot's own loader on exports, and torchcodec on a lake's video. `make test-video` has both."""

import shutil

import numpy as np
import pytest

import cliplake
from tests.catalog.sources.layouts.fixtures import encode_image, same, write_lerobot_v3
from tests.catalog.sources.layouts.test_lerobot import write_depth_video
from tests.storage.video.videos import CODINGS, encoded, panning

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["torchcodec", "pyav"])
def load(request, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    module = pytest.importorskip("lerobot.datasets.lerobot_dataset")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")

    def load(selection, **options):
        root = selection.export(tmp_path / "out", to="lerobot")
        return module.LeRobotDataset(
            "local/out", root, video_backend=request.param, return_uint8=True, **options
        )

    return load


def pixels(example, key):
    values = example[key].permute(1, 2, 0).numpy()
    return values if values.dtype == np.uint8 else np.rint(values * 255).astype(np.uint8)


def check(dataset, selection, count=40):
    """Some examples, in any order, against the lake."""
    (camera, *_), table = dataset.meta.camera_keys, selection.table
    assert dataset.num_episodes == len(selection)
    for position in np.random.default_rng(0).permutation(len(dataset))[:count].tolist():
        example = dataset[position]
        episode, frame = int(example["episode_index"]), int(example["frame_index"])
        same(pixels(example, camera), selection["rgb"][episode][frame].read())
        if "action" in selection.streams:
            assert np.allclose(
                example["action"], selection["action"][episode][frame].read(), 1e-7, 0
            )
        if "task" in table.columns:
            assert example["task"] == table["task"][episode]


@pytest.mark.parametrize("trims", [False, True])
def test_episodes_cut_from_one_video(tmp_path, load, trims):
    options = {"g": "6", "bf": "3"}
    write_lerobot_v3(tmp_path / "source", [9, 14, 8, 11], frames=panning, options=options)
    clips = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select()[::-1]
    chosen = clips.windows(5, stride=3) if trims else clips
    dataset = load(chosen)
    check(dataset, chosen)
    assert dataset.meta.stats["action"]["q99"].shape == (2,)


def test_every_codec(tmp_path, load):
    (tmp_path / "source").mkdir()
    for coding in CODINGS:
        for seed in (0, 1):
            (tmp_path / f"source/{coding}-{seed}.mp4").write_bytes(encoded(coding, seed=seed))
    clips = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select()
    check(load(clips), clips, count=400)


def test_real_episodes(shared_data, tmp_path, load):
    lake = cliplake.ingest(shared_data / "real/lerobot-v2.0", tmp_path / "lake")
    chosen = lake.select("from clips where episode_index in (1, 4)")
    check(load(chosen), chosen, count=12)


def test_plain_arrays(lake, clips, load):
    dataset = load(lake.select(), delta_timestamps={"speed": [0, 1 / 30]})
    assert dataset[13]["speed"].tolist() == [102, 103]
    assert np.allclose(dataset[13]["position"], clips[1]["position"][2])
    check(dataset, lake.select())


def test_jpeg_frames(tmp_path, load):
    (tmp_path / "source/ep0").mkdir(parents=True)
    for number, frame in enumerate(panning(5)):
        (tmp_path / f"source/ep0/{number}.jpg").write_bytes(encode_image(frame, "JPEG"))
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake")
    clips = lake.select("select sample_id, 30 as fps from clips")
    check(load(clips), clips)


@pytest.mark.parametrize("length", [4, 2])
def test_depth(tmp_path, load, length):
    codes = np.arange(4096, dtype=np.uint16).reshape(4, 32, 32)
    key = write_depth_video(tmp_path / "source", codes, "gray12le", depth_min=0.1, depth_max=8)
    ranges = cliplake.ingest(tmp_path / "source", tmp_path / "lake").select().windows(length)
    dataset, depth = load(ranges), ranges[key].read().reshape(-1, 32, 32)
    # torch and NumPy may round an exponential differently.
    assert np.abs([dataset[n][key][0].numpy() - depth[n] for n in range(len(depth))]).max() <= 1
    from lerobot.datasets.depth_utils import dequantize_depth

    expected = dequantize_depth(codes[:length, None], 0.1, 8, output_tensor=False)
    same(depth[:length], expected[:, 0])


def test_a_turned_video_is_as_torchcodec_gives_it(shared_data, tmp_path):
    decoders = pytest.importorskip("torchcodec.decoders")
    source = shutil.copytree(shared_data / "awkward/rotated-video", tmp_path / "source")
    expected = decoders.VideoDecoder(source / "phone.mp4", dimension_order="NHWC")[:].numpy()
    same(cliplake.ingest(source, tmp_path / "lake").select()["rgb"][0].read(), expected)
