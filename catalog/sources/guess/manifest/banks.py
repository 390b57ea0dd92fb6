"""Drafting banks of reference futures.

Where the records leave open which renders a bank applies to, its rule is `false`, with a note.
"""

from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from cliplake.catalog.recipe import EVERY_KEY, Clips, Futures, Stream
from cliplake.catalog.sources.expressions import evaluate
from cliplake.catalog.sources.guess.manifest.bank_rules import (
    BANK_IDS,
    SHARED_PAST,
    DraftedClips,
    joining_rule,
    same_id,
)
from cliplake.catalog.sources.guess.manifest.fields import BANK_WORDS, fields_of, named, words_of
from cliplake.catalog.sources.guess.manifest.paths import Location, Locator, Places
from cliplake.catalog.sources.guess.manifest.record_lists import RecordList, patterns_of
from cliplake.catalog.sources.guess.manifest.streams import (
    find_locations,
    holds_arrays,
    marks,
    shows_colour,
    stream_name,
)
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.records import read_records
from cliplake.messages import first_few

_STATE_WORDS = {"state", "states", "physics", "position", "positions", "trajectories", "poses"}


def is_bank_file(location: Location, locations: Sequence[Location]) -> bool:
    """Whether a file that a clip's own record names holds futures."""
    words = marks(location) | location.field.words
    if words & BANK_WORDS:
        return True
    most = max(one.field.count for one in locations)
    is_rare = location.optional or 2 * location.field.count < most
    return is_rare and bool({*words, *words_of(location.examples[0])} & {"reference", *BANK_WORDS})


def draft_banks(
    places: Places, listed: RecordList, clips: DraftedClips, notes: Notes
) -> Iterator[Futures]:
    patterns = patterns_of([listed])
    table = read_records(places.files, patterns, records=listed.records, keep=True).table
    fields = fields_of(table)
    located = find_locations(Locator(places, table, fields, notes), fields, True)
    pasts = [one for one in located if holds_arrays(one) and marks(one) & SHARED_PAST]
    locations = [one for one in located if holds_arrays(one) and one not in pasts]
    if not locations:
        notes.checks.append(f"{first_few(patterns)} seems to list banks, but names no arrays.")
        return
    labels = [field for field in fields if field.is_label]
    unique = [f for f in named(labels, *BANK_IDS) if f.level_count == len(table)]
    bank_id = unique[0].sql if unique else max(locations, key=lambda one: one.field.count).sql
    seen = [one.field for one in locations if _is_rendered(one)]
    rendered = " or ".join(dict.fromkeys(f"{field.sql} is not null" for field in seen)) or "false"
    is_rendered = evaluate("futures", table, {"r": rendered})["r"]
    for kind in pc.unique(is_rendered).to_pylist():
        banks = table.filter(pc.equal(is_rendered, kind))
        where = None if len(banks) == len(table) else rendered if kind else f"not ({rendered})"
        rule, reason = joining_rule(banks, clips, is_rendered=kind)
        label = "rendered" if kind else "state-only"
        what = f"{len(banks):,} {label} banks in {first_few(patterns)}"
        notes.checks.append(
            f"the {what} apply to {reason}."
            if rule
            else f"the {what} are attached to no clip, as {reason}; write their applies_to."
        )
        streams = _streams([one for one in locations if kind or one.field not in seen])
        if kind and (filmed := [one for one in pasts if not marks(one) & _STATE_WORDS]):
            streams["observation"] = Stream(path=filmed[0].sql, optional=True)
        yield Futures(
            files=patterns,
            records=listed.records,
            where=where,
            bank_id=bank_id,
            applies_to=rule or "false",
            streams=streams,
        )


def draft_own_banks(
    manifests: Clips, locations: Sequence[Location], clips: DraftedClips, notes: Notes
) -> Iterator[Futures]:
    """Banks whose files the clips' own records name."""
    sample_id = clips.chosen.sample_id
    for one in filter(holds_arrays, locations):
        rule: str | None = same_id("sample_id", sample_id)
        reason = "the clips that name them"
        canonical = clips.canonical
        if _is_rendered(one) and (canonical or one.field.level_count < one.field.count):
            rule = canonical and f"{rule} and {canonical}"
            reason = f"the clips that name them, if {canonical}"
        is_plain = clips.chosen.sql["sample_id"] == sample_id.sql and "manifest_" not in one.sql
        if not is_plain or "(" in sample_id.sql or sample_id.level_count < sample_id.count:
            notes.checks.append(f"{one.label} seems to hold futures; add a [[futures]] for it.")
            continue
        notes.checks.append(
            f"the futures in {one.label} apply to {reason}."
            if rule
            else f"several renders name the same {one.label}, so it is attached to none; "
            "write its applies_to."
        )
        yield Futures(
            files=manifests.files,
            records=manifests.records,
            where=f"({one.sql}) is not null",
            bank_id=sample_id.sql,
            applies_to=rule or "false",
            streams=_streams([one]),
        )


def _is_rendered(location: Location) -> bool:
    """Physical states are the same in every render; anything else may show just one."""
    return shows_colour(location) or not marks(location) & _STATE_WORDS


def _streams(locations: Sequence[Location]) -> dict[str, Stream]:
    streams: dict[str, Stream] = {}
    for one in locations:
        is_video = shows_colour(one) and "rgb" not in streams
        name = "rgb" if is_video else stream_name(one)
        while name in streams:
            name += "_"
        key = None if is_video else EVERY_KEY
        streams[name] = Stream(path=one.sql, key=key, optional=one.optional)
    return streams
