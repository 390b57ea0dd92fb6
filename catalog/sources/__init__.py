"""The dataset layouts that cliplake recognises."""

from importlib import import_module
from typing import cast

from cliplake.catalog.files import Files
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.source import Source
from cliplake.errors import RecipeError, SourceError

# Detection tries these in order, so the particular come before the general.
LAYOUTS = (
    "lerobot",
    "replay_buffer",
    "toy_v0",
    "pickcube",
    "worldsim",
    "kubric",
    "hdf5",
    "manifest",
    "webdataset",
    "episodes",
)


def source_for(layout: str) -> Source:
    if layout not in LAYOUTS:
        raise RecipeError(f"recipe: unknown layout {layout!r}; use one of {', '.join(LAYOUTS)}")
    return cast(Source, import_module(f"{__name__}.{layout}"))


def detect(files: Files) -> Recipe:
    for layout in LAYOUTS:
        if recipe := source_for(layout).detect(files):
            return recipe
    seen = ", ".join(files.names()[:3]) or "no files"
    raise SourceError(
        f"{files.location}: not a layout that cliplake recognises (it holds {seen}); "
        "point at the dataset's top folder, or write a recipe (docs/recipes.md)"
    )
