"""The Well's HDF5: fields of (trajectory, time, space..., components), with scalars beside them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.recipe import Recipe, Stream
from cliplake.catalog.sources.arrays import hdf5, kind_of, read_array
from cliplake.catalog.sources.file_names import chosen_names, folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.names import splits_of
from cliplake.catalog.sources.keys import Shapes
from cliplake.catalog.sources.records import Records, from_rows
from cliplake.catalog.sources.records.rows import Row, finished, merged
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sources.usage import Usage
from cliplake.errors import SourceError

_FIELDS = ("t0_fields", "t1_fields", "t2_fields")  # scalar, vector and tensor fields
_TIME = "dimensions/time"
# With these, the specification describes each group and dataset.
_ATTRIBUTES = {
    *("sample_varying", "time_varying", "dim_varying", "field_names", "spatial_dims"),
    *("symmetric", "antisymmetric", "bc_type", "associated_dims", "associated_fields"),
}
_PROBES = 4


class _Dataset(NamedTuple):
    key: str
    by_trajectory: bool
    by_time: bool
    rest: tuple[int, ...]  # its further axes

    @property
    def is_column(self) -> bool:
        return self.key.startswith("scalars/") and not self.by_time and self.rest in ((), (1,))


def detect(files: Files) -> Recipe | None:
    datasets: dict[str, _Dataset] = {}
    for path in spread(_paths(files.names()), _PROBES):
        with hdf5.open(files, path) as h5:
            if not _is_well(h5):
                return None
            datasets |= {one.key: one for one in _datasets(h5)}
            space = _space(h5)
    streams = {key: _stream(one, space) for key, one in datasets.items() if not one.is_column}
    videos = [key for key, stream in streams.items() if stream.role == "video"]
    return (
        Recipe(layout="the_well", video=tuple(videos[:1]), timestamps=_TIME, streams=streams)
        if streams
        else None
    )


def records(files: Files, recipe: Recipe) -> Records:
    paths = _paths(chosen_names(files, recipe))
    rows: list[Row] = []
    for path, split in zip(paths, splits_of(list(map(folder_of, paths))), strict=True):
        with hdf5.open(files, path) as h5:
            if not _is_well(h5):
                raise SourceError(
                    f"{files.describe(path)}: lacks the groups of The Well that the other files "
                    "have; move it away, or name the others in the recipe's `files`"
                )
            count, frame_count = _counts(h5)
            scalars = {
                one: read_array(h5, one.key).ravel() for one in _datasets(h5) if one.is_column
            }
            shared = h5.attributes()
            for name in h5.children("boundary_conditions"):
                shared[f"{name}_bc_type"] = h5.attributes(f"boundary_conditions/{name}").get(
                    "bc_type"
                )
        for at in range(count):
            row: Row = {"sample_id": f"{path.rpartition('.')[0]}/{at}", "split": split}
            row |= {"file": path, "trajectory": at, "n_frames": frame_count}
            own = {
                one.key.removeprefix("scalars/"): values[at if one.by_trajectory else 0].item()
                for one, values in scalars.items()
            }
            # The attributes repeat the scalars, at another precision.
            rows.append(merged(row, shared | own))
    return finished(from_rows(rows, [files.describe(row["file"]) for row in rows]), hidden=())


def used(files: Files, recipe: Recipe) -> Usage:
    paths = _paths(chosen_names(files, recipe))
    return Usage(paths, records=lambda: pa.table({"file": paths}))


def keys_in_records(shapes: Shapes) -> list[str]:
    single = (key for key, shape in shapes.items() if shape is not None and shape[1:] in ((), (1,)))
    scalars = [key for key in single if key.startswith("scalars/")]
    described = [key for key in shapes if key.partition("@")[2] in _ATTRIBUTES]
    return scalars + described + [key for key in shapes if key.startswith("@")]


def _paths(names: Iterable[str]) -> list[str]:
    return [name for name in names if kind_of(name) == "hdf5"]


def _is_well(h5: hdf5.Hdf5) -> bool:
    return "time" in h5.children("dimensions") and any(map(h5.children, _FIELDS))


def _space(h5: hdf5.Hdf5) -> list[str]:
    listed = h5.attributes("dimensions").get("spatial_dims")
    return listed or [name for name in h5.children("dimensions") if name != "time"]


def _counts(h5: hdf5.Hdf5) -> tuple[int, int]:
    """Of trajectories, and of frames."""
    headers = h5.headers()
    shape = max((one.shape for key, one in headers.items() if key.startswith(_FIELDS)), key=len)
    return int(h5.attributes().get("n_trajectories", shape[0])), headers[_TIME].shape[-1]


def _datasets(h5: hdf5.Hdf5) -> Iterator[_Dataset]:
    """The files flag what each dataset varies by. Without the flags, its shape tells."""
    count, frame_count = _counts(h5)
    for key, (_, shape) in h5.headers().items():
        flags, may_vary = h5.attributes(key), key.startswith((*_FIELDS, "scalars/"))
        fits = shape[:1] == (count,) and (may_vary or len(shape) > 1)
        by_trajectory = bool(flags.get("sample_varying", fits))
        rest = shape[1:] if by_trajectory else shape
        fits = rest[:1] == (frame_count,) and may_vary
        by_time = key == _TIME or bool(flags.get("time_varying", fits))
        yield _Dataset(key, by_trajectory, by_time, rest[1:] if by_time else rest)


def _stream(dataset: _Dataset, space: list[str]) -> Stream:
    group = dataset.key.partition("/")[0]
    stream = Stream(
        path="file",
        key=dataset.key,
        index="trajectory" if dataset.by_trajectory else None,
        timed=dataset.by_time,
        optional=True,
    )
    if group not in _FIELDS or len(dataset.rest) != len(space) + _FIELDS.index(group):
        return stream
    # A plane is a picture whatever its coordinates are called, and a volume is none.
    plane = space if set(space) == {"x", "y"} else ["y", "x"]
    components = [(), ("channel",), ("row", "column")][_FIELDS.index(group)]
    axes = (*(plane if len(space) == 2 else (f"{name}_cell" for name in space)), *components)
    if not dataset.by_time:
        return replace(stream, axes=axes)
    is_picture = len(space) == 2 and group != "t2_fields"
    return replace(
        stream, axes=("time", *axes), role="video" if is_picture else None, access="student"
    )
