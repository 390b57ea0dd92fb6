"""Small lakes whose every value says which clip and frame it belongs to."""

import json

import numpy as np

import cliplake


def video(clip, frames, size=4):
    """Channel 0 holds the clip's number, and channel 1 the frame's."""
    rgb = np.zeros((frames, size, size, 3), np.uint8)
    rgb[..., 0], rgb[..., 1] = clip, np.arange(frames)[:, None, None]
    return rgb


def coded_arrays(clip, frames):
    frame = np.arange(frames)
    return {
        "rgb": video(clip, frames),
        "views": np.stack([video(clip, frames)] * 2, axis=1),
        "timestamps": 100 * clip + frame**2 / 64,
        "proprio": frame + 1.0,
        "contact": frame[1:] + 1.0,  # starts at frame 1
        "action": np.column_stack([frame[:-1], frame[:-1]]) + 1.0,  # none leads from the last frame
        "position": np.ones((frames, 3 + clip % 3, 3), np.float32) * (frame[:, None, None] + 1),
        "mass": np.float64(clip),
    }


STREAMS = {
    "rgb": {"access": "student"},
    "views": {"access": "teacher"},
    "timestamps": {},
    "proprio": {"access": "student"},
    "contact": {"access": "student", "first_frame": 1, "timed": True},
    "action": {"timed": True},
    "position": {},
    "mass": {},
}


def make_lake(folder, rows, arrays=None, streams=None, **recipe):
    """`arrays` has a dict for each row. Without it, the lake is a catalog only."""
    source = folder / "source"
    source.mkdir(parents=True)
    rows = [{"sample_id": f"c{number:03}"} | row for number, row in enumerate(rows)]
    (source / "clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for row, own in zip(rows, arrays or (), strict=False):
        np.savez(source / f"{row['sample_id']}.npz", **own)
    specs = {
        name: {"path": "sample_id || '.npz'", "key": name} | spec
        for name, spec in (streams or {"rgb": {}}).items()
    }
    recipe |= {"clips": {"files": ["clips.jsonl"]}, "streams": specs}
    return cliplake.ingest(source, folder / "lake", recipe, catalog_only=arrays is None)


def coded_lake(folder, lengths, **recipe):
    rows = [{"family_id": f"f{clip // 2}", "regime": "secret"} for clip in range(len(lengths))]
    arrays = [coded_arrays(clip, frames) for clip, frames in enumerate(lengths)]
    return make_lake(folder, rows, arrays, STREAMS, **recipe)


def ranges(lake, start, stop, step=1, where="true"):
    columns = f"{start} as start, {stop} as stop, {step} as step"
    return lake.select(f"select sample_id, {columns} from clips where {where}")
