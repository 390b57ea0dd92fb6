"""The dataset layouts that cliplake recognises."""

import dataclasses
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Protocol, cast

import polars as pl
from msgspec.structs import replace

from cliplake.catalog.recipe import LEFT_OUT, Recipe, Stream
from cliplake.catalog.sources.arrays import PICKLES
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.additions import with_additions
from cliplake.catalog.sources.guess.episode_streams import EPISODE_GROUP
from cliplake.catalog.sources.guess.left_out import report, report_keys, sample_keys
from cliplake.catalog.sources.guess.other_formats import lerobot_v1_mark, main_unread, why_unread
from cliplake.catalog.sources.guess.stacks import GROUPED
from cliplake.catalog.sources.keys import Unread
from cliplake.catalog.sources.layouts import episodes, rlds
from cliplake.catalog.sources.records import Records
from cliplake.catalog.sources.sidecars import with_sidecars
from cliplake.catalog.sources.usage import Usage
from cliplake.errors import RecipeError, SourceError
from cliplake.messages import first_few

# Detection tries these in order, so the particular come before the general.
LAYOUTS = (
    "lerobot",
    "rlds",
    "replay_buffer",
    "toy_v0",
    "pickcube",
    "worldsim",
    "kubric",
    "the_well",
    "hdf5",
    "toy_v2_1",
    "manifest",
    "webdataset",
    "episodes",
)


class Layout(Protocol):
    """A module of this package. It finds records; the recipe maps them, and containers decode.

    One whose `records` reads keys of array files also has `keys_in_records`, a `KeyFilter`.
    """

    def detect(self, files: Files) -> Recipe | None:
        """Draft a recipe, or give None at once where the files are not of this layout."""

    def records(self, files: Files, recipe: Recipe) -> Records:
        """One raw record a clip, in catalog order."""

    def used(self, files: Files, recipe: Recipe) -> Usage:
        """What `records` and the recipe's streams read, so that the rest can be reported."""


def layout_named(layout: str) -> Layout:
    if layout not in LAYOUTS:
        raise RecipeError(f"recipe: unknown layout {layout!r}; use one of {', '.join(LAYOUTS)}")
    return cast(Layout, import_module(f"{__name__}.{layout}"))


def read_source(files: Files, recipe: Recipe) -> Records:
    """The clips' records. Their notes start with the report of what is left out."""
    layout = layout_named(recipe.layout)
    usage = layout.used(files, recipe) if _is_listed(files) else None
    found = with_sidecars(files, layout.records(files, recipe), recipe)
    if usage is None:
        return found
    left_out = report(files, recipe, usage, found.table if usage.records else None)
    return dataclasses.replace(found, notes=(*(LEFT_OUT + one for one in left_out), *found.notes))


def draft(files: Files) -> Recipe:
    """The recipe that an ingest would use, with what it would ask and leave out."""
    recipe = _drafted(files)
    if not recipe.streams:
        return recipe
    usage = layout_named(recipe.layout).used(files, recipe)
    table = usage.records() if usage.records else None
    unread, opened = ([], 0) if table is None else sample_keys(files, recipe, table)
    left_out = left_out_keys(recipe, recipe.streams, unread) + report(files, recipe, usage, table)
    sampled = (
        f"Unread keys were looked for in {opened} of the files. Ingest and fetch report those of "
        "every file that they convert."
    )
    return replace(recipe, left_out=tuple(left_out), notes=(*recipe.notes, sampled))


def left_out_keys(
    recipe: Recipe, streams: Mapping[str, Stream], unread: Iterable[Unread]
) -> list[str]:
    """The report on keys that no stream reads, less those that the layout makes fields of."""
    in_records = getattr(layout_named(recipe.layout), "keys_in_records", lambda shapes: ())
    return report_keys(recipe, streams, unread, in_records)


def detect(files: Files) -> Recipe:
    """The drafted recipe, provided that it leaves nothing for the user to decide."""
    return _decided(files, _drafted(files))


def completed(given: Recipe, files: Files) -> Recipe:
    """A user's recipe. Where it only says what an episode is, detection drafts the rest."""
    is_cut = any(stream.group for stream in given.streams.values())
    if not given.episodes or (given.streams and (given.episodes not in GROUPED or is_cut)):
        return given
    drafted = episodes.detect(files, replace(given, streams={}, sidecars={}, parts=()))
    if drafted is None:
        raise SourceError(f"{files.location}: holds no arrays or videos; check the path")
    # The streams that the user has not touched were drafted for another reading of the files.
    before = episodes.detect(files) if given.streams else None
    edited = {
        name: replace(stream, group=EPISODE_GROUP)
        for name, stream in given.streams.items()
        if before is None or stream != before.streams.get(name)
    }
    return _decided(files, replace(drafted, streams=drafted.streams | edited))


def extend_recipe(stored: Recipe, files: Files, known: pl.LazyFrame) -> Recipe:
    """A detected recipe, with what the source has gained since. What it has decided stands.

    `known` has the `id`, `origin` and `path` of each file that the lake has of the source's clips.
    """
    if stored.layout == "episodes":
        fresh: Recipe | None = episodes.extended(stored, files, known.collect())
    else:
        fresh = layout_named(stored.layout).detect(files)
    if fresh is None or fresh.clips.records != stored.clips.records:
        # Without its manifests it may be another dataset altogether, which the ingest then says.
        return stored if any(map(files.glob, stored.clips.files)) else detect(files)
    return _decided(files, with_additions(stored, fresh))


def _is_listed(files: Files) -> bool:
    """A web server has no list of its files, so none can be reported."""
    try:
        files.names()
    except SourceError:
        return False
    return True


def _decided(files: Files, recipe: Recipe) -> Recipe:
    if recipe.questions:
        raise SourceError(
            f"{files.location}: {recipe.questions[0]}\n`cliplake inspect` prints a recipe to edit "
            "and pass back. A line that starts with `episodes` is also a whole recipe by itself"
        )
    return recipe


def _drafted(files: Files) -> Recipe:
    if rlds.is_at_top(files) and (recipe := rlds.detect(files)):
        return recipe
    unread = lerobot_v1_mark(files.names())
    for layout in () if unread else LAYOUTS:
        if recipe := layout_named(layout).detect(files):
            return recipe
    if unread := unread or main_unread(files.names()):
        raise SourceError(f"{files.describe(unread)}: {why_unread(unread)}")
    remedy = "point at the dataset's top folder, or write a recipe (docs/recipes.md)"
    if pickles := [name for name in files.names() if name.lower().endswith(PICKLES)]:
        remedy = str(why_unread(pickles[0]))
    elif any(name.lower().endswith(".zip") for name in files.names()):
        remedy = "unpack its ZIP files first"
    raise SourceError(
        f"{files.location}: not a layout that cliplake recognises "
        f"(it holds {first_few(files.names(), 3) or 'no files'}); {remedy}"
    )
