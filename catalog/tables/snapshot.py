"""A snapshot: all that a lake holds at one moment, as plain data."""

from datetime import datetime
from functools import cached_property
from itertools import zip_longest

import msgspec
from msgspec.structs import replace

from cliplake.catalog.recipe import Futures, Recipe, Sampling
from cliplake.catalog.tables.stream_record import StreamRecord

FORMAT_VERSION = 2
# The names of the source that was ingested without one, and of the clips that have no source.
UNNAMED, RECORDED = "", "(recorded)"
LAKE_LAYOUT = "lake"  # in the recipe of a source that is itself a lake
KeyRanges = tuple[tuple[int, int], ...]


class _Part(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field that this release does not know is refused, as a commit would lose it."""


class TableFile(_Part, frozen=True):
    path: str
    rows: int
    size_bytes: int
    xxh3: str


class FrameColumn(_Part, frozen=True):
    stream: str
    component: str | None
    dtype: str
    depth: int  # how many lists are nested around a value
    first_frame: int
    every: int = 1
    is_apart: bool = False  # in a table of its own, so that adding it rewrites no other column


class Source(_Part, frozen=True, kw_only=True):
    location: str = ""
    revision: str | None = None
    recipe: Recipe = Recipe()
    recipe_given: bool = False
    decode: bool = False  # its video is stored as plain frames
    has_families: bool = False
    lists_lengths: bool = False  # `n_frames` comes from its records, and not only from arrays
    notes: tuple[str, ...] = ()
    keys: KeyRanges = ()  # of its clips, dropped ones too
    bank_keys: KeyRanges = ()
    columns: dict[str, str] = {}  # each of its fields, and the column of `clips` that holds it
    video: tuple[str, ...] = ()  # `rgb` names the first of these streams that a clip has
    clock: str | None = None  # the stream that gives `frames.time`
    # A lake that has merged several sources is one source, whose clips may differ in these.
    other_clocks: tuple[str, ...] = ()  # by the source's names for them
    keys_by_observed_frames: dict[int, KeyRanges] = {}  # in place of the recipe's; -1: none
    aliases: dict[str, tuple[str, ...]] = {}  # what its own sources call a stream that is apart
    dropped_streams: tuple[tuple[str, str], ...] = ()  # by origin and key

    @property
    def factor_columns(self) -> list[str]:
        """The column of `clips` that holds each of its factors."""
        columns = {field.lower(): column for field, column in self.columns.items()}
        return [columns.get(factor.lower(), factor) for factor in self.recipe.factors]

    @property
    def kept_recipe(self) -> Recipe:
        """The recipe, without the streams that were dropped."""
        streams = self.recipe.streams
        kept = {name: streams[name] for name in streams if (name, "") not in self.dropped_streams}
        return replace(self.recipe, streams=kept)


class Snapshot(_Part, frozen=True, kw_only=True, dict=True):
    number: int = 0  # 0: nothing is committed yet
    time: datetime | None = None
    action: str = ""
    counts: dict[str, int] = {}  # of the clips that the action added, changed, dropped and so on
    sources: dict[str, Source] = {}
    streams: dict[str, StreamRecord] = {}
    unfetched: dict[str, int] = {}  # assets not yet converted, by the recipe's stream name
    frame_columns: dict[str, FrameColumn] = {}
    added_columns: tuple[str, ...] = ()
    added_by: dict[str, str] = {}  # an added column, and the id by which all its values were given
    # Each field that comes with a fetch, and its added column, or "" once that is dropped.
    fetched_columns: dict[str, str] = {}
    dropped_columns: tuple[str, ...] = ()
    varying_columns: dict[str, str] = {}  # a clips column, and a family within which it varies
    tables: dict[str, tuple[TableFile, ...]] = {}
    tags: dict[str, int] = {}
    oldest_kept: int = 1  # `gc` has expired the snapshots before this one, but for tagged ones
    given_up: tuple[str, ...] = ()  # damaged files that a repair has replaced
    needs_upgrade: bool = False  # its tables are as an earlier format had them

    def keeps(self, number: int) -> bool:
        return number >= self.oldest_kept or number in self.tags.values()

    @cached_property
    def recipe(self) -> Recipe:
        """The first source's recipe, with the streams, banks and factors of the others."""
        recipes = [source.kept_recipe for source in self.sources.values()] or [Recipe()]
        factors = [column for source in self.sources.values() for column in source.factor_columns]
        streams = dict(recipes[0].streams)
        for recipe in recipes[1:]:
            streams |= {name: spec for name, spec in recipe.streams.items() if name not in streams}
        return replace(
            recipes[0],
            observed_frames=min(filter(None, (r.observed_frames for r in recipes)), default=None),
            factors=tuple(
                name for name in dict.fromkeys(factors) if name not in self.dropped_columns
            ),
            streams=streams,
            futures=tuple(map(_joined_banks, zip_longest(*(r.futures for r in recipes)))),
            sampler=next((r.sampler for r in recipes if r.sampler != Sampling()), Sampling()),
        )

    @cached_property
    def video(self) -> tuple[str, ...]:
        """The streams that `rgb` names: each clip's video is the first of these that it has."""
        ranks = zip_longest(*(source.video for source in self.sources.values()))
        return tuple(dict.fromkeys(name for rank in ranks for name in rank if name))

    @cached_property
    def clocks(self) -> tuple[str, ...]:
        """The streams that give `frames.time`. A clip has at most one of them."""
        return tuple(dict.fromkeys(name for s in self.sources for name in self.clocks_of(s)))

    def clocks_of(self, source_name: str) -> list[str]:
        source, names = self.sources[source_name], self.stored_names(source_name)
        others = [names.get(n, n) for n in source.other_clocks if n in source.kept_recipe.streams]
        return [source.clock, *others] if source.clock else others

    @cached_property
    def namesakes(self) -> dict[str, tuple[str, ...]]:
        """Each name that a source has for a stream kept under another name, and those streams."""
        pairs: list[tuple[str, str]] = []
        for source_name, source in self.sources.items():
            stored = self.stored_names(source_name)
            pairs += stored.items()
            for name, aliases in source.aliases.items():
                if (name, "") not in source.dropped_streams:
                    pairs += [(alias, stored.get(name, name)) for alias in aliases]
        found: dict[str, tuple[str, ...]] = {}
        for name, stream in dict.fromkeys(pairs):
            if name != stream:
                found[name] = (*found.get(name, ()), stream)
        return found

    def stored_names(self, source_name: str) -> dict[str, str]:
        """The name in this lake of each stream of a source."""
        return {
            feed.name: name
            for name, record in self.streams.items()
            for feed in record.feeds
            if feed.source == source_name
        }

    @property
    def awaited_origins(self) -> list[str]:
        """The streams that some clips must still fetch to complete `fetched_columns`."""
        streams = self.recipe.streams
        return [n for n in self.unfetched if n in streams and streams[n].table == "clips"]

    @property
    def has_families(self) -> bool:
        return any(source.has_families for source in self.sources.values())


def extended(ranges: KeyRanges, start: int, stop: int) -> KeyRanges:
    if start == stop:
        return ranges
    if ranges and ranges[-1][1] == start:
        return (*ranges[:-1], (ranges[-1][0], stop))
    return (*ranges, (start, stop))


def id_prefix(name: str) -> str:
    """What the ids of a source's clips, families and banks start with."""
    return "" if name in (UNNAMED, RECORDED) else f"{name}/"


def source_label(name: str) -> str:
    """What is put before a stream's or a column's name, where another source has taken that."""
    return {UNNAMED: "source", RECORDED: "recorded"}.get(name, name)


def _joined_banks(kinds: tuple[Futures | None, ...]) -> Futures:
    present = [kind for kind in kinds if kind]
    streams = {name: spec for kind in present for name, spec in kind.streams.items()}
    return replace(present[0], streams=streams)
