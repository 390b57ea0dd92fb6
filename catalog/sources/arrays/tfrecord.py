"""A shard of a TFDS folder. Its keys are a record's number, then a feature: `3/steps/action`."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    below,
    blocks_of,
    check_size,
    look_up,
    row_range,
    rows_in_memory,
)
from cliplake.catalog.sources.arrays.encoded import checked_files, decode_images, image_header
from cliplake.catalog.sources.arrays.tf_example import Example, RecordFile
from cliplake.catalog.sources.arrays.tfds_folder import (
    FEATURES,
    INFO,
    Feature,
    read_features,
    read_info,
    shards,
)
from cliplake.catalog.sources.files import Files, limits
from cliplake.errors import SourceError
from cliplake.storage.video.packets import Bytes

STEPS = "steps/"  # of the features that RLDS has for each step
SIZES_SUFFIX = "_sizes"  # of the array that says how much of each padded row is real
FIRST_TEXTS = "first_texts"  # a group: the first value of each text that has one a step
_LEAST_TEXT_WIDTH = 128


class _Pictures:
    """The frames of one record, which are decoded only when they are read."""

    def __init__(self, rows: Sequence[memoryview], feature: Feature, where: str) -> None:
        self.rows, self.where = rows, where
        stored = image_header(bytes(rows[0]), len(rows), where)
        if stored is None:
            raise ValueError("its first picture is neither a JPEG nor a PNG")
        self.stored = self.header = stored
        if feature.dtype == "float32":  # TFDS spreads each value over an RGBA pixel
            self.header = Header(np.dtype("<f4"), (*stored.shape[:3], 1))
        elif len(stored.shape) == 3 and feature.shape[-1:] == (1,):
            self.header = Header(stored.dtype, (*stored.shape, 1))

    def decode(self, run: range) -> NDArray[Any]:
        block = decode_images(self.rows[run.start : run.stop], self.stored, self.where)
        return block.view(self.header.dtype).reshape(len(run), *self.header.shape[1:])


_Values = NDArray[Any] | _Pictures


class _Shard:
    def __init__(self, files: Files, path: str, records: RecordFile) -> None:
        folder, self._where, self._records = path.rpartition("/")[0], files.describe(path), records
        self._features = read_features(files, folder)
        counts = {s.path: s.record_count for s in shards(read_info(files, folder), folder)}
        self._record_count = counts.get(path)
        # Each of a clip's streams asks for the same record.
        self._number = ""
        self._values: dict[str, _Values] = {}
        self._headers: dict[str, Header] = {}
        self._stored_keys: list[str] = []

    def headers(self, group: str = "") -> Mapping[str, Header]:
        inner = self._load(group)
        return below(self._headers, inner) if inner else self._headers

    def remarks(self, group: str = "") -> Mapping[str, str]:
        self._load(group)
        # A nested or shaped feature is stored as several keys below its own.
        described = tuple(f"{key}/" for key in self._features)
        others = (key for key in self._stored_keys if not f"{key}/".startswith(described))
        return dict.fromkeys(others, f"{FEATURES} does not describe it, so it is not read.")

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        key = self._load(key)
        values = look_up(self._values, key, self._where)
        if isinstance(values, np.ndarray):
            return rows_in_memory(values, start, stop, self._where)
        rows = row_range(values.header, start, stop, self._where)
        return map(values.decode, blocks_of(rows, values.header))

    def image_files(self, key: str, start: int | None, stop: int | None) -> Iterator[Bytes]:
        key = self._load(key)
        values = look_up(self._values, key, self._where)
        if isinstance(values, _Pictures):
            rows = row_range(values.header, start, stop, self._where)
            files = values.rows[rows.start : rows.stop]
            yield from checked_files(files, values.stored, values.where)

    def _load(self, key: str) -> str:
        """Parse the record with which a key starts, and give the rest of the key."""
        number, _, rest = key.partition("/")
        if not number.isdecimal():
            raise SourceError(
                f"{self._where}: holds many records; give the stream a `group`, the record's number"
            )
        if number != self._number:
            self._number, self._values = "", {}  # frees the last record before the next is read
            self._values, self._number = self._parse(int(number)), number
            self._headers = {
                key: Header(v.dtype, v.shape) if isinstance(v, np.ndarray) else v.header
                for key, v in self._values.items()
            }
        return rest

    def _parse(self, number: int) -> dict[str, _Values]:
        where = f"{self._where}: record {number}"
        content = self._records.read(number)
        if number + 1 == self._record_count and not self._records.is_last(number):
            raise SourceError(
                f"{where} is the last that {INFO} lists, but the file goes on; use the {INFO} "
                "that was written with it"
            )
        values: dict[str, _Values] = {}
        key = "its content"
        try:
            example = Example(content)
            self._stored_keys = example.keys()
            for key, feature in self._features.items():
                if feature.is_readable and (key in example or not feature.optional):
                    values.update(_arrays(example, key, feature, f"{where}, {key}"))
        except SourceError:
            raise
        except (ValueError, LookupError, zlib.error) as error:
            raise SourceError(
                f"{where}: {key} is not what {FEATURES} describes ({error}); use the {FEATURES} "
                "that was written with it"
            ) from error
        return values


def _arrays(
    example: Example, key: str, feature: Feature, where: str
) -> Iterator[tuple[str, _Values]]:
    """A feature's array, and those that go with it."""
    is_nested = len(feature.lengths) == 2
    rows = _rows(example, key, feature, where)
    if isinstance(rows, _Pictures):
        if len(feature.lengths) == 1:
            yield key, rows
            return
        rows = rows.decode(range(len(rows.rows)))
    if isinstance(rows, list):
        yield key + SIZES_SUFFIX, np.array([row.shape for row in rows], np.int64)
        rows = _padded(rows, where)
    if is_nested:
        lengths = example.integers(f"{key}/ragged_row_lengths_0")
        if lengths.sum() != len(rows):
            raise ValueError("its lengths do not add up")
        if None in feature.lengths[1:]:
            yield key + SIZES_SUFFIX, lengths
        rows = _padded(np.split(rows, lengths.cumsum()[:-1]), where)[: len(lengths)]
    if not feature.lengths:
        rows = rows.reshape(rows.shape[1:])
    elif key.startswith(STEPS) and rows.dtype.kind == "U" and rows.ndim == 1:
        first = np.array(next(filter(None, rows), ""), rows.dtype)
        yield f"{FIRST_TEXTS}/{key.rpartition('/')[2]}", first
    yield key, rows


def _rows(example: Example, key: str, feature: Feature, where: str) -> _Values | list[NDArray[Any]]:
    """The feature's tensors along one axis, whatever their nesting; a list if sizes may differ."""
    flat = "/ragged_flat_values" if len(feature.lengths) == 2 else ""
    count = None if feature.lengths else 1
    if feature.encoding == "none":
        is_float = np.dtype(feature.dtype).kind == "f"
        values = example.floats(key + flat) if is_float else example.integers(key + flat)
        return _shaped(values.astype(feature.dtype, copy=False), (count, *feature.shape))
    if feature.encoding == "text":
        blobs = example.blobs(key + flat)
        if not feature.shape and blobs and image_header(bytes(blobs[0]), len(blobs), where):
            return _Pictures(blobs, feature, where)
        return _shaped(_texts(blobs), (count, *feature.shape))
    if feature.encoding == "image":
        if blobs := example.blobs(key + flat):
            return _Pictures(blobs, feature, where)
        return np.empty((0, *(size or 0 for size in feature.shape)), feature.dtype)

    # A tensor with several unknown sizes has its shape beside it.
    has_shapes = feature.shape.count(None) > 1
    blobs = example.blobs(f"{key}/value{flat}" if has_shapes else key + flat)
    shapes: Sequence[Sequence[int | None]] = [feature.shape for _ in blobs]
    if has_shapes:
        shapes = example.integers(f"{key}/shape{flat}").reshape(-1, len(feature.shape)).tolist()
    contents = map(_inflated if feature.encoding == "zlib" else bytes, blobs)
    tensors = [
        _shaped(np.frombuffer(content, feature.dtype), shape)
        for content, shape in zip(contents, shapes, strict=True)
    ]
    if not tensors:
        return np.empty((0, *(size or 0 for size in feature.shape)), feature.dtype)
    return tensors if feature.is_ragged and None in feature.shape else np.stack(tensors)


def _shaped(values: NDArray[Any], shape: Sequence[int | None]) -> NDArray[Any]:
    if not values.size and None in shape:  # NumPy cannot infer a size beside a 0
        return values.reshape([size or 0 for size in shape])
    return values.reshape([-1 if size is None else size for size in shape])


def _texts(blobs: Sequence[memoryview]) -> NDArray[np.str_]:
    """Widths come in few steps, since each takes arrays of its own in the lake."""
    texts = [str(blob, "utf-8") for blob in blobs]
    longest = max(map(len, texts), default=0)
    return np.array(texts, f"U{max(_LEAST_TEXT_WIDTH, 1 << longest.bit_length())}")


def _inflated(blob: memoryview) -> bytes:
    inflater = zlib.decompressobj()
    content = inflater.decompress(blob, limits.MAX_ROW_BYTES)
    if not inflater.eof:
        raise ValueError(f"it is cut off, or inflates to over {limits.MAX_ROW_BYTES:,} bytes")
    return content


def _padded(rows: Sequence[NDArray[Any]], where: str) -> NDArray[Any]:
    shape = np.max([row.shape for row in rows], axis=0).tolist()
    header = check_size(Header(rows[0].dtype, (len(rows), *shape)), where)
    padded = np.zeros(header.shape, header.dtype)
    for target, row in zip(padded, rows, strict=True):
        target[tuple(map(slice, row.shape))] = row
    return padded


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    info = files.stat(path)
    if info is None:
        raise files.absent(path)
    with files.open(path) as file:
        yield _Shard(files, path, RecordFile(file, info.size_bytes, files.describe(path)))
