"""Arrays by file kind. Each kind is a module with `open(files, path)`, imported on first use."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from json import dumps, loads
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    BLOCK_BYTES,
    Container,
    Header,
    InMemory,
    read_array,
)
from cliplake.catalog.sources.arrays.episodes import GROUP, STEPS, Episodes
from cliplake.catalog.sources.files import Files, explained
from cliplake.errors import SourceError

if TYPE_CHECKING:
    from cliplake.catalog.sources.arrays.steps import Steps

__all__ = ["Container", "Header", "kind_of", "open_container", "read_array", "read_headers"]

SUFFIXES = {
    "npy": (".npy",),
    "npz": (".npz",),
    "json": (".json",),
    "zarr": (".zarr", ".zarr.zip"),
    "images": (".png", ".jpg", ".jpeg", ".tif", ".tiff"),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "video": (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"),
    "parquet": (".parquet",),
}
PICKLES = (".pkl", ".pickle", ".pyd", ".pt", ".pth", ".ckpt", ".joblib")
# This group of a JSON file has one array: its whole text, in rows of this dtype.
DOCUMENT, DOCUMENT_DTYPE = "[document]", "|S256"
_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")
_OF_A_STEP = (".npy", ".npz", ".json", *_TABLES)
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")


def kind_of(path: str) -> str | None:
    """The key of `SUFFIXES` that a path's name gives."""
    if kind := _KINDS.get(path[path.rfind(".") :]):  # asked several times of each of many files
        return kind
    name = path.lower().rstrip("/")
    return "zarr" if name.endswith(".zarr.zip") else _KINDS.get(name[name.rfind(".") :])


@contextmanager
def open_container(files: Files, path: str) -> Iterator["ArrayFile"]:
    """The arrays of a file, a Zarr folder ("." is the root), or the files that `*` matches."""
    module = import_module(f"{__name__}.{_kind(files, path)}")
    with ExitStack() as stack:
        with explained(files, path):
            container = stack.enter_context(module.open(files, path))
        yield ArrayFile(container, files, path)


def read_headers(files: Files, path: str) -> Mapping[str, Header]:
    with open_container(files, path) as container:
        return container.headers()


def _kind(files: Files, path: str) -> str:
    if "*" in path and path.lower().endswith(_OF_A_STEP) and not files.stat(path):
        return "sequence"
    if kind := kind_of(path) or ("images" if "*" in path else None):
        return kind
    if ".tfrecord" in path.rpartition("/")[2]:  # the shard's number follows
        return "tfrecord"
    if files.stat(path) is None:
        if any(files.stat(f"{path or '.'}/{name}") for name in _ZARR_METADATA):
            return "zarr"
        if inside := files.glob(f"{path or '.'}/*"):
            raise SourceError(
                f"{files.describe(path)}: a folder, but not of Zarr; name a file in it, such as "
                f"{inside[0]}, or a sequence of images with `*`"
            )
        raise files.absent(path)
    if path.lower().endswith(_TABLES):
        return "table"
    if path.lower().endswith(".zip"):
        return "zarr"
    if path.lower().endswith(PICKLES):
        raise SourceError(
            f"{files.describe(path)}: a pickle, which is never loaded because it could run code; "
            "save its arrays as NPZ"
        )
    known = " ".join([*_KINDS, *_TABLES])
    raise SourceError(f"{files.describe(path)}: not a known kind of array file; use one of {known}")


class ArrayFile:
    """A container whose every error names the file and the likely cause."""

    def __init__(self, container: Container, files: Files, path: str) -> None:
        self.opened, self._files, self.path = container, files, path
        self._episodes = Episodes(container, files, path)

    def headers(self, group: str = "") -> Mapping[str, Header]:
        with explained(self._files, self.path):
            return self._holding(group).headers(group)

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        with explained(self._files, self.path):
            yield from self._holding(key).read(key, start, stop)

    def read_stacked(self, key: str, position: int, header: Header) -> Iterator[NDArray[Any]]:
        """The clip at one place on the first axis of an array with this header, in blocks."""
        holder = self._holding(key)
        is_large = header.dtype.itemsize * math.prod(header.shape[1:]) > BLOCK_BYTES
        if is_large and len(header.shape) > 3 and hasattr(holder, "read_stacked"):
            with explained(self._files, self.path):
                yield from holder.read_stacked(key, position)
        else:
            yield next(self.read(key, position, position + 1))[0, ...]

    def attributes(self) -> Mapping[str, Any]:
        """The values that describe the whole file, if its kind has any."""
        with explained(self._files, self.path):
            return dict(self.opened.attributes() if hasattr(self.opened, "attributes") else {})

    def remarks(self, group: str = "") -> Mapping[str, str]:
        """The keys in a group that do not read as they are stored, or not at all, and why."""
        if group == STEPS:
            return {**self.remarks(), **self._steps.remarks()}
        episode = GROUP.match(group)
        if not hasattr(self.opened, "remarks") or (episode and episode["field"]):
            return {}
        with explained(self._files, self.path):
            return dict(self.opened.remarks("" if episode else group))

    def image_files(
        self, key: str, start: int | None, stop: int | None
    ) -> Iterator[bytes | memoryview]:
        """Each row undecoded, where the rows are image files; otherwise nothing."""
        if hasattr(holder := self._holding(key), "image_files"):
            with explained(self._files, self.path):
                yield from holder.image_files(key, start, stop) or ()

    def _holding(self, key: str) -> Container:
        if key.startswith(DOCUMENT):
            return InMemory(lambda: {f"{DOCUMENT}/text": self._text()}, self.path)
        if key.startswith(STEPS):
            return self._steps
        return self._episodes if GROUP.match(key) else self.opened

    @cached_property
    def _steps(self) -> "Steps":
        from cliplake.catalog.sources.arrays.steps import Steps  # Pillow is slow to import

        return Steps(self.opened, self._files.describe(self.path))

    def _text(self) -> NDArray[np.bytes_]:
        text = dumps(loads(self._files.read(self.path))).encode()
        width = np.dtype(DOCUMENT_DTYPE).itemsize
        return np.frombuffer(text + b" " * (-len(text) % width), DOCUMENT_DTYPE)
