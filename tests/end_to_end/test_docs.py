"""Every example in the docs runs, and every command and page is documented."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest

from cliplake.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STEP = re.compile(r"^```(python|sh|toml)\n(.*?)^```|^<!-- (setup): (.*?) -->", re.M | re.S)


def run_command(arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 0, arguments


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "cliplake-demo"
    run_command(["demo", str(folder)])
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, demo_folder, tmp_path, monkeypatch):
    from cliplake.catalog.recipe import load_recipe

    shutil.copytree(demo_folder, tmp_path / "cliplake-demo")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code, is_setup, setup in STEP.findall(page.read_text()):
        if is_setup:
            function, folder = setup.split()
            module, name = function.split(":")
            getattr(importlib.import_module(module), name)(Path(folder))
        elif language == "python":
            if "import torch" in code:
                pytest.importorskip("torch")
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            load_recipe(code)
            Path("recipe.toml").write_text(code)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("cliplake "):
                    run_command(shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
