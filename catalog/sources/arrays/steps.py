"""A file with keys for each step, such as `frames/0007/rgb`, read as one array for each name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    blocks_of,
    check_size,
    look_up,
    read_array,
    row_range,
)
from cliplake.catalog.sources.arrays.encoded import checked_files, decode_images, image_header
from cliplake.catalog.sources.arrays.episodes import STEPS, numbered_keys


class Steps:
    """Its one group is `STEPS`. Keys that belong to no step keep their names and values."""

    def __init__(self, container: Container, where: str) -> None:
        self._container, self._where = container, where
        stored = container.headers()
        numbered = numbered_keys(stored)
        self._headers = {key: stored[key] for key in numbered.pop(None, {})}
        self._keys: dict[str, list[str]] = {}  # of each step, by the name of their array
        self._pictures: set[str] = set()  # the arrays whose rows are image files
        self._remarks: dict[str, str] = {}
        by_name = defaultdict(list)
        for number in sorted(number for number in numbered if number is not None):
            for name, key in numbered[number].items():
                by_name[name].append(key)
        for name, keys in by_name.items():
            if 2 * len(keys) <= len(numbered) or name in self._headers:
                self._headers |= {key: stored[key] for key in keys}  # such as cam_0 and cam_1
            elif len(keys) < len(numbered):
                self._remarks[name] = "absent from some steps, so not read."
            elif header := self._stacked(name, keys, [stored[key] for key in keys]):
                self._headers[name], self._keys[name] = check_size(header, where), keys
            else:
                self._remarks[name] = "of another shape from step to step, so not read."

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return self._headers

    def remarks(self) -> Mapping[str, str]:
        return self._remarks

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        name = _name(key)
        header, where = look_up(self._headers, name, self._where), f"{self._where}: {name}"
        if name not in self._keys:
            yield from self._container.read(name, start, stop)
            return
        for run in blocks_of(row_range(header, start, stop, where), header):
            rows = [
                read_array(self._container, one) for one in self._keys[name][run.start : run.stop]
            ]
            if name in self._pictures:
                yield decode_images([row.tobytes() for row in rows], header, where)
            else:
                yield np.array(rows, header.dtype).reshape(len(run), *header.shape[1:])

    def image_files(self, key: str, start: int | None, stop: int | None) -> Iterator[bytes]:
        if (name := _name(key)) in self._pictures:
            files = (
                read_array(self._container, one).tobytes() for one in self._keys[name][start:stop]
            )
            yield from checked_files(files, self._headers[name], f"{self._where}: {name}")

    def _stacked(self, name: str, keys: list[str], rows: list[Header]) -> Header | None:
        dtype, shape = rows[0]
        if dtype == np.uint8 and len(shape) == 1:
            picture = image_header(
                read_array(self._container, keys[0]).tobytes(), len(keys), self._where
            )
            if picture:
                self._pictures.add(name)
                return picture
        if any(row.shape != shape or row.dtype.kind != dtype.kind for row in rows):
            return None
        widest = max((row.dtype for row in rows), key=lambda one: one.itemsize)
        return Header(widest, (len(keys), *shape))


def _name(key: str) -> str:
    return key.removeprefix(STEPS).lstrip("/")
