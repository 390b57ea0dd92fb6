"""Recipes: how a source's fields map to clips, families and streams.

A field typed `Expression` holds DuckDB SQL over one source record.
"""

import os
import textwrap
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w

from cliplake.errors import RecipeError

Expression = str
Access = Literal["student", "teacher", "oracle"]
Role = Literal["video", "depth", "labels", "flow", "action", "camera", "data"]
Quantity = Literal[
    "state",  # physics, which no render changes
    "points_3d", "points_2d", "intrinsics", "extrinsics",  # as in OpenCV
    "positions", "image_positions", "camera_positions", "camera_quaternions",  # as in Kubric
    "cube", "cube_frac",  # as in PickCube
]  # fmt: skip
EVERY_KEY = "*"
FUTURES_PREFIX = "futures/"


class _Section(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    pass


class Words(_Section, frozen=True, kw_only=True):
    """What a recipe or a call says of a stream. What it leaves as None is guessed, once."""

    role: Role | None = None
    axes: tuple[str, ...] | None = None
    access: Access | None = None
    timed: bool | None = None
    first_frame: int | None = None  # row r belongs to frame `first_frame + r * every`
    every: Annotated[int, msgspec.Meta(ge=1)] | None = None
    timestamps: str | None = None  # in place of those, the stream that holds this one's times
    unit: str | None = None
    quantity: Quantity | None = None  # what its values are, for audits
    continues: str | None = None  # of a bank's stream: the clips' stream that it belongs to


class Stream(Words, frozen=True, kw_only=True):
    """Where each clip keeps one array, or with `key = "*"`, all the arrays of one file."""

    path: Expression  # NULL: this clip has no such stream
    key: str | None = None  # default: the key named like the stream, else the file's main array
    archive: Expression | None = None  # the TAR that holds `path`, without an asset index
    group: Expression | None = None  # a prefix of `key`, where one file holds many clips
    index: Expression | None = None  # the clip's position on the first axis of a stacked array
    start: Expression | None = None  # the clip's rows in a concatenated array
    stop: Expression | None = None
    # "auto": the longer of the first two axes of a video with several views
    time_axis: Annotated[int, msgspec.Meta(ge=0)] | Literal["auto"] = 0
    columns: tuple[str, ...] | str = ()  # component names, or the clips column that lists them
    table: Literal["objects", "events"] | None = None  # its rows are rows of this table
    optional: bool = False  # an absent file is `missing`, and an absent key is no asset


class Clips(_Section, frozen=True, kw_only=True):
    files: tuple[str, ...] = ()  # glob patterns
    records: str | None = None  # the key of the list of records in a JSON document
    sample_id: Expression = "sample_id"
    # Each of these defaults to the source field of the same name, where there is one.
    family_id: Expression | None = None
    trajectory_id: Expression | None = None
    split: Expression | None = None
    cohorts: Expression | None = None
    n_frames: Expression | None = None
    fps: Expression | None = None
    columns: dict[str, Expression] = {}
    documents: dict[str, Expression] = {}  # a column for each: the JSON object at this path
    objects: Expression | None = None  # a list of structs, each a row of `objects`
    events: Expression | None = None


class AssetIndex(_Section, frozen=True, kw_only=True):
    files: tuple[str, ...]
    records: str | None = None
    path: Expression = "path"
    archive: Expression = "archive"  # NULL: the file is loose
    member: Expression | None = None  # default: `path`
    sha256: Expression | None = None
    archive_sha256: Expression | None = None
    size_bytes: Expression | None = None


class Futures(_Section, frozen=True, kw_only=True):
    """One kind of bank of reference futures. Its streams are (draws, time, ...)."""

    files: tuple[str, ...]
    records: str | None = None
    where: Expression | None = None  # which of the records are banks of this kind
    bank_id: Expression
    applies_to: Expression  # over `clip` (a row of clips) and `bank` (a record)
    streams: dict[str, Stream]


class Sampling(_Section, frozen=True, kw_only=True):
    levels: tuple[str, ...] | None = None
    weights: dict[str, float] = {}


class Recipe(_Section, frozen=True, kw_only=True):
    layout: str = "manifest"  # the module of sources/layouts that yields the records
    fps: Annotated[float, msgspec.Meta(gt=0, le=1e300)] | None = None
    observed_frames: Annotated[int, msgspec.Meta(gt=0)] | None = None
    factors: tuple[str, ...] = ()
    video: tuple[str, ...] = ()  # `rgb` names the first of these that a clip has
    timestamps: str = "timestamps"  # the stream that gives `frames.time`
    clips: Clips = Clips()
    asset_index: AssetIndex | None = None
    streams: dict[str, Stream] = {}
    futures: tuple[Futures, ...] = ()
    sampler: Sampling = Sampling()
    # What detection has to say. In TOML these are comments.
    questions: tuple[str, ...] = ()  # it would not guess, so an ingest stops
    checks: tuple[str, ...] = ()  # guesses that an ingest warns of
    notes: tuple[str, ...] = ()  # the rest

    def to_toml(self) -> str:
        """The recipe as text to edit and pass back."""
        fields = msgspec.to_builtins(self)
        labels = {"questions": "Decide: ", "checks": "Check: ", "notes": ""}
        notes = [label + note for key, label in labels.items() for note in fields.pop(key, ())]
        comments = "".join(f"# {line}\n" for note in notes for line in textwrap.wrap(note, 96))
        return f"{comments}\n{tomli_w.dumps(fields)}".lstrip()

    def __str__(self) -> str:
        return self.to_toml()


RecipeLike = Recipe | dict[str, Any] | str | os.PathLike[str]


def load_recipe(recipe: RecipeLike) -> Recipe:
    """A recipe from a TOML file, TOML text, or the same keys in a dict."""
    if isinstance(recipe, Recipe):
        return recipe
    is_file = not isinstance(recipe, dict) and "\n" not in str(recipe)
    where = recipe if is_file else "recipe"
    try:
        if not isinstance(recipe, dict):
            text = str(recipe)
            recipe = tomllib.loads(
                Path(text).expanduser().read_text("utf-8-sig") if is_file else text
            )
        return msgspec.convert(recipe, Recipe)
    except OSError as error:
        raise RecipeError(f"{where}: {error.strerror}; check the recipe's path") from error
    except UnicodeDecodeError as error:
        raise RecipeError(f"{where}: not UTF-8 text; save the recipe as UTF-8") from error
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise RecipeError(
            f"{where}: {error}; docs/recipes.md lists the keys, and `cliplake inspect` drafts one"
        ) from error
