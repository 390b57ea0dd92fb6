"""Which streams each access mode may read."""

import re

from cliplake.catalog.recipe import FUTURES_PREFIX, Access
from cliplake.catalog.tables.snapshot import Snapshot
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import UsageError
from cliplake.query.arrays.lookup import holds_stream, stream_names
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items

_VISIBLE = {"student": {"student"}, "teacher": {"student", "teacher"}}
_ACTION = re.compile(
    r"(?<![a-z])(action|act|control|ctrl|command|cmd)s?(?![a-z])|^u$", re.IGNORECASE
)


def default_streams(engine: Engine, items: Items, mode: Access) -> list[str]:
    snapshot, names = engine.snapshot, stream_names(engine)
    if mode == "student":
        if "rgb" not in names and not snapshot.unfetched:
            raise UsageError(
                f"the lake has no video, only {', '.join(names) or 'its catalog'}; name the "
                'inputs, as in dataset("oracle", streams=[...])'
            )
        return ["rgb"]
    if mode == "teacher":
        names = [name for name in names if _access(snapshot, name) == "teacher"]
        if not names:
            raise UsageError(
                'no stream has access = "teacher" in the recipe; give it to the stream of extra '
                "views, or name the inputs with streams="
            )
        return ["views"] if "views" in names else names
    if snapshot.unfetched:
        # An unfetched file may hold streams that have no name yet.
        names += [name for name in snapshot.unfetched if not name.startswith(FUTURES_PREFIX)]
    bundles = {info.origin for name, info in snapshot.streams.items() if info.origin != name}
    left_out = {*(snapshot.video[:1] if "rgb" not in snapshot.streams else ())} - {"rgb"}
    return [
        name
        for name in dict.fromkeys(names)
        if name not in left_out | (bundles - set(snapshot.streams))
        if _is_numeric(snapshot, name) and holds_stream(engine, items, name).all()
    ]


def require_input(engine: Engine, mode: Access, stream: str) -> None:
    if mode == "oracle":
        return
    require_no_bank(mode, stream)
    snapshot = engine.snapshot
    for name in engine.stored_streams(stream):
        access, info = _access(snapshot, name), snapshot.streams.get(name)
        if info and info.table == "events":
            access = "oracle"  # its rows are not frames, so the future ones cannot be cut off
        if access is not None and access not in _VISIBLE[mode]:
            raise UsageError(
                f"{name!r} is for the {access}, so it cannot be a {mode}'s input; pass it in "
                f'labels=, use mode="{access}", or declare it with access="{mode}"'
            )
        if info and "timed" in info.guessed and not info.timed and _may_span_time(info):
            raise UsageError(
                f"{name!r} has shape {info.shape}, not one row a frame, so its future cannot be "
                f"cut off for a {mode}; if it has no time axis, declare it with timed=false, and "
                "if time is not its first axis, give its time_axis"
            )


def _may_span_time(info: StreamRecord) -> bool:
    """Anything but a single value or a camera matrix may be a signal at another rate."""
    return info.shape != () and (info.derived or info.shape not in ((3, 3), (3, 4), (4, 4)))


def require_control(engine: Engine, mode: Access, stream: str, *, may_see_future: bool) -> None:
    """Controls span the horizon, so a video or a state among them would show the future."""
    require_no_bank(mode, stream)
    info = engine.snapshot.streams.get(stream)
    is_action = bool(_ACTION.search(stream)) and stream not in engine.snapshot.video
    if not is_action or (info and info.derived):
        require_input(engine, mode, stream)
    if not is_action and not may_see_future:
        raise UsageError(
            f"{stream!r} is not named like an action, and as a control it would show the {mode} "
            "the future; pass it in streams=, or if it is known ahead, allow_future_inputs=True"
        )


def require_no_bank(mode: Access, stream: str) -> None:
    if mode != "oracle" and stream.startswith(FUTURES_PREFIX):
        raise UsageError(f'{stream!r} is a bank of reference futures; it needs mode="oracle"')


def _access(snapshot: Snapshot, stream: str) -> Access | None:
    """None for a name that the lake does not know, which reading it then reports."""
    info = snapshot.streams.get(stream)
    declared = info or snapshot.recipe.streams.get(stream)
    if declared is None:
        return None
    if (
        declared.access not in (None, "oracle")
        or stream not in snapshot.video
        or (info and info.derived)
    ):
        return declared.access or "oracle"
    # Where the recipe names no video, `rgb` is a guess, and may be depth or particles.
    is_colour = info and info.dtypes == ("|u1",) and (info.shape or ())[3:] in ((3,), (4,))
    return "student" if is_colour or stream in ("rgb", *snapshot.recipe.video) else "oracle"


def _is_numeric(snapshot: Snapshot, stream: str) -> bool:
    info = snapshot.streams.get(stream)
    return info is None or all(dtype[1] in "biufc" for dtype in info.dtypes)
