"""Which files of a bare folder make one clip, and which part of it each is."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from weakref import WeakKeyDictionary

from cliplake.catalog.recipe import EpisodeKind
from cliplake.catalog.sources.arrays import kind_of, read_headers
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess.cameras import (
    are_in_step,
    with_cameras_joined,
    with_formats_joined,
)
from cliplake.catalog.sources.guess.companions import find_companions, stem_of
from cliplake.catalog.sources.guess.names import is_one_clip_a_folder
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.parallel_folders import part_folders
from cliplake.catalog.sources.guess.part_names import CAMERAS, CONTENTS, SIDES, Vocabulary, label_of
from cliplake.catalog.sources.guess.pictures import MOVIES, is_colour, video_keys
from cliplake.catalog.sources.guess.splits import is_split_list
from cliplake.catalog.sources.guess.step_files import with_steps_joined
from cliplake.catalog.sources.parts import Clip, same_part, whole_of
from cliplake.catalog.sources.records.documents import is_document
from cliplake.errors import SourceError

# What a part is called, by its kind of file, where nothing says what it holds.
PLAIN_PARTS = {
    "npz": "arrays",
    "npy": "array",
    "hdf5": "datasets",
    "zarr": "zarr",
    "video": "video",
    "images": "frames",
}
_PLAIN_DOCUMENTS = {"json": "metadata", "txt": "text"}
_DERIVED = re.compile(r"depth|segment|mask", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"metas?|metadata|annotations?|te?xts?", re.IGNORECASE)
_MOST_FORMS = 32
_LEAST_UNIX_TIME = 1e8

Named = dict[str, tuple[str, str]]  # each path's clip, and its part or "" where no word gives one


@dataclass(frozen=True)
class Grouping:
    clips: dict[str, Clip]
    joining: set[str]  # the parts that make no clip by themselves
    notes: Notes


_groupings: WeakKeyDictionary[Files, dict[object, Grouping]] = WeakKeyDictionary()


def group_files(files: Files, names: Sequence[str], kind: EpisodeKind | None = None) -> Grouping:
    """The answer is remembered, as telling manifests from sidecars also needs it."""
    known, key = _groupings.setdefault(files, {}), (kind, *names)
    if key not in known:
        wholes = names if kind == "files" else with_steps_joined(files, names)
        known[key] = _grouped(files, wholes, kind)
        if len(wholes) < len(names):
            known[key].notes.append(
                'Numbered files are the steps of an episode; episodes = "files" keeps them apart.'
            )
    return known[key]


def _grouped(
    files: Files, names: Sequence[str], kind: EpisodeKind | None, parallel: Collection[str] = ()
) -> Grouping:
    """The `parallel` folders each hold a part of the clips, whatever they are called."""
    notes = Notes()
    if not (stems := _stems(names)):
        return Grouping({}, set(), notes)
    clips = _clips(files, _by_words(files, stems, parallel, has_cameras=kind != "files"))
    documents = [name for name in names if is_document(name) and not is_split_list(name)]
    silent = _without_video(files, clips)
    others = [path for name in silent for path in clips[name].values()]
    filmed = {name: clip for name, clip in clips.items() if name not in silent}
    if kind is None:
        filmed = with_formats_joined(files, filmed, notes)
    if kind in (None, "folders"):
        filmed = with_cameras_joined(files, filmed, [*others, *documents], kind, notes)
    joining = _join(filmed, others)
    placed = {path for clip in filmed.values() for path in clip.values()} if others else set()
    apart = {name: {k: v for k, v in clips[name].items() if v not in placed} for name in silent}
    if strays := _strays({name: own for name, own in apart.items() if own}, filmed):
        kept = [name for name in names if whole_of(name) not in strays]
        return _grouped(files, kept, kind, parallel)
    for name in filter(apart.get, apart):
        filmed[name] = filmed.get(name, {}) | apart[name]
    clips = _without_plots(filmed)
    may_be_parallel = kind in (None, "parallel folders") and not (parallel or notes.questions)
    if may_be_parallel and (
        found := part_folders(files, clips, stems, notes, is_chosen=bool(kind))
    ):
        grouping = _grouped(files, names, kind, found)
        grouping.notes.checks += notes.checks
        return grouping
    joining |= _join(clips, documents)
    return Grouping(clips, joining, notes)


def _stems(names: Sequence[str]) -> dict[str, str]:
    """Of each array file, Zarr folder and sequence of images."""
    stems: dict[str, str] = {}
    numbers: dict[str, list[float]] = defaultdict(list)
    steps = []
    for name in names:
        path = whole_of(name)
        kind = kind_of(path)
        if kind == "images" and path != name:
            head, _, tail = path.rpartition("*")
            numbers[path].append(float(name[len(head) : -len(tail)]))
            stems[path] = ""
        elif kind in ("npy", "npz") and "*" in path:
            steps.append(path)
            stems[path] = ""
        elif kind in PLAIN_PARTS and kind != "images":
            stems[path] = stem_of(path)
    has_arrays = len(stems) > len(numbers) + len(steps)
    for pattern, held in numbers.items():
        is_sparse = 2 * len(held) <= max(held) - min(held) and min(held) < _LEAST_UNIX_TIME
        is_preview = has_arrays and is_sparse
        if len(held) == 1 or is_preview:
            del stems[pattern]
    sharing = Counter(map(folder_of, stems))
    for pattern in (*steps, *numbers.keys() & stems.keys()):
        folder, _, name = pattern.rpartition(".")[0].rpartition("/")
        name = re.sub(r"[._-]*\*", "", name).strip("._-")
        if sharing[folder] == 1 and is_colour(name):
            stems[pattern] = folder or "episode"
        else:
            stems[pattern] = join(folder, name or PLAIN_PARTS[str(kind_of(pattern))])
    return stems


def _by_words(
    files: Files, stems: Mapping[str, str], parallel: Collection[str], *, has_cameras: bool
) -> Named:
    """The words of a path that name a part are cut out of it, where that brings files together."""
    words = CAMERAS if has_cameras else CONTENTS
    named = _cut_words(stems, parallel, words, words)
    movies = (stem for path, stem in stems.items() if kind_of(path) in MOVIES)
    if has_cameras and any(SIDES.cut(name) != words.cut(name) for name in _names_in(movies)):
        by_sides = _cut_words(stems, parallel, words, SIDES)
        if by_sides != named and are_in_step(files, _clips(files, by_sides).values()):
            return by_sides
    return named


def _names_in(stems: Iterable[str]) -> set[str]:
    """Names that differ only in their numbers count once."""
    return set(re.sub(r"\d+", "0", "/".join(stems)).split("/"))


def _cut_words(
    stems: Mapping[str, str],
    parallel: Collection[str],
    for_arrays: Vocabulary,
    for_movies: Vocabulary,
) -> Named:
    is_by_folder = is_one_clip_a_folder(list(stems.values()), for_movies)
    # What every path has tells no part from another.
    first = next(iter(stems.values()), "")
    shared = frozenset(
        word
        for word in {*first.split("/")[:-1], *for_movies.cut(first.rpartition("/")[2])[1]}
        if all(word in re.split(r"[/ ._-]", stem) or f"{word}/" in stem for stem in stems.values())
    )
    named: Named = {}
    # A file may be named after the folder that holds the rest of its episode.
    above = {one for name in set(map(folder_of, stems)) for one in (name, folder_of(name))}
    for path, stem in stems.items():
        if stem in above and folder_of(path) == folder_of(stem):
            named[path] = stem, ""
            continue
        vocabulary = for_movies if kind_of(path) in MOVIES else for_arrays
        *folders, name = stem.split("/")
        parts = [
            one
            for one in folders
            if one in parallel or (one not in shared and vocabulary.names_a_part(one))
        ]
        is_part = is_by_folder or (name not in shared and vocabulary.names_a_part(name))
        rest, words = ("", (name,)) if is_part else vocabulary.cut(name, shared)
        kept = [one for one in (*folders, rest) if one and one not in parts]
        named[path] = "/".join(kept) or "episode", label_of([*parts, *words])
    part_counts = Counter(sample_id for sample_id, _ in set(named.values()))
    plain: Named = {path: (stem, "") for path, stem in stems.items()}
    if is_by_folder:
        plain = {p: (folder_of(s) or "episode", s.rpartition("/")[2]) for p, s in stems.items()}
    is_joined = 2 * sum(count > 1 for count in part_counts.values()) > len(part_counts)
    is_fewer = len(part_counts) < len({sample_id for sample_id, _ in plain.values()})
    return named if is_joined and is_fewer else plain


def _clips(files: Files, named: Named) -> dict[str, Clip]:
    clips: dict[str, Clip] = defaultdict(dict)
    kinds: dict[str, str | None] = {}
    for path, (sample_id, part) in named.items():
        kind = kind_of(path)
        part = part or PLAIN_PARTS[str(kind)]
        if kinds.setdefault(part, kind) != kind:
            part = f"{part}_{kind}"
        if clips[sample_id].setdefault(part, path) != path:
            raise same_part(files, path, clips[sample_id][part])
    return dict(clips)


def _without_video(files: Files, clips: Mapping[str, Clip]) -> dict[str, None]:
    """The supposed clips that have no video while others do, and so may be parts of those."""
    forms: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name, clip in clips.items():
        forms[re.sub(r"\d+", "", folder_of(name)), *clip].append(name)
    if len(forms) < 2:
        return {}
    keys: dict[bool, list[tuple[list[str], set[str]]]] = {True: [], False: []}
    for alike in sorted(forms.values(), key=len, reverse=True)[:_MOST_FORMS]:
        has_video, own = False, set()
        for path in clips[alike[0]].values():
            if kind_of(path) in MOVIES:
                has_video |= not _DERIVED.search(path)
                continue
            with suppress(SourceError):  # drafting its streams reports it
                headers = read_headers(files, path)
                has_video |= bool(video_keys([headers])) and not _DERIVED.search(path)
                own |= headers.keys() - {"", "arr_0"}
        keys[has_video].append((alike, own))
    # Files with the same keys as the filmed episodes are episodes too.
    filmed = set().union(*(own for _, own in keys[True]))
    silent = (alike for alike, own in keys[False] if keys[True] and not own & filmed)
    return dict.fromkeys(name for alike in silent for name in alike)


def _join(clips: dict[str, Clip], paths: Collection[str]) -> set[str]:
    """Add the files that belong to a clip to it. Gives the names of the new parts."""
    if not paths:
        return set()
    stems = {stem_of(path): name for name, clip in clips.items() for path in clip.values()}
    taken = {part for clip in clips.values() for part in clip}
    parts: dict[tuple[str, str], str] = {}
    found = find_companions(stems | {name: name for name in clips}, paths)
    for path, (sample_id, label) in found.items():
        suffix = path.rpartition(".")[2].lower()
        if suffix == "txt" and _SAYS_NOTHING.fullmatch(label):
            label = ""
        if (label, suffix) not in parts:
            part = (
                label
                or PLAIN_PARTS.get(str(kind_of(path)))
                or _PLAIN_DOCUMENTS.get(suffix, "table")
            )
            while part in taken:
                part = f"{part}_{suffix}"
            taken.add(parts.setdefault((label, suffix), part))
        clips[sample_id].setdefault(parts[label, suffix], path)
    return set(parts.values())


def _strays(apart: Mapping[str, Clip], filmed: Collection[str]) -> set[str]:
    """Array files with no video that are no episodes: they lie in one, or there is only one."""
    if len(apart) == 1 and len(filmed) > 1:
        return {path for clip in apart.values() for path in clip.values()}
    sharing = Counter(map(folder_of, filmed)) if len(filmed) > 1 else Counter[str]()
    homes = {*filmed, *(folder for folder, count in sharing.items() if folder and count == 1)}
    return {
        path
        for name, clip in apart.items()
        if not homes.isdisjoint(map(str, PurePosixPath(name).parents))
        for path in clip.values()
    }


def _without_plots(clips: dict[str, Clip]) -> dict[str, Clip]:
    """Among array files, images that no clip of theirs has are more likely plots."""
    mixed = (
        clip
        for clip in clips.values()
        if any(kind_of(path) != "images" and "*" not in path for path in clip.values())
    )
    beside = {part for clip in mixed for part in clip}
    return {name: clip for name, clip in clips.items() if not beside or beside & clip.keys()}
