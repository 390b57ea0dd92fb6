"""Small lakes whose pictures say which clip and frame they are."""

import json

import numpy as np

import cliplake

MARKUP = '</script><img src=x onerror="window.injected=1"> $x$ & \x1b[31m'


def lake_of(folder, clips, *, streams=None, factors=(), **recipe):
    """`clips` maps an id to its fields and arrays."""
    source = folder / "source"
    source.mkdir(parents=True)
    rows, names = [], {}
    for number, (sample_id, fields) in enumerate(clips.items()):
        arrays = {k: v for k, v in fields.items() if isinstance(v, np.ndarray)}
        np.savez(source / f"{number}.npz", **arrays)
        names |= {name: {"path": "path", "key": name} for name in arrays}
        rows.append({k: v for k, v in fields.items() if k not in arrays})
        rows[-1] |= {"sample_id": sample_id, "path": f"{number}.npz"}
    (source / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name, keys in (streams or {}).items():
        names[name] |= keys
    recipe |= {"clips": {"files": ["clips.jsonl"]}, "streams": names, "factors": list(factors)}
    return cliplake.ingest(source, folder / "lake", recipe)


def colour(clip, frame):
    return [10 * frame, 40 * clip, 200]


def video(clip, length):
    """Its sides are no multiple of the player's blocks."""
    colours = np.array([colour(clip, frame) for frame in range(length)], np.uint8)
    return np.tile(colours[:, None, None], (1, 18, 24, 1))


def counting_lake(folder):
    """Three trajectories from two cameras, one of which has markup for a name."""
    clips = {}
    for clip in range(6):
        length = 20 if clip < 4 else 11
        clips[f"clip{clip}" + MARKUP * (clip == 1)] = {
            "family_id": f"family{clip // 4}",
            "trajectory_id": f"run{clip // 2}",
            "camera": MARKUP if clip % 2 else "front",
            "split": "train" if clip < 4 else "test",
            "rgb": video(clip, length),
            "height": np.arange(length) * (clip + 1.0),
        }
    return lake_of(folder, clips, factors=["camera"], fps=20, notes=[MARKUP])
