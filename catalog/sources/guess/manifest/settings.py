"""The frame rate, the forecast boundary and the sampler, from files such as release.json."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cliplake.catalog.recipe import Sampling
from cliplake.catalog.sources.guess.manifest.fields import Field, named, words_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.messages import first_few

FPS = ("fps", "frame_rate", "framerate", "frames_per_second", "video_fps")
FRAME_COUNT = ("n_frames", "num_frames", "frame_count", "frames", "frames_per_clip")
OBSERVED = (
    *("observed_frames", "n_observed_frames", "num_observed_frames", "n_observed", "obs_frames"),
    *("observation_frames", "context_frames", "num_context_frames", "future_start"),
)
_LEVELS = {"family": "family_id", "cell": "cell_id", "trajectory": "trajectory_id"}


@dataclass(frozen=True)
class Card:
    """What a dataset's publisher states outside its files. The files' own values win."""

    numbers: Mapping[str, float]  # by the recipe's key
    weights: Mapping[str, float]
    levels: tuple[str, ...] = tuple(_LEVELS)


class Settings:
    def __init__(self, documents: Mapping[str, Any], notes: Notes) -> None:
        self.card, self._notes = Card({}, {}), notes
        self._entries = [
            (path, "_".join(words_of(key)), value)
            for path, document in documents.items()
            for key, value in _entries(document)
        ]

    def stated(self, names: Sequence[str], fields: Sequence[Field]) -> dict[float, str]:
        """The values that the documents and the records give under these names, and where."""
        stated = {
            value: f"{key} in {path}"
            for path, key, value in self._entries
            if key in names and type(value) in (int, float) and 0 < value < 2**31
        }
        for field in named(fields, *names):
            if not field.is_nested and not field.is_text:
                stated |= dict.fromkeys(field.distinct.to_pylist()[:3], f"the field {field}")
        return stated

    def number(self, names: Sequence[str], fields: Sequence[Field] = ()) -> float | None:
        """The one positive value that the source gives, or else its card."""
        stated = self.stated(names, fields)
        if not stated and names[0] in self.card.numbers:
            stated = {self.card.numbers[names[0]]: "the dataset's card"}
        if len(stated) == 1 and min(stated) > 0:
            self._notes.append(f"{names[0]} is {min(stated)}, from {min(stated.values())}.")
            return float(min(stated))
        if stated:
            sources = first_few([f"{value} ({where})" for value, where in stated.items()])
            self._notes.checks.append(f"{names[0]} is not set, as the source gives {sources}.")
        else:
            self._notes.append(f"{names[0]} was not found.")
        return None

    def frame_count(self, clip_count: int) -> str | None:
        """The length that the release gives every clip, unless it could be their total."""
        self._entries = [
            (path, key, value)
            for path, key, value in self._entries
            if key not in FRAME_COUNT[:-1] or type(value) is not int or value < 8 * clip_count
        ]
        count = self.number(FRAME_COUNT)
        return str(int(count)) if count else None

    def names(self, *keys: str) -> list[str]:
        """The first list of names under one of the keys."""
        for _, key, value in self._entries:
            if key in keys and isinstance(value, list | dict) and set(map(type, value)) == {str}:
                return ["_".join(words_of(name)) for name in value]
        return []

    def weights(self) -> dict[str, float]:
        for _, key, value in self._entries:
            is_named = {"weights", "mixture"} & set(key.split("_")) and isinstance(value, dict)
            if is_named and value and set(map(type, value.values())) <= {int, float}:
                return dict(value)
        return {}

    def sampler(self, cohorts: Collection[str], factors: Collection[str]) -> Sampling:
        spelling = {squeezed(name): name for name in cohorts}
        weights, origin = self.weights(), "the release"
        if not weights:
            weights, origin = dict(self.card.weights), "the dataset's card"
        if unknown := [name for name in weights if squeezed(name) not in spelling]:
            self._notes.checks.append(
                f"{origin} weights {first_few(unknown)}, which no clip has as a cohort, "
                "so the sampler has no weights."
            )
            return Sampling()
        if not weights:
            self._notes.append("No sampler weights were found.")
            return Sampling()
        stated = self.names("levels", "sampler_levels", "hierarchy", "sampling_order")
        columns = {factor.lower(): factor for factor in factors} | _LEVELS
        levels = [
            columns.get(level) or columns.get(level.removesuffix("_id").rpartition("_")[2])
            for level in stated or self.card.levels
        ]
        self._notes.append(
            f"The sampler's weights are from {origin}; its levels are "
            + ("those of the release that are columns." if stated else "guessed.")
        )
        return Sampling(
            levels=tuple(filter(None, levels)),
            weights={spelling[squeezed(name)]: float(value) for name, value in weights.items()},
        )


def _entries(document: dict[str, Any], depth: int = 3) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        yield key, value
        if isinstance(value, dict) and depth:
            yield from _entries(value, depth - 1)


def squeezed(name: str) -> str:
    return "".join(words_of(name))
