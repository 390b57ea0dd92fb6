"""Which fields are the id, family, trajectory, split and cohorts."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.guess.manifest.fields import (
    ID_WORDS,
    Field,
    completed,
    count_distinct,
    determines,
    named,
)
from cliplake.catalog.sources.guess.manifest.survey import may_name_clips
from cliplake.catalog.sources.guess.names import SPLITS, split_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sqltext import literal
from cliplake.messages import first_few

LISTED_SPLIT = "listed_split"  # a field that the records have where the recipe asks for it
CLIP_IDS = ("sample_id", "clip_id", "clip_uid", "sample_uid", "render_id", "id", "uid", "uuid")
FAMILY_WORDS = {"family", "fam"}
TRAJECTORY_WORDS = {"trajectory", "traj", "rollout"}
_SPLIT_NAMES = ("split", "partition", "subset", "data_split", "fold")
_SPLIT_IN_NAME = rf"(?:^|[^a-z])({'|'.join(SPLITS)})(?:[^a-z]|$)"
_COHORT_NAMES = ("cohorts", "cohort", "memberships", "cohort_memberships", "groups", "tags")


@dataclass(frozen=True)
class ClipFields:
    sample_id: Field
    family: Field | None
    trajectory: Field | None
    split: Field | None
    cohorts: Field | None
    cohort_names: set[str]
    sql: dict[str, str]  # by the key of [clips]


def draft_clip_fields(
    own: Sequence[Field],
    described: Sequence[Field],
    file: Field,
    main: Field,
    weighted: Collection[str],
    lists: Sequence[str],
    notes: Notes,
) -> ClipFields:
    """The fields `described` come from the clips' own JSON files, and so cannot give the id.

    `file` gives each row's manifest, and `main` its main file. `weighted` names cohorts, and
    `lists` are the files that may list a split's clips.
    """
    fields = [*own, *described]
    labels = [field for field in fields if field.is_label and not field.names_archives]
    split = _split(labels)
    sql = _split_by_name(file, main, notes) if split is None else {"split": split.sql}
    ids = [field for field in labels if field in own]
    by = (split, sql.get("split")) if split not in described else (None, None)
    sample_id, sql["sample_id"] = _sample_id(ids, file, main, *by, notes)
    if lists and split is None:
        sql["split"] = (
            f"coalesce({LISTED_SPLIT}, {sql['split']})" if "split" in sql else LISTED_SPLIT
        )
        notes.append(f"The lists {first_few(lists)} give the split of the clips that they name.")
    elif "split" not in sql:
        notes.append("No split was found.")
    others = [field for field in labels if field is not split]
    family = _family(others, split, sample_id, notes)
    trajectory = _by_words(others, TRAJECTORY_WORDS, ("physics_id", "simulation_id", "sim_id"))
    trajectory = trajectory or _filmed_episode(others)
    if trajectory is None:
        notes.append("No trajectory field was found, so each clip is its own trajectory.")
    elif family and not determines(trajectory, family) and trajectory.name != "trajectory_id":
        sql["trajectory_id"] = f"{family.sql} || '/' || {trajectory.sql}"
        notes.append(f"{trajectory} repeats between families, so a trajectory is the pair.")
    else:
        sql["trajectory_id"] = trajectory.sql
        notes.append(f"The trajectory is {trajectory}.")
    if family:
        sql["family_id"] = family.sql
    if split:
        notes.append(f"The split is {split}.")
    cohorts = _cohorts(fields, weighted)
    names = {PurePosixPath(path).stem for path in file.distinct.to_pylist()}
    # Numbered manifests are parts of one list, unless they overlap.
    is_parts = re.search(r"\d", "".join(names)) and sample_id.level_count == sample_id.count
    if cohorts:
        names, sql["cohorts"] = _cohort_names(cohorts), _cohorts_sql(cohorts)
        notes.append(f"The cohorts are {cohorts}.")
    elif sum(not re.search(_SPLIT_IN_NAME, name.lower()) for name in names) > 1 and not is_parts:
        sql["cohorts"] = "[parse_filename(path, true) for path in manifest_files]"
        notes.append("No cohort field was found; a clip's cohorts are the manifests that list it.")
    else:
        names = set()
        notes.append("No cohorts were found.")
    return ClipFields(sample_id, family, trajectory, split, cohorts, names, sql)


def _sample_id(
    labels: Sequence[Field],
    file: Field,
    main: Field,
    split: Field | None,
    split_sql: str | None,
    notes: Notes,
) -> tuple[Field, str]:
    def is_unique(field: Field, *within: Field) -> bool:
        """Several manifests may repeat a clip, as long as they name the same file."""
        if field.values.null_count or count_distinct(field, file, *within) < field.count:
            return False
        return bool(within) or field.level_count == field.count or determines(field, main)

    def restarts_in_each_split(field: Field) -> bool:
        if split is None:
            return bool(split_sql) and is_unique(field, file) and file.level_count > 1
        return is_unique(field, split) and count_distinct(field, split) == field.count

    plain = completed([field for field in named(labels, *CLIP_IDS) if len(field.keys) == 1])
    others = [f for f in labels if not f.words & (FAMILY_WORDS | {"seed"}) and f is not split]
    others.sort(
        key=lambda f: (f.may_name_folders, not may_name_clips(f), bool(f.words & TRAJECTORY_WORDS))
    )
    for field in [plain] if plain else others:
        is_named = field is plain or may_name_clips(field)
        is_text = field.is_text and not any(" " in text for text in field.texts)
        if (is_named or is_text) and is_unique(field):
            notes.append(f"The id is {field}, which is unique.")
            return field, field.sql
        if is_named and restarts_in_each_split(field):
            notes.append(f"{field} starts again in each split, so the id is the pair.")
            return field, f"{split_sql} || '/' || {field.sql}"
    if plain:
        notes.append(f"The id is {plain}, but it is empty or repeated in some rows.")
        return plain, plain.sql
    notes.append(f"No field is a unique id, so a clip is named after its {main}.")
    path = rf"replace({main.sql}, '\', '/')"
    return main, rf"regexp_replace({path}, '^\./|(/[^/]*\*)?\.\w+$', '', 'g')"


def _family(
    labels: Sequence[Field], split: Field | None, sample_id: Field, notes: Notes
) -> Field | None:
    def groups_clips(field: Field) -> bool:
        if not split or not split.level_count < field.level_count < field.count:
            return False
        return determines(field, split)

    # A `shape_family` is a factor.
    plain = FAMILY_WORDS | ID_WORDS | {"physical", "physics"}
    likely = [
        field
        for field in labels
        if set(field.name.split("_")) <= plain
        or (field.words & FAMILY_WORDS and groups_clips(field))
    ]
    family = _by_words(likely, FAMILY_WORDS)
    if family is None:
        fitting = [str(f) for f in labels if f.keys != sample_id.keys and groups_clips(f)]
        hint = f" These group clips within one split: {first_few(fitting)}." if fitting else ""
        kind = notes.checks if fitting else notes
        kind.append(
            "No field is named as a family, so each trajectory is its own; set family_id if "
            f"matched clips must stay together.{hint}"
        )
    else:
        kind = notes if family.sql.lower() == "family_id" else notes.checks
        kind.append(f"The family is {family}, by its name: {family.level_count:,} values.")
    return family


def _filmed_episode(labels: Sequence[Field]) -> Field | None:
    """The field of episodes, where the records are each one camera's view of an episode."""
    episodes = named(labels, "episode", "episode_id", "episode_index")
    cameras = named(labels, "camera", "cam", "view", "camera_id", "camera_name", "view_id")
    if not (episodes and cameras) or episodes[0].level_count == episodes[0].count:
        return None
    return episodes[0] if count_distinct(episodes[0], cameras[0]) == episodes[0].count else None


def _by_words(labels: Sequence[Field], words: set[str], names: Sequence[str] = ()) -> Field | None:
    """A field named with one of the words, and with nothing else but `id` or the like."""
    neutral = words | ID_WORDS | {"physical", "physics"}
    found = [field for field in labels if set(field.name.split("_")) & words]
    plain = [field for field in found if set(field.name.split("_")) <= neutral]
    plain.sort(key=lambda field: not field.name.endswith("id"))
    rest = [field for field in found if "id" in field.words or words == FAMILY_WORDS]
    return completed(plain or rest or named(labels, *names))


def _split(labels: Sequence[Field]) -> Field | None:
    by_value = [
        field
        for field in labels
        if field.texts and all(split_of(text) == text.lower() for text in field.texts)
    ]
    return completed(named(labels, "split") + by_value + named(labels, *_SPLIT_NAMES))


def _split_by_name(file: Field, main: Field, notes: Notes) -> dict[str, str]:
    pattern = literal(_SPLIT_IN_NAME)
    paths = file.distinct.to_pylist()
    if any(re.search(_SPLIT_IN_NAME, path.lower()) for path in paths):
        notes.append("No field gives the split, so it is read from the manifests' names.")
        names = "lower(array_to_string(manifest_files, ' '))"
    elif all(map(split_of, main.texts)):
        notes.append("No field gives the split, so it is read from the clips' folders.")
        names = f"lower({main.sql})"
    else:
        return {}
    return {"split": f"nullif(regexp_extract({names}, {pattern}, 1), '')"}


def _cohort_names(field: Field) -> set[str]:
    if pa.types.is_struct(field.values.type):
        return {child.name for child in field.values.type}
    values = pc.list_flatten(field.values) if field.is_nested else field.values
    cells = pc.unique(values).drop_null().cast(pa.string()).to_pylist()
    separators = str.maketrans(";|", ",,")
    return {name.strip() for cell in cells for name in cell.translate(separators).split(",")}


def _cohorts(fields: Sequence[Field], weighted: Collection[str]) -> Field | None:
    def can_be(field: Field) -> bool:
        kind = field.values.type
        if pa.types.is_struct(kind):
            return all(pa.types.is_boolean(child.type) for child in kind)
        return field.is_text or kind == pa.list_(pa.string())

    fitting = list(filter(can_be, fields))
    by_name = named(fitting, *_COHORT_NAMES) + [
        field for field in fitting if field.is_nested and field.words & {"cohort", "cohorts"}
    ]
    lists = [field for field in fitting if field.is_nested and weighted]
    return completed(by_name or [f for f in lists if _cohort_names(f) & set(weighted)])


def _cohorts_sql(field: Field) -> str:
    if not pa.types.is_struct(field.values.type):
        return field.sql
    flags = (
        f"if({field.sql}[{literal(child.name)}], {literal(child.name)}, null)"
        for child in field.values.type
    )
    return f"[name for name in [{', '.join(flags)}] if name is not null]"
