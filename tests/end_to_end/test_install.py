"""The installed layout differs from the checkout's, so the wheel itself is tried."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel(tmp_path):
    copy, site = tmp_path / "checkout", tmp_path / "site"
    for folder in ("front", "storage", "catalog", "query"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "install", "--no-deps", "--target", site, copy], check=True)
    assert {path.name for path in site.iterdir() if "-" not in path.name} == {"bin", "cliplake"}

    # Python started in the clone must find the installed package, not a folder of the clone.
    options = {"cwd": copy, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    program = "import cliplake; print(cliplake.open.__code__.co_filename)"
    assert subprocess.check_output([sys.executable, "-c", program], **options).startswith(str(site))
    subprocess.run([site / "bin/cliplake", "demo"], check=True, **options)
    assert (copy / "cliplake-demo/selection.jsonl").read_text().count("\n") > 1
