"""What each dataset layout provides."""

from typing import Protocol

from cliplake.catalog.files import Files
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.records import Records


class Source(Protocol):
    """A module of this package. It finds records; the recipe maps them, and containers decode."""

    def detect(self, files: Files) -> Recipe | None:
        """Draft a recipe, or give None at once where the files are not of this layout."""

    def records(self, files: Files, recipe: Recipe) -> Records:
        """One raw record a clip, in catalog order."""
