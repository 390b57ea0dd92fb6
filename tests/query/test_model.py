"""Random chains of public calls, against a model in plain NumPy and Polars.

For a long run: MODEL_RUNS=2000 MODEL_SEED=1 pytest tests/query/test_model.py
"""

import os
import pickle
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, write_manifest

# (first_frame, every) of each timed stream.
CLOCKS = dict.fromkeys(("rgb", "speed", "action", "state", "doubled"), (0, 1))
CLOCKS |= {"slow": (1, 2), "pred": (3, 1)}
CONDITIONS = {
    "split = 'train'": pl.col("split") == "train",
    "mass > 1": pl.col("mass") > 1,
    "family_id <> 'f0'": pl.col("family_id") != "f0",
    "n_frames % 2 = 0": pl.col("n_frames") % 2 == 0,
    "true": pl.lit(True),
}
SCHEMA = {"sample_id": str, "family_id": str, "split": str, "mass": float, "n_frames": int}
numbers, conditions = st.integers(0, 99), st.sampled_from(list(CONDITIONS))


@dataclass(frozen=True)
class Clip:
    columns: dict
    arrays: dict
    is_fetched: bool = True


class Item(NamedTuple):
    clip: str
    frames: tuple = ()  # of a range or a single frame, with padding at the edge
    is_pad: tuple = ()


def new_clip(number, version=0):
    random, length = np.random.default_rng([number, version]), 6 + (number + version) % 4
    columns = {
        "family_id": f"f{number // 2}",
        "split": "test" if number % 3 == 2 else "train",
        "mass": 0.5 * (1 + number % 4),
    }
    arrays = {
        "rgb": random.integers(0, 256, (length, 6, 5, 3), np.uint8),
        "speed": random.random(length, np.float32),
        "action": random.integers(0, 9, (length - 1, 2)),
        "state": random.random((length + 1, 1 + number % 2, 2)),
        "lens": random.random((3, 3)),
    }
    return Clip(columns, arrays)


def table_of(clips, ids):
    rows = [
        clips[name].columns
        | {"sample_id": name, "n_frames": len(clips[name].arrays["rgb"])}
        | ({} if clips[name].is_fetched else {"n_frames": None})
        for name in ids
    ]
    return pl.DataFrame(rows, SCHEMA)


def expected_array(clips, kind, item, stream):
    """None where the item has no such stream, or a frame of it has no row."""
    array = clips[item.clip].arrays.get(stream)
    if array is None or kind == "clips" or stream not in CLOCKS:
        return array
    first, every = CLOCKS[stream]
    rows = [(frame - first) // every for frame in item.frames]
    if kind == "ranges" and every > 1:
        rows = [row for row, frame in zip(rows, item.frames, strict=True) if frame % every == first]
    time_axis = int(stream == "pred")
    if not all(0 <= row < array.shape[time_axis] for row in rows):
        return None
    return array.take(rows[0] if kind == "frames" else np.array(rows, int), time_axis)


class Model(RuleBasedStateMachine):
    """`clips` is the lake now. `sel` has `items`, of `kind`, and sees the clips in `seen`."""

    @initialize(count=st.integers(2, 4), is_listed_only=st.booleans())
    def start(self, count, is_listed_only):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        (self.folder / "source").mkdir()
        self.sourced, self.made, self.history = {}, 0, {}
        self.saved, self.dropped = None, frozenset()
        for _ in range(count):
            self.add_to_source()
        self.lake = self.ingest(catalog_only=is_listed_only)
        self.committed(
            {n: replace(c, is_fetched=not is_listed_only) for n, c in self.sourced.items()}
        )
        self.select_clips("true")
        if not is_listed_only:
            self.add_stream("slow", 0)
            self.add_stream("pred", 1)

    def teardown(self):
        if hasattr(self, "scratch"):
            self.scratch.cleanup()

    def add_to_source(self):
        name, self.made = f"c{self.made}", self.made + 1
        self.write_clip(name, new_clip(self.made - 1))
        return name

    def write_clip(self, name, clip):
        self.sourced[name] = clip
        np.savez(self.folder / "source" / f"{name}.npz", **clip.arrays)

    def ingest(self, **options):
        rows = [
            {"id": name, "path": f"{name}.npz", "family": clip.columns["family_id"]}
            | {column: clip.columns[column] for column in ("split", "mass")}
            for name, clip in self.sourced.items()
        ]
        write_manifest(self.folder / "source", rows)
        return cliplake.ingest(self.folder / "source", self.folder / "lake", RECIPE, **options)

    def committed(self, clips):
        self.clips = clips
        self.history[self.lake.snapshot] = clips, self.saved, self.dropped
        self.check_lake(self.lake, clips)

    def check_lake(self, lake, clips):
        table = lake.sql(f"select {', '.join(SCHEMA)} from clips order by sample_id")
        assert table.rows() == table_of(clips, sorted(clips)).rows()
        waiting = sum(not clip.is_fetched for clip in clips.values())
        assert lake._engine.snapshot.unfetched.get("rgb", 0) == waiting
        families = {clip.columns["family_id"] for clip in clips.values()}
        assert set(lake.sql("from families")["family_id"]) == families
        if not all(clip.is_fetched for clip in clips.values()):
            with pytest.raises(cliplake.NotFetchedError):
                lake.sql("from frames")
            return
        frames = lake.sql("from frames order by sample_id, frame")
        for stream in ("speed", "doubled"):
            held = [name for name in sorted(clips) if stream in clips[name].arrays]
            values = [value for name in held for value in clips[name].arrays[stream].tolist()]
            assert (frames[stream].drop_nulls().to_list() if stream in frames else []) == values
        assert len(frames) == sum(len(clip.arrays["state"]) for clip in clips.values())

    def selected(self, sel, items, kind=None, seen=None):
        self.sel, self.items = sel, items
        self.kind, self.seen = kind or self.kind, self.seen if seen is None else seen
        table = sel.table.select(list(SCHEMA))
        assert table.rows() == table_of(self.seen, [item.clip for item in items]).rows()
        if items and self.is_fetched():
            assert sel.kind == self.kind
            self.check_stream(sel, items, "rgb" if self.kind == "clips" else "state")
            for stream in ("slow", "pred"):
                self.read_where_it_can_be_read(stream)

    def check_stream(self, sel, items, stream):
        array = sel[stream]
        for position in {0, len(items) // 2, len(items) - 1}:
            expected = expected_array(self.seen, self.kind, items[position], stream)
            assert_array_equal(array[position].read(), expected, strict=True)
        values, is_real = array.read_padded()
        wanted = [expected_array(self.seen, self.kind, item, stream) for item in items]
        assert_array_equal(values[is_real].ravel(), np.concatenate([a.ravel() for a in wanted]))

    def is_fetched(self):
        return all(self.seen[item.clip].is_fetched for item in self.items)

    def can_write(self):
        """Whether the selection has items, and has seen every commit."""
        return self.items and self.seen is self.clips

    def changed(self, change):
        """The clips, with those of the selection changed."""
        chosen = {item.clip for item in self.items}
        return {n: change(n, clip) if n in chosen else clip for n, clip in self.clips.items()}

    def followed(self, sel, clips):
        self.committed(clips)
        self.selected(sel, self.items, seen=clips)

    # Selecting

    @rule(condition=conditions)
    def select_clips(self, condition):
        sel = self.lake.select(f"from clips where {condition} order by sample_id desc")
        ids = table_of(self.clips, self.clips).filter(CONDITIONS[condition])["sample_id"]
        self.selected(sel, [Item(name) for name in sorted(ids, reverse=True)], "clips", self.clips)

    @precondition(lambda self: all(clip.is_fetched for clip in self.clips.values()))
    @rule(least=st.sampled_from([0.0, 0.5]))
    def select_frames(self, least):
        query = "select sample_id, frame from frames where speed >= ? order by sample_id, frame"
        items = [
            Item(name, (frame,), (False,))
            for name in sorted(self.clips)
            for frame in np.flatnonzero(self.clips[name].arrays["speed"] >= least).tolist()
        ]
        self.selected(self.lake.select(query, [least]), items, "frames", self.clips)

    @rule(condition=conditions)
    def where(self, condition):
        table = table_of(self.seen, [item.clip for item in self.items]).with_row_index()
        kept = table.filter(CONDITIONS[condition])["index"]
        self.selected(self.sel.where(condition), [self.items[at] for at in kept])

    @rule(start=st.integers(0, 2), step=st.sampled_from([1, 2, -1, -3]))
    def slice(self, start, step):
        key = slice(start if step > 0 else -1 - start, None, step)
        self.selected(self.sel[key], self.items[key])

    @precondition(lambda self: self.kind != "frames" and len(self.items) < 30)
    @rule(
        length=st.integers(1, 4),
        stride=st.integers(1, 3),
        step=st.integers(1, 2),
        pad=st.sampled_from([(0, 0), (0, 0), (2, 0), (1, 3)]),
    )
    def windows(self, length, stride, step, pad):
        if not self.is_fetched():
            with pytest.raises(cliplake.NotFetchedError):
                self.sel.windows(length)
            return
        windows = []
        for item in self.items:
            frames = item.frames or tuple(range(len(self.seen[item.clip].arrays["rgb"])))
            is_pad = (True,) * pad[0] + (item.is_pad or (False,) * len(frames)) + (True,) * pad[1]
            frames = frames[:1] * pad[0] + frames + frames[-1:] * pad[1]
            for first in range(0, len(frames) - (length - 1) * step, stride):
                part = slice(first, first + length * step, step)
                windows.append(Item(item.clip, frames[part], is_pad[part]))
        self.selected(self.sel.windows(length, stride, step, pad=pad), windows, "ranges")
        if windows:
            assert self.sel["is_pad"].read().tolist() == [list(item.is_pad) for item in windows]

    @precondition(lambda self: self.kind == "frames")
    @rule(before=st.integers(0, 2), after=st.integers(0, 2))
    def around(self, before, after):
        items = []
        for item in self.items:
            wanted = np.arange(-before, after + 1) + item.frames[0]
            frames = wanted.clip(0, len(self.seen[item.clip].arrays["rgb"]) - 1)
            items.append(
                Item(item.clip, tuple(frames.tolist()), tuple((frames != wanted).tolist()))
            )
        self.selected(self.sel.around(before, after, edge="pad"), items, "ranges")

    @precondition(lambda self: self.items and self.is_fetched())
    @rule(stream=st.sampled_from([*CLOCKS, "lens"]))
    def read_where_it_can_be_read(self, stream):
        is_dense = all(
            np.all(np.diff(item.frames) == 1) and not any(item.is_pad) for item in self.items
        )
        # Of a range of one frame, or with padding, the model does not know the step.
        is_plain = self.kind != "ranges" or (is_dense and len(self.items[0].frames) > 1)
        if stream not in self.sel.streams or (stream == "slow" and not is_plain):
            return
        arrays = [expected_array(self.seen, self.kind, item, stream) for item in self.items]
        items = [item for item, array in zip(self.items, arrays, strict=True) if array is not None]
        narrowed = pickle.loads(pickle.dumps(self.sel.having(stream)))
        assert len(narrowed) == len(items)
        if items:
            self.check_stream(narrowed, items, stream)

    @precondition(lambda self: self.items and not any(any(item.is_pad) for item in self.items))
    @rule(operator=st.sampled_from(["|", "&", "-"]))
    def combine(self, operator):
        if len(set(self.items)) < len(self.items):
            return
        (a, ones), (b, others) = ((self.sel[k], self.items[k]) for k in (np.s_[::2], np.s_[::-3]))
        if operator == "|":
            self.selected(a | b, list(dict.fromkeys(ones + others)))
        elif operator == "&":
            self.selected(a & b, [item for item in ones if item in others])
        else:
            self.selected(a - b, [item for item in ones if item not in others])

    @precondition(lambda self: self.items)
    @rule()
    def export_and_load(self):
        path = self.sel.export(self.folder / "selection.jsonl")
        arrays = [(self.seen[i.clip], self.clips.get(i.clip)) for i in self.items]
        if all(now and now.arrays["rgb"] is then.arrays["rgb"] for then, now in arrays):
            self.selected(self.lake.load_selection(path), self.items, seen=self.clips)
        elif all(then.is_fetched and (not now or now.is_fetched) for then, now in arrays):
            with pytest.raises(cliplake.QueryError):
                self.lake.load_selection(path)

    # Deriving

    @precondition(lambda self: self.can_write() and not self.is_fetched())
    @rule()
    def fetch(self):
        self.followed(self.sel.fetch(), self.changed(lambda _, c: replace(c, is_fetched=True)))

    @precondition(lambda self: self.can_write() and self.is_fetched() and self.kind == "clips")
    @rule(stream=st.sampled_from(["slow", "pred"]), number=numbers)
    def add_stream(self, stream, number):
        random, arrays = np.random.default_rng(number), {}
        for item in self.items:
            length = len(self.clips[item.clip].arrays["rgb"])
            arrays[item.clip] = random.random(
                (length // 2, 2) if stream == "slow" else (2, length - 3)
            )
        first, every = CLOCKS[stream]
        axes = ("time", "value") if stream == "slow" else ("draw", "time")
        sel = self.sel.add_stream(
            stream, arrays.values(), first_frame=first, every=every, axes=axes, overwrite=True
        )
        self.followed(
            sel, self.changed(lambda n, c: replace(c, arrays=c.arrays | {stream: arrays[n]}))
        )

    @precondition(lambda self: self.can_write() and self.is_fetched() and self.kind == "clips")
    @rule()
    def map(self):
        def change(_, clip):
            return replace(clip, arrays={"doubled": 2 * clip.arrays["speed"]} | clip.arrays)

        sel = self.sel.map(lambda speed: 2 * speed, "doubled", "speed", skip_existing=True)
        self.followed(sel, self.changed(change))

    @precondition(lambda self: self.can_write() and self.kind == "ranges")
    @rule(number=numbers)
    def add_to_ranges(self, number):
        if len(set(self.items)) < len(self.items):
            return
        values = 1000 * number + np.arange(len(self.items))
        sel = self.sel.add_stream("score", values, overwrite=True)
        assert_array_equal(sel[::-1]["score"], values[::-1])
        self.followed(sel, dict(self.clips))

    # Changing

    @precondition(can_write)
    @rule(columns=st.sampled_from([{"split": "val"}, {"mass": 9.0}, {"family_id": "f0"}]))
    def update(self, columns):
        sel = self.sel.update(**columns)
        self.followed(sel, self.changed(lambda _, c: replace(c, columns=c.columns | columns)))

    @precondition(lambda self: len(self.clips) > 1)
    @rule(number=numbers)
    def drop(self, number):
        name = sorted(self.clips)[number % len(self.clips)]
        self.lake = self.lake.drop(self.lake.select("select ? as sample_id", [name]))
        self.dropped |= {name}
        self.committed({other: clip for other, clip in self.clips.items() if other != name})

    @rule(change=st.sampled_from(["add", "replace", "remove"]), number=numbers)
    def change_the_source(self, change, number):
        name = sorted(self.sourced)[number % len(self.sourced)]
        if change == "replace":
            self.made += 1
            self.write_clip(name, new_clip(int(name[1:]), self.made))
        elif change == "remove" and len(self.sourced.keys() - self.dropped) > 1:
            del self.sourced[name]
            (self.folder / "source" / f"{name}.npz").unlink()
        else:
            self.add_to_source()
        clips = {name: clip for name, clip in self.clips.items() if name.startswith("recorded")}
        for name in self.sourced.keys() - self.dropped:
            new, old = self.sourced[name], self.clips.get(name, self.sourced[name])
            is_same = old.arrays["rgb"] is new.arrays["rgb"]
            clips[name] = Clip(old.columns, old.arrays if is_same else new.arrays)
        only_adds = all(
            name in clips and clips[name].arrays is old.arrays and old.is_fetched
            for name, old in self.clips.items()
        )
        self.lake = self.ingest(sync=not only_adds)
        self.committed(clips)

    @rule()
    def record(self):
        name, clip, self.made = f"recorded{self.made}", new_clip(self.made), self.made + 1
        with cliplake.writer(self.lake.location, fps=30) as writer:
            writer.add(clip.arrays, sample_id=name, **clip.columns)
        self.lake = cliplake.open(self.lake.location)
        self.committed(self.clips | {name: clip})

    @precondition(can_write)
    @rule()
    def save(self):
        sel = self.sel.save("kept", overwrite=True)
        self.saved = self.kind, self.items, self.clips
        self.followed(sel, self.clips)

    @precondition(lambda self: self.saved)
    @rule()
    def select_saved(self):
        kind, items, then = self.saved
        items = [item for item in items if item.clip in self.clips]
        if all(self.clips[i.clip].arrays["rgb"] is then[i.clip].arrays["rgb"] for i in items):
            sel = self.lake.select("from saved.kept", duplicates="keep")
            frames = (
                [[]] * len(sel) if kind == "clips" or not items else sel["state"].frames().tolist()
            )
            found = zip(sel.table["sample_id"], frames, strict=True)
            assert sorted(found) == sorted((item.clip, list(item.frames)) for item in items)

    @rule(number=numbers)
    def restore(self, number):
        snapshot = sorted(self.history)[number % len(self.history)]
        self.check_lake(cliplake.open(self.lake.location, snapshot), self.history[snapshot][0])
        self.lake = self.lake.restore(snapshot)
        clips, self.saved, self.dropped = self.history[snapshot]
        self.committed(dict(clips))

    @rule(keep=st.sampled_from([None, 1]))
    def collect_garbage_and_reopen(self, keep):
        cliplake.gc(self.lake.location, keep=keep)
        self.lake = cliplake.open(self.lake.location)
        if keep:
            self.history = {}
        self.committed(self.clips)
        assert cliplake.verify(self.lake).is_empty()
        self.select_clips("true")


@pytest.mark.timeout(0 if "MODEL_RUNS" in os.environ else 300)
def test_chains_of_calls_agree_with_the_model():
    options = settings(
        max_examples=int(os.environ.get("MODEL_RUNS", 10)),
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("MODEL_SEED", 0)))(Model), settings=options)


def test_recording_leaves_the_unfetched_clips_unfetched():
    model = Model()
    model.start(count=2, is_listed_only=True)
    model.record()
    model.select_clips(condition="true")
    model.fetch()
    model.teardown()
