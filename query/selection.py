"""A selection: some items of one snapshot. Its methods only delegate.

Ingest, training, analysis and display are imported on use, which keeps opening a lake quick, and
keeps DuckDB out of a process that only unpickles a selection and reads it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX, Access, Role
from cliplake.catalog.tables.catalog import Catalog
from cliplake.errors import IndexingError, UsageError
from cliplake.query.arguments import Location, Names, Params, as_names, local_path
from cliplake.query.arrays import lookup
from cliplake.query.arrays.banks import bank_streams
from cliplake.query.arrays.indexing import as_array, narrow, one_key_an_axis
from cliplake.query.lazy_array import LazyArray
from cliplake.query.select import ranges, table
from cliplake.query.select.items import Items, Kind
from cliplake.query.select.resolve import require_inside, require_lengths
from cliplake.query.select.selected import Selected
from cliplake.query.select.sets import combine

if TYPE_CHECKING:
    from cliplake.catalog.ingest.estimate import Estimate
    from cliplake.query.analysis.matched import Matched, Vary
    from cliplake.query.analysis.scores import Scores
    from cliplake.query.display.colours import Style
    from cliplake.query.display.figure import Figure
    from cliplake.query.lake import Lake
    from cliplake.query.training.dataset import Dataset
    from cliplake.query.training.sampler import Sampler


class Selection:
    """Clips, ranges of frames, or single frames. Immutable, and bound to its snapshot."""

    def __init__(self, selected: Selected, lake: "Lake") -> None:
        self._selected, self.lake = selected, lake
        self._engine, self._items = selected.engine, selected.items

    def __len__(self) -> int:
        return len(self._items)

    @property
    def kind(self) -> Kind:
        return self._items.kind

    @property
    def snapshot(self) -> int:
        return self._engine.snapshot.number

    @property
    def streams(self) -> list[str]:
        """The names that `sel[name]` takes."""
        names = lookup.stream_names(self._engine)
        return names if self._items.low is None else [*names, "is_pad"]

    @property
    def table(self) -> pl.DataFrame:
        """The items, with their clips' columns and the query's other columns."""
        return self._selected.table

    @property
    def futures(self) -> "FutureBanks":
        """`sel.futures[stream]` is a LazyArray (items, draws, time, ...)."""
        return FutureBanks(self)

    @overload
    def __getitem__(self, index: str) -> LazyArray: ...
    @overload
    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> "Selection": ...
    def __getitem__(self, index: Any) -> "LazyArray | Selection":
        if isinstance(index, str):
            return LazyArray(*lookup.stream_array(self._engine, self._items, index).parts)
        if isinstance(index, tuple):
            raise IndexingError('a selection has one axis; index a stream, as in sel["rgb"][0, 5]')
        if isinstance(index, pl.Series) and index.dtype == pl.Boolean:
            index = index.fill_null(False)  # as in SQL
        positions = narrow(range(len(self)), *one_key_an_axis(index, 1))
        if isinstance(positions, range) and positions == range(len(self)):
            return self
        return self._with_items(self._items.take(as_array(positions)), _index_text(index))

    def __iter__(self) -> Iterator["Selection"]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, stream: object) -> bool:
        return stream in self.streams

    def where(self, condition: str, params: Params = None, *, partial: bool = False) -> "Selection":
        """The items that meet a SQL condition on `table`, or for single frames on `frames` too."""
        extras = self._selected.provenance.extras
        items = table.where(self._engine, self._items, extras, condition, params, partial=partial)
        return self._with_items(items, f"where({condition!r})")

    def having(self, stream: Names) -> "Selection":
        """The items whose clip has each stream, fetched or not, for all of their frames.

        `futures/<stream>` gives those to which a bank with that stream applies.
        """
        items = self._items
        for name in as_names(stream):
            items = lookup.having(self._engine, items, name)
        return self._with_items(items, f"having({stream!r})")

    def windows(
        self, length: int, stride: int = 1, step: int = 1, *, pad: tuple[int, int] = (0, 0)
    ) -> "Selection":
        """Every window of `length` frames, `step` apart, with starts `stride` apart.

        `pad=(before, after)` repeats each item's edge frames, and adds `is_pad`.
        """
        require_lengths(self._engine, self._items)
        items = ranges.windows(self._items, length, stride, step, pad)
        return self._with_items(items, f"windows({length}, {stride=}, {step=}, {pad=})")

    def runs(self, min_length: int = 1) -> "Selection":
        """Consecutive single frames merged into ranges, in catalog order."""
        runs = self._selected.with_items(
            ranges.runs(self._items, min_length), f"runs({min_length})"
        )
        return Selection(replace(runs, provenance=replace(runs.provenance, extras=None)), self.lake)

    def around(
        self, before: int, after: int, *, edge: Literal["error", "drop", "pad"] = "error"
    ) -> "Selection":
        """For each single frame, the range from `before` frames earlier to `after` later."""
        require_lengths(self._engine, self._items)
        items = ranges.around(
            self._items, self._engine.n_frames[self._items.key], before, after, edge
        )
        require_inside(self._engine, items, 'pass edge="drop" or edge="pad"')
        return self._with_items(items, f"around({before}, {after}, {edge=})")

    def export(
        self,
        path: Location,
        *,
        to: Literal["jsonl", "npz", "lake", "duckdb"] = "jsonl",
        streams: Names | None = None,
    ) -> Path:
        """Write `selection.jsonl` and its `.meta.json`; or NPZ files, a lake, or a DuckDB file."""
        from cliplake.query.export.exports import export

        export(self._selected, target := local_path(path), to, streams)
        return target

    def fetch(
        self,
        streams: Names | None = None,
        *,
        mode: Access | None = None,
        references: bool = False,
        executor: Executor | None = None,
    ) -> "Selection":
        """Convert what these clips lack: the streams named, those of a mode, or else all.

        `references` adds their future banks. Gives the selection on the new snapshot.
        """
        from cliplake.catalog.ingest.ingesting import fetch
        from cliplake.query.arrays.fetching import origins_to_fetch

        origins = origins_to_fetch(self._engine, streams, mode, references=references)
        keys = np.unique(self._items.key)
        return self._on_catalog(fetch(self._engine.catalog, keys, origins, executor))

    def fetch_size(
        self, streams: Names | None = None, *, mode: Access | None = None, references: bool = False
    ) -> "Estimate":
        """The bytes that the same `fetch` would transfer and store. It converts nothing."""
        from cliplake.catalog.ingest.ingesting import estimate_fetch
        from cliplake.query.arrays.fetching import origins_to_fetch

        origins = origins_to_fetch(self._engine, streams, mode, references=references)
        return estimate_fetch(self._engine.catalog, np.unique(self._items.key), origins)

    def sample(self, n: int, by: str = "family_id", seed: int = 0) -> "Selection":
        """`n` whole groups, chosen by a stable hash."""
        from cliplake.query.select.groups import sample

        return self._with_items(sample(self._selected, n, by, seed), f"sample({n}, {by=}, {seed=})")

    def split(
        self,
        shares: Mapping[str, float],
        by: str = "family_id",
        seed: int = 0,
        *,
        exact: bool = False,
    ) -> dict[str, "Selection"]:
        """Whole groups dealt into parts by a stable hash.

        A group keeps its part whatever else is selected; `exact` gives that up for exact shares.
        """
        from cliplake.query.select.groups import split

        step = f"split({shares!r}, {by=}, {seed=}, {exact=})"
        parts = split(self._selected, shares, by, seed, exact)
        return {name: self._with_items(items, f"{step}[{name!r}]") for name, items in parts.items()}

    def dataset(
        self,
        mode: Access = "student",
        *,
        include_targets: bool = False,
        context: int | None = None,
        horizon: int | None = None,
        streams: Names | None = None,
        controls: Names | None = None,
        labels: Names | None = None,
        allow_future_inputs: bool = False,
    ) -> "Dataset":
        """A picklable map-style dataset of dicts of arrays; see docs/training.md."""
        from cliplake.query.training.build import build_dataset

        return build_dataset(
            self._selected,
            mode,
            include_targets=include_targets,
            context=context,
            horizon=horizon,
            streams=streams,
            controls=controls,
            labels=labels,
            allow_future_inputs=allow_future_inputs,
        )

    def sampler(
        self,
        draws: int,
        seed: int = 0,
        levels: Sequence[str] | None = None,
        weights: Mapping[str, float] | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> "Sampler":
        """Draws a cohort by weight, then uniformly at each level, then an item."""
        from cliplake.query.training.levels import build_sampler

        return build_sampler(self._selected, draws, seed, levels, weights, rank, world_size)

    def mean_std(
        self, stream: str, axis: int | str | Sequence[int | str] | None = "auto"
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A stream's mean and standard deviation, in bounded memory, for each place on `axis`."""
        from cliplake.query.training.statistics import mean_std

        return mean_std(self._selected, stream, axis)

    def matched(self, same: Names, vary: "Vary" = None) -> "Matched":
        """Sets of items that agree on `same`, aligned by their values of `vary`."""
        from cliplake.query.analysis.matched import match

        return match(self._selected, same, vary, partial(Selection, lake=self.lake))

    def coverage(
        self, factors: Names | None = None, sampler: "Sampler | None" = None
    ) -> pl.DataFrame:
        """Clips, families and share of items for each combination of factors, empty ones too."""
        from cliplake.query.analysis.coverage import coverage

        return coverage(self._selected, factors, sampler)

    def shortcuts(
        self, factors: Names | None = None, sampler: "Sampler | None" = None
    ) -> pl.DataFrame:
        """How well each factor gives away each other one, uniformly and under a sampler."""
        from cliplake.query.analysis.coverage import shortcuts

        return shortcuts(self._selected, factors, sampler)

    def scores(
        self,
        scores: "Scores",
        by: Names = (),
        *,
        draws: int = 1000,
        seed: int = 0,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """Per-item scores by factor: the mean over families, with a bootstrap interval."""
        from cliplake.query.analysis.scores import summarise_scores

        return summarise_scores(
            self._selected, scores, by, draws=draws, seed=seed, confidence=confidence
        )

    def overlap(self, other: "Selection", *, read_arrays: bool = True) -> pl.DataFrame:
        """What two selections share: families, trajectories, frames, content, observed history."""
        from cliplake.query.analysis.audit.leaks import overlap

        return overlap(self._selected, selected_of(other), read_arrays=read_arrays)

    def add_stream(
        self,
        name: str,
        arrays: ArrayLike | Iterable[ArrayLike],
        *,
        role: Role | None = None,
        axes: Sequence[str] | None = None,
        access: Access = "oracle",
        timed: bool | None = None,
        first_frame: int | None = None,
        every: int | None = None,
        timestamps: str | None = None,
        unit: str | None = None,
        overwrite: bool = False,
    ) -> "Selection":
        """Store one array an item as a new stream. Gives the selection on the new snapshot."""
        from cliplake.query.derived.add_stream import add_stream
        from cliplake.query.derived.words import checked_words

        words = checked_words(role, axes, access, timed, first_frame, every, timestamps, unit)
        catalog = add_stream(self._selected, name, arrays, words, overwrite=overwrite)
        return self._on_catalog(catalog)

    def map(
        self,
        function: Callable[..., ArrayLike],
        name: str,
        streams: Names = "rgb",
        *,
        batch_size: int | None = None,
        role: Role | None = None,
        axes: Sequence[str] | None = None,
        access: Access = "oracle",
        timed: bool | None = None,
        first_frame: int | None = None,
        every: int | None = None,
        timestamps: str | None = None,
        unit: str | None = None,
        overwrite: bool = False,
        executor: Executor | None = None,
    ) -> "Selection":
        """Store `function(batch of each stream)` as a new stream; an interrupted call resumes."""
        from cliplake.query.derived.map_stream import map_stream
        from cliplake.query.derived.words import checked_words

        words = checked_words(role, axes, access, timed, first_frame, every, timestamps, unit)
        catalog = map_stream(
            self._selected,
            function,
            name,
            streams,
            words,
            batch_size=batch_size,
            overwrite=overwrite,
            executor=executor,
        )
        return self._on_catalog(catalog)

    def update(self, /, **columns: Any) -> "Selection":
        """Set columns of the selected clips, the source's own too. This outlasts later ingests.

        Parameters
        ----------
        **columns
            For each column, a constant or one value an item. A new column is NULL in other clips.

        Returns
        -------
        Selection
            The same items on the new snapshot.

        Examples
        --------
        >>> moved = sel[:2].update(split="val", note=["dark", "blurred"])
        >>> moved.table.select("split", "note").rows()
        [('val', 'dark'), ('val', 'blurred')]
        """
        from cliplake.query.derived.changes import update

        after = self._on_catalog(update(self._selected, columns))._selected
        # A column that the query made under such a name would hide the new values.
        stale = {"cell_id", *map(str.lower, columns)}
        if (extras := after.provenance.extras) is not None:
            extras = extras.drop(name for name in extras.columns if name.lower() in stale)
            provenance = replace(after.provenance, extras=extras if extras.width else None)
            after = replace(after, provenance=provenance)
        return Selection(after, self.lake)

    def save(self, name: str, *, overwrite: bool = False) -> "Selection":
        """Keep these items in the lake, as the table `saved.<name>`, which any query can join.

        Parameters
        ----------
        name
            Any text.
        overwrite
            Replace a saved selection of that name.

        Returns
        -------
        Selection
            The same items on the new snapshot.

        Examples
        --------
        >>> _ = sel[:3].save("hard")
        >>> len(lake.select("from saved.hard"))
        3
        """
        from cliplake.query.derived.changes import save

        return self._on_catalog(save(self._selected, name, overwrite=overwrite))

    def __or__(self, other: "Selection") -> "Selection":
        """The items of either: this one's, and then the other's."""
        return Selection(combine(self._selected, selected_of(other), "|"), self.lake)

    def __and__(self, other: "Selection") -> "Selection":
        """The items of this selection that the other has too."""
        return Selection(combine(self._selected, selected_of(other), "&"), self.lake)

    def __sub__(self, other: "Selection") -> "Selection":
        """The items of this selection that the other lacks."""
        return Selection(combine(self._selected, selected_of(other), "-"), self.lake)

    def show(
        self,
        stream: Names = "rgb",
        *,
        limit: int | None = None,
        curves: Names = (),
        labels: Names | None = None,
        colours: "Style | None" = None,
        size: int | None = None,
        frames: int = 6,
        fps: float | None = None,
    ) -> "Figure":
        """A contact sheet and a player; docs/notebooks.md lists the options."""
        from cliplake.query.display.show import ShowOptions, show_items

        options = ShowOptions(
            limit=limit,
            curves=curves,
            labels=labels,
            colours=colours,
            size=size,
            frames=frames,
            fps=fps,
        )
        return show_items(self._selected, stream, options)

    def __repr__(self) -> str:
        from cliplake.query.display.summaries import selection_summary

        return selection_summary(self._selected).text()

    def _repr_html_(self) -> str:
        from cliplake.query.display.summaries import selection_summary

        return selection_summary(self._selected).html()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # pandas cannot convert the string views that Polars would export.
        return self.table.to_arrow().__arrow_c_stream__(requested_schema)

    def _ipython_key_completions_(self) -> list[str]:
        return self.streams

    def _with_items(self, items: Items, step: str) -> "Selection":
        return Selection(self._selected.with_items(items, step), self.lake)

    def _on_catalog(self, catalog: Catalog) -> "Selection":
        """The same items after a commit, which the lake then follows too."""
        engine, items = self.lake._follow(catalog), self._items
        if items.kind == "clips":
            items = replace(items, count=engine.n_frames[items.key])
        require_inside(engine, items, "its length is known now that it is fetched; select again")
        return Selection(replace(self._selected, engine=engine, items=items), self.lake)


def selected_of(other: Selection) -> Selected:
    if not isinstance(other, Selection):
        raise UsageError(
            f"expected a selection, as lake.select() gives, not {type(other).__name__}"
        )
    return other._selected


def _index_text(index: object) -> str:
    if isinstance(index, slice):
        ends = ("" if end is None else str(end) for end in (index.start, index.stop, index.step))
        return f"[{':'.join(ends).removesuffix(':')}]"
    return f"[{index}]" if isinstance(index, int | np.integer) else "[...]"


@dataclass(frozen=True)
class FutureBanks:
    selection: Selection

    def __getitem__(self, stream: str) -> LazyArray:
        return self.selection[FUTURES_PREFIX + str(stream).removeprefix(FUTURES_PREFIX)]

    def _ipython_key_completions_(self) -> list[str]:
        return bank_streams(self.selection._engine)
