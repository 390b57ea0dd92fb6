"""What the names of a source's files and folders tell."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from cliplake.catalog.sources.files import Files

STREAM_NAME = re.compile(
    r"rgba?|(?:video|frame|image|img|depth|mask|observation|action|state|reward)s?|obs|segmentation",
    re.IGNORECASE,
)
SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing", "eval")
FOLDER_DOCUMENTS = ("metadata", "meta", "info", "config")  # the JSON files of a clip's own folder


def split_of(folder: str) -> str | None:
    """The outermost folder that is named like a split."""
    parts = (part.lower().removesuffix("_eps") for part in PurePosixPath(folder).parts)
    return next((part for part in parts if part in SPLITS), None)


def is_one_clip_a_folder(stems: Sequence[str]) -> bool:
    """Whether files are named for what they hold, as in `ep3/rgb` and `ep3/actions`."""
    names: dict[str, set[str]] = defaultdict(set)
    for stem in stems:
        folder, _, name = stem.rpartition("/")
        names[folder].add(name)
    named = sum(any(map(STREAM_NAME.fullmatch, held)) for held in names.values())
    if not names or 2 * named <= len(names):
        return False
    if len(names) == 1:
        return len(stems) > 1 and not any(re.search(r"\d$", stem) for stem in stems)
    every_name = set().union(*names.values())
    return 2 * len(every_name) <= len(stems) + 1


def has_manifest(files: Files) -> bool:
    return any(name.endswith((".jsonl", ".csv", ".parquet")) for name in files.names())
