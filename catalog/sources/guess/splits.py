"""Splits from the lists beside a dataset's clips: train.txt, splits/val.json, splits.json."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cliplake.catalog.sources.file_names import ClipFinder, folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.names import SPLITS, split_of
from cliplake.catalog.sources.records import peek_document
from cliplake.catalog.sources.records.text import open_text
from cliplake.errors import SourceError
from cliplake.messages import first_few

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".json")
_NAMES_A_SPLIT = re.compile("|".join([*SPLITS, "split"]), re.IGNORECASE)
_FILLER = re.compile(
    r"(list|split|set|id|file|name|path|clip|episode|video|scene|answer|label)s?(?![a-z])"
)
# A clip's caption, such as train_0001.txt, or what a training run left behind.
_NOT_A_LIST = re.compile(r"\d{3}|log|loss|result|score|stat|config|meta|info")
_CELLS = re.compile(r" *[\t,;] *")


class _Entry(NamedTuple):
    split: str
    text: str
    path: str  # of its list
    where: str


def split_lists(files: Files, manifests: Collection[str] = ()) -> list[str]:
    """The files that are named like a list of a split's clips, or of all splits'."""
    return [name for name in files.names() if is_split_list(name) and name not in manifests]


def is_split_list(path: str) -> bool:
    is_named = _NAMES_A_SPLIT.search(path.rpartition("/")[2]) and path.lower().endswith(_SUFFIXES)
    return bool(is_named) and _split_name(path) is not None


def listed_splits(
    files: Files, lists: Sequence[str], clips: Sequence[Collection[str]], notes: list[str]
) -> list[str | None]:
    """The split of each clip, given by its ids and paths.

    A plain name wins over a longer one, as train_small.txt is a part of train.txt.
    """
    entries = [entry for path in lists for entry in _entries(files, path)]
    finder = ClipFinder(clips if entries else ())
    found: dict[int, _Entry] = {}
    unknown: dict[str, list[str]] = defaultdict(list)
    begun: set[str] = set()
    later_folds: dict[str, None] = {}
    for entry in sorted(entries, key=lambda entry: (not _is_plain(entry.split), _fold(entry))):
        clip = _clip_of(finder, entry)
        if clip is None:
            if re.search(r"\w", entry.text):
                unknown[entry.path].append(entry.text)
            continue
        if entry.path not in begun and entry.path.lower().endswith(".csv"):
            # The lines of several cells above a table's first clip are its header.
            unknown[entry.path] = [text for text in unknown[entry.path] if not _CELLS.search(text)]
        begun.add(entry.path)
        first = found.setdefault(clip, entry)
        if _fold(first) and _fold(first) != _fold(entry):
            later_folds[entry.path] = None
        elif first.split != entry.split and _is_plain(first.split) == _is_plain(entry.split):
            raise SourceError(
                f"{entry.where}: puts {entry.text} in {entry.split}, but {first.where} puts it in "
                f"{first.split}; a clip has one split, so correct one list, or move it away"
            )
    if later_folds:
        notes.append(f"{first_few(list(later_folds))} are later folds; the first gives the split.")
    if empty := [path for path in lists if (info := files.stat(path)) and not info.size_bytes]:
        notes.append(f"These lists of a split's clips are empty: {first_few(empty)}.")
    for path in filter(unknown.get, unknown):
        notes.append(f"{path} names {first_few(unknown[path])}, which the source does not hold.")
    if found and (unlisted := [min(names) for at, names in enumerate(clips) if at not in found]):
        notes.append(f"No list of a split names {first_few(unlisted)}.")
    return [found[at].split if at in found else None for at in range(len(clips))]


def _clip_of(finder: ClipFinder, entry: _Entry) -> int | None:
    # A label may follow the name, and in a table any cell but a plain number may be the name.
    texts = [entry.text, re.split(r"[\s,;]", entry.text)[0]]
    texts += (cell for cell in _CELLS.split(entry.text)[1:] if not cell.isdigit())
    clips = next(filter(None, (finder.find(text, entry.path) for text in texts)), {})
    fitting = [at for at, name in clips.items() if split_of(folder_of(name)) == entry.split]
    if len(fitting := fitting or list(clips)) > 1:
        raise SourceError(
            f"{entry.where}: {entry.text} could be {first_few([clips[at] for at in fitting])}; "
            "give its path from the top folder"
        )
    return fitting[0] if fitting else None


def _split_name(path: str) -> str | None:
    """`train` of train_list.txt, `test_ood` of test_ood.txt, and "" of splits.json."""
    stem = path.rpartition("/")[2].rpartition(".")[0].lower()
    if stem in ("split", "splits"):
        return "" if path.lower().endswith(".json") else None
    words = re.findall(r"[a-z0-9]+", _FILLER.sub(" ", stem))
    return "_".join(words) if any(map(split_of, words)) and not _NOT_A_LIST.search(stem) else None


def _fold(entry: _Entry) -> tuple[int, ...]:
    """The number of trainlist02.txt, which tells one way to split the clips from another."""
    return tuple(map(int, re.findall(r"\d+", entry.split)))


def _is_plain(split: str) -> bool:
    return split_of(split) is not None


def _entries(files: Files, path: str) -> Iterator[_Entry]:
    split, where = _split_name(path) or "", files.describe(path)
    if path.lower().endswith(".json"):
        document = peek_document(files, path)
        lists = document if isinstance(document, dict) and not split else {split: document}
        for name, items in lists.items():
            if name and isinstance(items, list):
                yield from (
                    _Entry(name, str(i), path, where) for i in items if type(i) in (str, int)
                )
        return
    with open_text(files, path) as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if line and not line.startswith("#"):
                yield _Entry(split, line, path, f"{where}:{number}")
