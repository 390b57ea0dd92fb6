"""Matched sets: items that agree on some columns, aligned by their values of others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, overload

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.errors import IndexingError, UsageError
from cliplake.query.analysis.bootstrap import Bootstrap
from cliplake.query.analysis.columns import (
    SLOT_COLUMNS,
    beside,
    describe_row,
    number_as_met,
    number_rows,
)
from cliplake.query.analysis.score_tables import Scores
from cliplake.query.analysis.scores import matched_differences
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.indexing import as_array, narrow, one_key_an_axis
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.display.colours import Style
from cliplake.query.display.figure import Figure
from cliplake.query.display.show import ShowOptions, show_items
from cliplake.query.display.summaries import MatchedSets, matched_summary
from cliplake.query.lazy_array import LazyArray
from cliplake.query.memory import require_memory
from cliplake.query.select.columns import FRAME_COLUMNS
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected

Vary = str | Sequence[str] | Mapping[str, Sequence[Any]] | None


@dataclass(frozen=True)
class _Gaps:
    """The sets that lack a variant, and the slots that they do fill."""

    sets: pl.DataFrame
    set_numbers: Integers
    variant_numbers: Integers


@dataclass(frozen=True, eq=False, repr=False)
class Matched:
    """The complete sets that `Selection.matched` found.

    `m[stream]` is a LazyArray (sets, variants, ...), and `m[2:5]` is some of the sets.

    Attributes
    ----------
    sets, variants : DataFrame
        Each set's values of `same`, and each variant's values of `vary`.
    table : DataFrame
        The items, set by set, with their `set` and `variant` numbers.
    selection : Selection
        The items in that order.
    incomplete : DataFrame
        A row for each missing slot or, without `vary`, for each group that is too small.
    n_incomplete : int
        How many sets were left out for that.

    Examples
    --------
    >>> m = sel.where("abcd_group is not null").matched("family_id", ["scene", "camera"])
    >>> m["rgb"].shape[1:3]
    (4, 96)
    """

    _selected: Selected
    _as_selection: Callable[[Selected], Any]
    same: tuple[str, ...]
    vary: tuple[str, ...]  # empty for unlabelled groups
    sets: pl.DataFrame
    variants: pl.DataFrame
    _gaps: _Gaps

    def __len__(self) -> int:
        return len(self.sets)

    @property
    def selection(self) -> Any:
        """The items of all sets, as a `Selection`."""
        return self._as_selection(self._selected)

    @property
    def table(self) -> pl.DataFrame:
        """The items, each with its `set` and `variant` number."""
        numbers = np.divmod(np.arange(len(self._selected)), max(len(self.variants), 1))
        slots = pl.DataFrame(dict(zip(SLOT_COLUMNS, numbers, strict=True)))
        table = beside(self._selected.table, slots)
        return table[:, -2:].hstack(table[:, :-2])

    @property
    def n_incomplete(self) -> int:
        """How many sets were left out because they lack a variant."""
        return len(self._gaps.sets)

    @property
    def incomplete(self) -> pl.DataFrame:
        """A row for each missing slot or, without `vary`, for each group that is too small."""
        gaps = self._gaps
        if not self.vary:
            sizes = np.bincount(gaps.set_numbers, minlength=len(gaps.sets))
            return beside(gaps.sets, pl.DataFrame({"n_items": sizes}))
        shape = len(gaps.sets), len(self.variants)
        size_bytes = shape[0] * shape[1] * 16 * (1 + len(self.same) + len(self.vary))
        require_memory(size_bytes, "listing the missing slots", "vary a column of fewer values")
        is_missing = np.ones(shape, bool)
        is_missing[gaps.set_numbers, gaps.variant_numbers] = False
        sets, variants = np.nonzero(is_missing)
        return gaps.sets[sets].hstack(self.variants[variants])

    @overload
    def __getitem__(self, index: str) -> LazyArray: ...
    @overload
    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> "Matched": ...
    def __getitem__(self, index: Any) -> "LazyArray | Matched":
        engine, items = self._selected.engine, self._selected.items
        slots = np.arange(len(items)).reshape(len(self), len(self.variants))
        if isinstance(index, str):
            return LazyArray(*stream_array(engine, items, index).parts)[slots]
        if isinstance(index, tuple):
            raise IndexingError('this picks sets only; index a stream, as in m["rgb"][0, 1]')
        sets = as_array(narrow(range(len(self)), *one_key_an_axis(index, 1)))
        selected = self._selected.with_items(items.take(slots[sets].ravel()), "[...]")
        return replace(self, _selected=selected, sets=self.sets[sets])

    def __iter__(self) -> Iterator["Matched"]:
        return (self[position] for position in range(len(self)))

    def differences(
        self,
        scores: Scores,
        by: Names = (),
        *,
        baseline: Any = None,
        draws: int = 1000,
        seed: int = 0,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """Each variant's score minus the baseline's in the same set, averaged over families.

        Parameters
        ----------
        scores, by, draws, seed, confidence
            As for `Selection.scores`.
        baseline : optional
            A value of `vary`, or a tuple of them; by default the first variant.

        Returns
        -------
        DataFrame
            As from `Selection.compare`, with a row for each other variant.

        Examples
        --------
        >>> m = sel.where("abcd_group is not null").matched("family_id", ["scene", "camera"])
        >>> m.differences("n_objects")["difference"].to_list()
        [0.0, 0.0, 0.0]
        """
        variants, position = self.variants.rows(), 0
        if not self.vary or len(variants) < 2:
            raise UsageError("a difference needs two labelled variants; match with `vary`")
        if baseline is not None:
            wanted = tuple(baseline) if isinstance(baseline, tuple | list) else (baseline,)
            if wanted not in variants:
                known = [row if len(row) > 1 else row[0] for row in variants[:20]]
                raise UsageError(f"the baseline {baseline!r} is not a variant; choose from {known}")
            position = variants.index(wanted)
        names, bootstrap = as_names((*as_names(by), *self.vary)), Bootstrap(draws, seed, confidence)
        return matched_differences(
            self._selected, len(variants), position, scores, names, bootstrap
        )

    def show(
        self,
        stream: Names = "rgb",
        *,
        limit: int | None = None,
        curves: Names = (),
        labels: Names | None = None,
        colours: Style | None = None,
        size: int | None = None,
        frames: int = 6,
        fps: float | None = None,
    ) -> Figure:
        """Draw the first sets, each with its variants side by side and in step.

        Parameters
        ----------
        stream, limit, curves, labels, colours, size, frames, fps
            As for `Selection.show`. `limit` counts sets.

        Returns
        -------
        Figure
            A notebook shows it as a player, and `save` writes it.

        Examples
        --------
        >>> sel.matched("trajectory_id").show(limit=1)
        Figure: ...
        """
        options = ShowOptions(
            limit=limit,
            curves=curves,
            labels=labels,
            colours=colours,
            size=size,
            frames=frames,
            fps=fps,
        )
        return show_items(self._selected, stream, options, self._for_display())

    def __repr__(self) -> str:
        return matched_summary(self._selected, self._for_display()).text()

    def _repr_html_(self) -> str:
        return matched_summary(self._selected, self._for_display()).html()

    def _for_display(self) -> MatchedSets:
        return MatchedSets(self.same, self.vary, self.sets, self.variants, self.n_incomplete)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.selection.streams)


def match(
    selection: Selected, same: Names, vary: Vary, as_selection: Callable[[Selected], Any]
) -> Matched:
    same, varied = as_names(same), as_names(vary)
    if not same or set(same) & set(varied):
        raise UsageError("`same` needs at least one column, and none that is also in `vary`")
    # Ranges and frames are only comparable where they cover the same frames.
    frames = FRAME_COLUMNS[selection.kind]
    if not set(frames) & {*same, *varied}:
        same += frames
    table = selection.columns(same + varied)
    set_of, sets = number_as_met(table[:, : len(same)])

    if not varied:
        rank = pl.DataFrame({"set": set_of}).select(pl.int_range(pl.len()).over("set"))
        variant_of = rank.to_series().to_numpy()
        variants = pl.DataFrame({"variant": np.arange(variant_of.max(initial=-1) + 1)})
    elif isinstance(vary, Mapping):
        variant_of, variants = _declared_variants(table[:, len(same) :], vary)
    else:
        variant_of, variants = number_rows(table[:, len(same) :])

    items = np.flatnonzero(variant_of >= 0)
    slots = set_of[items] * len(variants) + variant_of[items]
    order = np.argsort(slots, kind="stable")
    items, slots = items[order], slots[order]
    if len(clashes := np.flatnonzero(slots[1:] == slots[:-1])):
        raise _confounded(selection, table, items[clashes], items[clashes + 1])

    is_complete = np.bincount(set_of[items], minlength=len(sets)) == len(variants)
    kept, left = items[is_complete[set_of[items]]], items[~is_complete[set_of[items]]]
    gaps = _Gaps(
        sets.filter(~is_complete), (np.cumsum(~is_complete) - 1)[set_of[left]], variant_of[left]
    )
    aligned = selection.with_items(
        selection.items.take(kept), f"matched({list(same)}, {list(varied)})"
    )
    return Matched(aligned, as_selection, same, varied, sets.filter(is_complete), variants, gaps)


def _declared_variants(
    values: pl.DataFrame, vary: Mapping[str, Sequence[Any]]
) -> tuple[Integers, pl.DataFrame]:
    """Every combination of the listed values, and each item's place among them, or -1."""
    levels = []
    for column in values:
        wanted = vary[column.name]
        try:
            level = pl.Series(column.name, list(wanted), strict=False)
            fitted = level.cast(column.dtype)
            fits = column.dtype.is_float() or fitted.to_list() == list(wanted)
        except (TypeError, pl.exceptions.PolarsError):
            fits = False
        if not fits or isinstance(wanted, str | set) or not len(level):
            raise UsageError(
                f"vary[{column.name!r}] must list {column.dtype} values, not {wanted!r:.80}"
            )
        levels.append(fitted.unique(maintain_order=True).to_frame())
    variants = reduce(lambda a, b: a.join(b, how="cross", maintain_order="left_right"), levels)
    numbers, distinct = number_rows(pl.concat([variants, values]))
    place = np.full(len(distinct), -1)
    place[numbers[: len(variants)]] = np.arange(len(variants))
    return place[numbers[len(variants) :]], variants


def _confounded(
    selection: Selected, slots: pl.DataFrame, first: Integers, second: Integers
) -> UsageError:
    """Pairs of items want the same slot: names the columns that tell them apart."""
    spread = np.unique(np.linspace(0, len(first) - 1, 500).astype(int))
    ones, others = (
        selection.with_items(selection.items.take(positions[spread]), "").table
        for positions in (first, second)
    )
    differing = [
        one.name
        for one, other in zip(ones, others, strict=True)
        if one.name not in ("sample_id", "cell_id", "digest") and not one.equals(other)
        if not one.name.lower().endswith(("path", "file"))
    ]
    differing.sort(key=lambda name: name not in selection.engine.snapshot.recipe.factors)
    remedy = (
        f"Such clips differ in {', '.join(differing[:12])}; add the columns that matter to `same` "
        "or `vary`, or fix their values with where()"
        if differing
        else "No column tells them apart; drop one with where(), or pass vary=None"
    )
    return UsageError(
        f"clips {ones['sample_id'][0]!r} and {others['sample_id'][0]!r} both fill the slot "
        f"{describe_row(slots, int(first[0]))} ({len(first):,} such clashes). {remedy}"
    )
