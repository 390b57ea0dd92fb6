"""The parts of a file's name, and the files that a recipe chooses."""

from pathlib import PurePosixPath

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.files import Files


def slashed(path: str) -> str:
    """A path from a user's table, as the source lists it."""
    return path.replace("\\", "/").removeprefix("./")


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folder_name(files: Files, folder: str) -> str:
    """A folder's path, or for the source's top folder, its own name."""
    return folder or PurePosixPath(files.location).name


def chosen_names(files: Files, recipe: Recipe) -> list[str]:
    """The files that the recipe's `files` match; without any, all of them."""
    matched = (name for pattern in recipe.clips.files for name in files.glob(pattern))
    return list(dict.fromkeys(matched) if recipe.clips.files else files.names())
