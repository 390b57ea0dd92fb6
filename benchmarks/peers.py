"""The readers that the grid compares, each batched as far as its library allows.

Each returns a new array, as a batch that is still in use cannot be overwritten. The peers check no
checksum, except where a Zarr reader is given the lake's arrays. None caches decoded frames.
"""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the filters)
import lance
import numcodecs
import numpy as np
import tensorstore
import zarr
from numpy.typing import NDArray

import cliplake
from benchmarks import peers_data
from benchmarks.contents import FRAMES
from benchmarks.peers_data import OURS, STREAM, USUAL, Setup
from cliplake.storage.threads import usable_cores

Values = NDArray[Any]


@dataclass(frozen=True)
class Request:
    """From each clip, `length` frames that are `step` apart, and of each frame `crop`."""

    clips: NDArray[np.int64]
    starts: NDArray[np.int64]
    length: int
    step: int = 1
    crop: tuple[slice, ...] = ()

    @property
    def frames(self) -> NDArray[np.int64]:
        return self.starts[:, None] + self.step * np.arange(self.length)

    @property
    def span(self) -> int:
        return (self.length - 1) * self.step + 1

    def split(self, items: int) -> list["Request"]:
        parts = (slice(at, at + items) for at in range(0, len(self.clips), items))
        return [replace(self, clips=self.clips[part], starts=self.starts[part]) for part in parts]


class Peer:
    threaded = False  # if not, it is given a process a core
    most_frames: int | None = None  # a slow reader gains nothing from a batch larger than this

    def __init__(self, folder: Path, setup: str) -> None:
        self.folder, self.setup_name = folder, setup
        self.source = np.asarray(peers_data.source(folder))
        self.setup = Setup.load(folder, setup or OURS)

    def paths(self) -> list[Path]:
        """Where its stored bytes are."""
        return [self.folder / array.path for array in self.setup.arrays]

    def read(self, request: Request) -> Values:
        raise NotImplementedError

    def read_by_frame(self, request: Request) -> Values:
        clips, frames = request.clips.repeat(request.length), request.frames.reshape(-1)
        values = self.read(Request(clips, frames, 1, crop=request.crop))
        return values.reshape(-1, request.length, *values.shape[2:])

    def empty(self, request: Request) -> Values:
        row = self.source[0, 0][request.crop]
        return np.empty((len(request.clips), request.length, *row.shape), row.dtype)

    def rows(self, request: Request) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each item's array, and the rows that it takes of it."""
        starts = self.setup.start_of_clip[request.clips]
        return self.setup.array_of_clip[request.clips], starts[:, None] + request.frames

    def slices(self, request: Request, out: Values) -> Iterator[tuple[int, Any, Values]]:
        """An array, a key into it and the place for the result; adjacent items are merged."""
        arrays, rows = self.rows(request)
        follows = (arrays[1:] == arrays[:-1]) & (rows[1:, 0] == rows[:-1, -1] + request.step)
        firsts = np.flatnonzero(np.r_[True, ~follows])
        stops = np.r_[firsts[1:], len(arrays)]
        flat = out.reshape(-1, *out.shape[2:])
        columns = (arrays[firsts], rows[firsts, 0], rows[stops - 1, -1], firsts, stops)
        for array, low, high, first, stop in zip(*(c.tolist() for c in columns), strict=True):
            key = (slice(low, high + 1, request.step), *request.crop)
            yield array, key, flat[first * request.length : stop * request.length]


class Cliplake(Peer):
    threaded = True

    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        selection = cliplake.open(folder / OURS / "lake").select()
        self.clips = selection[STREAM]
        self._windows = cache(lambda length, step: selection.windows(length, step=step)[STREAM])

    def read(self, request: Request) -> Values:
        if request.length == FRAMES:
            return self.clips[request.clips].read()
        positions = request.clips * (FRAMES - request.span + 1) + request.starts
        windows = self._windows(request.length, request.step)
        return (windows[positions, :, *request.crop] if request.crop else windows[positions]).read()


class Hdf5(Peer):
    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        file = h5py.File(self.paths()[0], rdcc_nbytes=0)
        self._datasets = [file[str(number)] for number in range(len(file))]

    def paths(self) -> list[Path]:
        return [self.folder / self.setup_name / "hdf5"]

    def read(self, request: Request) -> Values:
        if request.step > 1 and self.source.ndim > 3:
            return self.read_by_frame(request)  # A strided selection of images is far slower.
        out = self.empty(request)
        for array, key, place in self.slices(request, out):
            # Indexing has a fast path, which is worth a copy for all but large results.
            if place.nbytes < 400_000:
                place[...] = self._datasets[array][key]
            else:
                self._datasets[array].read_direct(place, key)
        return out


@dataclass(frozen=True)
class _Strips:
    """A codec for Blosc frames end to end, each with one part of the same rows."""

    array: peers_data.Array
    row_bytes: int

    def decode(self, blob: Any, out: Values | None = None) -> Values:
        rows, blob = self.array.chunk_rows, memoryview(blob)
        out = np.empty(rows * self.row_bytes, np.uint8) if out is None else out
        parts = out.reshape(-1).view(np.uint8).reshape(rows, self.array.strips, -1)
        for strip in range(self.array.strips):
            size = int.from_bytes(blob[12:16], "little")
            plain = numcodecs.blosc.decompress(blob[:size])
            parts[:, strip], blob = np.frombuffer(plain, np.uint8).reshape(rows, -1), blob[size:]
        return out


class Lance(Peer):
    """One blob a chunk: one `take`, and then a decoding thread a core."""

    threaded = True

    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        self._dataset = lance.dataset(self.paths()[0])
        self._pool = ThreadPoolExecutor(usable_cores())
        numcodecs.blosc.use_threads = False
        codecs = {"blosc": numcodecs.Blosc(), "zstd": numcodecs.Zstd()}
        self._codecs = [[codecs[s] for s in peers_data.stages(a.codec)] for a in self.setup.arrays]
        for number, array in enumerate(self.setup.arrays):
            if array.strips > 1:
                self._codecs[number] = [_Strips(array, self.source[0, 0].nbytes)]
        self._chunk_rows = np.array([array.chunk_rows for array in self.setup.arrays])
        counts = -(-np.array([array.rows for array in self.setup.arrays]) // self._chunk_rows)
        self._first_blob = counts.cumsum() - counts

    def paths(self) -> list[Path]:
        return [self.folder / self.setup_name / "lance"]

    def read(self, request: Request) -> Values:
        arrays, rows = self.rows(request)
        row = self.source[0, 0]
        if peers_data.holds_plain_rows(self.setup_name, row):
            wanted, order = np.unique(rows.reshape(-1), return_inverse=True)
            column = self._dataset.take(wanted)[STREAM].combine_chunks()
            return column.flatten().to_numpy().reshape(len(wanted), -1)[order.reshape(rows.shape)]
        chunks, within = np.divmod(rows, self._chunk_rows[arrays, None])
        chunks += self._first_blob[arrays, None]
        wanted, blob_of_row = np.unique(chunks.reshape(-1), return_inverse=True)
        blobs = self._dataset.take(wanted)[STREAM]
        out = self.empty(request)
        flat = out.reshape(-1, *out.shape[2:])
        # A run is the rows that one item takes of one chunk.
        firsts = np.flatnonzero(np.diff(chunks, axis=1, prepend=-1))
        stops = np.r_[firsts[1:], rows.size]
        columns = (arrays[firsts // request.length], blob_of_row[firsts], within.flat[firsts])
        runs = np.column_stack([*columns, firsts, stops]).tolist()

        def decode(share: list[list[int]]) -> None:
            for array, number, low, first, stop in share:
                blob = blobs[number].as_buffer()
                codec, *outer_codecs = self._codecs[array] or [None]
                for outer in outer_codecs:
                    blob = outer.decode(blob)
                if codec and stop - first == self._chunk_rows[array] and not request.crop:
                    codec.decode(blob, flat[first:stop])
                    continue
                chunk = np.frombuffer(codec.decode(blob) if codec else blob, row.dtype)
                key = slice(low, low + (stop - first) * request.step, request.step)
                flat[first:stop] = chunk.reshape(-1, *row.shape)[key, *request.crop]

        # Threads lose more to the GIL than they gain on small chunks.
        threads = usable_cores() if row.nbytes * self._chunk_rows.max() > 60_000 else 1
        size = -(-len(runs) // threads)
        shares = [runs[at : at + size] for at in range(0, len(runs), size)]
        list((self._pool.map if threads > 1 else map)(decode, shares))
        return out


class TensorStore(Peer):
    threaded = True

    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        context = tensorstore.Context({"data_copy_concurrency": {"limit": usable_cores()}})
        specs = [{"driver": "zarr3", "kvstore": path.as_uri()} for path in self.paths()]
        self._arrays = [tensorstore.open(spec, context=context).result() for spec in specs]

    def read(self, request: Request) -> Values:
        out = self.empty(request)
        with tensorstore.Batch() as batch:
            reads = [
                (self._arrays[array][key].read(batch=batch), place)
                for array, key, place in self.slices(request, out)
            ]
        for future, place in reads:
            place[...] = future.result()
        return out


class ZarrPython(Peer):
    most_frames: int | None = 32
    pipeline: dict[str, str] = {}  # noqa: RUF012

    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        with zarr.config.set(self.pipeline):
            self._arrays = [zarr.open_array(path, mode="r").async_array for path in self.paths()]
        self._loop = asyncio.new_event_loop()

    def read(self, request: Request) -> Values:
        out = self.empty(request)

        async def fill(array: int, key: Any, place: Values) -> None:
            place[...] = await self._arrays[array].getitem(key)

        async def fill_all() -> None:
            await asyncio.gather(*(fill(*part) for part in self.slices(request, out)))

        self._loop.run_until_complete(fill_all())
        return out


class Zarrs(ZarrPython):
    threaded = True
    most_frames = 256
    pipeline = {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}  # noqa: RUF012

    def read(self, request: Request) -> Values:
        # zarrs hands strided keys back to zarr-python.
        return super().read(request) if request.step == 1 else self.read_by_frame(request)


class Npz(Peer):
    most_frames = 1

    def paths(self) -> list[Path]:
        return [self.folder / "source" / "npz"]

    def read(self, request: Request) -> Values:
        out = self.empty(request)
        for place, clip, frames in zip(out, request.clips, request.frames, strict=True):
            with np.load(self.paths()[0] / f"{clip:06}.npz") as file:
                place[...] = file[STREAM][frames, *request.crop]
        return out


class MemoryMap(Peer):
    def paths(self) -> list[Path]:
        return [self.folder / "source" / "raw.npy"]

    def read(self, request: Request) -> Values:
        return self.source[request.clips[:, None], request.frames, *request.crop]


CHUNKED = {
    "Lance": Lance,
    "HDF5": Hdf5,
    "TensorStore": TensorStore,
    "zarrs": Zarrs,
    "zarr-python": ZarrPython,
}
PEERS: dict[str, tuple[type[Peer], str]] = {
    "cliplake": (Cliplake, ""),
    **{f"{name} {setup}": (CHUNKED[name], setup) for name in CHUNKED for setup in (*USUAL, OURS)},
    "NPZ": (Npz, ""),
    "memory map": (MemoryMap, ""),
}
