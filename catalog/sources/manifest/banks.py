"""Banks of reference futures, and the renders to which each provably applies.

Where the records leave that open, the rule is `false`, and a note asks for one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.mapping import CORE_COLUMNS, RESERVED_COLUMNS, cast, evaluate, recipe_sql
from cliplake.catalog.recipe import EVERY_KEY, Clips, Futures, Stream
from cliplake.catalog.records import read_records
from cliplake.catalog.sources.few import listed
from cliplake.catalog.sources.manifest.fields import (
    BANK_WORDS,
    Field,
    fields_of,
    named,
    words_of,
)
from cliplake.catalog.sources.manifest.listings import Listing, patterns_of
from cliplake.catalog.sources.manifest.paths import Location, Locator, Places
from cliplake.catalog.sources.manifest.roles import FAMILY_WORDS, TRAJECTORY_WORDS, Roles
from cliplake.catalog.sources.manifest.streams import (
    find_locations,
    holds_arrays,
    marks,
    shows_colour,
    stream_name,
)
from cliplake.catalog.sqltext import literal

_BANK_IDS = ("bank_id", "condition_id", "bank", "condition", "reference_id", "id")
_SHARED_PAST = {"observation", "observed", "context", "history", "obs", "prefix"}
_STATE_WORDS = {"state", "states", "physics", "position", "positions", "trajectories", "poses"}
_PANEL_WORDS = {"panel", "occluder", "occlusion"}
_RENDER_WORDS = {"camera", "cam", "appearance", "renderer", "view", "panel"}
_CANONICAL = "a moving camera, the primary appearance, no panel and no OOD camera"
_NONE = {"false", "0", "none", "no", "iid", "no_panel", ""}


@dataclass(frozen=True)
class ClipSide:
    table: pa.Table  # as `applies_to` sees it
    fields: Sequence[Field]
    roles: Roles


def clip_side(table: pa.Table, fields: Sequence[Field], roles: Roles) -> ClipSide:
    ids = {name: cast(roles.sql.get(name)) for name in ("sample_id", "family_id")}
    ids["trajectory_id"] = cast(roles.sql.get("trajectory_id", roles.sql["sample_id"]))
    clips = evaluate("clips", table, ids)
    renamed = {*CORE_COLUMNS, *RESERVED_COLUMNS} - {"split"}
    for name in table.column_names:
        if name.lower() not in renamed:
            clips = clips.append_column(name, table[name])
    return ClipSide(clips, [f for f in fields if f.keys[0].lower() not in renamed], roles)


def is_bank_file(location: Location, locations: Sequence[Location]) -> bool:
    """Whether a file that a clip's own record names holds futures."""
    words = marks(location) | location.field.words
    if words & BANK_WORDS:
        return True
    most = max(one.field.count for one in locations)
    is_rare = location.optional or 2 * location.field.count < most
    return is_rare and bool({*words, *words_of(location.examples[0])} & {"reference", *BANK_WORDS})


def draft_banks(
    places: Places, listing: Listing, clips: ClipSide, notes: list[str]
) -> Iterator[Futures]:
    patterns = patterns_of([listing])
    table = read_records(places.files, patterns, records=listing.records, keep=True).table
    fields = fields_of(table)
    located = find_locations(Locator(places, table, fields, notes), fields, True)
    pasts = [one for one in located if holds_arrays(one) and marks(one) & _SHARED_PAST]
    locations = [one for one in located if holds_arrays(one) and one not in pasts]
    if not locations:
        notes.append(f"Check: {listed(patterns)} seems to list future banks, but names no arrays.")
        return
    labels = [field for field in fields if field.is_label]
    unique = [f for f in named(labels, *_BANK_IDS) if len(f.distinct) == len(table)]
    bank_id = unique[0].sql if unique else max(locations, key=lambda one: one.field.count).sql
    seen = [one.field for one in locations if _is_rendered(one)]
    rendered = " or ".join(dict.fromkeys(f"{field.sql} is not null" for field in seen)) or "false"
    is_rendered = evaluate("futures", table, {"r": rendered})["r"]
    for kind in pc.unique(is_rendered).to_pylist():
        banks = table.filter(pc.equal(is_rendered, kind))
        where = None if len(banks) == len(table) else rendered if kind else f"not ({rendered})"
        rule, reason = _rule(banks, clips, is_rendered=kind)
        what = f"{len(banks):,} {'rendered' if kind else 'state-only'} banks in {listed(patterns)}"
        notes.append(
            f"Check: the {what} apply to {reason}."
            if rule
            else f"Check: the {what} are attached to no clip, as {reason}; write their applies_to."
        )
        streams = _streams([one for one in locations if kind or one.field not in seen])
        for one in [one for one in pasts if kind and not marks(one) & _STATE_WORDS][:1]:
            streams["observation"] = Stream(path=one.sql, optional=True)
        yield Futures(
            files=patterns,
            records=listing.records,
            where=where,
            bank_id=bank_id,
            applies_to=rule or "false",
            streams=streams,
        )


def draft_own_banks(
    manifests: Clips, locations: Sequence[Location], clips: ClipSide, notes: list[str]
) -> Iterator[Futures]:
    """Banks whose files the clips' own records name."""
    sample_id = clips.roles.sample_id
    for one in filter(holds_arrays, locations):
        rule: str | None = _same_id("sample_id", sample_id)
        reason = "the clips that name them"
        canonical = _canonical(clips.fields)
        if _is_rendered(one) and (canonical or len(one.field.distinct) < one.field.count):
            rule = canonical and f"{rule} and {canonical}"
            reason = f"the clips that name them and have {_CANONICAL}"
        is_plain = clips.roles.sql["sample_id"] == sample_id.sql and "manifest_" not in one.sql
        if not is_plain or "(" in sample_id.sql or len(sample_id.distinct) < sample_id.count:
            notes.append(f"Check: {one.label} seems to hold futures; add a [[futures]] for it.")
            continue
        notes.append(
            f"Check: the futures in {one.label} apply to {reason}."
            if rule
            else f"Check: several renders name the same {one.label}, so it is attached to none; "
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
        streams[name] = Stream(
            path=one.sql, key=None if is_video else EVERY_KEY, optional=one.optional
        )
    return streams


def _rule(banks: pa.Table, clips: ClipSide, *, is_rendered: bool) -> tuple[str | None, str]:
    """The condition that joins these banks to clips and what it means, or None and why."""
    fields = fields_of(banks)
    ids = _id_fields(fields, clips)
    if not ids:
        return None, "no field of theirs holds the id of a clip, a trajectory or a family"
    named_clip = ids.get("sample_id")
    shared = (
        [] if named_clip else _shared_fields([f for f in fields if f not in ids.values()], clips)
    )
    terms = [_same_id(column, field) for column, field in ids.items()]
    terms = terms[-1:] if named_clip else terms + [_same_value(*pair) for pair in shared]
    canonical = _canonical(clips.fields) if is_rendered else None
    describes_render = named_clip or any(field.words & _RENDER_WORDS for _, field in shared)
    if canonical:
        terms, reason = [*terms, canonical], f"the render that each names, if it has {_CANONICAL}"
    elif not is_rendered:
        reason = "the clip that each names" if named_clip else "every render of their trajectories"
    elif describes_render or not any(field.words & _RENDER_WORDS for field in clips.fields):
        reason = "the one render that each names"
    else:
        return None, "nothing says which render of a trajectory they show"
    rule = " and ".join(terms)
    bank = banks.append_column("__row", pa.array(range(len(banks)), pa.int64()))
    with recipe_sql("futures", bank=bank, clip=clips.table) as connection:
        pairs = connection.sql(
            f"select bank.__row, clip.sample_id, clip.trajectory_id from clip join bank on {rule}"
        ).pl()
    owner = "sample_id" if is_rendered else "trajectory_id"
    if not len(pairs):
        return None, f"no clip has {rule}"
    if pairs.unique(["__row", "sample_id"])["sample_id"].is_duplicated().any():
        return None, "their fields give some clips more than one bank"
    is_stated = named_clip and "applies" in named_clip.words
    if not is_stated and pairs.unique(["__row", owner])["__row"].is_duplicated().any():
        return None, f"their fields fit several {'renders' if is_rendered else 'trajectories'}"
    unmatched = len(banks) - pairs["__row"].n_unique()
    return rule, reason + f"; {unmatched:,} of them fit no clip" * bool(unmatched)


def _id_fields(fields: Sequence[Field], clips: ClipSide) -> dict[str, Field]:
    """The banks' fields that hold ids of the clips, by the clips' column."""
    found: dict[str, Field] = {}
    for column, role, words in (
        ("family_id", clips.roles.family, FAMILY_WORDS),
        ("trajectory_id", clips.roles.trajectory, TRAJECTORY_WORDS),
        ("sample_id", clips.roles.sample_id, {"sample", "clip", "render", "canonical", "applies"}),
    ):
        if role is None:
            continue
        ids = clips.table[column].combine_chunks()
        candidates = [
            field
            for field in fields
            if field not in found.values()
            if field.name not in _BANK_IDS or (column != "sample_id" and field.is_text)
            if field.words & words or field.name == role.name or _is_plain_text(field)
            if _holds(field, ids)
        ]
        if candidates:
            found[column] = min(
                candidates, key=lambda f: ("canonical" not in f.words, not f.words & words)
            )
    return found


def _shared_fields(fields: Sequence[Field], clips: ClipSide) -> list[tuple[Field, Field]]:
    """Each field of the clips that the banks repeat, such as a strength, with the banks' own."""
    pairs = []
    for field in fields:
        is_own = field.name in _BANK_IDS or field.words & {"version", "seed", "frames"}
        if not (is_own or field.is_nested or field.names_files or field.may_name_folders):
            alike = [own for own in named(clips.fields, field.name) if _is_comparable(own, field)]
            pairs += [(own, field) for own in alike[:1]]
    return pairs


def _same_id(column: str, field: Field) -> str:
    if field.is_nested:
        return f"list_contains(bank.{field.sql}, clip.{column})"
    value = f"bank.{field.sql}" if field.is_text else f"cast(bank.{field.sql} as varchar)"
    return f"clip.{column} = {value}"


def _same_value(own: Field, field: Field) -> str:
    term = f"clip.{own.sql} = bank.{field.sql}"
    return f"(bank.{field.sql} is null or {term})" if field.values.null_count else term


def _is_plain_text(field: Field) -> bool:
    """Text can be told by its values alone, unless its name gives it another part."""
    other_parts = _SHARED_PAST | FAMILY_WORDS | TRAJECTORY_WORDS | {"source", "parent"}
    is_digits = any(text.isdigit() for text in field.texts)
    return field.is_text and not is_digits and not field.words & other_parts


def _holds(field: Field, ids: pa.Array) -> bool:
    """Whether some of a field's values are among the ids; a manifest may list only some clips."""
    if field.values.type == pa.list_(pa.string()):
        values = pc.list_flatten(field.values)
    elif field.is_label:
        values = field.values.drop_null().cast(pa.string())
    else:
        return False
    return bool(len(values)) and bool(pc.any(pc.is_in(ids, pc.unique(values))).as_py())


def _is_comparable(own: Field, field: Field) -> bool:
    return not own.is_nested and own.is_text == field.is_text


def _canonical(fields: Sequence[Field]) -> str | None:
    """Toy v2.1's rule in the manifest's own words, if the manifest has all four of its parts."""
    few = [f for f in fields if not f.is_nested and (f.is_label or not f.is_text)]

    def terms(words: set[str], values: set[str]) -> list[str]:
        found = []
        for field in few:
            if field.words & words and not field.words & {"realized", "fraction", "id", "seed"}:
                levels = field.distinct.cast(pa.string()).to_pylist()
                fitting = [literal(level) for level in levels if level.lower() in values]
                if fitting and len(levels) <= 12:
                    test = f"clip.{field.sql} in ({', '.join(fitting)})"
                    is_flag = pa.types.is_boolean(field.values.type)
                    found.append(f"not clip.{field.sql}" if is_flag else test)
        return found

    parts = (
        terms({"camera", "cam", "motion"}, {"moving"}),
        terms({"appearance", "look"}, {"primary"}) or terms({"repeated"}, _NONE),
        terms(_PANEL_WORDS, _NONE),
        terms({"ood"}, _NONE),
    )
    return " and ".join(term for part in parts for term in part) if all(parts) else None
