"""Lakes of format 1. Nothing else knows that format.

A snapshot is translated as it is read, with no write, and the first commit upgrades the tables.
Format 1 told what a stream means from its name and shape at each use. Its rules are kept here as
they were, so that later guesses never change what an old lake means.
"""

import re
from typing import get_args

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from cliplake.catalog.recipe import FUTURES_PREFIX, Access, Quantity, Recipe, Role
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import column_names, stored_columns, write_rows
from cliplake.catalog.tables.frames import derive_tables, outlasting_keys
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.schemas import EDITS, IS_CLIP
from cliplake.catalog.tables.snapshot import UNNAMED, FrameColumn, Snapshot, Source, TableFile
from cliplake.catalog.tables.stream_record import Feed, Shape, StreamRecord

_ACTION = r"(?<![a-z])(action|act|control|ctrl|command|cmd)s?(?![a-z])|^u$"
_PICTURE_ROLES: dict[Role, str] = {
    "flow": "flow",
    "depth": "depth|disparity",
    "labels": "seg(m|s?$|_)|mask|label|instance",
}
_OTHER_NAMES: dict[Quantity, str] = {
    "points_3d": "points3d|tracks_3d|points_world",
    "points_2d": "points2d|tracks_2d|points_uv",
    "intrinsics": "intrinsic|intrinsic_cv|camera_intrinsics|K",
    "extrinsics": "extrinsic|extrinsic_cv|world_to_camera|w2c",
}
_STATE = (
    "(position|velocit(y|ie)|quaternion|rotation|orientation|state|action|inertia|force|torque)s?"
    "|mass(es)?|pos|vel|quat|yaw|qpos|qvel|tcp|cube"
)
_OF_THE_RENDER = "cam(era)?s?|views?|images?|pixels?|screen|light|2d|uv|px|frac"
_SHARED_PAST = f"{FUTURES_PREFIX}(observation$|observed_)"


class _Stream(msgspec.Struct, kw_only=True):
    origin: str
    source_key: str = ""
    timed: bool
    timed_is_guess: bool = False
    first_frame: int = 0
    access: Access = "oracle"
    columns: tuple[str, ...] | str = ()
    table: str | None = None
    derived: bool = False
    per_item: bool = False
    dtypes: tuple[str, ...] = ()
    shape: Shape = None
    count: int = 0


class _Snapshot(msgspec.Struct, kw_only=True):
    number: int
    source: str
    revision: str | None
    recipe: Recipe
    recipe_given: bool
    has_families: bool
    lists_lengths: bool
    notes: tuple[str, ...]
    streams: dict[str, _Stream]
    unfetched: dict[str, int]
    frame_columns: dict[str, FrameColumn]
    added_columns: tuple[str, ...]
    added_by: dict[str, str] = {}
    varying_columns: dict[str, str]
    tables: dict[str, tuple[TableFile, ...]]
    oldest_kept: int = 1
    given_up: tuple[str, ...] = ()


def read(body: bytes) -> Snapshot:
    old = msgspec.json.decode(body, type=_Snapshot)
    clips, banks = (sum(f.rows for f in old.tables.get(table, ())) for table in ("clips", "banks"))
    source = Source(
        location=old.source,
        revision=old.revision,
        recipe=old.recipe,
        recipe_given=old.recipe_given,
        decode=True,
        has_families=old.has_families,
        lists_lengths=old.lists_lengths,
        notes=old.notes,
        keys=((0, clips),),
        bank_keys=((0, banks),) if banks else (),
        video=_video(old),
        clock=old.recipe.timestamps,
    )
    return Snapshot(
        number=old.number,
        sources={UNNAMED: source},
        streams={name: _record(name, old, source) for name in old.streams},
        unfetched=old.unfetched,
        frame_columns=old.frame_columns,
        added_columns=old.added_columns,
        added_by=old.added_by,
        varying_columns=old.varying_columns,
        tables={table: files for table, files in old.tables.items() if files},
        oldest_kept=old.oldest_kept,
        given_up=old.given_up,
        needs_upgrade=True,
    )


def upgraded(catalog: Catalog) -> Catalog:
    """The same content in the tables of format 2. No array is copied."""
    if not catalog.snapshot.needs_upgrade:
        return catalog
    added = catalog.snapshot.added_columns
    for values in stored_columns(catalog, added):
        edits = pl.DataFrame({"key": np.arange(len(values), dtype=np.int32), "value": values})
        catalog = catalog.replaced(EDITS + values.name, [edits.to_arrow()])
    if added:
        catalog = write_rows(catalog, catalog.read("clips").drop_columns(list(added)))
    fields = {name: name for name in column_names(catalog) if name not in added}
    catalog = with_group_tables(catalog.with_source(UNNAMED, columns=fields))
    # `frames` had no row past a clip's last frame. Added streams leave it here too.
    placements = catalog.scan("placements").filter(IS_CLIP).select("key", "stream", "length")
    keys = outlasting_keys(catalog, placements.collect())
    return derive_tables(catalog, keys, revisited=keys).changed(needs_upgrade=False)


def _video(old: _Snapshot) -> tuple[str, ...]:
    if "rgb" in old.recipe.streams or "rgb" in old.streams:
        return tuple(dict.fromkeys(("rgb", *old.recipe.video)))
    images = [
        name
        for name, stream in old.streams.items()
        if stream.timed and not stream.derived and len(stream.shape or ()) >= 4
    ]
    return old.recipe.video or tuple(images[:1])


def _record(name: str, snapshot: _Snapshot, source: Source) -> StreamRecord:
    old, short = snapshot.streams[name], name.removeprefix(FUTURES_PREFIX)
    continues = "rgb" if short == "observation" else short.removeprefix("observed_")
    guessed = ["role", "axes", "timed"] if old.timed_is_guess else ["role", "axes"]
    if old.access == "oracle" and not old.derived:
        guessed.append("access")
    record = StreamRecord(
        access=old.access,
        timed=old.timed,
        first_frame=old.first_frame,
        quantity=_quantity(short),
        continues=continues if short != name else None,
        guessed=tuple(guessed),
        columns=old.columns,
        table=old.table,
        origin=old.origin,
        feeds=() if old.derived else (Feed(UNNAMED, old.origin, old.source_key, name),),
        derived=old.derived,
        per_item=old.per_item,
        dtypes=old.dtypes,
        shape=old.shape,
        count=old.count,
    )
    shape, leading = old.shape or (), ["time"] if old.timed else []
    if re.match(_SHARED_PAST, name) and shape:
        record, leading = replace(record, timed=True), ["time"]
    elif name.startswith(FUTURES_PREFIX) and len(shape) > 1:
        first_frame, leading = source.recipe.observed_frames or 0, ["draw", "time"]
        own = snapshot.streams.get(continues)
        is_whole = own and own.shape and own.shape[0] and own.shape[0] == shape[1]
        record = replace(record, timed=True, first_frame=0 if is_whole else first_frame)
    record = replace(record, axes=(*leading, *_axes(shape[len(leading) :], len(leading))))
    is_colour = old.dtypes == ("|u1",) and shape[3:] in ((3,), (4,))
    is_main = name in source.video and not old.derived
    if is_main and old.access == "oracle" and (is_colour or name in ("rgb", *source.recipe.video)):
        record = replace(record, access="student")
    return replace(record, role=_role(name, record, is_main=is_main))


def _quantity(name: str) -> Quantity | None:
    quantities: tuple[Quantity, ...] = get_args(Quantity)
    for quantity in quantities:
        if name == quantity or re.fullmatch(_OTHER_NAMES.get(quantity, quantity), name):
            return quantity
    words = re.findall("[a-z0-9]+", name.lower())
    is_of_render = any(re.fullmatch(_OF_THE_RENDER, word) for word in words)
    return "state" if any(re.fullmatch(_STATE, w) for w in words) and not is_of_render else None


def _axes(shape: tuple[int | None, ...], first: int) -> list[str]:
    sizes = [size or 5 for size in shape]  # clips that differ in size are taken to be large
    if len(sizes) == 2 and min(sizes) > 4:
        return ["y", "x"]
    if len(sizes) >= 3:
        views = [*(f"axis_{first + n}" for n in range(len(sizes) - 4)), "view"][: len(sizes) - 3]
        outer, middle, last = sizes[-3:]
        if last > 4 and outer <= last and middle > 4:
            return [*views, "channel", "y", "x"]
        if min(outer, middle) > 4 or outer == middle >= last:
            return [*views, "y", "x", "channel"]
    plain = {1: ["value"], 2: ["object", "value"]}
    return plain.get(len(sizes), [f"axis_{first + n}" for n in range(len(sizes))])


def _role(name: str, record: StreamRecord, *, is_main: bool) -> Role:
    if re.search(_ACTION, name.lower()) and not is_main:
        return "action"
    if not record.is_picture:
        is_matrix = not record.derived and record.shape in ((3, 3), (3, 4), (4, 4))
        return "camera" if is_matrix and not record.timed else "data"
    channels = dict(zip(record.axes, record.shape or (), strict=False)).get("channel", 1)
    if record.dtypes == ("|u1",) and record.axes[-1] == "channel" and channels in (3, 4):
        return "video"
    for role, pattern in _PICTURE_ROLES.items():
        if re.search(pattern, name.lower()) and (channels != 1 or role != "flow"):
            return role
    return "labels" if record.dtypes == ("|b1",) else "flow" if channels == 2 else "video"
