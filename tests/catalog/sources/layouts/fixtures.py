"""Small datasets in other people's layouts, and each format's own way of reading them."""

import io
import json
import tarfile
from fractions import Fraction

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_files

FRONT, WRIST = "observation.images.front", "observation.images.wrist"


def pictures(count, seed=0, size=32):
    """Frames that all differ, even after lossy coding."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), np.uint8)
    return coarse.repeat(size // 4, 1).repeat(size // 4, 2)


def drifting(count, seed=0, size=32):
    """A scene that pans, so that an encoder uses P and B frames."""
    scene = pictures(1, seed, size)[0]
    return np.stack([np.roll(scene, (step, step // 3), (0, 1)) for step in range(count)])


def write_video(path, frames, codec="libx264", fps=30, options=None, muxer=None, pixels="yuv420p"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as media:
        stream = media.add_stream(codec, rate=Fraction(fps), options=options or {"g": "6"})
        picture = stream.codec_context
        picture.height, picture.width, picture.pix_fmt = *frames[0].shape[:2], pixels
        picture.thread_count = 1  # or the bytes would depend on the number of cores
        given = "rgb24" if frames[0].ndim == 3 else pixels
        for frame in frames:
            media.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=given)))
        media.mux(stream.encode())
    return path


def decode_video(path):
    with av.open(str(path)) as media:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in media.decode(video=0)])


def encode_image(pixels, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind)
    return buffer.getvalue()


def decode_image(content):
    return np.asarray(Image.open(io.BytesIO(bytes(content))))


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_npz(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)


def write_table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def datasets_of(group):
    found = {}
    group.visititems(
        lambda key, node: found.update({key: node[()]}) if isinstance(node, h5py.Dataset) else None
    )
    return found


def read(path, key="", start=None, stop=None):
    with open_files(path.parent) as files, open_container(files, path.name) as container:
        return np.concatenate(list(container.read(key, start, stop)))


def same(actual, expected):
    """Equal in dtype, shape and every bit."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def stream_of(lake, sample_id, stream):
    return lake.select("select sample_id from clips where sample_id = ?", [sample_id])[stream][
        0
    ].read()


def column(lake, name):
    return lake.sql(f'select "{name}" from clips')[name].to_list()


def signals(index, length, first=0, fps=30):
    values = np.random.default_rng(index).normal(size=(length, 2)).astype(np.float32)
    return pa.table(
        {
            "action": pa.FixedSizeListArray.from_arrays(values.ravel(), 2),
            "timestamp": (np.arange(length) / fps).astype(np.float32),
            "frame_index": np.arange(length),
            "episode_index": np.full(length, index),
            "index": first + np.arange(length),
            "task_index": np.full(length, index % 2),
        }
    )


def write_info(root, version, lengths, cameras, size=32, **changes):
    camera = {"dtype": "video", "shape": [size, size, 3], "info": {"video.codec": "h264"}}
    shared = version == "v3.0"
    file = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    chunk, own = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
    info = {
        "codebase_version": version,
        "fps": 30,
        "total_episodes": len(lengths),
        "total_frames": sum(lengths),
        "chunks_size": 2,
        "splits": {"train": f"0:{len(lengths) - 1}", "val": f"{len(lengths) - 1}:{len(lengths)}"},
        "data_path": f"data/{file}.parquet" if shared else f"data/{chunk}/{own}.parquet",
        "video_path": f"videos/{{video_key}}/{file}.mp4"
        if shared
        else f"videos/{chunk}/{{video_key}}/{own}.mp4",
        "features": {
            **dict.fromkeys(cameras, camera),
            "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["pan", "lift"]}},
        },
    }
    (root / "meta").mkdir(parents=True, exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info | changes))


def write_lerobot_v2(root, lengths=(7, 9, 8), cameras=(WRIST, FRONT)):
    write_info(root, "v2.1", lengths, cameras)
    lines = []
    for index, length in enumerate(lengths):
        chunk, name = f"chunk-{index // 2:03d}", f"episode_{index:06d}"
        write_table(root / f"data/{chunk}/{name}.parquet", signals(index, length))
        for number, camera in enumerate(cameras):
            frames = pictures(length, 10 * index + number)
            write_video(root / f"videos/{chunk}/{camera}/{name}.mp4", frames)
        lines.append({"episode_index": index, "tasks": [f"task {index % 2}"], "length": length})
    (root / "meta/episodes.jsonl").write_text("".join(json.dumps(one) + "\n" for one in lines))
    tasks = (json.dumps({"task_index": n, "task": f"task {n}"}) + "\n" for n in range(2))
    (root / "meta/tasks.jsonl").write_text("".join(tasks))
    return root


def write_lerobot_v3(
    root, lengths, *, per_file=100, inclusive=False, gap=0, frames=pictures, **video
):
    """Returns each episode's video, first frame and length. `gap` frames belong to no episode."""
    rows, places, total = [], [], 0
    for file, first in enumerate(range(0, len(lengths), per_file)):
        name = f"chunk-000/file-{file:03d}"
        path = root / f"videos/{FRONT}/{name}.mp4"
        tables, frame, clock = [], 0, np.float32(0)
        for index, length in enumerate(lengths[first : first + per_file], first):
            end = clock + np.float32((length - inclusive) / 30)
            rows.append(
                {
                    "episode_index": index,
                    "tasks": [f"task {index % 2}"],
                    "length": length,
                    "data/chunk_index": 0,
                    "data/file_index": file,
                    "dataset_from_index": total,
                    "dataset_to_index": total + length,
                    f"videos/{FRONT}/chunk_index": 0,
                    f"videos/{FRONT}/file_index": file,
                    f"videos/{FRONT}/from_timestamp": float(clock),
                    f"videos/{FRONT}/to_timestamp": float(end),
                    "stats/action/min": [0.0, 0.0],
                }
            )
            tables.append(signals(index, length, total))
            places.append((path, frame, length))
            frame, total, clock = frame + length + gap, total + length, end + np.float32(gap / 30)
        write_table(root / f"data/{name}.parquet", pa.concat_tables(tables), row_group_size=50)
        content = frames(frame, file)
        write_video(path, content, **video)
    write_info(root, "v3.0", lengths, [FRONT], size=content.shape[1])
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
    tasks = pa.table({"task_index": [0, 1], "__index_level_0__": ["task 0", "task 1"]})
    write_table(root / "meta/tasks.parquet", tasks)
    return places
