"""A recipe's `parts`: patterns such as "videos/{id}.mp4", which tell each file its clip."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from string import ascii_lowercase

from msgspec.structs import replace

from cliplake.catalog.recipe import Part
from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sqltext import literal
from cliplake.errors import RecipeError, SourceError

Clip = dict[str, str]  # the path of each part of a clip

_SLOT = re.compile(r"\{\{|\}\}|\{(\w+)(?::0(\d\d?))?\}")
_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+|.", re.DOTALL)
# The last number of a file's name, unless it counts cameras. A Unix time may have a fraction.
_FRAME = re.compile(
    r"(.*)(?<![0-9])(?<![0-9]{9}\.)(?<!cam)(?<!cam_)(?<!camera)(?<!camera_)(?<!view)(?<!view_)"
    r"([0-9]{9,}\.[0-9]+|[0-9]+)([^/]*)",
    re.IGNORECASE,
)
# In 000007_color_1.jpg, the last number counts cameras too.
_FRAME_FIRST = re.compile(r"(.*/|)([0-9]{6,})(_(?:colou?r|rgb|depth)_[0-9]\.\w+)")


def field_of(part: str) -> str:
    """The field of a record that holds the path of this part."""
    return f"{part}_file"


def whole_of(name: str) -> str:
    """What a file is read as: its Zarr folder, its sequence of images (with `*`), or itself."""
    if ".zarr/" in name:
        return name[: name.index(".zarr/") + len(".zarr")]
    return sequence_of(name) if kind_of(name) == "images" else name


def sequence_of(name: str) -> str:
    """The name with `*` for its frame's number, if it has one."""
    frame = _FRAME_FIRST.fullmatch(name) or _FRAME.fullmatch(name)
    return f"{frame[1]}*{frame[3]}" if frame else name


def match_files(parts: Sequence[Part], names: Iterable[str]) -> dict[str, tuple[str, Part]]:
    """As `match_parts`, for what the files are read as. A part may make other files a sequence."""
    wholes = dict.fromkeys(map(whole_of, names))
    if stacked := [part for part in parts if "*" in part.files and kind_of(part.files) != "images"]:
        patterns = {path: sequence_of(path) for path in wholes if "*" not in path}
        runs = match_parts(stacked, set(patterns.values()))
        wholes = {patterns[p] if patterns.get(p) in runs else p: None for p in wholes}
    return match_parts(parts, wholes)


class Pattern:
    """A part, ready to match."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self._slots = [slot[1] for slot in _SLOT.finditer(part.files) if slot[1]]
        wanted = {slot[1]: slot[2] for slot in _SLOT.finditer(part.sample_id) if slot[1]}
        if unknown := wanted.keys() - set(self._slots):
            raise RecipeError(
                f"recipe [parts]: sample_id {part.sample_id!r} uses {{{min(unknown)}}}, which "
                f"{part.files!r} lacks; put it there, in place of the text that names the clip"
            )
        self._is_padded = any(wanted.values())
        self._regex = re.compile(
            "".join(
                re.escape(text) + ("([0-9]+)" if wanted.get(slot) else "(.+?)" if slot else "")
                for text, slot, _ in _pieces(part.files)
            )
        )
        self._id = _pieces(part.sample_id)

    def sample_id(self, path: str) -> str | None:
        match = self._regex.fullmatch(path)
        if match is None:
            return None
        if self.part.sample_id == "{id}":  # the usual case, which a folder may ask 100,000 times
            return match[1 + self._slots.index("id")]
        values = dict(zip(self._slots, match.groups(), strict=True)) | {"": ""}
        return "".join(
            text + (values[slot].lstrip("0").zfill(int(width)) if width else values[slot])
            for text, slot, width in self._id
        )

    def as_sql(self, path_sql: str) -> str | None:
        """The same mapping as an expression, which cannot pad numbers."""
        if self._is_padded:
            return None
        result = "".join(
            text + (rf"\{self._slots.index(slot) + 1}" if slot else "")
            for text, slot, _ in self._id
        )
        regex = re.sub(r"\\([ \-&~#])", r"\1", self._regex.pattern)
        return f"regexp_replace({path_sql}, {literal(f'^{regex}$')}, {literal(result)})"


def _pieces(template: str) -> list[tuple[str, str, str]]:
    """Each run of plain text, with the name and width of the slot that follows it."""
    pieces, start = [], 0
    for slot in _SLOT.finditer(template):
        text = template[start : slot.start()]
        pieces.append((text, slot[1], slot[2] or "") if slot[1] else (text + slot[0][0], "", ""))
        start = slot.end()
    return [*pieces, (template[start:], "", "")]


def match_parts(parts: Sequence[Part], paths: Iterable[str]) -> dict[str, tuple[str, Part]]:
    """The clip and part of each path, by the first pattern that fits it."""
    patterns = [Pattern(part) for part in parts]
    found = {}
    for path in paths:
        for pattern in patterns:
            if sample_id := pattern.sample_id(path):
                found[path] = sample_id, pattern.part
                break
    return found


def clips_of(files: Files, parts: Sequence[Part], names: Iterable[str]) -> dict[str, Clip]:
    matched = match_files(parts, names)
    clips: dict[str, Clip] = {name: {} for name, part in matched.values() if not part.joins}
    for path, (sample_id, part) in matched.items():
        if sample_id in clips and clips[sample_id].setdefault(part.name, path) != path:
            raise same_part(files, path, clips[sample_id][part.name])
    return clips


def same_part(files: Files, path: str, other: str) -> SourceError:
    return SourceError(
        f"{files.describe(path)}: names the same clip and stream as {other}; remove or rename one "
        "of them"
    )


def parts_for(clips: Mapping[str, Clip], joining: Iterable[str] = ()) -> list[Part]:
    """Few patterns that give just these clips back. The `joining` parts add no clips."""
    ids: dict[str, dict[str, str]] = defaultdict(dict)
    for sample_id, clip in clips.items():
        for name, path in clip.items():
            ids[name][path] = sample_id
    joining, parts = set(joining), []
    for name, left in ids.items():
        while left:
            best = best_pattern(left, name, joins=name in joining)
            parts.append(best.part)
            left = {path: left[path] for path in left if best.sample_id(path) != left[path]}
    if len(parts) == 1:
        return parts
    parts = narrow_first(parts)
    # One part's pattern may also fit a file of another.
    wanted = {path: (ids[name][path], name) for name in ids for path in ids[name]}
    exceptions = []
    for path, (found, part) in match_parts(parts, wanted).items():
        sample_id, name = wanted[path]
        if (found, part.name) != (sample_id, name):
            own = Part(name=name, files=_plain(path), sample_id=_plain(sample_id))
            exceptions.append(replace(own, joins=name in joining))
    return exceptions + parts


def narrow_first(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: -len(_SLOT.sub("", part.files)))


def best_pattern(targets: Mapping[str, str], name: str = "", *, joins: bool = False) -> Pattern:
    """The pattern that leads from the most of these paths to their targets: one at least."""
    sample = spread(list(targets), 64)
    templates = [
        _templates(path, targets[path], step) for path in spread(sample, 4) for step in (-1, 1)
    ]
    templates.append((_plain(sample[0]), _plain(targets[sample[0]])))
    patterns = [Pattern(Part(name=name, files=a, sample_id=b, joins=joins)) for a, b in templates]
    return max(patterns, key=lambda one: sum(one.sample_id(p) == targets[p] for p in sample))


def _templates(path: str, target: str, step: int) -> tuple[str, str]:
    """Both texts, with a slot for each run of words that they share. A `step` of -1 prefers the
    later of two equal words."""
    stem, dot, suffix = path.rpartition(".")
    ours, theirs = _TOKEN.findall(stem), _TOKEN.findall(target)
    keys = [[token.lstrip("0") for token in tokens][::step] for tokens in (ours, theirs)]
    pairs = [
        (range(len(ours))[::step][a + at], range(len(theirs))[::step][b + at])
        for a, b, size in SequenceMatcher(
            None, keys[0], keys[1], autojunk=False
        ).get_matching_blocks()
        for at in range(size)
    ]
    runs: list[list[tuple[int, int]]] = []
    for a, b in sorted(pairs):
        is_next = runs and runs[-1][-1] == (a - 1, b - 1)
        if is_next and ours[a - 1 : a + 1] == theirs[b - 1 : b + 1]:
            runs[-1].append((a, b))
        else:
            runs.append([(a, b)])
    words = [[(a, b) for a, b in run if ours[a].isalnum()] for run in runs]
    spans = [(run[0], run[-1]) for run in words if run][: len(ascii_lowercase)]
    left, right = list(map(_plain, ours)), list(map(_plain, theirs))
    for ((a, b), (last_a, last_b)), slot in reversed(
        list(zip(spans, ascii_lowercase, strict=False))
    ):
        slot = "id" if len(spans) == 1 else slot
        width = len(theirs[b]) if theirs[b].startswith("0") else 1
        right[b : last_b + 1] = [f"{{{slot}}}" if ours[a] == theirs[b] else f"{{{slot}:0{width}}}"]
        left[a : last_a + 1] = [f"{{{slot}}}"]
    return "".join(left) + dot + _plain(suffix), "".join(right)


def _plain(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
