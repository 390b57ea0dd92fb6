"""What the model knows of the lake and of one selection, and the checks after every call."""

import itertools
import pickle
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine
from numpy.testing import assert_array_equal

import cliplake
from tests.query.model.clips import Source
from tests.query.model.expected import BANK, STREAMS, expected_array, rows_of, table_of

numbers = st.integers(0, 99)


class Content(NamedTuple):
    """Of one snapshot."""

    clips: dict
    saved: "Chosen | None" = None
    dropped: frozenset = frozenset()  # by the user, so that no ingest brings them back


class Chosen(NamedTuple):
    """A selection, what it should hold, and the clips as its snapshot has them."""

    sel: cliplake.Selection
    kind: str
    items: list
    clips: dict

    @property
    def is_fetched(self):
        return all(self.clips[item.clip].is_fetched for item in self.items)

    @property
    def is_padded(self):
        return any(any(item.is_pad) for item in self.items)

    def is_current_in(self, clips):
        """Whether none of its clips has been replaced there. Some may be gone."""
        names = {item.clip for item in self.items} & clips.keys()
        return all(self.clips[name].is_version(clips[name]) for name in names)


def pick(values, number):
    return sorted(values)[number % len(values)]


def assert_reads(array, wanted):
    """Three items alone, and then all of them together."""
    for position in {0, len(wanted) // 2, len(wanted) - 1}:
        assert_array_equal(array[position].read(), wanted[position], strict=True)
    values, is_real = array.read_padded()
    assert_array_equal(values[is_real].ravel(), np.concatenate([a.ravel() for a in wanted]))


class State(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        self.sources = {name: Source(self.folder, name) for name in ("", "cam", "lab")}
        self.content, self.history, self.numbers = Content({}), {}, itertools.count()
        self.may_lack_banks = self.may_lack_lens = False
        self.turns = itertools.cycle(STREAMS)
        self.earlier = None  # a selection that was put aside

    def teardown(self):
        self.scratch.cleanup()

    @property
    def clips(self):
        return self.content.clips

    def can_write(self):
        """Whether the selection has items, whose clips are still as it saw them."""
        pairs = [(self.chosen.clips[i.clip], self.clips.get(i.clip)) for i in self.chosen.items]
        return pairs and all(a.is_version(b) and a.is_fetched == b.is_fetched for a, b in pairs)

    def changed(self, change):
        """The clips, with those of the selection changed."""
        names = {item.clip for item in self.chosen.items}
        return {n: change(n, clip) if n in names else clip for n, clip in self.clips.items()}

    def committed(self, clips, **changes):
        self.content = self.content._replace(clips=dict(clips), **changes)
        self.history[self.lake.snapshot] = self.content
        check_lake(self.lake, clips)

    def followed(self, sel, clips, **changes):
        """After a call of the selection has made a commit, and has given `sel`."""
        self.lake = sel.lake
        self.committed(clips, **changes)
        self.selected(sel, self.chosen.items, clips=self.clips)

    def selected(self, sel, items, kind=None, clips=None):
        kind, clips = kind or self.chosen.kind, self.chosen.clips if clips is None else clips
        self.chosen = Chosen(sel, kind, items, clips)
        assert sel.kind == kind
        assert rows_of(sel.table) == table_of(clips, [item.clip for item in items]).rows()
        if items and self.chosen.is_fetched:
            # Every stream after every call would take too long, so they take turns.
            for _ in range(3):
                self.check_stream(self.chosen, next(self.turns))
        elif kind == "clips":
            assert len(sel.having(["rgb", "imu"])) == len(items)

    def check_stream(self, chosen, stream):
        """`having` keeps just the items that can read it, and these read the right values."""
        arrays = [expected_array(chosen.clips, chosen.kind, item, stream) for item in chosen.items]
        wanted = [array for array in arrays if array is not None]
        is_unknown = {"slow": chosen.is_padded, "lens": self.may_lack_lens}
        if is_unknown.get(stream) or (not wanted and stream not in chosen.sel.streams):
            return
        narrowed = pickle.loads(pickle.dumps(chosen.sel.having(stream)))
        names = [i.clip for i, array in zip(chosen.items, arrays, strict=True) if array is not None]
        assert narrowed.table["sample_id"].to_list() == names, stream
        try:
            if stream in ("action", BANK) and len({n.startswith("cam/") for n in names}) > 1:
                with pytest.raises(cliplake.ShapeError, match="unlike streams"):
                    narrowed[stream]
            elif wanted:
                assert_reads(narrowed[stream], wanted)
        except cliplake.NotFetchedError:
            assert stream == BANK and self.may_lack_banks


def check_lake(lake, clips):
    table = lake.sql("from clips order by sample_id")
    assert rows_of(table) == table_of(clips, sorted(clips)).rows()
    waiting = sum(not clip.is_fetched for clip in clips.values())
    assert lake._engine.snapshot.unfetched.get("rgb", 0) == waiting
    families = {clip.columns["family_id"] for clip in clips.values()}
    assert sorted(lake.sql("select family_id from families")["family_id"]) == sorted(families)
    if waiting:
        with pytest.raises(cliplake.NotFetchedError):
            lake.sql("from frames")
        return
    frames = lake.sql("from frames order by sample_id, frame")
    for stream in ("speed", "doubled"):
        held = [name for name in sorted(clips) if stream in clips[name].arrays]
        values = [value for name in held for value in clips[name].arrays[stream].tolist()]
        assert (frames[stream].drop_nulls().to_list() if stream in frames else []) == values
    assert len(frames) == sum(len(clip.arrays["state"]) for clip in clips.values())
