"""The experiment behind the generated Toy v2.1: its families, renders and future banks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

Row = dict[str, Any]
SPLITS = ("train", "val", "test")
CAMERAS = ("static", "moving")
CORE_FILES = ("rgb", "state", "camera", "segmentation", "visibility", "events", "metadata")
DENSE_FILES = ("depth", "points", "multiview")
_CORE_LOOKS = ("primary", "repeated", "alternate")


@dataclass(frozen=True, kw_only=True)
class Scale:
    """Counts of families are for each split."""

    core: tuple[int, int, int]
    core_clips: int  # in all
    new: int
    history: int
    history_trajectories: int
    bridges: int
    scene_groups: int
    crosses: int
    sweeps: int
    strengths: tuple[float, ...]
    clips: int = 0  # further trajectories of the new families bring the total up to this


def small_scale(repeats: int) -> Scale:
    """Each repeat is six families a split, which between them play every role."""
    return Scale(
        core=(2 * repeats,) * 3,
        core_clips=12 * repeats,
        new=4 * repeats,
        history=repeats,
        history_trajectories=1,
        bridges=repeats,
        scene_groups=repeats,
        crosses=repeats,
        sweeps=repeats,
        strengths=(0.0, 1.0),
    )


FULL_SCALE = Scale(
    core=(6000, 1200, 2400),
    core_clips=207_000,
    new=768,
    history=18,
    history_trajectories=4,
    bridges=12,
    scene_groups=72,
    crosses=144,
    sweeps=36,
    strengths=(0.0, 0.25, 0.5, 1.0),
    clips=237_150,
)


def plan_clips(scale: Scale) -> tuple[list[Row], list[Row]]:
    """The manifest rows of the legacy core and of the extension, with no paths yet."""
    core: list[Row] = []
    extension: list[Row] = []
    ordinals = [(split, k) for split, n in zip(SPLITS, scale.core, strict=True) for k in range(n)]
    for number, (split, ordinal) in enumerate(ordinals):
        family = {
            "family_id": f"v20_{number:05}",
            "split": split,
            "geometry": "sphere",
            "regime": ("Dmass", "Spolicy")[ordinal % 2],
            "n_objects": 3 + number % 3,
        }
        renders = _share(scale.core_clips, len(ordinals), number)
        core += _core_renders(family, renders)
        if ordinal % 2 == 0 and ordinal // 2 < scale.history:
            for trajectory in range(scale.history_trajectories):
                extension += _pair(family, trajectory, ["enriched", "history"])

    families = []
    for number, (split, ordinal) in enumerate(product(SPLITS, range(scale.new))):
        family = {
            "family_id": f"v22_{number:05}",
            "split": split,
            "geometry": ("sphere", "rigid")[ordinal % 2],
            "regime": ("Dcontrol", "Spolicy")[ordinal // 2 % 2],
            "n_objects": 3 + number % 3,
        }
        families.append(family)
        extension += _new_renders(family, ordinal, scale)
    pairs = max(0, scale.clips - len(core) - len(extension)) // 2
    for number, family in enumerate(families):
        for further in range(_share(pairs, len(families), number)):
            extension += _pair(family, len(scale.strengths) + further, ["enriched"])
    return core, sorted(extension, key=lambda row: row["family_id"])


def plan_banks(core: list[Row], extension: list[Row]) -> tuple[list[Row], list[Row]]:
    """The clips that condition the legacy state banks, and the RGB and state banks."""
    legacy = {
        row["family_id"]: row
        for row in reversed(core)
        if row["split"] == "test" and row["regime"] == "Spolicy"
    }
    canonical = [
        row
        for row in extension
        if row["split"] == "test"
        and "stochastic_strength" in row["cohorts"]
        and (row["camera"], row["appearance"]) == ("moving", "primary")
        and not (row["panel"] or row["camera_ood"])
    ]
    return list(legacy.values())[::-1], canonical


def file_paths(row: Row, kinds: tuple[str, ...]) -> dict[str, str]:
    folder = f"clips/{row['split']}/{row['sample_id']}"
    return {
        f"{kind}_path": f"{folder}/{kind}.{'json' if kind == 'metadata' else 'npz'}"
        for kind in kinds
    }


def file_kinds(row: Row) -> tuple[str, ...]:
    return CORE_FILES + DENSE_FILES if row.get("renderer") == "enriched" else CORE_FILES


def bank_row(clip: Row, *, state_draws: int, rgb_draws: int) -> Row:
    folder = f"references/{clip['trajectory_id']}"
    row = {
        "bank_id": f"bank_{clip['trajectory_id']}",
        "family_id": clip["family_id"],
        "trajectory_id": clip["trajectory_id"],
        "n_state_draws": state_draws,
        "state_path": f"{folder}/states.npz",
    }
    if rgb_draws:
        row |= {
            "sample_id": clip["sample_id"],
            "strength": clip["strength"],
            "n_rgb_draws": rgb_draws,
            "rgb_path": f"{folder}/rgb.npz",
            "observation_path": f"{folder}/observation.npz",
        }
    return row


def _share(total: int, parts: int, part: int) -> int:
    return total // parts + (part < total % parts)


def _core_renders(family: Row, count: int) -> Iterator[Row]:
    looks = len(_CORE_LOOKS) if count > len(_CORE_LOOKS) else 1
    for render in range(count):
        trajectory_id = f"{family['family_id']}_t{render // looks}"
        appearance = _CORE_LOOKS[render % looks]
        yield {
            "sample_id": f"{trajectory_id}_core_{appearance}",
            "trajectory_id": trajectory_id,
            **family,
            "cohorts": ["legacy_core"],
            "camera": "static",
            "appearance": appearance,
        }


def _pair(family: Row, trajectory: int, cohorts: list[str], tag: str = "", **own: Any) -> list[Row]:
    """One rendering of a trajectory, under the static and the moving camera."""
    trajectory_id = f"{family['family_id']}_t{trajectory}"
    return [
        {
            "sample_id": f"{trajectory_id}_{camera}{tag}",
            "trajectory_id": trajectory_id,
            **family,
            "cohorts": cohorts,
            "camera": camera,
            "appearance": "primary",
            "scene": "dynamic",
            "renderer": "enriched",
            "panel": False,
            "camera_ood": False,
            "strength": float(family["regime"] == "Spolicy"),
            "n_views": 3,
            "abcd_group": None,
            "bridge": None,
            **own,
        }
        for camera in CAMERAS
    ]


def _new_renders(family: Row, ordinal: int, scale: Scale) -> list[Row]:
    turn, role = divmod(ordinal, 4)
    enriched = ["enriched"]
    rows = _pair(family, 0, enriched)
    if role == 0 and turn < scale.bridges:
        rows.insert(0, _pair(family, 0, enriched, "_legacy", renderer="legacy", n_views=1)[0])
        for row, arm in zip(rows, ("legacy", "enriched_static", "enriched_moving"), strict=True):
            row["bridge"] = arm
    elif role == 1 and turn < scale.scene_groups:
        rows = _pair(family, 1, enriched, scene="static") + rows
        for row, group in zip(rows, "ABCD", strict=True):
            row["abcd_group"] = group
    elif role == 2 and turn < scale.crosses:
        cohorts = [*enriched, "tracking_cross"]
        rows = _pair(family, 0, cohorts)
        rows += _pair(family, 0, cohorts, "_repeated", appearance="repeated")
    elif role == 3 and turn < scale.sweeps:
        cohorts = [*enriched, "stochastic_strength"]
        rows = []
        for trajectory, strength in enumerate(scale.strengths):
            rows += _pair(family, trajectory, cohorts, strength=strength)
        cohorts = [*cohorts, "tracking_cross"]
        rows += _pair(family, trajectory, cohorts, "_panel", panel=True)
        rows += _pair(family, trajectory, cohorts, "_repeated", appearance="repeated")
        if family["split"] == "test":
            rows.append(_pair(family, trajectory, cohorts, "_ood", camera_ood=True)[1])
    return rows
