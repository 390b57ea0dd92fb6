"""JSON as arrays: objects nest by "/", and lists of objects are transposed."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import Container, InMemory, below
from cliplake.catalog.sources.files import Files, limits
from cliplake.catalog.sources.files.paths import join
from cliplake.errors import SourceError

Arrays = dict[str, NDArray[Any]]
_MAX_AXES = 32


class Document(InMemory):
    """The arrays of a JSON value, which is read when one is first asked for."""

    def __init__(self, read: Callable[[], Any], where: str) -> None:
        self._read = cache(read)
        super().__init__(lambda: arrays_of(self._read(), where), where)

    def remarks(self, group: str = "") -> Mapping[str, str]:
        arrays = self.headers()
        unread = (key for key in _leaves([self._read()], "") if key not in arrays)
        reason = "ragged, of mixed types or absent from some rows, so no array."
        return below(dict.fromkeys(unread, reason), group)


def _leaves(values: list[Any], key: str) -> Iterator[str]:
    """The keys at or below `key` that hold a value other than null."""
    while values and all(type(value) is list for value in values):
        values = list(chain.from_iterable(values))
    if not set(map(type, values)) <= {dict, NoneType}:
        yield key
        return
    records = list(filter(None, values))
    for name in dict.fromkeys(chain.from_iterable(records)):
        yield from _leaves([one[name] for one in records if name in one], join(key, name))


def check_length(size_bytes: int, where: str) -> None:
    remedy = "save the arrays as NPZ"
    limits.check_limit(where, "bytes of JSON", size_bytes, limits.MAX_JSON_BYTES, remedy)


def embedded_arrays(text: str | bytes, key: str, where: str) -> Arrays:
    """The arrays of a text value that holds a JSON object or list; other text has none."""
    if text.lstrip()[:1] not in ("{", "[", b"{", b"["):
        return {}
    try:
        with _limited_depth(where):
            return dict(_columns([json.loads(text)], (), key, 0, where))
    except (json.JSONDecodeError, UnicodeDecodeError):
        return {}


def arrays_of(document: Any, where: str) -> Arrays:
    with _limited_depth(where):
        return dict(_columns([document], (), "", 0, where))


@contextmanager
def _limited_depth(where: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise SourceError(
            f"{where}: JSON nested past the limit of {limits.MAX_JSON_DEPTH} levels "
            "(docs/limits.md); flatten it"
        ) from None


def _columns(
    values: list[Any], shape: tuple[int, ...], key: str, depth: int, where: str
) -> Iterator[tuple[str, NDArray[Any]]]:
    """`values` are the cells of a grid of `shape`, flattened."""
    kinds = set(map(type, values))
    if depth >= limits.MAX_JSON_DEPTH and kinds & {list, dict}:
        raise RecursionError
    if kinds == {dict}:
        for name in values[0]:
            if all(name in value for value in values):
                cells = [value[name] for value in values]
                yield from _columns(cells, shape, join(key, name), depth + 1, where)
    elif kinds == {list}:
        if len(set(map(len, values))) == 1:
            cells = list(chain.from_iterable(values))
            yield from _columns(cells, (*shape, len(values[0])), key, depth + 1, where)
    elif len(shape) <= _MAX_AXES and (array := _exact(values, kinds, where)) is not None:
        yield key, array.reshape(shape)


def _exact(values: list[Any], kinds: set[type], where: str) -> NDArray[Any] | None:
    """The values as one array, where a dtype holds them all unchanged."""
    if kinds == {bool}:
        return np.array(values, bool)
    if kinds == {str}:
        size_bytes = 4 * len(values) * max(map(len, values))
        remedy = "shorten the longest text"
        limits.check_limit(where, "bytes of padded text", size_bytes, limits.MAX_ROW_BYTES, remedy)
        return np.array(values, str)
    if kinds == {int}:
        low, high = min(values), max(values)
        if low >= -(2**63) and high < 2**63:
            return np.array(values, np.int64)
        return np.array(values, np.uint64) if low >= 0 and high < 2**64 else None
    # Strict JSON has no NaN, so its writers put null.
    is_numbers = kinds <= {int, float, NoneType} and kinds != {NoneType}
    if is_numbers and all(abs(v) <= 2**53 for v in values if type(v) is int):
        return np.array(values, np.float64)
    return None


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    where = files.describe(path)
    with files.open(path) as file:
        check_length(file.seek(0, 2), where)
        file.seek(0)
        text = file.read()
    try:
        with _limited_depth(where):
            document = json.loads(text)
    except json.JSONDecodeError as error:
        raise SourceError(f"{where}: not valid JSON ({error}); correct it there") from error
    yield Document(lambda: document, where)
