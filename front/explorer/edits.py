"""The changes that `--edit` allows. Each is one call of the library, and one snapshot."""

import threading
from typing import Literal

import msgspec
import polars as pl

from cliplake.catalog.sqltext import quote
from cliplake.errors import UsageError
from cliplake.explorer.browsing import Browser, Query
from cliplake.explorer.reels import Item
from cliplake.query.display.document import counted
from cliplake.query.lake import Lake
from cliplake.query.selection import Selection


class Target(Query, frozen=True, kw_only=True):
    """The items that were picked, or else the query's whole result."""

    snapshot: int  # the one that the user was looking at
    items: list[Item] | None = None


class Edit(Target, frozen=True, kw_only=True):
    action: Literal["save", "set", "drop", "fetch"]
    name: str = ""
    value: str = ""


class Editor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._done: list[tuple[str, int]] = []  # what each edit did, and the snapshot before it
        self._latest = 0  # the last snapshot made here

    @property
    def last_edit(self) -> str | None:
        return self._done[-1][0] if self._done else None

    def apply(self, browser: Browser, selection: Selection, edit: Edit) -> str:
        lake = browser.lake
        with self._lock:
            before = lake.snapshot
            message = _change(browser, selection, edit)
            if lake.snapshot == before:
                return "Nothing changed"
            # Going back past another writer's snapshot would undo their work too.
            if lake.snapshot - 1 != self._latest:
                self._done.clear()
            self._latest = lake.snapshot
            self._done.append((message, lake.snapshot - 1))
            return message

    def undo(self, lake: Lake, latest: int) -> str:
        with self._lock:
            if not self._done:
                raise UsageError("there is no edit to undo; `cliplake log` lists older snapshots")
            if latest != self._latest:
                self._done.clear()
                raise UsageError(
                    "another program has changed the lake since, and an undo would lose its work; "
                    "see `cliplake log` and `cliplake restore`"
                )
            message, before = self._done[-1]
            lake.restore(before)
            self._done.pop()
            self._latest = lake.snapshot
            return f"Undone: {message}"


def selection_of(browser: Browser, target: Target) -> Selection:
    if target.snapshot != browser.engine.snapshot.number:
        raise UsageError("the lake has changed since this page was drawn; reload it and look again")
    if target.items is None:
        return browser.selection(Query(target.sql, target.partial))
    picked = pl.DataFrame(msgspec.json.decode(msgspec.json.encode(target.items)))
    return browser.lake.select("from picked", tables={"picked": picked})


def _change(browser: Browser, selection: Selection, edit: Edit) -> str:
    lake, name = browser.lake, edit.name.strip()
    clips = counted(selection._selected.columns(["sample_id"]).n_unique(), "clip")
    if edit.action == "save":
        items = counted(len(selection), selection.kind.removesuffix("s"))
        if name in lake.saved:
            selection = lake.select(f"from saved.{quote(name)}") | selection
        selection.save(name, overwrite=True)
        return f"Added {items} to {name}"
    if edit.action == "set":
        dtypes = {column.lower(): dtype for column, dtype in browser.sample.schema.items()}
        value = _value(edit.value, dtypes.get(name.lower()))
        # A bare list would be taken for one value an item.
        selection.update(**{name: [value] * len(selection) if isinstance(value, list) else value})
        return f"Set {name} to {edit.value or 'null'} for {clips}"
    if edit.action == "drop":
        lake.drop(selection)
        return f"Dropped {clips}"
    selection.fetch()
    return f"Fetched {clips}"


def _value(text: str, dtype: pl.DataType | None) -> object:
    """Numbers, true, false and lists are read as JSON, unless the column holds text."""
    if not text:
        return None
    if dtype == pl.String:
        return text
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
