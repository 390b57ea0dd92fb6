"""Toy v2.1: manifests like any others, and what its card says of them."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.manifest.detection import Examined, draft_recipe, examine
from cliplake.catalog.sources.guess.manifest.fields import Field
from cliplake.catalog.sources.guess.manifest.settings import FRAME_COUNT, Card, squeezed
from cliplake.catalog.sources.guess.pictures import frame_count
from cliplake.catalog.sources.layouts import manifest
from cliplake.catalog.sqltext import literal

_CLIP_COUNT, _FRAME_COUNT = 237_150, 96
# The keys of its release.json are not published, so these may not be found there.
_NUMBERS = {"fps": 24, "observed_frames": 36}
_WEIGHTS = {
    "enriched": 0.50,
    "trackingcross": 0.15,
    "stochasticstrength": 0.15,
    "legacycore": 0.15,
    "history": 0.05,
}
_LEVELS = ("family", "regime", "cell", "trajectory")
_NONE = {"false", "0", "none", "no", "iid", "no_panel", ""}

records, used = manifest.records, manifest.used


def detect(files: Files) -> Recipe | None:
    found = examine(files)
    if found is None:
        return None
    has_cohorts = len(set(map(squeezed, found.chosen.cohort_names)) & set(_WEIGHTS)) >= 4
    canonical = _canonical_render(found.fields)
    if not (has_cohorts or canonical):
        return None
    if has_cohorts:
        found.settings.card = Card(_numbers(found), _WEIGHTS, _LEVELS)
    return replace(draft_recipe(found, canonical), layout="toy_v2_1")


def _numbers(found: Examined) -> dict[str, int]:
    """Other datasets borrow its cohorts, so only the whole release is taken to have its length."""
    if found.main.level_count == _CLIP_COUNT:
        return _NUMBERS | {"n_frames": _FRAME_COUNT}
    loose = [path for path in found.main.texts[:1] if found.places.is_loose(path)]
    if frame_count(found.places.files, loose) not in (None, _FRAME_COUNT):
        return {}
    # A release may also give the total of all its frames under such a name.
    differs = any(n % _FRAME_COUNT for n in found.settings.stated(FRAME_COUNT, found.fields))
    return {"fps": _NUMBERS["fps"]} if differs else _NUMBERS


def _canonical_render(fields: Sequence[Field]) -> str | None:
    """As SQL: a moving camera, the primary appearance, no panel and no OOD camera."""
    few = [f for f in fields if not f.is_nested and (f.is_label or not f.is_text)]

    def terms(words: set[str], values: set[str]) -> list[str]:
        found = []
        for field in few:
            if field.words & words and not field.words & {"realized", "fraction", "id", "seed"}:
                levels = field.distinct.cast(pa.string()).to_pylist()
                fitting = [literal(level) for level in levels if level.lower() in values]
                if fitting and len(levels) <= 12:
                    test = f"clip.{field.sql} in ({', '.join(fitting)})"
                    is_flag = pa.types.is_boolean(field.values.type)
                    found.append(f"not clip.{field.sql}" if is_flag else test)
        return found

    parts = (
        terms({"camera", "cam", "motion"}, {"moving"}),
        terms({"appearance", "look"}, {"primary"}) or terms({"repeated"}, _NONE),
        terms({"panel", "occluder", "occlusion"}, _NONE),
        terms({"ood"}, _NONE),
    )
    return " and ".join(term for part in parts for term in part) if all(parts) else None
