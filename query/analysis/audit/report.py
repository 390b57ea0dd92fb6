"""An audit as text, and as HTML. Every value from the lake is escaped."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import pairwise
from typing import get_args

import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.analysis.audit.cameras import TOLERANCE_PX
from cliplake.query.analysis.audit.checks import Results, Status
from cliplake.query.analysis.audit.plots import bars, heat_map
from cliplake.query.analysis.columns import number_rows
from cliplake.query.analysis.coverage import coverage, shortcuts
from cliplake.query.display.document import counted, plain, styled
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items
from cliplake.query.select.resolve import Provenance
from cliplake.query.select.selected import Selected
from cliplake.query.training.chances import build_sampler

_Limits = tuple[int, int]  # the most findings of a check, and clips of a finding
_BRIEF, _FULL, _NOTES = (10, 6), (500, 40), (3, 4)
_HOW_TO_LIST = "To list every clip at fault, use audit.at_fault, or add --list to the command."
_ABOUT = {"findings": _HOW_TO_LIST, "notes": "These are worth knowing, and are no fault."}
_MOST_LEVELS = 24
_MOST_FACTORS = 12
_ERROR_EDGES_PX = (0, 0.001, 0.01, 0.1, TOLERANCE_PX, 10, np.inf)
_STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#2470b3, #5aa9ec);
  --bad: light-dark(#b3261e, #ff8a80); --good: light-dark(#15703f, #6fd49a);
  --doubt: light-dark(#8a5a00, #f0c060); }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1080px; margin: 32px auto; padding: 0 20px;
  background: light-dark(#fff, #16181c); color: light-dark(#1b1d21, #e4e6ea); }
h1 { margin-bottom: 0; } h2 { margin: 36px 0 6px; } p { margin: 4px 0 12px; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: 5px 14px 5px 0;
  border-bottom: 1px solid #8884; overflow-wrap: break-word; max-width: 640px; }
.failed { color: var(--bad); font-weight: 600; } .passed { color: var(--good); }
.partial, .skipped { color: var(--doubt); }
figure { display: inline-block; vertical-align: top; margin: 0 24px 20px 0; max-width: 100%; }
figcaption { font-weight: 600; }
svg { max-width: 100%; font-size: 12px; fill: currentColor; }
.ink { fill: var(--ink); } .bad { fill: var(--bad); }
.void { fill: none; stroke: #888; stroke-dasharray: 3; }
"""


def text(results: Results) -> str:
    lines = [f"Audit: {_verdict(results)}"]
    for name, status, detail in results.checks.select("check", "status", "detail").rows():
        lines.append(f"  {status:<8} {name:<13} {plain(' '.join(detail.split()))}")
    for title, rows, limits in _lists(results, _BRIEF):
        lines += ["", title.capitalize()]
        for name, subject, detail, count, clips in _shortened(title, rows, *limits):
            found = (
                f"  {name}: {plain(subject)}: {plain(detail)}\n    {count}: {plain(clips, 2000)}"
            )
            lines.append(found if clips else f"  {detail}")
    if len(results.findings):
        lines += ["", _HOW_TO_LIST]
    return "\n".join(lines)


def fragment(results: Results) -> str:
    tables = _checks_table(results.checks)
    for title, rows, limits in _lists(results, _BRIEF):
        tables += (
            f"<p><b>{title.capitalize()}</b> {_ABOUT[title]}</p>{_list_table(title, rows, limits)}"
        )
    wrap = "<style>div.cliplake .audit table tr td { white-space: normal; }</style>"
    return styled(f'{wrap}<p><b>Audit</b> {_verdict(results)}</p><div class="audit">{tables}</div>')


def page(engine: Engine, results: Results) -> str:
    every_clip = Items.whole_clips(engine.live_keys, engine.n_frames[engine.live_keys])
    selected = Selected(engine, every_clip, Provenance())
    families = engine.row_count("families")
    name = escape(plain(engine.catalog.store.location.rstrip("/").rpartition("/")[2]))
    sections = [("Checks", "", _checks_table(results.checks))]
    for title, rows, limits in _lists(results, _FULL):
        sections.append((title.capitalize(), _ABOUT[title], _list_table(title, rows, limits)))
    errors = _errors_plot(results.reprojection)
    sections += [("Reprojection", "Clips by their worst error, in pixels.", errors)]
    sections += _design_sections(selected)
    status = "passed" if results.ok else "failed"
    body = "".join(f"<h2>{title}</h2><p>{note}</p>{html}" for title, note, html in sections if html)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Audit of {name}</title><style>{_STYLE}</style></head><body>"
        f"<h1>Audit of {name}</h1>"
        f"<p>Snapshot {engine.snapshot.number}: {counted(len(selected), 'clip')} in "
        f"{counted(families, 'family', 'families')}.</p>"
        f'<p class="{status}">{_verdict(results)}</p>{body}</body></html>'
    )


def _verdict(results: Results) -> str:
    counts = Counter(results.checks["status"])
    tally = [f"{counts[status]} {status}" for status in get_args(Status) if counts[status]]
    found = "no findings" if results.ok else "nothing was checked"
    if len(results.findings):
        clips = counted(results.at_fault["sample_id"].n_unique(), "clip")
        found = f"{counted(len(results.findings), 'finding')}, with {clips} at fault"
    return f"{found} (checks: {', '.join(tally)})"


def _lists(results: Results, limits: _Limits) -> list[tuple[str, pl.DataFrame, _Limits]]:
    lists = [("findings", results.findings, limits), ("notes", results.notes, _NOTES)]
    return [(title, rows, limits) for title, rows, limits in lists if len(rows)]


def _shortened(title: str, table: pl.DataFrame, most: int, most_clips: int) -> Iterator[list[str]]:
    """Rows of a check, a subject, a detail, how many clips it names, and the first of those."""
    for (name,), rows in table.group_by("check", maintain_order=True):
        for _, subject, detail, clips in rows.head(most).rows():
            named = plain(first_few(clips, most_clips), 8000)
            yield [name, subject, detail, counted(len(clips), "clip"), named]
        if len(rows) > most:
            yield [name, "", f"{len(rows) - most:,} more of {name} are in audit.{title}", "", ""]


def _checks_table(checks: pl.DataFrame) -> str:
    rows = (
        f'<td>{name}</td><td class="{status}">{status}</td>'
        + _cells([f"{count:,}", f"{found:,}", detail])
        for name, status, count, _, found, detail in checks.rows()
    )
    return _table(
        ("check", "status", "clips", "findings", "what should hold, or why it was skipped"), rows
    )


def _list_table(title: str, table: pl.DataFrame, limits: _Limits) -> str:
    rows = map(_cells, _shortened(title, table, *limits))
    html = _table(("check", "subject", title.removesuffix("s"), "clips", "which"), rows)
    return f'<div style="max-height: 640px; overflow: auto">{html}</div>'


def _cells(values: Iterable[str]) -> str:
    return "".join(f"<td>{escape(value)}</td>" for value in values)


def _table(header: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{name}</th>" for name in header)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _figure(caption: str, plot: str) -> str:
    return f"<figure><figcaption>{escape(plain(caption))}</figcaption>{plot}</figure>"


def _errors_plot(reprojection: pl.DataFrame) -> str:
    if reprojection.is_empty():
        return ""
    ranges = list(pairwise(_ERROR_EDGES_PX))
    bins = np.searchsorted(_ERROR_EDGES_PX[1:], reprojection["max_px"].to_numpy())
    labels = [f"{low:g} to {high:g}" if high < np.inf else f"over {low:g}" for low, high in ranges]
    counts = np.bincount(bins, minlength=len(ranges)).tolist()
    return bars(labels, counts, [low >= TOLERANCE_PX for low, _ in ranges])


def _design_sections(selected: Selected) -> Iterator[tuple[str, str, str]]:
    splits = coverage(selected, "split", None).head(_MOST_LEVELS)
    plots = (
        _figure(caption, bars(splits["split"].to_list(), splits[column].to_list()))
        for caption, column in (("Clips", "n_clips"), ("Families", "n_families"))
    )
    yield "Splits", "", "".join(plots)
    recipe = selected.engine.snapshot.recipe
    factors = [
        column.name
        for column in selected.columns(list(dict.fromkeys(["split", *recipe.factors])))
        if 1 < column.n_unique() <= _MOST_LEVELS
    ][:_MOST_FACTORS]
    cohorts = selected.columns(["cohorts"]).to_series().explode().drop_nulls()
    shown = [*factors, "cohorts"] if 0 < cohorts.n_unique() <= _MOST_LEVELS else factors
    if len(splits) < _MOST_LEVELS:
        plots = (_coverage_plot(selected, name) for name in shown if name != "split")
        note = "Clips by factor and split. Empty cells are no fault. Cohorts overlap."
        yield "Coverage", note, "".join(plots)
    if len(factors) > 1:
        note = (
            "The share of each column's entropy that the row gives away: "
            "0 is independent, and 1 is determined."
        )
        yield "Shortcuts", note, "".join(_shortcut_plots(selected, factors))


def _coverage_plot(selected: Selected, factor: str) -> str:
    table = coverage(selected, [factor, "split"], None)
    rows, columns = (number_rows(table[:, at : at + 1])[1].to_series() for at in (0, 1))
    counts = table["n_clips"].to_numpy().reshape(len(rows), -1).astype(float)
    return _figure(factor, heat_map(rows.to_list(), columns.to_list(), counts, ",.0f"))


def _shortcut_plots(selected: Selected, factors: list[str]) -> Iterator[str]:
    yield _figure("Every clip alike", _information(shortcuts(selected, factors, None), factors))
    if not (weights := selected.engine.snapshot.recipe.sampler.weights):
        return
    is_training = selected.columns(["split"])["split"].eq_missing("train").to_numpy()
    training = selected.with_items(selected.items.take_blocks(is_training), "training clips")
    factors = [name for name in factors if name != "split"]
    try:
        table = shortcuts(
            training, factors, build_sampler(training, 1, 0, None, weights, 0, 1)
        ).filter(weighting="sampler")
    except UsageError as error:
        yield f"<p>Not shown under the recipe's sampler: {escape(str(error))}</p>"
    else:
        yield _figure("Training clips, under the recipe's sampler", _information(table, factors))


def _information(table: pl.DataFrame, factors: list[str]) -> str:
    shares = np.full((len(factors), len(factors)), np.nan)
    for factor, target, _, information, entropy, *_ in table.rows():
        if entropy > 1e-9:
            shares[factors.index(factor), factors.index(target)] = round(information / entropy, 2)
    return heat_map(factors, factors, shares, ".2f")
