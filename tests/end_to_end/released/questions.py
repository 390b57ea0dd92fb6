"""What users can ask of a lake, in calls that every release has, with the answers as JSON."""

import hashlib
import json

import numpy as np

import cliplake

ROW_ORDER = ("sample_id", "family_id", "cell_id", "stream", "frame", "digest", "name")
BANK_STREAMS = ("futures/position", "futures/observation", "futures/weight")
SELECTIONS = {
    "clips": "select sample_id, 2 * n_frames as twice from clips where digest is not null",
    "ranges": """select sample_id, 1 as start, 6 as stop, 2 as step from clips
        where digest is not null order by sample_id desc""",
    "frames": "select sample_id, 3 as frame from clips where digest is not null",
}


def ask(lake):
    answers = {"streams": sorted(lake.streams)}
    for table in lake.tables:
        rows = lake.sql(f"from {table}", partial=True)
        if table != "clips":  # the only table whose order is promised
            rows = rows.sort(name for name in ROW_ORDER if name in rows.columns)
        answers |= _columns(f"table {table}", rows)
    every_clip = lake.select()
    for stream in (*lake.streams, *BANK_STREAMS):
        for number, clip in enumerate(every_clip):
            answers |= _read(f"stream {stream} of clip {number}", clip, stream)
    answers["sampler"] = [int(draw) for draw in every_clip.sampler(40, seed=3)]
    answers["sample"] = every_clip.sample(2, seed=1).table["sample_id"].to_list()
    whole = lake.select(SELECTIONS["clips"])
    if len(whole):
        answers |= _ask_of_windows(lake, whole)
    return json.loads(json.dumps(answers))


def ask_of_file(lake, path):
    loaded = lake.load_selection(path)
    answers = _columns("items", loaded.table) | _read("rgb", loaded, "rgb")
    return json.loads(json.dumps(answers))


def selections(lake):
    made = {name: lake.select(query) for name, query in SELECTIONS.items()}
    return made | {"padded": made["clips"].windows(3, stride=3, pad=(1, 0))}


def stored_windows(clips):
    """The items on which the lakes have a stream called `rollout`."""
    return clips[:2].windows(4, stride=2)


def _ask_of_windows(lake, whole):
    windows = whole.windows(4, stride=2)
    answers = {}
    for stream in whole.streams:
        answers |= _read(f"windows of {stream}", windows, stream)
    if "rollout" in whole.streams:
        answers |= _read("rollout", stored_windows(whole), "rollout")
    if "verdict" in whole.streams:
        frames = lake.select(SELECTIONS["frames"])[:2]
        answers |= _read("verdict", frames, "verdict")

    sampler = windows.sampler(24, seed=5, rank=1, world_size=2)
    sampler.set_epoch(2)
    answers["window sampler"] = [int(draw) for draw in sampler]
    answers["window chances"] = sampler.probabilities().round(12).tolist()

    controls = [name for name in ("action",) if name in whole.streams]
    inputs = [name for name in ("rgb", "z") if name in whole.streams]
    datasets = {
        "default": whole[:1].dataset(),
        "windows": windows.having(inputs).dataset(
            context=2, include_targets=True, streams=inputs, controls=controls
        ),
    }
    for name, dataset in datasets.items():
        for number, batch in enumerate(dataset.batches(4)):
            answers[f"dataset {name}, batch {number}"] = {
                key: _fingerprint(values) for key, values in batch.items()
            }
    return answers


def _columns(question, rows):
    """A column each, so that a later release may add more."""
    return {
        f"{question}.{values.name}": [str(values.dtype), *map(repr, values.to_list())]
        for values in rows
    }


def _read(question, items, stream):
    try:
        return {question: _fingerprint(items[stream].read_padded()[0])}
    except cliplake.NotFetchedError:
        return {question: "not fetched"}
    except cliplake.CliplakeError:
        return {}  # a later release may have an answer


def _fingerprint(values):
    content = hashlib.sha256(np.ascontiguousarray(values).tobytes()).hexdigest()[:16]
    return f"{values.dtype.str} {values.shape} {content}"
