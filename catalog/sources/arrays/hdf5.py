"""HDF5 files, read by h5py."""

import math
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from typing import Any

import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    ATTRIBUTES,
    BLOCK_BYTES,
    Header,
    below,
    blocks_of,
    check_size,
    row_range,
)
from cliplake.catalog.sources.arrays.encoded import checked_files, decode_images, image_header
from cliplake.catalog.sources.files import Files, explained
from cliplake.errors import MissingExtraError, SourceError, import_extra

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MAX_LINKS, _MAX_DEPTH = 16, 32
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}
_DEFLATE, _SHUFFLE = 1, 2
_LEAST_CHUNK_BYTES = 4096  # Below this, a Python call for each chunk costs more than it frees.


class Hdf5:
    """Keys are dataset paths. Text reads as str, and rows that are JPEG or PNG files as pixels."""

    def __init__(self, files: Files, path: str, stack: ExitStack) -> None:
        self._h5py = import_extra("h5py", extra="hdf5")
        self._files, self._stack, self._where = files, stack, files.describe(path)
        self._roots: dict[str, Any] = {}
        self._path = path
        self._root(path)
        self._group: str | None = None
        self._datasets: dict[str, tuple[Any, Header]] = {}  # those of `_group`
        self._remarks: dict[str, str] = {}  # on the other things in `_group`

    def children(self, group: str = "") -> list[str]:
        """The names in a group; none where there is no such group."""
        with self._explained(group):
            node = self._find(group)
            return list(node) if isinstance(node, self._h5py.Group) else []

    def attributes(self, key: str = "", *, skip: tuple[str, ...] = ()) -> dict[str, Any]:
        """The attributes of a group or dataset, as plain Python values."""
        with self._explained(key):
            stored = self._find(key).attrs
            values = {name: np.asarray(stored[name]) for name in stored if name not in skip}
        # Lists of text come as arrays of objects.
        texts = (
            name for name, value in values.items() if {type(one) for one in value.flat} == {str}
        )
        values |= {name: values[name].astype(str) for name in texts}
        return {
            name: (_text(value) if value.dtype.kind == "S" else value).tolist()
            for name, value in values.items()
            if value.dtype.kind in "biufSU"
        }

    def headers(self, group: str = "") -> Mapping[str, Header]:
        group = group.strip("/")
        if group != self._group:
            self._remarks = {}
            with self._explained(group):
                found = self._locate(group)
                datasets = dict(self._walk(*found, group, ())) if found else {}
            self._group, self._datasets = group, datasets
        skip = len(group) + bool(group)
        return {key[skip:]: header for key, (_, header) in self._datasets.items()}

    def remarks(self, group: str = "") -> Mapping[str, str]:
        self.headers(group)
        return below(self._remarks, group)

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        where = f"{self._where}: {key}"
        with self._explained(key):
            dataset, header = self._datasets.get(key) or self._dataset(key)
            rows = row_range(check_size(header, where), start, stop, where)
            for run in blocks_of(rows, header):
                part = slice(run.start, run.stop) if header.shape else ()
                if len(header.shape) > len(dataset.shape):
                    yield decode_images(list(map(bytes, dataset[part])), header, where)
                elif header.dtype.kind == "U":
                    yield np.asarray(_text(dataset[part]), header.dtype)
                else:
                    yield _read_rows(dataset, run) if header.shape else np.asarray(dataset[()])

    def read_stacked(self, key: str, position: int) -> Iterator[NDArray[Any]]:
        """One place of the first axis, in blocks along the second, as it may not fit in memory."""
        where = f"{self._where}: {key}"
        with self._explained(key):
            dataset, stack = self._datasets.get(key) or self._dataset(key)
            row_range(stack, position, position + 1, where)
            if len(stack.shape) > len(dataset.shape):  # one large picture
                yield next(self.read(key, position, position + 1))[0]
                return
            header = Header(stack.dtype, stack.shape[1:])
            for run in blocks_of(range(check_size(header, where).shape[0]), header):
                yield np.asarray(dataset[position, run.start : run.stop])

    def image_files(self, key: str, start: int | None, stop: int | None) -> Iterator[bytes]:
        where = f"{self._where}: {key}"
        with self._explained(key):
            dataset, header = self._datasets.get(key) or self._dataset(key)
            if len(header.shape) > len(dataset.shape):
                for run in blocks_of(row_range(header, start, stop, where), header):
                    rows = map(bytes, dataset[run.start : run.stop])
                    yield from checked_files(rows, header, where)

    def _dataset(self, key: str) -> tuple[Any, Header]:
        node = self._find(key)
        header = self._header(node, key) if isinstance(node, self._h5py.Dataset) else None
        if header is None:
            raise SourceError(f"{self._where}: has no array {key!r}; check the recipe's key")
        return node, header

    def _header(self, dataset: Any, key: str) -> Header | None:
        """None for what is not a plain array: compounds, references and ragged rows."""
        creation = dataset.id.get_create_plist()
        if creation.get_external_count() or creation.get_layout() == self._h5py.h5d.VIRTUAL:
            raise SourceError(
                f"{self._where}: {key} keeps its values in other files (external or virtual "
                "storage), which are not followed; copy it into one file with "
                "`h5repack -l CONTI`"
            )
        if set(_filters_of(dataset)) - _BUILT_IN_FILTERS:
            with suppress(MissingExtraError):  # Without it, reading names the missing filter.
                import_extra("hdf5plugin", extra="hdf5")
        dtype, shape = dataset.dtype, dataset.shape
        if shape is None:
            return None
        where = f"{self._where}: {key}"
        is_numbers = len(shape) > 2 and dtype.kind in "biufc"
        if not is_numbers:  # some of it is read below
            check_size(Header(dtype, shape), where)
        is_bytes = dtype.kind == "S" or self._h5py.check_vlen_dtype(dtype) == np.uint8
        if ((len(shape) == 1 and is_bytes) or (len(shape) == 2 and dtype == np.uint8)) and all(
            shape
        ):
            encoded = image_header(bytes(dataset[0]), shape[0], where)
            if encoded:
                return encoded
        if self._h5py.check_string_dtype(dtype):
            return Header(_text(dataset[()]).dtype, shape)  # The longest text sets the width.
        return Header(np.dtype(dtype.str), shape) if dtype.kind in "biufc" else None

    def _walk(
        self, path: str, node: Any, key: str, above: tuple[Any, ...]
    ) -> Iterator[tuple[str, tuple[Any, Header]]]:
        if self._h5py.h5a.get_num_attrs(node.id):
            # Those of the group that is walked become "@name" below it.
            owner = key if above else posixpath.join(key, "")
            self._remarks |= {f"{owner}@{name}": ATTRIBUTES for name in node.attrs}
        if isinstance(node, self._h5py.Dataset):
            if header := self._header(node, key):
                yield key, (node, header)
            else:
                self._remarks[key] = "compound, ragged or empty, so not read; save plain arrays."
        elif isinstance(node, self._h5py.Group) and node not in above:
            if len(above) > _MAX_DEPTH:
                raise SourceError(f"{self._where}: {key} nests too deeply; flatten its groups")
            for name in node:
                if found := self._follow(path, node, name, 0):
                    yield from self._walk(*found, posixpath.join(key, name), (*above, node))

    def _find(self, key: str) -> Any:
        found = self._locate(key)
        return found[1] if found else None

    def _locate(self, key: str) -> tuple[str, Any] | None:
        return self._follow(self._path, self._root(self._path), key, 0)

    def _follow(self, path: str, node: Any, key: str, links: int) -> tuple[str, Any] | None:
        """The file and object at `key`. HDF5 itself would follow a link to any file at all."""
        if links > _MAX_LINKS:
            raise SourceError(f"{self._where}: the links at {key} form a loop; remove one")
        node = self._root(path) if key.startswith("/") else node
        for name in (part for part in key.split("/") if part not in ("", ".")):
            if not isinstance(node, self._h5py.Group) or not node.id.links.exists(name.encode()):
                return None
            kind = node.id.links.get_info(name.encode()).type
            if kind == self._h5py.h5l.TYPE_HARD:
                node = node[name]
                continue
            link = node.get(name, getlink=True)
            if kind == self._h5py.h5l.TYPE_EXTERNAL:
                target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link.filename))
                if target.startswith(("/", "../")) or not self._files.stat(target):
                    raise SourceError(
                        f"{self._where}: {name} links to {link.filename}, which is not a file "
                        "inside the source; ingest the folder that holds both files, "
                        "with a relative link"
                    )
                path, node = target, self._root(target)
            found = self._follow(path, node, link.path, links + 1)
            if found is None:
                return None
            path, node = found
        return path, node

    def _root(self, path: str) -> Any:
        if path not in self._roots:
            file = self._stack.enter_context(self._files.open(path))
            try:
                opened = self._h5py.File(file, "r", rdcc_nbytes=32 << 20)
            except OSError as error:
                raise SourceError(
                    f"{self._files.describe(path)}: does not open as HDF5; {_cause(file, error)}"
                ) from error
            self._roots[path] = self._stack.enter_context(opened)
        return self._roots[path]

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            raise SourceError(
                f"{self._where}: {key or '/'} does not read ({error}); its writer probably never "
                "closed the file, or it is damaged, so fetch or record it again"
            ) from error


def _filters_of(dataset: Any) -> list[int]:
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]


def _read_rows(dataset: Any, rows: range) -> NDArray[Any]:
    """`dataset[rows]`, inflated here: h5py decodes under one lock, so threads would take turns."""
    chunk_shape, dtype = dataset.chunks, dataset.dtype
    chunk_bytes = math.prod(chunk_shape or (0,)) * dtype.itemsize
    filters = _filters_of(dataset) if _LEAST_CHUNK_BYTES <= chunk_bytes <= BLOCK_BYTES else []
    if (
        filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE])
        or dtype.kind not in "iuf"
        or dataset.id.get_type().get_precision() != 8 * dtype.itemsize
        or chunk_shape[0] > 2 * len(rows)  # HDF5's cache serves the clips that share a chunk.
    ):
        return np.asarray(dataset[rows.start : rows.stop])
    block = np.empty((len(rows), *dataset.shape[1:]), dtype)
    first_row = rows.start - rows.start % chunk_shape[0]
    bounds = [(rows.start, rows.stop), *((0, size) for size in dataset.shape[1:])]
    origins = [first_row] + [0] * (block.ndim - 1)
    axes = [_cuts(*axis) for axis in zip(origins, chunk_shape, bounds, strict=True)]
    read_chunk = dataset.id.read_direct_chunk
    for cut in product(*axes):
        corner, in_chunk, in_block = zip(*cut, strict=True)
        try:
            skipped_filters, stored = read_chunk(corner)
        except RuntimeError:  # A chunk that was never written holds the fill value.
            skipped_filters = True
        if skipped_filters:
            return np.asarray(dataset[rows.start : rows.stop])
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        plain = np.frombuffer(inflater.decompress(stored, chunk_bytes + 1), np.uint8)
        if not inflater.eof or len(plain) != chunk_bytes:
            raise OSError(f"the chunk at {corner} inflates to the wrong size")
        if _SHUFFLE in filters:
            plain = np.stack(list(plain.reshape(dtype.itemsize, -1)), axis=1)
        block[in_block] = plain.view(dtype).reshape(chunk_shape)[in_chunk]
    return block


def _cuts(origin: int, step: int, bounds: tuple[int, int]) -> list[tuple[int, slice, slice]]:
    """For each chunk along an axis: its corner, the part wanted, and where that part goes."""
    start, stop = bounds
    spans = ((at, max(at, start), min(at + step, stop)) for at in range(origin, stop, step))
    return [(at, slice(a - at, b - at), slice(a - start, b - start)) for at, a, b in spans]


def _text(values: Any) -> NDArray[np.str_]:
    return np.strings.decode(np.asarray(values, np.bytes_), "utf-8", "backslashreplace")


def _cause(file: Any, error: OSError) -> str:
    file.seek(0)
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        return "it does not start as an HDF5 file does, so check what wrote or downloaded it"
    if "truncated" in str(error):
        return "it is shorter than its header says, so it was probably cut off; fetch it again"
    return (
        "its writer is still running, or stopped without closing it; "
        f"`h5clear -s` may recover it, or else record it again ({error})"
    )


@contextmanager
def open(files: Files, path: str) -> Iterator[Hdf5]:
    with ExitStack() as stack:
        with explained(files, path):
            container = Hdf5(files, path, stack)
        yield container
