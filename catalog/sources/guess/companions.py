"""The clip to which a further file belongs, by the words and numbers that their paths share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.guess.names import SPLITS
from cliplake.catalog.sources.guess.part_names import EPISODE, EVERY_PART, label_of
from cliplake.catalog.sources.parts import best_pattern

K = TypeVar("K")
_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+")


class Companion(NamedTuple):
    sample_id: str
    label: str  # the words of its path that its clip's lacks; "" where they share a stem


class _Name(NamedTuple):
    tokens: tuple[str, ...]  # its words and numbers, without those that name parts
    last_numbers: tuple[str, ...]  # of the innermost folder or file name that has any
    part_words: tuple[str, ...]


def stem_of(path: str) -> str:
    stem = path.removesuffix(".zip").rpartition(".")[0]
    return stem.replace("*", "").rstrip("/._-") if "*" in stem else stem


def find_companions(stems: Mapping[str, str], paths: Iterable[str]) -> dict[str, Companion]:
    """`stems` gives the sample_id of each clip's id, and of each of its files' stems."""
    found: dict[str, Companion] = {}
    families: dict[tuple[object, ...], dict[str, _Name]] = defaultdict(dict)
    for path in paths:
        if (stem := stem_of(path)) in stems:
            found[path] = Companion(stems[stem], "")
        else:
            name = _name(stem)
            families[name.part_words, path.rpartition(".")[2]][path] = name
    if families:
        clips = _Clips(list(dict.fromkeys(stems.values())))
        for family in families.values():
            found |= clips.companions(family)
    # Several files for one part of a clip, such as one for each step, are none of them its own.
    claims = Counter((one, path.rpartition(".")[2]) for path, one in found.items())
    return {path: one for path, one in found.items() if claims[one, path.rpartition(".")[2]] == 1}


class _Clips:
    def __init__(self, ids: Sequence[str]) -> None:
        self._names = {sample_id: _name(sample_id) for sample_id in ids}
        uses = Counter(word for name in self._names.values() for word in _words(name))
        self._words = set(uses)
        self._telling = {word for word in uses if uses[word] < max(len(ids), 2) or word in SPLITS}
        self._by_folder = _unique((folder, one) for one in ids for folder in _folders_above(one))
        self._by_folder |= {sample_id: sample_id for sample_id in ids}
        self._indexes: dict[tuple[frozenset[str], int], dict[tuple[str, ...], str | None]] = {}

    def companions(self, family: Mapping[str, _Name]) -> dict[str, Companion]:
        """Of files that have one suffix and the same words for their part."""
        words = {word for name in family.values() for word in _words(name)}
        shared = words & self._telling
        if not (words.isdisjoint(SPLITS) or self._words.isdisjoint(SPLITS)):
            shared |= (words | self._words).intersection(SPLITS)  # test/0 is not train/0
        known = shared | self._words
        is_alone = len(family) == 1 and len(self._names) > 100
        fits: dict[str, tuple[Companion, bool]] = {}
        for path, name in family.items():
            unknown = [w for w in name.tokens if not w.isdigit() and w not in known]
            sample_id, is_close = self._own_folder(path), True
            has_own_numbers = name.last_numbers != _folder_name(folder_of(path)).last_numbers
            if sample_id and name.part_words and has_own_numbers:
                unknown = []  # the rest of its name is an id, as in metadata_5d05c5aa
            if sample_id is None and not is_alone:
                sample_id, is_close = self._by_name(name, frozenset(shared))
            if sample_id is not None:
                label = label_of([*unknown, *name.part_words])
                fits[path] = Companion(sample_id, label), is_close and not unknown
        # A likeness that could be chance counts only where most of the clips have such a file.
        counts = Counter(one.label for one, _ in fits.values())
        usual = {label for label, count in counts.items() if 2 * count >= max(len(self._names), 3)}
        return {path: one for path, (one, is_sure) in fits.items() if is_sure or one.label in usual}

    def _own_folder(self, path: str) -> str | None:
        """The clip that has a folder to itself, for a file in it that names no episode or step."""
        folder, _, name = stem_of(path).rpartition("/")
        rest, words = EVERY_PART.cut(name)
        has_id = bool(words) and len(rest) > 8  # as metadata_5d05c5aa does
        is_numbered = EPISODE.search(rest) or (re.search(r"\d", rest) and not has_id)
        return None if is_numbered else self._by_folder.get(folder)

    def _by_name(self, name: _Name, shared: frozenset[str]) -> tuple[str | None, bool]:
        """Also whether all of their numbers agree."""
        for level in range(3):
            if (shared, level) not in self._indexes:
                keys = ((_key(one, shared, level), at) for at, one in self._names.items())
                self._indexes[shared, level] = _unique(keys)
            key = _key(name, shared, level)
            if key and (sample_id := self._indexes[shared, level].get(key)):
                if level < 2:
                    return sample_id, True
                # scene_2/0 is not scene_1/0, but labels/7 may be chunk_1/7.
                counts = {
                    sum(map(str.isdigit, one.tokens)) for one in (name, self._names[sample_id])
                }
                return (sample_id if len(counts) > 1 else None), False
        return None, False


def _key(name: _Name, shared: frozenset[str], level: int) -> tuple[str, ...]:
    """Level 0 has the numbers as written, 1 without their leading zeros, and 2 only the last."""
    tokens = [one for one in name.tokens if one in shared or (level < 2 and one.isdigit())]
    if level == 2:
        tokens += name.last_numbers
    return tuple(one.lstrip("0") for one in tokens) if level else tuple(tokens)


def _name(stem: str) -> _Name:
    folder, _, last = stem.rpartition("/")
    outer = _folder_name(folder) if folder else _Name((), (), ())
    rest, words = EVERY_PART.cut(last)
    tokens = tuple(_TOKEN.findall(rest.lower()))
    numbers = tuple(filter(str.isdigit, tokens)) or outer.last_numbers
    return _Name(outer.tokens + tokens, numbers, outer.part_words + words)


_folder_name = lru_cache(4096)(_name)


def _folders_above(path: str) -> Iterator[str]:
    while path:
        yield (path := folder_of(path))


def _words(name: _Name) -> Iterator[str]:
    return (token for token in set(name.tokens) if not token.isdigit())


def _unique(pairs: Iterable[tuple[K, str]]) -> dict[K, str | None]:
    """None for a key that several values have."""
    found: dict[K, str | None] = {}
    for key, value in pairs:
        found[key] = None if key in found else value
    return found


class Following(NamedTuple):
    """One further file of each record."""

    sql: str
    label: str
    paths: dict[str, str]  # by the path of the record's main file


def companions_as_sql(main_sql: str, mains: Iterable[str], paths: Iterable[str]) -> list[Following]:
    """`mains` are the values of `main_sql`, from which the other paths are made."""
    by_stem = {stem_of(path): path for path in mains if path}
    alike: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for path, (stem, label) in find_companions({stem: stem for stem in by_stem}, paths).items():
        alike[label, path.rpartition(".")[2]][by_stem[stem]] = path
    found = []
    for (label, _), targets in alike.items():
        pattern = best_pattern(targets)
        fitting = {main: path for main, path in targets.items() if pattern.sample_id(main) == path}
        if 2 * len(fitting) > len(targets) and (sql := pattern.as_sql(main_sql)):
            found.append(Following(sql, label, fitting))
    return found
