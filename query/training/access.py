"""Which streams each access mode may read. Only the stream's record decides."""

from cliplake.catalog.recipe import FUTURES_PREFIX, Access
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import UsageError
from cliplake.query.arrays.lookup import holds_stream, stored_records, stream_names, stream_record
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items

_VISIBLE = {"student": {"student"}, "teacher": {"student", "teacher"}}
# A single value and a camera matrix cannot be a signal over time.
_TIMELESS_AXES = ((), ("row", "column"))


def default_streams(engine: Engine, items: Items, mode: Access) -> list[str]:
    snapshot, names = engine.snapshot, stream_names(engine)
    records = snapshot.streams
    if mode == "student":
        if "rgb" not in names and not snapshot.unfetched:
            raise UsageError(
                f"the lake has no video, only {', '.join(names) or 'its catalog'}; name the "
                'inputs, as in dataset("oracle", streams=[...])'
            )
        return ["rgb"]
    if mode == "teacher":
        access = {name: stream.access for name, stream in snapshot.recipe.streams.items()}
        access |= {name: record.access for name, record in records.items()}
        names = [name for name in names if access.get(name) == "teacher"]
        if not names:
            raise UsageError(
                'no stream has access = "teacher" in the recipe; give it to the stream of extra '
                "views, or name the inputs with streams="
            )
        return ["views"] if "views" in names else names
    # An unfetched file may hold streams that have no name yet.
    names += [name for name in snapshot.unfetched if not name.startswith(FUTURES_PREFIX)]
    left_out = {origin for record in records.values() for origin in record.origins} - set(records)
    if "rgb" not in records:
        left_out.update(snapshot.video[:1])  # it comes as `rgb`
    return [
        name
        for name in dict.fromkeys(names)
        if name == "rgb" or name not in left_out
        if name not in records or all(dtype[1] in "biufc" for dtype in records[name].dtypes)
        if holds_stream(engine, items, name).all()
    ]


def require_input(engine: Engine, items: Items, mode: Access, stream: str) -> None:
    if mode == "oracle":
        return
    require_no_bank(mode, stream)
    records = stored_records(engine, items, stream)
    for name, record in records.items():
        _require_visible(mode, name, record)
    if not records:
        return  # reading it reports why the lake lacks it
    record = stream_record(engine, items, stream)
    is_static = record.axes in _TIMELESS_AXES or (record.per_item and items.kind == "frames")
    if not record.timed and "timed" in record.guessed and not is_static:
        raise UsageError(
            f"{stream!r} has shape {record.shape}, not one row a frame, so its future cannot be "
            f"cut off for a {mode}; declare it with every= or timestamps= if it has a rate of its "
            "own, time_axis= if time is not its first axis, or timed=false if it has no time axis"
        )


def require_control(
    engine: Engine, items: Items, mode: Access, stream: str, *, may_see_future: bool
) -> None:
    """Controls span the horizon, so a video or a state among them would show the future."""
    if mode == "oracle":
        return
    for name, record in stored_records(engine, items, stream).items():
        # A source's actions are open to all unless declared otherwise. What a user has computed
        # may come from the future, so it needs the mode's access.
        if record.role != "action" or "access" not in record.guessed or record.derived:
            _require_visible(mode, name, record)
        if record.role != "action" and not may_see_future:
            raise UsageError(
                f"{name!r} has the role {record.role!r}, and as a control it would show the {mode} "
                'the future; declare it with role="action", pass it in streams=, or if it is '
                "known ahead, pass allow_future_inputs=True"
            )


def require_no_bank(mode: Access, stream: str) -> None:
    if mode != "oracle" and stream.startswith(FUTURES_PREFIX):
        raise UsageError(f'{stream!r} is a bank of reference futures; it needs mode="oracle"')


def _require_visible(mode: Access, name: str, record: StreamRecord) -> None:
    # The rows of an event table are not frames, so the future ones cannot be cut off.
    access = "oracle" if record.table == "events" else record.access
    if access not in _VISIBLE[mode]:
        raise UsageError(
            f"{name!r} is for the {access}, so it cannot be a {mode}'s input; pass it in "
            f'labels=, use mode="{access}", or declare it with access="{mode}"'
        )
