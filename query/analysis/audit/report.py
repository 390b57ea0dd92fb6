"""An audit as text, and as HTML. Every value from the lake is escaped."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.query.analysis.audit.cameras import TOLERANCE_PX
from cliplake.query.analysis.audit.plots import bars, heat_map
from cliplake.query.analysis.columns import columns_of, number_rows
from cliplake.query.display.document import counted, plain, styled

if TYPE_CHECKING:
    from cliplake.query.analysis.audit.audit import Audit
    from cliplake.query.selection import Selection

_BRIEF = 10, 6  # findings of a check, and clips of a finding
_FULL = 500, 40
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


def text(audit: "Audit") -> str:
    lines = [f"Audit: {_verdict(audit)}"]
    for name, status, detail in audit.checks.select("check", "status", "detail").rows():
        lines.append(f"  {status:<8} {name:<13} {plain(' '.join(detail.split()))}")
    lines += [""] * (not audit.ok)
    for name, subject, detail, clips in _findings(audit, *_BRIEF):
        lines.append(f"  {name}: {plain(subject)}: {plain(detail)}" if clips else f"  {detail}")
        lines += [f"    {plain(clips, 2000)}"] * bool(clips)
    return "\n".join(lines)


def fragment(audit: "Audit") -> str:
    tables = _checks_table(audit) + _findings_table(audit, *_BRIEF)
    wrap = "<style>div.cliplake .audit table tr td { white-space: normal; }</style>"
    return styled(f'{wrap}<p><b>Audit</b> {_verdict(audit)}</p><div class="audit">{tables}</div>')


def page(audit: "Audit") -> str:
    selection = audit.selection
    families = selection.engine.catalog.row_count("families")
    name = escape(plain(selection.lake.location.rstrip("/").rpartition("/")[2]))
    sections = [
        ("Checks", "", _checks_table(audit)),
        ("Findings", "", _findings_table(audit, *_FULL)),
        ("Reprojection", "Clips by their worst error, in pixels.", _errors_plot(audit)),
        *_design_sections(selection),
    ]
    body = "".join(f"<h2>{title}</h2><p>{note}</p>{html}" for title, note, html in sections if html)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Audit of {name}</title><style>{_STYLE}</style></head><body>"
        f"<h1>Audit of {name}</h1>"
        f"<p>Snapshot {selection.snapshot}: {counted(len(selection), 'clip')} in "
        f"{counted(families, 'family', 'families')}.</p>"
        f'<p class="{"passed" if audit.ok else "failed"}">{_verdict(audit)}</p>{body}</body></html>'
    )


def _verdict(audit: "Audit") -> str:
    statuses = audit.checks["status"].to_list()
    tally = [
        f"{statuses.count(s)} {s}"
        for s in ("failed", "passed", "partial", "skipped")
        if s in statuses
    ]
    found = "no findings" if audit.ok else counted(len(audit.findings), "finding")
    return f"{found} (checks: {', '.join(tally)})"


def _findings(audit: "Audit", most: int, most_clips: int) -> Iterator[tuple[str, str, str, str]]:
    for (name,), rows in audit.findings.group_by("check", maintain_order=True):
        for _, subject, detail, clips in rows.head(most).rows():
            named = ", ".join(map(plain, clips[:most_clips]))
            more = f" and {len(clips) - most_clips:,} more" * (len(clips) > most_clips)
            yield name, subject, detail, named + more
        if len(rows) > most:
            yield name, "", f"{len(rows) - most:,} more of {name} are in lake.audit().findings", ""


def _checks_table(audit: "Audit") -> str:
    rows = (
        f'<td>{name}</td><td class="{status}">{status}</td>'
        + _cells([f"{count:,}", f"{found:,}", detail])
        for name, status, count, _, found, detail in audit.checks.rows()
    )
    return _table(
        ("check", "status", "clips", "findings", "what should hold, or why it was skipped"), rows
    )


def _findings_table(audit: "Audit", most: int, most_clips: int) -> str:
    rows = map(_cells, _findings(audit, most, most_clips))
    table = _table(("check", "subject", "finding", "clips"), rows)
    return "" if audit.ok else f'<div style="max-height: 640px; overflow: auto">{table}</div>'


def _cells(values: Iterable[str]) -> str:
    return "".join(f"<td>{escape(value)}</td>" for value in values)


def _table(header: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{name}</th>" for name in header)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _figure(caption: str, plot: str) -> str:
    return f"<figure><figcaption>{escape(plain(caption))}</figcaption>{plot}</figure>"


def _errors_plot(audit: "Audit") -> str:
    if audit.reprojection.is_empty():
        return ""
    ranges = list(pairwise(_ERROR_EDGES_PX))
    bins = np.searchsorted(_ERROR_EDGES_PX[1:], audit.reprojection["max_px"].to_numpy())
    labels = [f"{low:g} to {high:g}" if high < np.inf else f"over {low:g}" for low, high in ranges]
    counts = np.bincount(bins, minlength=len(ranges)).tolist()
    return bars(labels, counts, [low >= TOLERANCE_PX for low, _ in ranges])


def _design_sections(selection: "Selection") -> Iterator[tuple[str, str, str]]:
    splits = selection.coverage("split").head(_MOST_LEVELS)
    plots = (
        _figure(caption, bars(splits["split"].to_list(), splits[column].to_list()))
        for caption, column in (("Clips", "n_clips"), ("Families", "n_families"))
    )
    yield "Splits", "", "".join(plots)
    recipe = selection.engine.snapshot.recipe
    factors = [
        column.name
        for column in columns_of(selection, list(dict.fromkeys(["split", *recipe.factors])))
        if 1 < column.n_unique() <= _MOST_LEVELS
    ][:_MOST_FACTORS]
    cohorts = selection.engine.clips(["cohorts"]).to_series().explode().drop_nulls()
    shown = [*factors, *["cohorts"] * (0 < cohorts.n_unique() <= _MOST_LEVELS)]
    if len(splits) < _MOST_LEVELS:
        plots = (_coverage_plot(selection, name) for name in shown if name != "split")
        note = "Clips by factor and split. Empty cells are no fault. Cohorts overlap."
        yield "Coverage", note, "".join(plots)
    if len(factors) > 1:
        note = (
            "The share of each column's entropy that the row gives away: "
            "0 is independent, and 1 is determined."
        )
        yield "Shortcuts", note, "".join(_shortcut_plots(selection, factors))


def _coverage_plot(selection: "Selection", factor: str) -> str:
    table = selection.coverage([factor, "split"])
    rows, columns = (number_rows(table[:, at : at + 1])[1].to_series() for at in (0, 1))
    counts = table["n_clips"].to_numpy().reshape(len(rows), -1).astype(float)
    return _figure(factor, heat_map(rows.to_list(), columns.to_list(), counts, ",.0f"))


def _shortcut_plots(selection: "Selection", factors: list[str]) -> Iterator[str]:
    yield _figure("Every clip alike", _information(selection.shortcuts(factors), factors))
    if not selection.engine.snapshot.recipe.sampler.weights:
        return
    training, factors = selection.where("split = 'train'"), [f for f in factors if f != "split"]
    try:
        table = training.shortcuts(factors, training.sampler(1)).filter(weighting="sampler")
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
