"""Which fields the experiment varies."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.guess.manifest.clip_fields import ClipFields
from cliplake.catalog.sources.guess.manifest.fields import ID_WORDS, Field, named
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.tables.schemas import CORE_COLUMNS, RESERVED_COLUMNS

_NOT_FACTORS = ID_WORDS | {"seed", "version", "frames", "fps", "bytes", "size", "hash", "width"}
_MAX_LEVELS = 12
_MAX_FACTORS = 12


def draft_factors(
    fields: Sequence[Field], clip: ClipFields, stated: Sequence[str], notes: Notes
) -> tuple[dict[str, Field], dict[str, str]]:
    """The factors by their names in `clips`, and the columns that nested ones need."""
    taken = (clip.sample_id, clip.family, clip.trajectory, clip.cohorts)
    free = [f for f in fields if not f.is_nested and all(not t or t.keys != f.keys for t in taken)]
    free = [f for f in free if not clip.cohorts or f.keys[0] != clip.cohorts.keys[0]]
    chosen = [found[0] for name in stated if (found := named(free, name))]
    if chosen:
        notes.append("The factors are those that the release lists.")
    else:
        chosen = [field for field in free if field.keys[0].lower() in ("factors", "factor")]
        chosen = (chosen or list(filter(_varies_by_design, free)))[:_MAX_FACTORS]
        notes.append(
            "The factors are guessed: fields with a few repeated values. Cells follow from them."
            if chosen
            else "No factors were found, so all clips are one cell."
        )
    used = {field.keys[0].lower() for field in fields} | {*CORE_COLUMNS, *RESERVED_COLUMNS}
    factors, columns = {}, {}
    for field in chosen:
        name = field.keys[-1]
        if clip.split and field.keys == clip.split.keys:
            name = "split"
        elif len(field.keys) > 1:
            name = name if name.lower() not in used else "_".join(field.keys)
            if name.lower() in used:
                continue
            columns[name] = field.sql
        elif name.lower() in (*CORE_COLUMNS, *RESERVED_COLUMNS):
            continue
        used.add(name.lower())
        factors[name] = field
    return factors, columns


def _varies_by_design(field: Field) -> bool:
    if field.words & _NOT_FACTORS or (field.is_text and not field.is_label):
        return False
    if field.names_archives or field.may_name_folders:
        return False
    if len(pc.unique(field.values.slice(0, 5000))) > _MAX_LEVELS + 1:
        return False
    # A measurement in a short manifest also has few values, but they seldom repeat.
    rows_a_level = 1.5 if field.is_text or pa.types.is_boolean(field.values.type) else 3
    return 2 <= len(field.distinct) <= min(_MAX_LEVELS, field.count / rows_a_level)
