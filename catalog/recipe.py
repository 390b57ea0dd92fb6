"""Recipes: how a source's fields map to clips, families and streams.

A field typed `Expression` holds DuckDB SQL over one source record.
"""

import os
import re
import textwrap
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w

from cliplake.errors import RecipeError
from cliplake.storage.video.packets import DepthCodes

Expression = str
Access = Literal["student", "teacher", "oracle"]
Role = Literal["video", "depth", "labels", "flow", "action", "camera", "data"]
Quantity = Literal[
    "state",  # physics, which no render changes
    "points_3d", "points_2d", "intrinsics", "extrinsics",  # as in OpenCV
    "positions", "image_positions", "camera_positions", "camera_quaternions",  # as in Kubric
    "cube", "cube_frac",  # as in PickCube
]  # fmt: skip
EpisodeKind = Literal[
    "files", "folders", "parallel folders", "numbered steps",
    "axis 0", "axis 1", "numbered keys", "flags",
]  # fmt: skip
EVERY_KEY = "*"
CLOCK = "timestamps"
FUTURES_PREFIX = "futures/"
LEFT_OUT = "Left out: "
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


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
    # A prefix of `key`, where one file holds many clips. For a video: where its rows' times are.
    group: Expression | None = None
    index: Expression | None = None  # the clip's position on the first axis of a stacked array
    start: Expression | None = None  # the clip's rows in a concatenated array
    stop: Expression | None = None
    # "auto": the longer of the first two axes of a video with several views
    time_axis: Annotated[int, msgspec.Meta(ge=0)] | Literal["auto"] = 0
    columns: tuple[str, ...] | str = ()  # component names, or the clips column that lists them
    # Its rows are rows of `objects` or `events`; or its values, once fetched, columns of `clips`.
    table: Literal["objects", "events", "clips"] | None = None
    depth_codes: DepthCodes | None = None  # what a video's brightness stands for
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


class Part(_Section, frozen=True, kw_only=True):
    """The files of a bare folder that are the same part of each clip."""

    name: str  # a clip's record has their path as the field `<name>_file`
    files: str  # such as "videos/{id}.mp4", where a name in braces stands for any text
    sample_id: str = "{id}"
    joins: bool = False  # such a file joins a clip, but makes none by itself


class Sidecar(_Section, frozen=True, kw_only=True):
    """JSON, text or a table, whose values become fields of the clips' records."""

    path: Expression
    records: str | None = None  # the key of the part of a JSON document to read
    by: str | None = None  # where one file describes many clips: the field that names each
    index: Expression | None = None  # in place of `by`: the number of the clip's record
    field: str | None = None  # the field that takes a bare value; by default, the sidecar's name
    rows: bool = False  # even a single record stays a list, in a field of the sidecar's name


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
    """How a source's files and fields become clips and streams. `inspect` drafts one.

    Its attributes are the keys of its TOML, which docs/recipes.md explains, and what detection
    has to say, which the TOML has as comments.

    Attributes
    ----------
    questions
        What detection would not guess, with the lines that answer it. An ingest stops at these.
    checks
        Guesses that an ingest warns of.
    left_out
        The files and keys that it does not read, with the lines that would bring them in.
    notes
        Its other guesses.

    Examples
    --------
    >>> np.save("push.npy", np.zeros((8, 32, 32, 3), "u1"))
    >>> cliplake.inspect("push.npy").streams["array"].role
    'video'
    """

    layout: str = "manifest"  # the module of sources/layouts that yields the records
    fps: Annotated[float, msgspec.Meta(gt=0, le=1e300)] | None = None
    observed_frames: Annotated[int, msgspec.Meta(gt=0)] | None = None
    factors: tuple[str, ...] = ()
    video: tuple[str, ...] = ()  # `rgb` names the first of these that a clip has
    timestamps: str = CLOCK  # the stream that gives `frames.time`
    episodes: EpisodeKind | None = None  # what a clip is, in a bare folder
    parts: tuple[Part, ...] = ()
    clips: Clips = Clips()
    sidecars: dict[str, Sidecar] = {}
    asset_index: AssetIndex | None = None
    streams: dict[str, Stream] = {}
    futures: tuple[Futures, ...] = ()
    sampler: Sampling = Sampling()
    questions: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def to_toml(self) -> str:
        """The recipe as text to edit and pass back. `str(recipe)` gives the same.

        Returns
        -------
        str

        Examples
        --------
        >>> print(cliplake.Recipe(fps=30.0).to_toml(), end="")
        fps = 30.0
        """
        fields = msgspec.to_builtins(self)
        labels = {"questions": "Decide: ", "checks": "Check: ", "left_out": LEFT_OUT, "notes": ""}
        notes = [label + note for key, label in labels.items() for note in fields.pop(key, ())]
        lines = []
        for sentence, *recipe_lines in (note.split("\n") for note in notes):
            lines += [*textwrap.wrap(sentence, 96), *(f"    {line}" for line in recipe_lines)]
        # A file's name may hold characters that TOML allows in no comment.
        comments = "".join(f"# {_CONTROL.sub('?', line)}\n" for line in lines)
        return f"{comments}\n{tomli_w.dumps(fields)}".lstrip()

    def __str__(self) -> str:
        return self.to_toml()


RecipeLike = Recipe | dict[str, Any] | str | os.PathLike[str]


def load_recipe(recipe: RecipeLike) -> Recipe:
    """A recipe from a TOML file, TOML text, or the same keys in a dict."""
    if isinstance(recipe, Recipe):
        return recipe
    is_file = not isinstance(recipe, dict) and not re.search(r'\n|^\w+( = | *= *")', str(recipe))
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
