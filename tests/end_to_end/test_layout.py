"""Imports point one way, and every package is shipped."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A module imports only from its own entry and earlier ones. The longest match counts.
ORDER = """
    errors messages
    storage storage.stores storage.write storage.read storage.video storage.any_array
    storage.copying
    catalog catalog.tables catalog.sources.files catalog.sources.records catalog.sources.arrays
    catalog.sources catalog.sources.guess catalog.sources.layouts catalog.ingest
    catalog.upkeep
    query query.sql query.select query.arrays query.display query.lazy_array query.training
    query.derived query.analysis query.export query.selection query.lake
""".split()  # noqa: SIM905
FACADES = {"query.lake", "query.selection"}


def modules():
    found = {}
    for folder in ("front", "storage", "catalog", "query"):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            found[".".join(part for part in parts if part not in ("front", "__init__"))] = path
    return found


def imports():
    """What each module imports of the others, inside functions and for types too."""
    known, graph = modules(), {}
    for name, path in known.items():
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, _, inner in ((prefix + n.name).partition(".") for n in node.names):
                    if package == "cliplake":
                        graph[name].add(inner if inner in known else inner.rpartition(".")[0])
    # `explore()` is the one way up: a facade starts the explorer, which then uses the facades.
    for facade in FACADES:
        graph[facade].discard("explorer.server")
    return graph


def rank(module):
    entries = [entry for entry in ORDER if f"{module}.".startswith(f"{entry}.")]
    return ORDER.index(max(entries, key=len)) if entries else len(ORDER)


def test_imports_point_down():
    upward = [
        (name, other)
        for name, others in imports().items()
        for other in others
        if rank(other) > rank(name) and {name, other} != FACADES
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    graph = imports()
    graph["query.selection"].discard("query.lake")
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for path in modules().values()}
    names = {".".join(("cliplake", *folder.parts)).replace(".front", "") for folder in folders}
    assert names == set(listed)


def test_the_command_line_starts_without_heavy_imports():
    program = "import sys, cliplake.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "duckdb", "polars", "pyarrow"} & set(modules)
