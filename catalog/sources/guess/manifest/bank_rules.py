"""The renders to which a bank of futures provably applies, as SQL over `clip` and `bank`."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.expressions import cast, evaluate, recipe_sql, slices
from cliplake.catalog.sources.guess.manifest.clip_fields import (
    FAMILY_WORDS,
    TRAJECTORY_WORDS,
    ClipFields,
)
from cliplake.catalog.sources.guess.manifest.fields import Field, fields_of, named
from cliplake.catalog.tables.schemas import CORE_COLUMNS, RESERVED_COLUMNS

BANK_IDS = ("bank_id", "condition_id", "bank", "condition", "reference_id", "id")
SHARED_PAST = {"observation", "observed", "context", "history", "obs", "prefix"}
_RENDER_WORDS = {"camera", "cam", "appearance", "renderer", "view", "panel"}


@dataclass(frozen=True)
class DraftedClips:
    table: pa.Table  # as `applies_to` sees it
    fields: Sequence[Field]
    chosen: ClipFields
    canonical: str | None = None  # SQL over `clip`: the renders that rendered banks show


def drafted_clips(table: pa.Table, fields: Sequence[Field], chosen: ClipFields) -> DraftedClips:
    ids = {name: cast(chosen.sql.get(name)) for name in ("sample_id", "family_id")}
    ids["trajectory_id"] = cast(chosen.sql.get("trajectory_id", chosen.sql["sample_id"]))
    clips = evaluate("clips", table, ids)
    renamed = {*CORE_COLUMNS, *RESERVED_COLUMNS} - {"split"}
    for name in table.column_names:
        if name.lower() not in renamed:
            clips = clips.append_column(name, table[name])
    return DraftedClips(clips, [f for f in fields if f.keys[0].lower() not in renamed], chosen)


def joining_rule(
    banks: pa.Table, clips: DraftedClips, *, is_rendered: bool
) -> tuple[str | None, str]:
    """The condition that joins these banks to clips and what it means, or None and why."""
    fields = fields_of(banks)
    ids = _id_fields(fields, clips)
    if not ids:
        return None, "no field of theirs holds the id of a clip, a trajectory or a family"
    named_clip = ids.get("sample_id")
    others = [field for field in fields if field not in ids.values()]
    shared = [] if named_clip else _shared_fields(others, clips)
    terms = [same_id(column, field) for column, field in ids.items()]
    terms = terms[-1:] if named_clip else terms + [_same_value(*pair) for pair in shared]
    canonical = clips.canonical if is_rendered else None
    describes_render = named_clip or any(field.words & _RENDER_WORDS for _, field in shared)
    if canonical:
        terms, reason = [*terms, canonical], f"the render that each names, if {canonical}"
    elif not is_rendered:
        reason = "the clip that each names" if named_clip else "every render of their trajectories"
    elif describes_render or not any(field.words & _RENDER_WORDS for field in clips.fields):
        reason = "the one render that each names"
    else:
        return None, "nothing says which render of a trajectory they show"
    rule = " and ".join(terms)
    bank = banks.append_column("__row", pa.array(range(len(banks)), pa.int64()))
    query = f"select bank.__row, clip.sample_id, clip.trajectory_id from clip join bank on {rule}"
    parts = []
    for part in slices(clips.table):
        with recipe_sql("futures", bank=bank, clip=part) as connection:
            parts.append(connection.sql(query).pl())
    pairs = pl.concat(parts)
    owner = "sample_id" if is_rendered else "trajectory_id"
    if not len(pairs):
        return None, f"no clip has {rule}"
    if pairs.unique(["__row", "sample_id"])["sample_id"].is_duplicated().any():
        return None, "their fields give some clips more than one bank"
    is_stated = named_clip and "applies" in named_clip.words
    if not is_stated and pairs.unique(["__row", owner])["__row"].is_duplicated().any():
        return None, f"their fields fit several {'renders' if is_rendered else 'trajectories'}"
    unmatched = len(banks) - pairs["__row"].n_unique()
    return rule, f"{reason}; {unmatched:,} of them fit no clip" if unmatched else reason


def _id_fields(fields: Sequence[Field], clips: DraftedClips) -> dict[str, Field]:
    """The banks' fields that hold ids of the clips, by the clips' column."""
    found: dict[str, Field] = {}
    for column, role, words in (
        ("family_id", clips.chosen.family, FAMILY_WORDS),
        ("trajectory_id", clips.chosen.trajectory, TRAJECTORY_WORDS),
        ("sample_id", clips.chosen.sample_id, {"sample", "clip", "render", "canonical", "applies"}),
    ):
        if role is None:
            continue
        ids = clips.table[column]
        candidates = [
            field
            for field in fields
            if field not in found.values()
            if field.name not in BANK_IDS or (column != "sample_id" and field.is_text)
            if field.words & words or field.name == role.name or _is_plain_text(field)
            if _holds(field, ids)
        ]
        if candidates:
            found[column] = min(
                candidates, key=lambda f: ("canonical" not in f.words, not f.words & words)
            )
    return found


def _shared_fields(fields: Sequence[Field], clips: DraftedClips) -> list[tuple[Field, Field]]:
    """Each field of the clips that the banks repeat, such as a strength, with the banks' own."""
    pairs = []
    for field in fields:
        is_own = field.name in BANK_IDS or field.words & {"version", "seed", "frames"}
        if not (is_own or field.is_nested or field.names_files or field.may_name_folders):
            alike = [own for own in named(clips.fields, field.name) if _is_comparable(own, field)]
            pairs += [(own, field) for own in alike[:1]]
    return pairs


def same_id(column: str, field: Field) -> str:
    if field.is_nested:
        return f"list_contains(bank.{field.sql}, clip.{column})"
    value = f"bank.{field.sql}" if field.is_text else f"cast(bank.{field.sql} as varchar)"
    return f"clip.{column} = {value}"


def _same_value(own: Field, field: Field) -> str:
    term = f"clip.{own.sql} = bank.{field.sql}"
    return f"(bank.{field.sql} is null or {term})" if field.values.null_count else term


def _is_plain_text(field: Field) -> bool:
    """Text can be told by its values alone, unless its name gives it another part."""
    other_parts = SHARED_PAST | FAMILY_WORDS | TRAJECTORY_WORDS | {"source", "parent"}
    is_digits = any(text.isdigit() for text in field.texts)
    return field.is_text and not is_digits and not field.words & other_parts


def _holds(field: Field, ids: pa.ChunkedArray) -> bool:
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
