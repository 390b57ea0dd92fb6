"""One content, stored in every format. Each part is built once, and kept in a scratch folder.

The peers come in three set-ups: Blosc LZ4HC by frame, zstd 3 over four frames, and the lake's own
chunks, byte for byte.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product, repeat
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import hdf5plugin
import lance
import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import NDArray

import cliplake
from benchmarks.contents import CONTENTS, FRAMES
from cliplake.catalog.tables.commit import latest_catalog
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.storage import layout
from cliplake.storage.rows import RowType
from cliplake.storage.stores.locations import open_store

STREAM = "values"
USUAL, OURS = ("lz4hc", "zstd3"), "ours"
_SHARD_CHUNKS = 1024


class Array(NamedTuple):
    path: str  # of the Zarr array, within the content's folder
    codec: str
    rows: int
    chunk_rows: int
    strips: int = 1


@dataclass(frozen=True)
class Setup:
    """Where each clip lies in the chunked arrays that a set-up's formats all hold."""

    arrays: list[Array]
    array_of_clip: NDArray[np.int64]
    start_of_clip: NDArray[np.int64]

    @staticmethod
    def load(folder: Path, name: str) -> "Setup":
        arrays, numbers, starts = json.loads((folder / name / "setup.json").read_text())
        return Setup([Array(*array) for array in arrays], np.array(numbers), np.array(starts))


def source(folder: Path) -> NDArray[Any]:
    """All the clips, as a memory map."""
    return np.load(folder / "source" / "raw.npy", mmap_mode="r")  # type: ignore[no-any-return]


def size_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in files(path))


def files(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def build(folder: Path, *, again: bool = False, share: float = 1) -> None:
    """Make what is absent of the content that the folder is named for; `again` remakes the lake.

    `share` scales the content's size.
    """
    write_source = partial(_write_source, share=share)
    parts: dict[str, Callable[[Path], None]] = {"source": write_source, OURS: _write_ours}
    for name, write in (parts | dict.fromkeys(USUAL, _write_usual)).items():
        if (again and name == OURS) or not (folder / name / "done").exists():
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).mkdir(parents=True)
            write(folder / name)
            (folder / name / "done").touch()


def lake_chunks(folder: Path) -> dict[str, Iterator[bytes]]:
    """The chunks of each of the lake's arrays, without their CRCs."""
    store = open_store(folder / OURS / "lake")

    def chunks(array: layout.StoredArray) -> Iterator[bytes]:
        shard = store.read(array.shard_file)
        bounds, _ = layout.unpack_index(store.location, array, shard[array.index_start :])
        for start, stop in zip(bounds[:-1], bounds[1:] - layout.CRC_BYTES, strict=True):
            yield shard[start:stop]

    return {f"{OURS}/lake/{a.path}": chunks(a) for a in stored_arrays(latest_catalog(store))}


def holds_plain_rows(name: str, row: NDArray[Any]) -> bool:
    """Nobody keeps state vectors in Lance as blobs: they are a column."""
    return name != OURS and row.nbytes < layout.FRAME_BYTES


def _write_source(place: Path, share: float) -> None:
    content, clips = CONTENTS[place.parent.name], []
    for clip in content.clips():
        clips.append(np.ascontiguousarray(clip))
        if len(clips) * clip.nbytes >= share * content.size_bytes:
            break
    np.save(place / "raw.npy", np.stack(clips))
    (place / "npz").mkdir()

    def save(number: int) -> None:
        np.savez_compressed(place / "npz" / f"{number:06}.npz", **{STREAM: clips[number]})

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(len(clips))))


def _write_ours(place: Path) -> None:
    lake = cliplake.ingest(place.parent / "source" / "npz", place / "lake")
    assets = lake.sql(f"select * from assets where stream = '{STREAM}' order by sample_id")
    arrays = [
        Array(f"{OURS}/lake/{array.path}", array.codec, array.rows, array.chunk_rows, array.strips)
        for array in stored_arrays(latest_catalog(open_store(place / "lake")))
    ]
    numbers = {array.path: number for number, array in enumerate(arrays)}
    of_clip = [numbers[f"{OURS}/lake/{path}"] for path in assets["zarr_path"]]
    chunks = lake_chunks(place.parent)
    by_array = [list(chunks[array.path]) for array in arrays]
    _write_peers(place, arrays, of_clip, assets["zarr_start"].to_list(), by_array)


def _write_usual(place: Path) -> None:
    clips = source(place.parent)
    rows = np.asarray(clips).reshape(-1, *clips.shape[2:])
    compressor: Any
    if place.name == "lz4hc":
        codec, chunk_rows = numcodecs.Blosc("lz4hc", 5), 1
        compressor = zarr.codecs.BloscCodec(cname="lz4hc", clevel=5, shuffle="shuffle")
    else:
        codec, chunk_rows, compressor = numcodecs.Zstd(3), 4, zarr.codecs.ZstdCodec(level=3)
    if rows[0].nbytes < layout.FRAME_BYTES:
        chunk_rows = FRAMES
    zarr.create_array(
        place / "zarr",
        data=rows,
        chunks=(chunk_rows, *rows.shape[1:]),
        shards=(chunk_rows * _SHARD_CHUNKS, *rows.shape[1:]),
        compressors=compressor,
    )
    with ThreadPoolExecutor() as pool:
        chunks = list(pool.map(codec.encode, rows.reshape(-1, chunk_rows * rows[0].size)))
    name = "shuffle-lz4" if place.name == "lz4hc" else "zstd"
    array = Array(f"{place.name}/zarr", name, len(rows), chunk_rows)
    _write_peers(place, [array], [0] * len(clips), list(range(0, len(rows), FRAMES)), [chunks])


def blobs_of(array: Array, chunks: list[bytes]) -> list[bytes]:
    """The strips of the same rows, end to end."""
    return [b"".join(chunks[at : at + array.strips]) for at in range(0, len(chunks), array.strips)]


def stages(codec: str) -> list[str]:
    """The compressors that one of the lake's codecs consists of, in the order of writing."""
    return {"raw": [], "zstd": ["zstd"], "lz4+zstd": ["blosc", "zstd"]}.get(codec, ["blosc"])


def _hdf5_filters(codec: str) -> Any:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for stage in stages(codec):
        one = hdf5plugin.Zstd() if stage == "zstd" else hdf5plugin.Blosc("lz4hc")
        properties.set_filter(one.filter_id, h5py.h5z.FLAG_OPTIONAL, one.filter_options)
    return properties


def _write_peers(
    place: Path,
    arrays: list[Array],
    array_of_clip: list[int],
    start_of_clip: list[int],
    chunks: list[list[bytes]],
) -> None:
    (place / "setup.json").write_text(json.dumps([arrays, array_of_clip, start_of_clip]))
    clips = source(place.parent)
    row = clips[0, 0]
    with h5py.File(place / "hdf5", "w") as file:
        for number, array in enumerate(arrays):
            part = RowType(row.dtype, row.shape).strip_shape if array.strips > 1 else row.shape
            shape = (len(chunks[number]) // array.strips * array.chunk_rows, *row.shape)
            chunk_shape = (array.chunk_rows, *part)
            dataset = file.create_dataset(
                str(number), shape, row.dtype, chunks=chunk_shape, dcpl=_hdf5_filters(array.codec)
            )
            corners = product(*map(range, repeat(0), shape, chunk_shape))
            for corner, chunk in zip(corners, chunks[number], strict=True):
                dataset.id.write_direct_chunk(corner, chunk)
    if holds_plain_rows(place.name, row):
        column = pa.FixedSizeListArray.from_arrays(pa.array(clips.reshape(-1)), row.size)
    else:
        blobs = [
            blob for array, own in zip(arrays, chunks, strict=True) for blob in blobs_of(array, own)
        ]
        column = pa.array(blobs, pa.large_binary())
    lance.write_dataset(pa.table({STREAM: column}), place / "lance")
