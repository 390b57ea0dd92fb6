"""What a recorded clip must keep to. It is checked at the call, so that no commit fails later."""

import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import Any

import msgspec
import numpy as np
import polars as pl

from cliplake.catalog.ingest.recording.journal import Track
from cliplake.catalog.recipe import FUTURES_PREFIX, Recipe, Stream, Words
from cliplake.catalog.sources.guess.stream_meaning import describe, stated_timed
from cliplake.catalog.sources.records.values import UnfitError, to_array
from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import clip_columns, column_names
from cliplake.catalog.tables.schemas import CORE_COLUMNS, RESERVED_COLUMNS
from cliplake.catalog.tables.snapshot import RECORDED
from cliplake.errors import ShapeError, UsageError

_WORDS = (*Words.__struct_fields__, "columns")
_IDS = ("sample_id", "family_id", "trajectory_id", "split")
_NOT_TO_GIVE = (*CORE_COLUMNS, *RESERVED_COLUMNS, "source_name")
_PLAIN_TYPES = {bool: pl.Boolean(), float: pl.Float64(), str: pl.String(), type(None): pl.Null()}
_KINDS = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats", "U": "text"}


def recording_recipe(settings: dict[str, Any], streams: Mapping[str, Mapping[str, Any]]) -> Recipe:
    """The writer's arguments, as the recipe of a source that has no files."""
    specs = {}
    for name, words in streams.items():
        if not isinstance(words, Mapping) or not set(words).issubset(_WORDS):
            raise UsageError(
                f"streams[{name!r}] must be a dict with keys among {', '.join(_WORDS)}, "
                f"not {words!r:.200}"
            )
        specs[name] = _converted({"path": "null", **words}, Stream, f"streams[{name!r}]")
    recipe: Recipe = _converted(settings, Recipe, "writer")
    for factor in recipe.factors:
        if factor not in ("split", "fps"):
            _require_free(factor)
    return msgspec.structs.replace(recipe, streams=specs)


class Rules:
    """Follows the streams and columns of the lake, and of the clips that are recorded since."""

    def __init__(self, catalog: Catalog, recipe: Recipe) -> None:
        self._recipe, self._records = recipe, catalog.snapshot.streams
        _require_as_recorded(catalog, recipe)
        self._forms = {
            name: (np.dtype(record.dtypes[0]), len(record.shape))
            for name, record in self._records.items()
            if record.count and record.shape is not None
        }
        self._passed: set[tuple[str, np.dtype[Any], tuple[int, ...]]] = set()
        no_rows = clip_columns(catalog, column_names(catalog), np.empty(0, int))
        own = no_rows.drop(_NOT_TO_GIVE, strict=False).schema
        self._columns = {name.lower(): (name, {dtype}) for name, dtype in own.items()}

    def check_stream(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        """`shape` is that of a whole clip's array, whatever its length."""
        if (known := self._forms.get(name)) and known != (dtype, len(shape)):
            _require_alike(name, dtype, len(shape), *known)
        if (form := (name, dtype, shape and (1, *shape[1:]))) in self._passed:
            return
        record = self._records.get(name)
        is_reserved = name == "is_pad" or name.startswith(FUTURES_PREFIX)
        if is_reserved or not (name.strip() and name.isprintable()) or (record and record.per_item):
            raise UsageError(f"a recorded stream cannot be called {name!r}; choose another name")
        if spec := self._recipe.streams.get(name):
            if not shape and stated_timed(spec):
                raise ShapeError(f"stream {name!r} is timed, but this is a single value")
            if spec.columns and (shape[1:] or (1,)) != (len(spec.columns),):
                raise ShapeError(
                    f"stream {name!r} has rows of shape {shape[1:]}, but {len(spec.columns)} "
                    "`columns`; give one name for each value of a row"
                )
            describe(name, spec, [dtype.str], shape)
        self._passed.add(form)

    def checked_columns(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """The values as plain Python, which no later change to the caller's objects reaches."""
        checked: dict[str, Any] = {}
        for name, given in columns.items():
            value = _plain(name, given)
            if name in (*_IDS, "cohorts", "fps"):
                checked[name] = _core_value(name, value)
                _dtype_of(name, checked[name])  # refuses text that is not valid Unicode
                continue
            spelling, dtypes = self._columns.get(name.lower()) or (None, set())
            if spelling != name:
                _require_free(name, spelling, *checked)
            dtype = _dtype_of(name, value)
            if clashes := [other for other in dtypes if not _fit_together(dtype, other)]:
                raise UsageError(
                    f"the column {name!r} holds {clashes[0]} for other clips, but {value!r:.80} is "
                    f"{dtype}; cast the value, or give it another name"
                )
            checked[name] = value
        return checked

    def admit(self, columns: Mapping[str, Any], tracks: Mapping[str, Track]) -> None:
        """A clip sets the rules for later ones only once it is whole, as it might be discarded."""
        self.checked_columns(columns)
        for name, track in tracks.items():
            self.check_stream(name, np.dtype(track.dtype), track.shape)
        for name, track in tracks.items():
            self._forms.setdefault(name, (np.dtype(track.dtype), len(track.shape)))
        for name, value in columns.items():
            if name not in CORE_COLUMNS:
                self._columns.setdefault(name.lower(), (name, set()))[1].add(_dtype_of(name, value))


def _converted(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(_plain(where, value), kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {error}") from None


def _require_as_recorded(catalog: Catalog, recipe: Recipe) -> None:
    """Clips that are recorded later mean the same as the earlier ones."""
    source = catalog.snapshot.sources.get(RECORDED)
    if source is None:
        return
    stated = [("observed_frames", source.recipe.observed_frames, recipe.observed_frames)]
    for record in catalog.snapshot.streams.values():
        for feed in record.feeds:
            if feed.source == RECORDED and (spec := recipe.streams.get(feed.name)):
                before = source.recipe.streams.get(feed.name, spec)
                stated += [
                    (f"{word} of {feed.name!r}", getattr(record, word), getattr(spec, word))
                    for word in _WORDS
                    if getattr(spec, word) != getattr(before, word)
                ]
    for what, earlier, now in stated:
        if now not in (None, (), earlier) and (earlier is not None or what != "observed_frames"):
            raise UsageError(
                f"{catalog.store.location}: the {what} is {earlier!r} in the clips recorded so "
                f"far, not {now!r}; leave it out, or record under another name or into another lake"
            )


def _require_alike(
    name: str, dtype: np.dtype[Any], rank: int, known: np.dtype[Any], known_rank: int
) -> None:
    """Clips may differ in sizes and in precision. One number a frame may be of any kind."""
    if rank != known_rank:
        raise ShapeError(
            f"stream {name!r} has {known_rank} axes in other clips, time included, but {rank} "
            "here; reshape it, or give it another name"
        )
    are_numbers = dtype.kind in "biuf" and known.kind in "biuf"
    kind, known_kind = (_KINDS.get(one.kind, str(one.type)) for one in (dtype, known))
    if kind != known_kind and not (are_numbers and rank <= 1):
        raise ShapeError(
            f"stream {name!r} is {known} in other clips, but {dtype} here; cast it, or give it "
            "another name"
        )


def _require_free(name: str, *taken: str | None) -> None:
    if not name or free_name(name, (*_NOT_TO_GIVE, *filter(None, taken))) != name:
        raise UsageError(
            f"the column name {name!r} is reserved, or differs from another only in case; "
            "choose another"
        )


def _plain(name: str, value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(name, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    # NumPy would give a date in nanoseconds as a bare number.
    is_numpy_time = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM"
    if hasattr(value, "tolist") and not is_numpy_time:  # NumPy's values, and tensors
        return _plain(name, value.tolist())
    if isinstance(value, datetime) and value.tzinfo:
        return value
    remedy = "give a number, text, a boolean, or a list or dict of those"
    if is_numpy_time or isinstance(value, date | time | timedelta):
        remedy = "give a datetime with a time zone, or text"
    raise UsageError(f"{name}: a {type(value).__name__} cannot be stored; {remedy}")


def _core_value(name: str, value: Any) -> Any:
    if value is None:
        return None
    if name in _IDS and type(value) in (str, int) and value != "":
        return str(value)
    if name == "fps" and type(value) in (int, float) and 0 < value < math.inf:
        return float(value)
    names = [value] if isinstance(value, str) else value
    if name == "cohorts" and isinstance(names, list) and all(type(n) is str for n in names):
        return names
    wanted = {"fps": "a number above 0", "cohorts": "a list of names"}.get(name, "text")
    raise UsageError(f"{name} must be {wanted}, not {value!r:.80}")


def _dtype_of(name: str, value: Any) -> pl.DataType:
    if type(value) is int and abs(value) < 2**63:
        return pl.Int64()
    if type(value) in _PLAIN_TYPES and (type(value) is not str or value.isascii()):
        return _PLAIN_TYPES[type(value)]
    problems: list[str] = []
    try:
        msgspec.msgpack.encode(value)
        dtype = pl.Series(to_array([value], name, problems)).dtype
    except (UnfitError, OverflowError, ValueError) as error:
        problems.append(str(error))
    if problems:
        raise UsageError(
            f"the column {name!r} cannot hold {value!r:.80}: its parts are of unlike types, or "
            "it is too large or not valid Unicode; give it as plain text"
        )
    return dtype


def _fit_together(one: Any, other: Any) -> bool:
    if one == other or pl.Null in (one, other) or (one.is_numeric() and other.is_numeric()):
        return True
    if isinstance(one, pl.List) and isinstance(other, pl.List | pl.Array):
        return _fit_together(one.inner, other.inner)
    if isinstance(one, pl.Struct) and isinstance(other, pl.Struct):
        fields = other.to_schema()
        return all(_fit_together(f.dtype, fields.get(f.name, pl.Null())) for f in one.fields)
    return bool(one.base_type() == other.base_type() or (one, other) == (pl.String, pl.Categorical))
