"""Imports point one way, and the package works from outside the checkout."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["storage", "catalog", "query", "cliplake"]


@pytest.mark.parametrize("layer", LAYERS[:3])
def test_imports_point_down(layer):
    allowed = {"errors", *LAYERS[: LAYERS.index(layer) + 1]}
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inner in ((prefix + name.name).split(".") for name in node.names):
                    assert package != "cliplake" or (inner and inner[0] in allowed), path


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    names = {".".join(folder.relative_to(ROOT).parts) for folder in folders}
    assert {name if name.startswith("cliplake") else f"cliplake.{name}" for name in names} == set(
        listed
    )


def test_the_command_line_starts_without_heavy_imports():
    program = "import sys, cliplake.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "duckdb", "polars", "pyarrow"} & set(modules)
