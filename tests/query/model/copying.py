"""The calls that take a selection or a lake somewhere else."""

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule
from numpy.testing import assert_array_equal

import cliplake
from tests.query.model.expected import STREAMS, Item, expected_array
from tests.query.model.selecting import Selecting
from tests.query.model.state import Chosen, check_lake


class Copying(Selecting):
    def new_path(self):
        return self.folder / f"copy{next(self.numbers)}"

    @rule()
    def export_and_load(self):
        sel, _, items, then = self.chosen
        path = sel.export(self.folder / "selection.jsonl")
        pairs = [(then[item.clip], self.clips.get(item.clip)) for item in items]
        if all(old.is_version(new) for old, new in pairs):
            self.selected(self.lake.load_selection(path), items, clips=self.clips)
        elif all(old.is_fetched and (not new or new.is_fetched) for old, new in pairs):
            with pytest.raises(cliplake.QueryError):
                self.lake.load_selection(path)

    @precondition(Selecting.can_read)
    @rule()
    def export_npz(self):
        sel, kind, items, clips = self.chosen
        files = sorted(sel[:4].export(self.new_path(), to="npz").glob("*.npz"))
        for item, path in zip(items[:4], files, strict=True):
            with np.load(path) as arrays:
                for stream in ("rgb", "state", "action", "imu", "pred"):
                    if (wanted := expected_array(clips, kind, item, stream)) is not None:
                        assert_array_equal(arrays[stream], wanted, strict=True, err_msg=stream)

    @precondition(Selecting.can_read)
    @rule()
    def export_lake(self):
        sel, _, items, clips = self.chosen
        copy = cliplake.open(folder := sel.export(self.new_path(), to="lake"))
        check_lake(copy, {item.clip: clips[item.clip] for item in items})
        loaded = self.chosen._replace(sel=copy.load_selection(folder / "selection.jsonl"))
        for stream in STREAMS:
            self.check_stream(loaded, stream)

    @precondition(Selecting.is_whole)
    @rule(is_listed_first=st.booleans())
    def merge_into_a_new_lake(self, is_listed_first):
        copy = cliplake.ingest(self.lake.location, self.new_path(), catalog_only=is_listed_first)
        sel = copy.select("from clips order by sample_id").fetch(references=not self.may_lack_banks)
        check_lake(copy, self.clips)
        chosen = Chosen(sel, "clips", [Item(name) for name in sorted(self.clips)], self.clips)
        for stream in STREAMS:
            self.check_stream(chosen, stream)
