"""The one converter: a task reads some assets from the source, and writes its own arrays.

It runs on any executor, so it takes and gives plain data, and uses no DuckDB or Polars.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX, Stream
from cliplake.catalog.sources.arrays import ArrayFile, open_container, video
from cliplake.catalog.sources.arrays.container import row_range
from cliplake.catalog.sources.arrays.encoded import jpeg_packets
from cliplake.catalog.sources.arrays.video_rows import are_uneven, frames_of_rows, read_times
from cliplake.catalog.sources.files import Files, open_archive
from cliplake.catalog.sources.files.diagnosis import TransferError
from cliplake.catalog.sources.guess.array_files import may_have_time_second
from cliplake.catalog.sources.keys import Unread, keys_taken, unread_keys
from cliplake.errors import CliplakeError, SourceError
from cliplake.storage.layout import StoredArray
from cliplake.storage.stores.store import Store
from cliplake.storage.video.packets import Bytes, Packets
from cliplake.storage.video.writer import append_packets
from cliplake.storage.write.writer import ArrayWriter

if TYPE_CHECKING:
    import polars as pl

PENDING_FOLDER = "pending"


class Asset(NamedTuple):
    """A row of `sources`."""

    key: int
    id: str
    origin: str
    path: str
    archive: str | None
    sha256: str | None
    archive_sha256: str | None
    group: str | None
    version: str | None
    position: int | None
    start: int | None
    stop: int | None

    @staticmethod
    def from_rows(sources: "pl.DataFrame") -> list["Asset"]:
        return [Asset(*row) for row in sources[:, : len(Asset._fields)].iter_rows()]


class Placement(msgspec.Struct, array_like=True):
    """A row of `placements`, before its stream has a name."""

    key: int
    id: str
    origin: str
    item: str = ""
    source_key: str = ""
    array: str | None = None
    start: int | None = None
    stop: int | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    digest: str | None = None


class Receipt(msgspec.Struct):
    placements: list[Placement]
    arrays: list[StoredArray]
    unread: list[Unread] = []


@dataclass(frozen=True)
class Task:
    """Assets in the order (archive, path, origin, key). Without a store, they are only hashed."""

    files: Files
    store: Store | None
    streams: Mapping[str, Stream]
    assets: Sequence[Asset]
    decode: bool = False  # whether to store video and JPEG frames as plain pixels

    @property
    def receipt_path(self) -> str:
        return receipt_path(self.streams, self.assets, self.decode)


def convert(task: Task, advance: Callable[[], object] = lambda: None) -> Receipt:
    """Run a task, unless an interrupted run has left its receipt."""
    if task.store is None:
        return _convert_assets(task, None, advance)
    if receipt := adopt_receipt(task.store, task.receipt_path):
        return receipt
    with ArrayWriter(task.store) as writer:
        receipt = _convert_assets(task, writer, advance)
        receipt.arrays = writer.close()
    leave_receipt(task.store, task.receipt_path, receipt)
    return receipt


def receipt_path(*work: object) -> str:
    """The same work gets the same name, which is how a repeated command finds what is done."""
    return f"{PENDING_FOLDER}/{xxhash.xxh3_128_hexdigest(msgspec.json.encode(work))}.json"


def leave_receipt(store: Store, path: str, receipt: Receipt) -> None:
    with store.writing(path) as draft:
        draft.write_bytes(msgspec.json.encode(receipt))


def adopt_receipt(store: Store, path: str) -> Receipt | None:
    try:
        receipt = msgspec.json.decode(store.read(path), type=Receipt)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    names = [name for array in receipt.arrays for name in array.files]
    return receipt if all(store.which_exist(names)) else None


def store_array(
    writer: ArrayWriter | None,
    placement: Placement,
    blocks: Iterable[NDArray[Any]],
    *,
    has_draws: bool = False,
) -> Placement:
    """Write one array, given in blocks along its first axis, and fill in its placement."""
    hasher, shapes = xxhash.xxh3_128(), []

    def rows() -> Iterator[NDArray[Any]]:
        for block in blocks:
            placement.dtype = block.dtype.str
            shapes.append(block.shape)
            block = np.ascontiguousarray(block)
            if has_draws and block.ndim > 1:
                # A row is one frame of one draw, so that a read can slice both.
                block = block.reshape(block.shape[0] * block.shape[1], *block.shape[2:])
            yield block
            # The writer has by now refused the dtypes that have no plain bytes.
            hasher.update(block.reshape(-1).view(np.uint8).data if block.nbytes else b"")

    if writer is None:
        for _ in rows():
            pass
    else:
        placed = writer.append(f"{placement.origin}/{placement.source_key}", rows())
        placement.array, placement.start, placement.stop = placed.path, placed.start, placed.stop
    placement.shape = (sum(shape[0] for shape in shapes), *shapes[0][1:]) if shapes[0] else ()
    hasher.update(f"{placement.dtype}{placement.shape}".encode())
    placement.digest = hasher.hexdigest()
    return placement


def store_packets(writer: ArrayWriter | None, placement: Placement, packets: Packets) -> Placement:
    """As `store_array`, for compressed frames. Their digest is of the packets, not the pixels."""
    hasher, track = xxhash.xxh3_128(), packets.track

    def data() -> Iterator[Bytes]:
        for content in packets.data:
            hasher.update(content)
            yield content

    if writer is None:
        for _ in data():
            pass
    else:
        stream = f"{placement.origin}/{placement.source_key}"
        placed = append_packets(writer, stream, replace(packets, data=data()))
        placement.array, placement.start, placement.stop = placed
    placement.dtype, placement.shape = track.dtype.str, (len(packets.shown), *track.frame_shape)
    hasher.update(packets.shown.astype("<i8").data)
    meaning = (track.codec, track.orientation, track.depth, placement.dtype, placement.shape)
    hasher.update(msgspec.json.encode(meaning))
    placement.digest = hasher.hexdigest()
    return placement


def _convert_assets(
    task: Task, writer: ArrayWriter | None, advance: Callable[[], object]
) -> Receipt:
    receipt = Receipt([], [])
    for _, in_archive in groupby(task.assets, lambda asset: asset.archive):
        assets = list(in_archive)
        with _files_holding(task.files, assets) as files:
            for _, in_file in groupby(assets, lambda asset: asset.path):
                for placements, unread in _convert_file(task, files, list(in_file), writer):
                    receipt.placements += placements
                    receipt.unread += unread
                    advance()
    return receipt


def _convert_file(
    task: Task, files: Files, assets: Sequence[Asset], writer: ArrayWriter | None
) -> Iterator[tuple[list[Placement], list[Unread]]]:
    """For each asset of one file: its arrays, and what no stream reads of its group."""
    first, is_optional = assets[0], all(task.streams[one.origin].optional for one in assets)
    with ExitStack() as stack:
        with _naming(first):
            if is_optional and first.archive and not files.glob(first.path):
                yield from (([Placement(one.key, one.id, one.origin)], []) for one in assets)
                return
            if first.sha256:
                files.check(first.path, first.sha256)
            container = stack.enter_context(open_container(files, first.path))
        groups: dict[int, dict[str, str]] = defaultdict(dict)  # of each clip's streams
        for asset in assets:
            groups[asset.key][asset.origin] = _group(asset, container)
        checked: set[str] = set()
        for asset in assets:
            with _naming(asset):
                placements = list(_convert_asset(task, files, asset, container, writer))
                own, unread = groups[asset.key], []
                if own[asset.origin] not in checked:
                    checked.add(own[asset.origin])
                    unread = list(unread_keys(container, task.streams, asset.origin, own))
            yield placements, unread


def _group(asset: Asset, container: ArrayFile) -> str:
    """A video has no groups, and its asset's `group` says where its rows' times are."""
    return "" if isinstance(container.opened, video.Video) else asset.group or ""


@contextmanager
def _files_holding(files: Files, assets: Sequence[Asset]) -> Iterator[Files]:
    """The assets' archive, or the source itself where they are loose."""
    archive, sha256 = assets[0].archive, assets[0].archive_sha256
    with ExitStack() as stack:
        if archive is not None:
            try:
                with _naming(assets[0]):
                    files = stack.enter_context(open_archive(files, archive, sha256=sha256))
            except SourceError as error:
                if sha256 and not isinstance(error, TransferError):
                    _name_altered_member(files, archive, assets)
                raise
        yield files


def _name_altered_member(files: Files, archive: str, assets: Sequence[Asset]) -> None:
    """Where an archive's hash is wrong, the member whose hash is wrong is the better report."""
    with ExitStack() as stack:
        try:
            members = stack.enter_context(open_archive(files, archive))
        except SourceError:
            return
        for asset in assets:
            if asset.sha256:
                with _naming(asset):
                    members.check(asset.path, asset.sha256)


@contextmanager
def _naming(asset: Asset) -> Iterator[None]:
    try:
        yield
    except CliplakeError as error:
        member = f", member {asset.path}" if asset.archive and asset.path not in str(error) else ""
        error.args = (f"clip {asset.id!r}, stream {asset.origin!r}{member}: {error}",)
        raise


def _convert_asset(
    task: Task, files: Files, asset: Asset, container: ArrayFile, writer: ArrayWriter | None
) -> Iterator[Placement]:
    streams, where = task.streams, files.describe(asset.path)
    stream = streams[asset.origin]
    is_sampled = has_draws(asset.origin, stream)
    has_plain_rows = asset.position is None and stream.time_axis == 0 and not is_sampled
    movie = container.opened if has_plain_rows else None
    headers = container.headers(_group(asset, container))
    keys = keys_taken(streams, asset.origin, headers)
    if not keys and not stream.optional and stream.key != EVERY_KEY:
        wanted = "no single main array" if stream.key is None else f"no array {stream.key!r}"
        raise SourceError(
            f"{where} has {wanted} (it has {', '.join(headers) or 'none'}); set the stream's "
            "`key` in the recipe, or `optional = true` if only some clips have it"
        )
    if not keys:
        yield Placement(asset.key, asset.id, asset.origin)
        return
    if isinstance(movie, video.Video):
        yield from _convert_video(task, files, asset, movie, writer)
        return
    for key in keys:
        placement = Placement(asset.key, asset.id, asset.origin)
        placement.source_key = key if stream.key == EVERY_KEY else ""
        full_key = "/".join(filter(None, (asset.group, key)))
        shape = headers[key].shape if asset.position is None else headers[key].shape[1:]
        # Detection has not seen inside archives.
        is_unstated = has_plain_rows and stream.timed is None and stream.axes is None
        is_shown = stream.access == "student" or asset.origin == "rgb"
        if asset.archive and is_unstated and is_shown and may_have_time_second(key, headers):
            raise SourceError(
                f"{where}: {key or 'the array'} has the shape {shape}, and its first axis may not "
                "be time. In the recipe (`cliplake inspect` prints it), add to its stream:\n"
                f"timed = true  # {shape[0]} frames of {shape[1]} views\n"
                f"time_axis = 1  # {shape[0]} views of {shape[1]} frames"
            )
        if has_plain_rows and len(shape) > 2 and not task.decode:
            count = len(row_range(headers[key], asset.start, asset.stop, where))
            images = container.image_files(full_key, asset.start, asset.stop)
            if packets := jpeg_packets(images, (count, *shape[1:])):
                yield store_packets(writer, placement, packets)
                continue
        if asset.position is None:
            stored = container.read(full_key, asset.start, asset.stop)
        else:
            stored = container.read_stacked(full_key, asset.position, headers[key])
        blocks = _time_first(stored, _time_axis(stream, shape, where))
        yield store_array(writer, placement, blocks, has_draws=is_sampled)


def _convert_video(
    task: Task, files: Files, asset: Asset, movie: video.Video, writer: ArrayWriter | None
) -> Iterator[Placement]:
    """A clip's frames and, if they come unevenly and no table has them, their times."""
    frames = movie.frames(asset.start, asset.stop)
    times_s = movie.scan.times_s[frames] - movie.scan.times_s[frames[:1]]
    if asset.group:
        rows_s, file = read_times(files, asset.group), movie.file
        frames = frames[frames_of_rows(times_s, rows_s, file.where, may_be_cut=file.may_be_cut)]
    track = movie.track(task.streams[asset.origin].depth_codes)
    placement = Placement(asset.key, asset.id, asset.origin)
    if movie.scan.is_kept and len(frames) and not task.decode:
        yield store_packets(writer, placement, movie.packets(frames, track))
    else:
        yield store_array(writer, placement, movie.decoded(frames, track))
    if not asset.group and are_uneven(times_s, movie.scan.tick_s):
        key = times_key(asset.origin)
        yield store_array(writer, Placement(asset.key, asset.id, asset.origin, "", key), [times_s])


def times_key(origin: str) -> str:
    """The key, and the name, of the stream that has the times of a video's frames."""
    return f"{origin}/timestamps"


def has_draws(origin: str, stream: Stream) -> bool:
    is_sampled = (stream.axes or ())[:2] == ("draw", "time") and stream.timed is not False
    return is_sampled or origin.startswith(FUTURES_PREFIX)


def _time_axis(stream: Stream, shape: tuple[int, ...], where: str) -> int:
    if stream.time_axis != "auto":
        return stream.time_axis
    if len(shape) != 5 or shape[0] == shape[1]:
        raise SourceError(
            f"{where}: in an array of shape {shape}, time cannot be told from views; "
            "set the stream's `time_axis` in the recipe"
        )
    return 1 if shape[1] > shape[0] else 0


def _time_first(blocks: Iterable[NDArray[Any]], time_axis: int) -> Iterable[NDArray[Any]]:
    if not time_axis:
        return blocks
    whole = list(blocks)
    if time_axis >= whole[0].ndim:
        raise SourceError(f"an array of shape {whole[0].shape} has no time_axis {time_axis}")
    return [np.concatenate([np.moveaxis(block, time_axis, 0) for block in whole], axis=1)]
