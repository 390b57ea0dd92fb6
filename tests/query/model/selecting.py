"""The calls that make a selection from a lake or from other selections, and that read one."""

import itertools
import operator

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule
from numpy.testing import assert_array_equal

import cliplake
from tests.query.model.expected import STREAMS, Item, expected_array, plain_range, table_of
from tests.query.model.state import State, numbers

CONDITIONS = {
    "true": pl.lit(True),
    "split = 'train'": pl.col("split") == "train",
    "mass > 1": pl.col("mass") > 1,
    "family_id <> 'f0'": pl.col("family_id") != "f0",
    "n_frames % 2 = 0": pl.col("n_frames") % 2 == 0,
    "sample_id like '%/%'": pl.col("sample_id").str.contains("/"),
}
conditions = st.sampled_from(list(CONDITIONS))


class Selecting(State):
    def is_whole(self):
        return all(clip.is_fetched for clip in self.clips.values())

    def can_read(self):
        return self.chosen.items and self.chosen.is_fetched

    @rule(condition=conditions)
    def select_clips(self, condition):
        sel = self.lake.select(f"from clips where {condition} order by sample_id desc")
        ids = table_of(self.clips, self.clips).filter(CONDITIONS[condition])["sample_id"]
        self.selected(sel, [Item(name) for name in sorted(ids, reverse=True)], "clips", self.clips)

    @precondition(is_whole)
    @rule(least=st.sampled_from([0.0, 0.5]))
    def select_frames(self, least):
        query = "select sample_id, frame from frames where speed >= ? order by sample_id, frame"
        items = [
            plain_range(name, range(frame, frame + 1))
            for name in sorted(self.clips)
            for frame in np.flatnonzero(self.clips[name].arrays["speed"] >= least).tolist()
        ]
        self.selected(self.lake.select(query, [least]), items, "frames", self.clips)

    @rule(frames=st.sampled_from([range(1, 6), range(0, 6, 2), range(5, 0, -1), range(5, -1, -2)]))
    def select_ranges(self, frames):
        query = "select sample_id, ? as start, ? as stop, ? as step from clips order by sample_id"
        sel = self.lake.select(query, [frames.start, frames.stop, frames.step])
        self.selected(
            sel, [plain_range(n, frames) for n in sorted(self.clips)], "ranges", self.clips
        )

    @rule(condition=conditions)
    def where(self, condition):
        sel, _, items, clips = self.chosen
        table = table_of(clips, [item.clip for item in items]).with_row_index()
        kept = table.filter(CONDITIONS[condition])["index"]
        self.selected(sel.where(condition), [items[at] for at in kept])

    @rule(start=st.integers(0, 2), step=st.sampled_from([1, 2, -1, -3]))
    def slice(self, start, step):
        key = slice(start if step > 0 else -1 - start, None, step)
        self.selected(self.chosen.sel[key], self.chosen.items[key])

    @precondition(lambda self: self.chosen.kind != "frames" and len(self.chosen.items) < 30)
    @rule(
        length=st.integers(1, 4),
        stride=st.integers(1, 3),
        step=st.integers(1, 2),
        pad=st.sampled_from([(0, 0), (0, 0), (2, 0), (1, 3)]),
    )
    def windows(self, length, stride, step, pad):
        sel, kind, items, clips = self.chosen
        if not all(clips[item.clip].has_length for item in items):
            with pytest.raises(cliplake.NotFetchedError):
                sel.windows(length)
            return
        windows = []
        for item in items:
            if kind == "clips":
                item = plain_range(item.clip, range(clips[item.clip].length))
            is_pad = (True,) * pad[0] + item.is_pad + (True,) * pad[1]
            frames = item.frames[:1] * pad[0] + item.frames + item.frames[-1:] * pad[1]
            for first in range(0, len(frames) - (length - 1) * step, stride):
                part = slice(first, first + length * step, step)
                windows.append(Item(item.clip, frames[part], is_pad[part], item.step * step))
        self.selected(sel := sel.windows(length, stride, step, pad=pad), windows, "ranges")
        if windows:
            assert sel["is_pad"].read().tolist() == [list(item.is_pad) for item in windows]

    @precondition(lambda self: self.chosen.kind == "frames" and self.chosen.is_fetched)
    @rule(before=st.integers(0, 2), after=st.integers(0, 2))
    def around(self, before, after):
        ranges = []
        for item in self.chosen.items:
            wanted = np.arange(-before, after + 1) + item.frames[0]
            frames = wanted.clip(0, self.chosen.clips[item.clip].length - 1)
            is_pad = tuple((frames != wanted).tolist())
            ranges.append(Item(item.clip, tuple(frames.tolist()), is_pad))
        self.selected(self.chosen.sel.around(before, after, edge="pad"), ranges, "ranges")

    @precondition(lambda self: self.chosen.kind == "frames")
    @rule()
    def runs(self):
        runs, ranges = self.chosen.sel.runs(), []
        for name in runs.table["sample_id"].unique(maintain_order=True):
            frames = sorted(item.frames[0] for item in self.chosen.items if item.clip == name)
            for _, run in itertools.groupby(enumerate(frames), lambda pair: pair[1] - pair[0]):
                run = [frame for _, frame in run]
                ranges.append(plain_range(name, range(run[0], run[-1] + 1)))
        assert sum(len(item.frames) for item in ranges) == len(self.chosen.items)
        self.selected(runs, ranges, "ranges")

    @precondition(lambda self: not self.chosen.is_padded)
    @rule(combine=st.sampled_from([operator.or_, operator.and_, operator.sub]))
    def combine(self, combine):
        """With the selection of the last such call, if that fits, or else with a part of itself."""
        one, other = self.chosen, self.earlier
        self.earlier = one
        if other is None or other.kind != one.kind:
            other = one._replace(sel=one.sel[::-3], items=one.items[::-3])
        clips = max(one, other, key=lambda chosen: chosen.sel.snapshot).clips
        if not (one.is_current_in(clips) and other.is_current_in(clips)):
            return
        firsts = {}  # by what makes an item the same
        for item in one.items + other.items:
            if item.clip in clips:
                firsts.setdefault((item.clip, item.frames), item)
        ones, others = ({(item.clip, item.frames) for item in c.items} for c in (one, other))
        items = [item for key, item in firsts.items() if key in combine(ones, others)]
        self.selected(combine(one.sel, other.sel), items, clips=clips)

    @precondition(can_read)
    @rule()
    def read_every_stream(self):
        for stream in STREAMS:
            self.check_stream(self.chosen, stream)

    @precondition(can_read)
    @rule(seed=numbers, stream=st.sampled_from(["rgb", "speed"]))
    def epoch(self, seed, stream):
        sel, kind, items, clips = self.chosen
        order = list(sel.epoch(seed))
        assert sorted(order) == list(range(len(items)))
        parts = []
        for batch in sel.dataset("oracle", streams=stream).batches(5, sel.epoch(seed)):
            parts.append(batch[stream][batch.get(f"{stream}_mask", ...)].ravel())
        wanted = [expected_array(clips, kind, items[at], stream).ravel() for at in order]
        assert_array_equal(np.concatenate(parts), np.concatenate(wanted), strict=True)
