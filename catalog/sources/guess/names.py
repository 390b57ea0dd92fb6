"""What the names of a source's files and folders tell."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.part_names import CAMERAS, CONTENTS, EPISODE, Vocabulary

SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing", "eval")


def split_of(folder: str) -> str | None:
    """The outermost folder that is named like a split."""
    parts = (part.lower().removesuffix("_eps") for part in PurePosixPath(folder).parts)
    return next((part for part in parts if part in SPLITS), None)


def split_in_name(path: str) -> str | None:
    """For a file of many clips, such as `pushes-val-003.tar`."""
    return split_of(re.sub(r"[-_.]", "/", path))


def splits_of(folders: Sequence[str]) -> list[str | None]:
    """A folder that lies beside a split's, as `holdout` does beside `train`, is a split too."""
    paths = {folder: folder.split("/") for folder in set(folders) if folder}
    parents = {
        tuple(names[:at])
        for names in paths.values()
        for at in range(len(names))
        if split_of(names[at])
    }
    found: dict[str, str | None] = {}
    for folder, names in paths.items():
        beside = (name for at, name in enumerate(names) if tuple(names[:at]) in parents)
        found[folder] = split_of(folder) or next(filter(_may_name_a_split, beside), None)
    return list(map(found.get, folders))


def _may_name_a_split(name: str) -> bool:
    return not (name.isdigit() or EPISODE.search(name) or CAMERAS.names_a_part(name))


def is_one_clip_a_folder(stems: Sequence[str], words: Vocabulary = CONTENTS) -> bool:
    """Whether files are named for what they hold, as in `ep3/rgb` and `ep3/actions`."""
    names: dict[str, set[str]] = defaultdict(set)
    for stem in stems:
        folder, _, name = stem.rpartition("/")
        names[folder].add(name)
    named = sum(any(map(words.names_a_part, held)) for held in names.values())
    if not names or 2 * named <= len(names):
        return False
    if len(names) == 1:
        (held,) = names.values()
        is_plain = any(map(CONTENTS.names_a_part, held)) and not any(n[-1:].isdigit() for n in held)
        return len(stems) > 1 and (is_plain or all(map(words.names_a_part, held)))
    every_name = set().union(*names.values())
    return 2 * len(every_name) <= len(stems) + 1


def has_manifest(files: Files) -> bool:
    return any(name.endswith((".jsonl", ".csv", ".parquet")) for name in files.names())


def is_prose(text: str) -> bool:
    """Whether a text, such as a caption, is too long or too deep to be a path or a name."""
    return len(text) > 1024 or text.count("/") > 32
