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
from cliplake.query.select import ranges
from cliplake.query.select.items import Items, Kind, require_room_for
from cliplake.query.select.resolve import require_inside, require_lengths
from cliplake.query.select.selected import Selected
from cliplake.query.select.sets import combine

if TYPE_CHECKING:
    from cliplake.catalog.ingest.estimate import Estimate
    from cliplake.explorer.server import Explorer
    from cliplake.query.analysis.evaluation.metrics import Metrics
    from cliplake.query.analysis.matched import Matched, Vary
    from cliplake.query.analysis.score_tables import Scores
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
        """Whether the items are clips, ranges of frames or single frames."""
        return self._items.kind

    @property
    def snapshot(self) -> int:
        """The number of the snapshot that the selection reads."""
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
        """Give a stream as a lazy array, or narrow the selection.

        Parameters
        ----------
        index
            A stream's name; or a position, a slice, a list of positions or a mask.

        Returns
        -------
        LazyArray or Selection
            The stream over these items, or the items picked.

        Examples
        --------
        >>> sel[2:5]["rgb"].shape[:2]
        (3, 96)
        """
        if isinstance(index, str):
            return LazyArray(*lookup.stream_array(self._engine, self._items, index).parts)
        if isinstance(index, tuple):
            raise IndexingError('a selection has one axis; index a stream, as in sel["rgb"][0, 5]')
        if isinstance(index, pl.Series) and index.dtype == pl.Boolean:
            index = index.fill_null(False)  # as in SQL
        positions = narrow(range(len(self)), *one_key_an_axis(index, 1))
        if isinstance(positions, range):
            if positions == range(len(self)):
                return self
            require_room_for(len(positions))
        return self._with_items(self._items.take(as_array(positions)), _index_text(index))

    def __iter__(self) -> Iterator["Selection"]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, stream: object) -> bool:
        return stream in self.streams

    def where(self, condition: str, params: Params = None, *, partial: bool = False) -> "Selection":
        """Keep the items that meet a condition.

        Parameters
        ----------
        condition
            SQL over the columns of `table`. Single frames also see their row of `frames`.
        params, partial
            As for `Lake.sql`.

        Returns
        -------
        Selection
            Those items, in the same order.

        Examples
        --------
        >>> len(sel[0].windows(16).where("start < ?", [5]))
        5
        """
        items = self._selected.where(condition, params, partial=partial)
        return self._with_items(items, f"where({condition!r})")

    def having(self, stream: Names) -> "Selection":
        """Keep the items that have a stream on all of their frames, fetched or not.

        Parameters
        ----------
        stream
            One name or several. `futures/<stream>` asks for a bank with that stream.

        Returns
        -------
        Selection
            Those items, in the same order.

        Examples
        --------
        >>> clip = sel[0].add_stream("pred", np.zeros((1, 60)), first_frame=36)
        >>> clip.windows(8).having("pred").table["start"].min()
        36
        """
        items = self._items
        for name in as_names(stream):
            items = lookup.having(self._engine, items, name)
        return self._with_items(items, f"having({stream!r})")

    def windows(
        self, length: int, stride: int = 1, step: int = 1, *, pad: tuple[int, int] = (0, 0)
    ) -> "Selection":
        """Take every window of consecutive frames inside each clip or range.

        Parameters
        ----------
        length
            The frames in a window. An item that is too short gives no window.
        stride
            How far apart the windows start.
        step
            How far apart a window's frames are.
        pad
            How often to repeat each item's first and last frame before taking windows. The stream
            `is_pad` then flags the repeats.

        Returns
        -------
        Selection
            Ranges. They take no more memory than the items that they came from.

        Examples
        --------
        >>> sel[0].windows(16, stride=40).table.select("start", "stop").rows()
        [(0, 16), (40, 56), (80, 96)]
        """
        return Selection(self._selected.windows(length, stride, step, pad), self.lake)

    def runs(self, min_length: int = 1) -> "Selection":
        """Merge consecutive single frames into ranges.

        Parameters
        ----------
        min_length
            Leave out runs of fewer frames.

        Returns
        -------
        Selection
            Ranges in catalog order, without the query's own columns.

        Examples
        --------
        >>> frames = lake.select("select sample_id, frame from frames where frame in (3, 4, 5, 9)")
        >>> frames.runs(min_length=2).table.select("start", "stop").row(0)
        (3, 6)
        """
        runs = self._selected.with_items(
            ranges.runs(self._items, min_length), f"runs({min_length})"
        )
        return Selection(replace(runs, provenance=replace(runs.provenance, extras=None)), self.lake)

    def around(
        self, before: int, after: int, *, edge: Literal["error", "drop", "pad"] = "error"
    ) -> "Selection":
        """Take a range around each single frame.

        Parameters
        ----------
        before, after
            How many frames to add on each side.
        edge
            What to do with a range that overhangs its clip: raise an `"error"`, `"drop"` it, or
            `"pad"` it with the edge frame.

        Returns
        -------
        Selection
            Ranges of `before + 1 + after` frames.

        Examples
        --------
        >>> frames = lake.select("select sample_id, 1 as frame from clips")
        >>> frames.around(2, 1, edge="pad")["is_pad"][0].read().tolist()
        [True, False, False, False]
        """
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
        to: Literal["jsonl", "npz", "lerobot", "lake", "duckdb"] = "jsonl",
        streams: Names | None = None,
    ) -> Path:
        """Write the selection out, whole or not at all.

        Parameters
        ----------
        path
            A path on this machine. Only a `jsonl` export replaces what is there.
        to
            `"jsonl"` writes `table` as JSON lines, with a `.meta.json` beside it. `"npz"` writes a
            folder with a file for each item. `"lake"` writes a lake of these items' whole clips.
            `"lerobot"` writes LeRobot v3, with an episode for each item. `"duckdb"` writes their
            rows of every table.
        streams
            The streams to write, where arrays are written; by default all.

        Returns
        -------
        pathlib.Path
            The path.

        Examples
        --------
        >>> folder = sel[:2].export("two", to="npz", streams="rgb")
        >>> len(list(folder.glob("*.npz")))
        2
        """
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
        """Bring into the lake what these clips still have only in their source.

        Parameters
        ----------
        streams
            The streams wanted. With neither these nor a mode, all are.
        mode
            Also the streams that a dataset of this mode may read.
        references
            Also the clips' banks of reference futures.
        executor
            A `concurrent.futures.Executor` to do the work. By default, a thread for each core does.

        Returns
        -------
        Selection
            The same items on the new snapshot.

        Examples
        --------
        >>> sel[:2].fetch("rgb")["rgb"].shape[:2]
        (2, 96)
        """
        from cliplake.catalog.ingest.ingesting import fetch
        from cliplake.query.arrays.fetching import origins_to_fetch
        from cliplake.query.derived.changes import require_kept

        origins = origins_to_fetch(self._engine, streams, mode, references=references)
        keys = np.unique(self._items.key)
        catalog = fetch(self._engine.catalog, keys, origins, executor)
        require_kept(self._engine, catalog, keys)
        return self._on_catalog(catalog)

    def fetch_size(
        self, streams: Names | None = None, *, mode: Access | None = None, references: bool = False
    ) -> "Estimate":
        """Estimate what the same `fetch` would transfer and store, without doing it.

        Parameters
        ----------
        streams, mode, references
            As for `fetch`.

        Returns
        -------
        Estimate
            `transfer_bytes` and `store_bytes`.

        Examples
        --------
        >>> sel.fetch_size("rgb").transfer_bytes  # this lake has it all
        0
        """
        from cliplake.catalog.ingest.ingesting import estimate_fetch
        from cliplake.query.arrays.fetching import origins_to_fetch

        origins = origins_to_fetch(self._engine, streams, mode, references=references)
        return estimate_fetch(self._engine.catalog, np.unique(self._items.key), origins)

    def sample(self, n: int, by: str = "family_id", seed: int = 0) -> "Selection":
        """Choose whole groups by a stable hash, so that a larger sample holds a smaller one.

        Parameters
        ----------
        n
            How many groups.
        by
            The column, or SQL expression, that names the groups.
        seed
            Another seed gives another sample.

        Returns
        -------
        Selection
            The items of those groups, in the same order.

        Examples
        --------
        >>> sel.sample(2).table["family_id"].n_unique()
        2
        """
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
        """Deal whole groups into parts by a stable hash.

        Parameters
        ----------
        shares
            Each part's name and share. The shares add up to 1.
        by
            The column, or SQL expression, that names the groups.
        seed
            Another seed gives another deal.
        exact
            Meet the shares as nearly as can be. Otherwise they are met on average, and a group
            keeps its part whatever else is selected.

        Returns
        -------
        dict of Selection
            The parts, by name.

        Examples
        --------
        >>> parts = sel.split({"fit": 0.5, "val": 0.5}, exact=True)
        >>> len(parts["fit"]) + len(parts["val"]) == len(sel)
        True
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
        size: tuple[int, int] | None = None,
        channels: Literal["first", "last"] | None = None,
        transform: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    ) -> "Dataset":
        """Make a dataset with an example for each item. It checks every stream, and reads none.

        Parameters
        ----------
        mode : {"student", "teacher", "oracle"}
            Which streams may be inputs. The default inputs are `rgb` for a student, the extra
            views for a teacher, and for an oracle every numeric stream that all the items have.
        include_targets : bool
            Add `target_<stream>`, the target frames of each timed input.
        context : int, optional
            The number of input frames. By default those before the source's `observed_frames`,
            or else all but the last `horizon`.
        horizon : int, optional
            The number of target frames after the input. By default all the rest.
        streams : str or list of str, optional
            The inputs, in place of the mode's. An oracle may name a bank, as `futures/<stream>`.
        controls : str or list of str, optional
            Actions, given over the input and the target frames.
        labels : str or list of str, optional
            Any streams, or columns of `table`, to give as `label_<name>`. A stream spans the
            input and any included targets. A column may hold numbers, text or lists of numbers.
        allow_future_inputs : bool
            Let an input reach `observed_frames`, and let a control be other than an action.
        size : (height, width), optional
            Resize every stream that has the axes y and x, as `LazyArray.resize` does. Camera
            matrices stay as they are.
        channels : {"first", "last"}, optional
            Put each picture's channels before or after its height and width.
        transform : callable, optional
            Takes a batch as a dict of arrays, and returns the dict to use. It runs in the
            loader's threads or workers, and gets a single example as a batch of one.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> windows = sel.windows(4).where("stop <= 36")
        >>> example = windows.dataset(
        ...     context=3, include_targets=True, size=(8, 8), channels="first"
        ... )[0]
        >>> example["rgb"].shape, example["target_rgb"].shape
        ((3, 3, 8, 8), (1, 3, 8, 8))
        """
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
            size=size,
            channels=channels,
            transform=transform,
        )

    def epoch(
        self,
        seed: int = 0,
        shuffle: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> "Sampler":
        """Make a sampler that gives each item once an epoch. Its order takes no memory.

        Parameters
        ----------
        seed : int
        shuffle : bool
            Shuffled, all ranks get as many items, and the few that do not go round wait for
            another epoch. Unshuffled, every item comes, and some ranks may get one fewer.
        rank, world_size : int, optional
            By default those of torch's process group or of torchrun. `world_size=1` gives this
            process every item.

        Returns
        -------
        Sampler

        Examples
        --------
        >>> sorted(sel[:5].epoch())
        [0, 1, 2, 3, 4]
        """
        from cliplake.query.training.chances import build_epoch

        return build_epoch(self._selected, seed, shuffle, rank, world_size)

    def sampler(
        self,
        draws: int,
        seed: int = 0,
        levels: Sequence[str] | None = None,
        weights: Mapping[Any, float] | ArrayLike | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        by: str | None = None,
    ) -> "Sampler":
        """Draw with replacement: a group by its weight, then evenly at each level, then an item.

        Parameters
        ----------
        draws : int
            The draws of one epoch. Each rank gets `draws // world_size`.
        seed : int
        levels : list of str, optional
            Columns or SQL expressions, outermost first. By default the recipe's, or else
            `family_id`, `cell_id` and `trajectory_id`. `[]` alone is uniform over the items.
        weights : dict, or one number an item, optional
            A weight for each value of `by`; items with other values are never drawn. By default
            the recipe's weights of cohorts, and `{}` for none. With a number for each item, its
            chance is in proportion to that number.
        rank, world_size : int, optional
            As for `epoch`.
        by : str, optional
            The column or SQL expression whose values are weighted, by default `cohorts`. Where
            it is a list, an item belongs to each value in it. Without `weights`, all weigh alike.

        Returns
        -------
        Sampler

        Examples
        --------
        >>> sampler = sel.sampler(100, weights={True: 3, False: 1}, by="camera = 'static'")
        >>> is_static = (sel.table["camera"] == "static").to_numpy()
        >>> print(sampler.probabilities()[is_static].sum().round(6))
        0.75
        """
        from cliplake.query.training.chances import build_sampler

        return build_sampler(self._selected, draws, seed, levels, weights, rank, world_size, by)

    def mean_std(
        self, stream: str, axis: int | str | Sequence[int | str] | None = "auto"
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Compute a stream's mean and standard deviation, in one pass and in bounded memory.

        NaN, the padding of ragged axes, and rows before the first frame do not count. A frame
        counts once for each item that holds it, so call this on clips and not on their windows.

        Parameters
        ----------
        stream : str
        axis : int, str, a list of them, or None
            The axes of `sel[stream]` to keep, by number or name. By default the channels of a
            picture, or the last axis of other values. None keeps no axis.

        Returns
        -------
        mean, std : numpy.ndarray

        Examples
        --------
        >>> mean, std = sel[:4].mean_std("rgb")
        >>> mean.shape
        (3,)
        """
        from cliplake.query.training.statistics import mean_std

        return mean_std(self._selected, stream, axis)

    def quantiles(
        self, stream: str, q: ArrayLike, axis: int | str | Sequence[int | str] | None = "auto"
    ) -> NDArray[np.float64]:
        """Compute a stream's quantiles, over the values that `mean_std` counts.

        They are exact: those of `numpy.quantile`, but for float64 rounding. Memory is bounded,
        as the stream is read about once for every 16 bits of its dtype.

        Parameters
        ----------
        stream : str
        q : float or list of float
            From 0 to 1.
        axis : int, str, a list of them, or None
            The axes to keep, as for `mean_std`.

        Returns
        -------
        numpy.ndarray
            An axis for `q`, if that is a list, and then the kept axes.

        Examples
        --------
        >>> low, high = sel[:4].quantiles("position", [0.01, 0.99])
        >>> low.shape
        (3,)
        """
        from cliplake.query.training.quantiles import quantiles

        return quantiles(self._selected, stream, q, axis)

    def matched(self, same: Names, vary: "Vary" = None) -> "Matched":
        """Sets of items that agree on some columns, aligned by their values of others.

        Parameters
        ----------
        same : str or list of str
            The columns, or SQL expressions, on which a set agrees. Ranges and frames also agree on
            their frame numbers, unless `same` or `vary` names one of those columns.
        vary : str, list of str or dict of lists, optional
            Columns give the combinations that occur, sorted. A dict gives every combination of
            the listed values, in order. Without it, a set is complete if none is larger.

        Returns
        -------
        Matched
            The complete sets, in the selection's order.

        Examples
        --------
        >>> groups = sel.where("abcd_group is not null").matched("family_id", ["scene", "camera"])
        >>> len(groups.variants)
        4
        """
        from cliplake.query.analysis.matched import match

        return match(self._selected, same, vary, partial(Selection, lake=self.lake))

    def coverage(
        self, factors: Names | None = None, sampler: "Sampler | None" = None
    ) -> pl.DataFrame:
        """Count each combination of some factors' values, the empty ones too.

        Parameters
        ----------
        factors : str or list of str, optional
            Columns or SQL expressions; by default the recipe's factors.
        sampler : Sampler, optional
            One that was made from this selection.

        Returns
        -------
        DataFrame
            The factors, `n_clips`, `n_families`, the `share` of the items, and with a sampler the
            exact probability that it draws one of them, `sampler_share`.

        Examples
        --------
        >>> sel.coverage("camera").columns
        ['camera', 'n_clips', 'n_families', 'share']
        """
        from cliplake.query.analysis.coverage import coverage

        return coverage(self._selected, factors, sampler)

    def shortcuts(
        self, factors: Names | None = None, sampler: "Sampler | None" = None
    ) -> pl.DataFrame:
        """Measure how much each factor gives away about each other one.

        Parameters
        ----------
        factors, sampler
            As for `coverage`.

        Returns
        -------
        DataFrame
            For each `factor`, `target` and `weighting` (`uniform` or `sampler`): the
            `mutual_information` and `target_entropy` in bits, and the accuracy of guessing the
            target from the factor (`lookup_accuracy`) and without it (`majority_accuracy`).

        Examples
        --------
        >>> sel.shortcuts(["camera", "regime"])["target"].to_list()
        ['regime', 'camera']
        """
        from cliplake.query.analysis.coverage import shortcuts

        return shortcuts(self._selected, factors, sampler)

    def evaluate(
        self,
        forecast: Names,
        truth: str = "rgb",
        metrics: "Metrics" = None,
        *,
        baselines: bool = False,
        pool: Names | None = None,
        mask: str | None = None,
        data_range: float | None = None,
    ) -> pl.DataFrame:
        """Score stored forecasts at each of their frames.

        Parameters
        ----------
        forecast : str or list of str
            Streams that were stored with their `first_frame`, and a `draw` axis if sampled.
        truth : str
            A stream. One with a `draw` axis, such as `futures/position`, is a bank.
        metrics : list or dict, optional
            Names from docs/evaluating.md, or functions of a forecast and its truth. A dict names
            their columns. The default suits the truth.
        baselines : bool
            Also score `copy_last`, `constant_velocity` (but not of pictures) and `bank_floor`.
        pool : str or list of str, optional
            Score each item against the mixture of the banks of all that agree on these columns.
        mask : str, optional
            A stream that is zero where the truth is not to be scored. It has the truth's first
            axes, with or without time.
        data_range : float, optional
            From black to white. By default it is 255 for uint8, 65,535 for uint16 and 1 for floats.

        Returns
        -------
        DataFrame
            A row for each `model`, item and `horizon`, with the clip's `target_frame`, the number
            of draws `k`, and a column a metric. An item without a forecast has NULL there.

        Examples
        --------
        >>> sel = sel[:4].add_stream("pred", sel[:4]["position"][:, 36:], first_frame=36)
        >>> errors = sel.evaluate("pred", truth="position", metrics=["mse", "ade"])
        >>> errors.drop("sample_id").row(0, named=True)
        {'model': 'pred', 'horizon': 1, 'target_frame': 36, 'k': 1, 'mse': 0.0, 'ade': 0.0}
        """
        from cliplake.query.analysis.evaluation.evaluate import evaluate

        return evaluate(
            self._selected,
            forecast,
            truth,
            metrics,
            baselines=baselines,
            pool=pool,
            mask=mask,
            data_range=data_range,
        )

    def scores(
        self,
        scores: "Scores",
        by: Names = (),
        *,
        draws: int = 1000,
        seed: int = 0,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """Average scores within each family and then over families, with a bootstrap interval.

        Parameters
        ----------
        scores : table, array, dict of arrays, or names of columns
            A table names its items by `sample_id`, with `start` for ranges or `frame` for frames.
            An array has a row an item, and may have a column a horizon.
        by : str or list of str
            Columns of the selection or of the table, or SQL over the selection's. Horizons are
            averaged unless they are named here, and the values of `model` are kept apart.
        draws, seed, confidence
            How often the families are resampled (at most 1,000,000), from which seed, and the
            share of their means that the interval holds.

        Returns
        -------
        DataFrame
            For each group and `score`: the `mean`, its interval from `low` to `high` (NULL with
            under two families), `n_families`, `n_clips`, `n_items`, and `n_missing`, which counts
            the items with no row, NULL or NaN.

        Examples
        --------
        >>> sel.scores(np.ones(len(sel)), by="camera").select("camera", "mean").rows()
        [('moving', 1.0), ('static', 1.0)]
        """
        from cliplake.query.analysis.scores import summarise_scores

        return summarise_scores(self._selected, scores, by, draws, seed, confidence)

    def compare(
        self,
        scores: "Scores",
        vary: str = "model",
        baseline: Any = None,
        by: Names = (),
        *,
        draws: int = 1000,
        seed: int = 0,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """Subtract a baseline's score from each other model's, item by item.

        Parameters
        ----------
        scores : table, list of tables, or dict
            As for `scores`, with the rows of several models. A dict has each model's by its name.
        vary : str
            The column that tells the models or checkpoints apart.
        baseline : optional
            One of its values; by default the first.
        by, draws, seed, confidence
            As for `scores`.

        Returns
        -------
        DataFrame
            For each group, other model and `score`: the `difference`, averaged over families,
            `low`, `high`, `n_families`, `n_pairs`, and the pairs that lack a score, `n_missing`.

        Examples
        --------
        >>> old = sel.table.select("sample_id", model=pl.lit("old"), error=3.0)
        >>> new = old.with_columns(model=pl.lit("new"), error=2.0)
        >>> sel.compare(pl.concat([old, new]), baseline="old").select("model", "difference").rows()
        [('new', -1.0)]
        """
        from cliplake.query.analysis.scores import compare

        return compare(self._selected, scores, vary, baseline, by, draws, seed, confidence)

    def worst(
        self, scores: "Scores", score: str | None = None, n: int = 8, *, lowest: bool | None = None
    ) -> "Selection":
        """The items with the worst mean over their horizons, worst first.

        NaN is the worst of all, and items without a score are left out.

        Parameters
        ----------
        scores
            As for `scores`, of one model.
        score : str, optional
            The column to go by; by default the first score.
        n : int
            The most items to give.
        lowest : bool, optional
            Whether low is bad. By default it is for PSNR, SSIM and motion IoU alone.

        Returns
        -------
        Selection

        Examples
        --------
        >>> sel.worst("n_objects", n=2).table["n_objects"].to_list()
        [5, 5]
        """
        from cliplake.query.analysis.worst import worst

        return Selection(worst(self._selected, scores, score, n, lowest), self.lake)

    def add_signals(
        self, stream: str = "rgb", *, prefix: str = "", overwrite: bool = False
    ) -> "Selection":
        """Store each frame's `brightness`, `sharpness` and `motion` as columns of `frames`.

        They are measured on the whole of each selected clip.

        Parameters
        ----------
        stream : str
            The video. Several views are averaged.
        prefix : str
            Goes before each column's name, as for a second camera.
        overwrite : bool
            Measure clips that already have them.

        Returns
        -------
        Selection
            The same items, on the new snapshot.

        Examples
        --------
        >>> sel = sel[:2].add_signals()
        >>> lake.sql("select count(*) from frames where brightness > 0.1").item()
        192
        """
        from cliplake.query.analysis.signals import add_signals

        return self._on_catalog(add_signals(self._selected, stream, prefix, overwrite=overwrite))

    def overlap(self, other: "Selection", *, read_arrays: bool = True) -> pl.DataFrame:
        """What two selections share: families, trajectories, frames, content, observed history.

        Parameters
        ----------
        other : Selection
            Of the same lake.
        read_arrays : bool
            Whether to compare the observed frames too.

        Returns
        -------
        DataFrame
            `check`, `subject`, `detail`, `clips` and `other_clips`; empty if nothing is shared. A
            check that could not cover every clip adds a row whose `subject` is NULL.

        Examples
        --------
        >>> sel.overlap(lake.select("from clips where split = 'test'")).is_empty()
        True
        """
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
        """Store an array for each item as a stream.

        What is left unsaid comes from the record of a lazy array, or else is guessed.

        Parameters
        ----------
        name
            A new name, or that of a stream which was added for other items.
        arrays
            An array for each item, in order: stacked, in a list, from an iterator, or as a lazy
            array.
        role
            What it holds: `"video"`, `"depth"`, `"labels"`, `"flow"`, `"action"`, `"camera"` or
            `"data"`.
        axes
            A name for each axis of one item's array, such as `("draw", "time", "value")`. Time
            comes first, or after `"draw"`.
        access
            Who may read it in a dataset. Say `"student"` or `"teacher"` only if no row reveals a
            later frame.
        timed
            Whether its rows lie at frames. By default they do if the arrays are as long as their
            items, give or take a row.
        first_frame, every
            Row r belongs to frame `first_frame + r * every`, counted from the item's first.
        timestamps
            In place of those, for whole clips: the stream that holds each row's time.
        unit
            Free text.
        overwrite
            Replace the arrays that these items already have.

        Returns
        -------
        Selection
            The same items on the new snapshot.

        Examples
        --------
        >>> clips = sel[:2].add_stream("z", np.zeros((2, 24, 8)), every=4, access="student")
        >>> clips.windows(16)["z"].shape[1:]
        (4, 8)
        """
        from cliplake.query.derived.add_stream import add_stream
        from cliplake.query.derived.words import checked_words

        words = checked_words(role, axes, access, timed, first_frame, every, timestamps, unit)
        catalog = add_stream(self._selected, name, arrays, words, overwrite=overwrite)
        return self._on_catalog(catalog)

    def map(
        self,
        function: Callable[..., Any],
        name: Names,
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
        skip_existing: bool = False,
        resume: str | None = None,
        executor: Executor | None = None,
    ) -> "Selection":
        """Store a function's result for each item as a stream.

        Parameters
        ----------
        function
            Takes a NumPy batch of each stream, and gives an array for each item of the batch. For
            several names it gives a tuple of such results, or a dict by name.
        name
            The new stream, or a list with a name for each result.
        streams
            The function's inputs. A result with as many rows as one of them lies at its frames.
        batch_size
            The most items in a batch; by default about 64 MB of input, and at most 256. A batch is
            smaller where shapes or dtypes differ.
        role, axes, access, timed, first_frame, every, timestamps, unit, overwrite
            As in `add_stream`, for every result.
        skip_existing
            Work only on the items that lack a result, and keep the results that there are.
        resume
            A key for this function and its weights. After an interruption, a call with the same
            key, items, batch size and inputs reuses the finished work.
        executor
            A `concurrent.futures.Executor`, such as Dask's. By default, batches run in order on the
            calling thread.

        Returns
        -------
        Selection
            The same items on the new snapshot.

        Examples
        --------
        >>> clips = sel[:2].map(lambda rgb: rgb.mean(axis=(2, 3)), "colour")
        >>> clips["colour"].shape
        (2, 96, 3)
        """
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
            skip_existing=skip_existing,
            resume=resume,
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
        from cliplake.query.derived.saving import save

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

    def explore(self, *, edit: bool = False, port: int = 0, proxy: str | None = None) -> "Explorer":
        """Start the explorer on these items, which its SQL calls `selection`.

        Parameters
        ----------
        edit, port, proxy
            As for `Lake.explore`.

        Returns
        -------
        Explorer
            The running server, with its `address`.

        Examples
        --------
        >>> sel.windows(16, stride=16).explore().close()
        """
        from cliplake.explorer.server import Explorer

        return Explorer(lambda: self.lake, self.table, edit=edit, port=port, proxy=proxy)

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
        """Draw the first items, as a player and a contact sheet.

        Parameters
        ----------
        stream
            One stream, or several to play in step. Numbers that are not pictures become curves.
        limit
            How many items; by default, up to 16.
        curves
            Columns of `frames`, SQL expressions over them, or streams. A list of numbers gives a
            line for each of its first 16. All items share a curve's axes.
        labels
            Columns or expressions to print with each item; by default, the split and the factors
            in which the items differ.
        colours
            `"image"`, `"depth"`, `"labels"` or `"flow"`; by default, as the stream's role says.
        size
            The longer side of a picture, in pixels: 256, or 128 for more than three panels.
        frames
            How many pictures a row of the sheet has.
        fps
            The speed of the player and the GIF; by default the clip's, or 12.

        Returns
        -------
        Figure
            A notebook shows it as a player, and `save` writes it.

        Examples
        --------
        >>> sel.show(["rgb", "segmentation"], curves="visible_pixels", limit=2)
        Figure: the first 2 of 25 clips; ...
        """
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
        selected = replace(self._selected.without_copies(), engine=engine, items=items)
        return Selection(selected, self.lake)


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
