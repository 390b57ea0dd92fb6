"""TensorFlow's two encodings: the records of a TFRecord file, and the `Example` that each holds."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from cliplake.errors import SourceError

_HEAD = struct.Struct("<QI")  # the size of a record's content, and the CRC of that size
_CRC_BYTES = 4
_BYTES_LIST, _FLOAT_LIST, _INT_LIST = 1, 2, 3
_VARINT, _SIZED, _FOUR_BYTES = 0, 2, 5  # protobuf's wire types


class RecordFile:
    """The records of a file, by number. The file has no index, so each is found from the last."""

    def __init__(self, file: BinaryIO, size_bytes: int, where: str) -> None:
        self._file, self._size_bytes, self._where = file, size_bytes, where
        self._starts = [0]

    def read(self, number: int) -> bytes:
        for earlier in range(len(self._starts) - 1, number):
            self._enter(earlier)
        content = self._file.read(self._enter(number))
        if _masked_crc(content) != int.from_bytes(self._file.read(_CRC_BYTES), "little"):
            raise self._damaged(number, "has content that fails its CRC")
        return content

    def is_last(self, number: int) -> bool:
        """Whether the file ends with this record, which has been read."""
        return self._starts[number + 1] == self._size_bytes

    def _enter(self, number: int) -> int:
        """Go to a record's content, and give its size."""
        start = self._starts[number]
        self._file.seek(start)
        head = self._file.read(_HEAD.size)
        if len(head) < _HEAD.size:
            raise self._damaged(number, "is absent, as the file is cut off")
        size_bytes, crc = _HEAD.unpack(head)
        if _masked_crc(head[:8]) != crc:
            raise self._damaged(number, "has a length that fails its CRC")
        stop = start + _HEAD.size + size_bytes + _CRC_BYTES
        if stop > self._size_bytes:
            raise self._damaged(number, f"is cut off, {stop - self._size_bytes:,} bytes short")
        if number + 1 == len(self._starts):
            self._starts.append(stop)
        return int(size_bytes)

    def _damaged(self, number: int, fault: str) -> SourceError:
        return SourceError(f"{self._where}: record {number} {fault}; download the file again")


class Example:
    """Flat lists of values by key. A list is decoded only when it is asked for."""

    def __init__(self, content: bytes) -> None:
        self._features: dict[str, memoryview] = {}
        for _, features in _fields(memoryview(content)):
            for _, entry in _fields(features):
                parts = dict(_fields(entry))
                self._features[str(parts[1], "utf-8")] = parts.get(2, memoryview(b""))

    def keys(self) -> list[str]:
        return list(self._features)

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def blobs(self, key: str) -> list[memoryview]:
        return self._parts(key, _BYTES_LIST)

    def floats(self, key: str) -> NDArray[np.float32]:
        return np.frombuffer(b"".join(self._parts(key, _FLOAT_LIST)), "<f4")

    def integers(self, key: str) -> NDArray[np.int64]:
        return _varints(np.frombuffer(b"".join(self._parts(key, _INT_LIST)), np.uint8))

    def _parts(self, key: str, kind: int) -> list[memoryview]:
        """Numbers come packed in one part or as a part each, with the same bytes either way."""
        if key not in self._features:
            raise ValueError("the record lacks it")
        lists = list(_fields(self._features[key]))
        if any(number != kind for number, _ in lists):
            raise ValueError("the record holds another type")
        return [part for _, values in lists for _, part in _fields(values)]


def _masked_crc(content: bytes) -> int:
    crc = int(google_crc32c.value(content))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and the bytes of each field of a protobuf message."""
    stop, size = 0, len(message)
    while stop < size:
        tag, start = message[stop], stop + 1  # an Example has no field numbered past 15
        if tag & 7 == _SIZED:
            length, start = _varint(message, start)
            stop = start + length
        elif tag & 7 == _VARINT:
            _, stop = _varint(message, start)
        elif tag & 7 == _FOUR_BYTES:
            stop = start + 4
        else:
            raise ValueError("not a tf.train.Example")
        if stop > size:
            raise ValueError("not a tf.train.Example")
        yield tag >> 3, message[start:stop]


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    """The number that starts here, at seven bits a byte, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = message[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise ValueError("not a tf.train.Example")


def _varints(content: NDArray[np.uint8]) -> NDArray[Any]:
    """`_varint` for a whole list, of which a flow field has millions."""
    is_last = content < 128
    if is_last.all():
        return content.astype(np.int64)
    if not is_last[-1]:
        raise ValueError("a number is cut off")
    # A number's highest bits come last, so each is built up from its end.
    positions = np.flatnonzero(is_last)
    values = content[positions].astype(np.int64)
    sizes = np.diff(positions, prepend=-1)
    if sizes.max() > 10:
        raise ValueError("a number has more than 64 bits")
    for back in range(1, sizes.max()):
        longer = values << 7 | content.take(positions - back, mode="clip") & 127
        np.copyto(values, longer, where=sizes > back)
    return values
