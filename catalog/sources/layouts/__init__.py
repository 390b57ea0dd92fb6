"""The dataset layouts that cliplake recognises."""

from importlib import import_module
from typing import Protocol, cast

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.arrays import PICKLES
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import Records
from cliplake.errors import RecipeError, SourceError
from cliplake.messages import first_few

# Detection tries these in order, so the particular come before the general.
LAYOUTS = (
    "lerobot",
    "replay_buffer",
    "toy_v0",
    "pickcube",
    "worldsim",
    "kubric",
    "hdf5",
    "toy_v2_1",
    "manifest",
    "webdataset",
    "episodes",
)


class Layout(Protocol):
    """A module of this package. It finds records; the recipe maps them, and containers decode."""

    def detect(self, files: Files) -> Recipe | None:
        """Draft a recipe, or give None at once where the files are not of this layout."""

    def records(self, files: Files, recipe: Recipe) -> Records:
        """One raw record a clip, in catalog order."""


def layout_named(layout: str) -> Layout:
    if layout not in LAYOUTS:
        raise RecipeError(f"recipe: unknown layout {layout!r}; use one of {', '.join(LAYOUTS)}")
    return cast(Layout, import_module(f"{__name__}.{layout}"))


def detect(files: Files) -> Recipe:
    """The drafted recipe, provided that it leaves nothing for the user to decide."""
    recipe = draft(files)
    if recipe.questions:
        raise SourceError(
            f"{files.location}: {recipe.questions[0]} `cliplake inspect` prints a recipe to edit "
            "and pass back"
        )
    return recipe


def draft(files: Files) -> Recipe:
    for layout in LAYOUTS:
        if recipe := layout_named(layout).detect(files):
            return recipe
    names = [name.lower() for name in files.names()]
    remedy = "point at the dataset's top folder, or write a recipe (docs/recipes.md)"
    if any(name.endswith(PICKLES) for name in names):
        remedy = "pickles are never loaded, because they could run code, so save the arrays as NPZ"
    elif any(name.endswith(".zip") for name in names):
        remedy = "unpack its ZIP files first"
    raise SourceError(
        f"{files.location}: not a layout that cliplake recognises "
        f"(it holds {first_few(files.names(), 3) or 'no files'}); {remedy}"
    )
