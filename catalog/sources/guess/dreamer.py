"""What Dreamer and DrQ-v2 do differently from other writers of episode NPZ files."""

import re

import numpy as np
from msgspec.structs import replace

from cliplake.catalog.recipe import Stream
from cliplake.catalog.sources.arrays import kind_of, open_container, read_array
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.array_files import Probes
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.sampling import spread
from cliplake.errors import SourceError

_REPLAY_CHUNK = re.compile(r"(.*/)?\d{8}T\d{6}\w*-\w{22}-\w{22}-\d+\.npz")
_LENGTH_IN_NAME = re.compile(r"[-_](\d+)\.npz$")
_PROBES = 16


def refuse_replay_chunks(files: Files) -> None:
    if chunk := next(filter(_REPLAY_CHUNK.fullmatch, files.names()), None):
        raise SourceError(
            f"{files.describe(chunk)}: is a replay chunk of the official DreamerV3, not an "
            "episode: episodes run on from one chunk into the next. Chain the chunks by the ids "
            "in their names, cut them at is_first, and save one NPZ an episode"
        )


def late_actions(files: Files, probes: Probes, where: Stream, notes: Notes) -> dict[str, Stream]:
    """A stream `action`, where the files show that row t holds the action that led *to* frame t."""
    paths = [path for path in probes if "action" in probes[path] and kind_of(path) == "npz"]
    evidence = [_evidence(files, path) for path in spread(paths, _PROBES)]
    padded = [has_dummy for has_dummy, _ in evidence]
    if all(padded) and any(acts for _, acts in evidence):
        notes.append(
            "Row 0 of action is a dummy, as Dreamer and DrQ-v2 write it, so first_frame = -1 "
            "puts each action on the frame that it leads from."
        )
        return {
            "action": replace(where, key="action", role="action", first_frame=-1, optional=True)
        }
    if any(padded):
        notes.checks.append(
            "row 0 of action looks like a dummy in some files only, so actions are left "
            "as they are. If row t led to frame t, add a stream action with first_frame = -1."
        )
    return {}


def _evidence(files: Files, path: str) -> tuple[bool, bool]:
    """Whether the file opens with a reset row, and whether real actions fill the other rows."""
    with open_container(files, path) as container:
        headers = container.headers()
        shape = headers["action"].shape
        numeric = all(
            key in headers and headers[key].dtype.kind in "iuf" for key in ("action", "reward")
        )
        if not numeric or not shape or not shape[0] or headers["reward"].shape[:1] != shape[:1]:
            return False, False
        named = _LENGTH_IN_NAME.search(path)
        by_name = bool(named and int(named[1]) in (shape[0], shape[0] - 1))
        if not (by_name or {"discount", "is_first"} & headers.keys()):
            return False, False
        action, reward = (np.nan_to_num(read_array(container, key)) for key in ("action", "reward"))
    has_dummy = not action[0].any() and not reward[0].any()
    if action[0].size == 1 and action.dtype.kind != "f":
        # Action 0 of a discrete space is a real one, so only Dreamer's own keys are evidence.
        has_dummy &= {"discount", "is_first"} <= headers.keys()
    # An agent that starts at rest also leaves row 1 empty, and DreamerV3 pads the last row.
    return has_dummy, len(action) > 1 and bool(action[1].any() and action[-1].any())
