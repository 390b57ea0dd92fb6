"""A query's counts, and what a click on a facet or an order does to the query."""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from cliplake.catalog.sqltext import quote
from cliplake.errors import UsageError
from cliplake.explorer.browsing import Browser, Query, Verdict
from cliplake.explorer.clauses import Clauses, clauses_of, joined_to_clips, names_in, sql_name
from cliplake.explorer.facets import Facet
from cliplake.query.display.player_data import Json
from cliplake.query.select.columns import FRAME_COLUMNS
from cliplake.query.select.items import Integers
from cliplake.query.select.resolve import GROUPS

_MOST_LABELS = 3
_MOST_MAP_VALUES = 60


class Filter(msgspec.Struct, frozen=True):
    facet: str
    codes: list[int]  # none clears the filter
    toggles: bool = False  # whether they join or leave the chosen ones, or replace them


class Order(msgspec.Struct, frozen=True):
    column: str  # "" for the catalog's order
    descending: bool = False


class Search(Query, frozen=True):
    facets: tuple[str, ...] = ()  # besides the usual ones
    filters: tuple[Filter, ...] = ()
    order: Order | None = None


class MapRequest(Query, frozen=True, kw_only=True):
    x: str
    y: str


def search(browser: Browser, request: Search) -> Json:
    query = Query(request.sql, request.partial)
    if request.filters or request.order:
        query = Query(_changed(browser, query, request), request.partial)
    selection, keys = browser.selection(query), browser.clip_keys(query)
    clauses = _own_clauses(browser, query) or Clauses("")
    verdicts = _verdicts(browser, clauses)
    others_leave = _leaving_each_out(browser, query, clauses, verdicts)
    asked = [name for name in request.facets if name in browser.columns]
    facets = [
        _counted(browser, browser.facet(name), others_leave.get(name, keys), verdicts.get(name))
        for name in dict.fromkeys([*asked, *browser.usual_facets, *verdicts])
    ]
    sortable = _sortable(browser, query)
    order = _order_of(clauses, sortable)
    varying = [facet["name"] for facet in facets if facet["varies"] and facet["name"] != "cohorts"]
    labels = [*([order.column] if order else []), *_computed(browser, query), *varying]
    return {
        "sql": query.sql,
        "kind": selection.kind,
        "count": len(selection),
        "clips": len(keys),
        "families": int(np.count_nonzero(np.bincount(browser.families[keys]))),
        "facets": facets,
        "columns": browser.columns,
        "sortable": sortable,
        "order": order,
        "labels": list(dict.fromkeys(labels))[:_MOST_LABELS],
        "python": _python(browser, query),
    }


def coverage_map(browser: Browser, request: MapRequest) -> Json:
    """Clips and families for each pair of values. A pair that is not listed has none."""
    keys = browser.clip_keys(Query(request.sql, request.partial))
    tables, axes = [], {}
    for axis, name in (("x", request.x), ("y", request.y)):
        facet = browser.facet(name)
        owners, codes = facet.entries(keys)
        labels = facet.labels[:_MOST_MAP_VALUES]
        axes[axis] = {"labels": labels, "edges": facet.edges, "total": len(facet.values)}
        tables.append(pl.DataFrame({"key": owners, axis: codes}).filter(pl.col(axis) < len(labels)))
    pairs = tables[0].join(tables[1], "key")
    pairs = pairs.with_columns(family=browser.families[pairs["key"].to_numpy()])
    cells = pairs.group_by("x", "y").agg(clips=pl.len(), families=pl.col("family").n_unique())
    return axes | {"cells": cells.to_dicts()}


def _changed(browser: Browser, query: Query, request: Search) -> str:
    clauses = _own_clauses(browser, query) or _joined(browser, query)
    for change in request.filters:
        facet, codes = browser.facet(change.facet), set(change.codes)
        if not codes <= set(range(len(facet.values))):
            raise UsageError(f"the values of {facet.name!r} have changed; reload the page")
        if change.toggles and (verdict := _verdicts(browser, clauses).get(facet.name)):
            codes ^= set(verdict.chosen)
        condition = facet.condition(clauses.name(facet.name), sorted(codes))
        clauses = clauses.with_condition(facet.name, condition)
    if order := request.order:
        is_of_clips = order.column in browser.columns
        term = clauses.name(order.column) if is_of_clips else sql_name(order.column)
        term = f"{term} desc" if order.descending else term
        clauses = replace(clauses, order=term if order.column else "")
    return str(clauses)


def _own_clauses(browser: Browser, query: Query) -> Clauses | None:
    """A query that names groups is not narrowed by a condition on their clips."""
    names_groups = browser.selection(query)._selected.provenance.groups
    return None if names_groups else clauses_of(query.sql)


def _joined(browser: Browser, query: Query) -> Clauses:
    described = browser.lake.sql(f"describe {query.sql}", tables=browser.lent, partial=True)
    names = described.to_series().to_list()
    lowered = [name.lower() for name in names]
    keys = ["sample_id"] if "sample_id" in lowered else [n for n in GROUPS if n in lowered]
    others = [name for name in names if name not in browser.sample.columns]
    return joined_to_clips(query.sql, keys, others)


def _verdicts(browser: Browser, clauses: Clauses) -> dict[str, Verdict]:
    """For each column that the query filters."""
    mentioned = list(map(names_in, clauses.conditions))
    filtered = [name for name in browser.columns if {name.lower()} in mentioned]
    verdicts = {name: browser.verdict(name, clauses.conditions_on(name)) for name in filtered}
    return {name: verdict for name, verdict in verdicts.items() if verdict}


def _leaving_each_out(
    browser: Browser, query: Query, clauses: Clauses, verdicts: dict[str, Verdict]
) -> dict[str, Integers]:
    """A facet's counts ignore its own filter, and so say what choosing another value would add."""
    if not verdicts:
        return {}
    for name in verdicts:
        clauses = clauses.with_condition(name, None)
    keys = browser.clip_keys(Query(str(replace(clauses, order="")), query.partial))
    fails = {name: ~verdict.passes[keys] for name, verdict in verdicts.items()}
    failures = np.sum(list(fails.values()), axis=0, dtype=np.uint8)
    return {name: keys[failures == own] for name, own in fails.items()}


def _counted(browser: Browser, facet: Facet, keys: Integers, verdict: Verdict | None) -> Json:
    clips, families = facet.count(keys, browser.families)
    codes = verdict.chosen if verdict else range(len(clips))
    return {
        "name": facet.name,
        "labels": facet.labels,
        "edges": facet.edges,
        "clips": clips,
        "families": families,
        "isFiltered": verdict is not None,
        "chosen": verdict.chosen if verdict else [],
        "varies": sum(clips[code] > 0 for code in codes) > 1,
    }


def _computed(browser: Browser, query: Query) -> list[str]:
    """The plain columns that the query itself made, such as a score."""
    extras = browser.selection(query)._selected.provenance.extras
    schema = {} if extras is None else extras.schema
    made = [name for name in schema if name not in browser.sample.columns and name != "_rank"]
    return [name for name in made if not schema[name].is_nested()]


def _sortable(browser: Browser, query: Query) -> list[str]:
    plain = [name for name in browser.columns if not browser.sample[name].dtype.is_nested()]
    return [*_computed(browser, query), *FRAME_COLUMNS[browser.selection(query).kind][:2], *plain]


def _order_of(clauses: Clauses, sortable: list[str]) -> Order | None:
    term = clauses.order.removesuffix(" desc").removeprefix("clips.")
    for name in sortable:
        if term in (name, quote(name)):
            return Order(name, clauses.order.endswith(" desc"))
    return None


def _python(browser: Browser, query: Query) -> str:
    text = f'"""\n{query.sql}\n"""' if "\n" in query.sql else f'"{query.sql}"'
    if "\\" in query.sql or '"' in query.sql or not query.sql.replace("\n", "").isprintable():
        text = repr(query.sql)
    if query.partial:
        text += ", partial=True"
    if browser.lent:
        return f'chosen = lake.select({text}, tables={{"selection": sel}})\n'
    location, number = browser.lake.location, browser.engine.snapshot.number
    opening = f"lake = cliplake.open({location!r}, snapshot={number})"
    return f"import cliplake\n\n{opening}\nsel = lake.select({text})\n"
