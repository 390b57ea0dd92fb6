"""Compares an ingest with TFDS's own reader: `make check-rlds`. TensorFlow keeps it out of CI.

Without arguments, TFDS first writes an RLDS and a MOVi dataset that have every kind of feature.
With `--write FOLDER` it only does that, which is how the folders in `tfds/` were made.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

import cliplake
from tests.end_to_end.rlds.values import FRAMES, episode, scene

F = tfds.features


def tensor(shape, dtype=np.float32, **options):
    return F.Tensor(shape=shape, dtype=dtype, **options)


ROBOT = {
    "episode_metadata": {"file_path": F.Text(), "episode_id": np.int32, "success": np.bool_},
    "calibration": tensor((3, 4), np.float64, encoding="bytes"),
    "steps": F.Dataset(
        {
            "observation": {
                "image": F.Image(shape=(16, 24, 3), encoding_format="png"),
                "wrist_image": F.Image(shape=(None, None, 3), encoding_format="jpeg"),
                "depth": F.Image(shape=(16, 24, 1), dtype=np.uint16),
                "metres": F.Image(shape=(16, 24, 1), dtype=np.float32),
                "state": tensor((2, 3), np.float64, encoding="zlib"),
                "points": tensor((None, 3), encoding="bytes"),
                "grid": tensor((None, None), np.int16, encoding="zlib"),
                "contacts": F.Sequence(np.int64),
                "ticks": np.uint64,
            },
            "action": {"world_vector": tensor((3,)), "gripper": np.int32},
            "language_instruction": F.Text(),
            "reward": F.Scalar(np.float64),
            "is_last": np.bool_,
        }
    ),
}
MOVI = {
    "metadata": {"video_name": F.Text(), "num_instances": np.uint16, "depth_range": tensor((2,))},
    "instances": F.Sequence(
        {
            "mass": np.float32,
            "color": tensor((3,)),
            "shape_label": F.ClassLabel(names=["cube", "cylinder", "sphere"]),
            "positions": tensor((FRAMES, 3)),
            "visibility": tensor((FRAMES,), np.uint16),
            "bboxes": F.Sequence(F.BBoxFeature()),
            "bbox_frames": F.Sequence(tensor((), np.int32)),
        }
    ),
    "camera": {"focal_length": np.float32, "positions": tensor((FRAMES, 3))},
    "events": {"collisions": F.Sequence({"instances": tensor((2,), np.uint16), "frame": np.int32})},
    "video": F.Video(shape=(FRAMES, 16, 16, 3)),
    "segmentations": F.Sequence(F.Image(shape=(16, 16, 1)), length=FRAMES),
    "forward_flow": F.Sequence(tensor((16, 16, 2), np.uint16), length=FRAMES),
    "depth": F.Sequence(F.Image(shape=(16, 16, 1), dtype=np.uint16), length=FRAMES),
    "normal": F.Video(shape=(FRAMES, 16, 16, 3), dtype=np.uint16),
}


def boxed(scene):
    for instance in scene["instances"]:
        instance["bboxes"] = [F.BBox(*box) for box in instance["bboxes"]]
    return scene


def write(folder):
    datasets = {
        "robot": (ROBOT, {"train": map(episode, range(4)), "val": map(episode, range(4, 5))}),
        "movi": (MOVI, {"train": (boxed(scene(number)) for number in range(2))}),
    }
    for name, (features, splits) in datasets.items():
        identity = tfds.core.DatasetIdentity(name, tfds.core.Version("1.0.0"), folder / name, name)
        (folder / name).mkdir(parents=True)
        info = tfds.core.DatasetInfo(builder=identity, features=F.FeaturesDict(features))
        writer = tfds.core.SequentialWriter(info, max_examples_per_shard=3)
        writer.initialize_splits(list(splits))
        writer.add_examples({split: list(examples) for split, examples in splits.items()})
        writer.close_all()
    return [folder / name for name in datasets]


def flattened(value, key=""):
    """A record as TFDS gives it, with an array for each key. Ragged rows stay lists."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from flattened(child, f"{key}/{name}".lstrip("/"))
    elif hasattr(value, "element_spec"):
        steps = [dict(flattened(step, key)) for step in value]
        yield from ((name, [step[name] for step in steps]) for name in steps[0])
    elif hasattr(value, "row_lengths"):
        yield key, [row.numpy() for row in value]
    else:
        yield key, value.numpy()


def decode_accurately(content, channels, dtype, decode=tf.image.decode_image):
    """By default TensorFlow decodes JPEG with a fast transform, which is off by some levels."""
    if dtype != tf.uint8:
        return decode(content, channels, dtype)
    return tf.cond(
        tf.io.is_jpeg(content),
        lambda: tf.io.decode_jpeg(content, channels, dct_method="INTEGER_ACCURATE"),
        lambda: decode(content, channels, dtype),
    )


def compare(folder, scratch):
    lake = cliplake.ingest(folder, scratch)
    builder = tfds.builder_from_directory(folder)
    streams = {stream.key: (name, stream) for name, stream in lake.recipe.streams.items()}
    in_order, count = tfds.ReadConfig(interleave_cycle_length=1), 0
    for split in builder.info.splits:
        clips = lake.select("from clips where split = ? order by episode_index", [split])
        records = builder.as_dataset(split, read_config=in_order)
        for clip, record in zip(clips, records, strict=True):
            for key, theirs in flattened(record):
                name, stream = streams[key]
                if stream.table == "clips":
                    ours = np.array(clip.table[name].to_list()[0])
                else:
                    ours = np.moveaxis(clip[name].read()[0], 0, stream.time_axis)
                assert_same(ours, theirs, key)
                count += 1
    print(f"{folder}: all {count} arrays are the same")


def assert_same(ours, theirs, key):
    if isinstance(theirs, list):
        for rows in zip(ours, theirs, strict=True):
            assert_same(*rows, key)
    elif isinstance(theirs, bytes):
        assert ours == theirs.decode(), key
    else:
        padding = [(0, a - b) for a, b in zip(np.shape(ours), np.shape(theirs), strict=True)]
        assert np.array_equal(ours, np.pad(theirs, padding) if padding else theirs), key


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write(Path(sys.argv[2]))
    else:
        tf.image.decode_image = decode_accurately
        with tempfile.TemporaryDirectory() as scratch:
            for number, folder in enumerate(sys.argv[1:] or write(Path(scratch))):
                compare(folder, Path(scratch, f"{number}.lake"))
