"""The calls that make a snapshot, or expire some."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule
from numpy.testing import assert_array_equal

import cliplake
from tests.query.model.clips import new_clip, record
from tests.query.model.expected import BANK, CLOCKS
from tests.query.model.selecting import Selecting
from tests.query.model.state import check_lake, numbers, pick


def without(values, name):
    return {other: value for other, value in values.items() if other != name}


class Writing(Selecting):
    def can_derive(self):
        return self.can_write() and self.chosen.is_fetched and self.chosen.kind == "clips"

    def can_fetch(self):
        """After a restore, the source may no longer have what the lake lists."""
        clips = {item.clip: self.chosen.clips[item.clip] for item in self.chosen.items}
        return self.can_write() and all(
            clip.is_fetched or clip.is_version(self.sources[clip.source].clips.get(name))
            for name, clip in clips.items()
        )

    # Adding

    def ingest(self, source, *, is_listed_only=False):
        """With `sync` just where the lake has clips that the source has changed or lost."""
        own = {name: clip for name, clip in self.clips.items() if clip.source == source.name}
        clips = {name: clip for name, clip in self.clips.items() if name not in own}
        for name in source.clips.keys() - self.content.dropped:
            new = replace(source.clips[name], is_fetched=not is_listed_only)
            old = own.get(name, new)
            arrays = old.arrays if old.is_version(new) else new.arrays
            clips[name] = replace(new, columns=old.columns, arrays=arrays)
        only_adds = all(clip.is_version(clips.get(name)) for name, clip in own.items())
        self.lake = source.ingest(
            self.folder / "lake", sync=not only_adds, catalog_only=is_listed_only
        )
        self.may_lack_banks |= is_listed_only
        self.committed(clips)

    @rule(
        name=st.sampled_from(["", "cam", "lab"]),
        change=st.sampled_from(["add", "replace", "remove", "list"]),
        number=numbers,
    )
    def change_a_source(self, name, change, number):
        source = self.sources[name]
        is_first = not source.clips
        if change == "replace" and source.clips and name != "lab":
            source.put(int(pick(source.clips, number).rpartition("c")[2]), 1 + next(self.numbers))
        elif change == "remove" and len(source.clips.keys() - self.content.dropped) > 1:
            source.remove(pick(source.clips, number))
        else:
            source.put(next(self.numbers))
        self.ingest(source, is_listed_only=is_first and change == "list")

    @rule()
    def record(self):
        number = next(self.numbers)
        name, clip = f"recorded{number}", new_clip("recorded", number)
        record(self.lake.location, name, clip)
        self.lake = cliplake.open(self.lake.location)
        self.committed(self.clips | {name: clip})

    @precondition(can_fetch)
    @rule(references=st.booleans())
    def fetch(self, references):
        sel = self.chosen.sel.fetch(references=references)
        self.followed(sel, self.changed(lambda _, clip: replace(clip, is_fetched=True)))
        if references:
            doubt, self.may_lack_banks = self.may_lack_banks, False
            self.check_stream(self.chosen, BANK)
            self.may_lack_banks = doubt

    # Deriving

    @precondition(can_derive)
    @rule(stream=st.sampled_from(["slow", "pred"]), number=numbers)
    def add_stream(self, stream, number):
        random, arrays = np.random.default_rng(number), {}
        for item in self.chosen.items:
            length = self.clips[item.clip].length
            shape = (length // 2, 2) if stream == "slow" else (2, length - 3)
            arrays[item.clip] = random.random(shape)
        first, every = CLOCKS[stream]
        axes = ("time", "value") if stream == "slow" else ("draw", "time")
        sel = self.chosen.sel.add_stream(
            stream, arrays.values(), first_frame=first, every=every, axes=axes, overwrite=True
        )
        self.followed(sel, self.changed(lambda name, c: c.with_arrays({stream: arrays[name]})))

    @precondition(can_derive)
    @rule()
    def map(self):
        sel = self.chosen.sel.map(lambda speed: 2 * speed, "doubled", "speed", skip_existing=True)
        self.followed(
            sel, self.changed(lambda _, c: c.with_arrays({"doubled": 2 * c.arrays["speed"]}))
        )

    @precondition(lambda self: self.can_write() and self.chosen.kind != "clips")
    @rule(number=numbers)
    def add_to_ranges_or_frames(self, number):
        sel, kind, items, _ = self.chosen
        if len({(item.clip, item.frames) for item in items}) < len(items):
            return
        values = 1000 * number + np.arange(len(items))
        sel = sel.add_stream(f"of_{kind}", values, overwrite=True)
        assert_array_equal(sel[::-1][f"of_{kind}"], values[::-1])
        self.followed(sel, self.clips)

    @rule(number=numbers)
    def add_column(self, number):
        name = pick(self.clips, number)
        self.lake.add_columns({"sample_id": [name], "grade": [number]}, overwrite=True)
        self.committed(self.clips | {name: self.clips[name].with_columns({"grade": number})})

    # Changing

    @precondition(Selecting.can_write)
    @rule(columns=st.sampled_from([{"split": "val"}, {"mass": 9.0}, {"family_id": "f0"}]))
    def update(self, columns):
        sel = self.chosen.sel.update(**columns)
        self.followed(sel, self.changed(lambda _, clip: clip.with_columns(columns)))

    @precondition(lambda self: any(item.clip not in self.clips for item in self.chosen.items))
    @rule(call=st.sampled_from(["update", "save", "add_stream"]))
    def write_for_a_clip_that_is_gone(self, call):
        sel = self.chosen.sel
        calls = {
            "update": lambda: sel.update(mass=0.0),
            "save": lambda: sel.save("kept", overwrite=True),
            "add_stream": lambda: sel.add_stream("never", np.zeros(len(sel))),
        }
        with pytest.raises(cliplake.UsageError, match=r"select again|twice"):
            calls[call]()

    @precondition(lambda self: len(self.clips) > 1)
    @rule(number=numbers)
    def drop_clip(self, number):
        name = pick(self.clips, number)
        self.lake.drop(self.lake.select("select ? as sample_id", [name]))
        self.committed(without(self.clips, name), dropped=self.content.dropped | {name})

    @rule(stream=st.sampled_from(["slow", "pred", "doubled", "lens"]))
    def drop_stream(self, stream):
        if stream not in self.lake.streams:
            return
        self.lake.drop(streams=stream)
        assert stream not in self.lake.streams
        self.may_lack_lens |= stream == "lens"  # the model does not follow which sources give it
        self.committed(
            {n: replace(c, arrays=without(c.arrays, stream)) for n, c in self.clips.items()}
        )

    @precondition(lambda self: any("grade" in clip.columns for clip in self.clips.values()))
    @rule()
    def drop_column(self):
        self.lake.drop(columns="grade")
        self.committed(
            {n: replace(c, columns=without(c.columns, "grade")) for n, c in self.clips.items()}
        )

    @precondition(Selecting.can_write)
    @rule()
    def save(self):
        self.followed(self.chosen.sel.save("kept", overwrite=True), self.clips, saved=self.chosen)

    @precondition(lambda self: self.content.saved and self.content.saved.is_current_in(self.clips))
    @rule()
    def select_saved(self):
        saved = self.content.saved
        items = [item for item in saved.items if item.clip in self.clips]
        sel = self.lake.select("from saved.kept", duplicates="keep")
        assert sel.kind == saved.kind
        assert sorted(sel.table["sample_id"]) == sorted(item.clip for item in items)
        if items and saved.kind != "clips" and all(self.clips[i.clip].is_fetched for i in items):
            frames = (tuple(row[row >= 0]) for row in sel["state"].frames())
            found = zip(sel.table["sample_id"], frames, strict=True)
            assert sorted(found) == sorted((item.clip, item.frames) for item in items)

    # History

    @rule(number=numbers)
    def restore(self, number):
        snapshot = pick(self.history, number)
        self.content = self.history[snapshot]
        check_lake(cliplake.open(self.lake.location, snapshot), self.clips)
        self.lake.restore(snapshot)
        self.committed(self.clips)
        assert self.lake.diff(snapshot).is_empty()

    @rule(keep=st.sampled_from([None, 1]))
    def collect_garbage_and_reopen(self, keep):
        cliplake.gc(self.lake.location, keep=keep)
        self.lake = cliplake.open(self.lake.location)
        if keep:
            self.history, self.earlier = {}, None
        self.committed(self.clips)
        assert cliplake.verify(self.lake).is_empty()
        self.select_clips("true")
