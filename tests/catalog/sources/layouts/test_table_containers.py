import shutil

import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pytest

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_files
from cliplake.errors import SourceError
from tests.catalog.sources.layouts.fixtures import encode_image, pictures, read, same, write_table


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "gzip"},
        {"compression": "gzip", "chunks": (7, 64, 64), "shuffle": True},
        {"compression": "gzip", "chunks": (9, 40, 50)},
        {"compression": "gzip", "chunks": (1, 64, 64), "fletcher32": True},
        {"compression": "lzf"},
        dict(hdf5plugin.Blosc()),
    ],
)
@pytest.mark.parametrize("dtype", ["u1", "<f4", ">i2"])
def test_hdf5_rows_equal_h5py(source, options, dtype):
    values = np.random.default_rng(0).integers(0, 99, (30, 64, 64)).astype(dtype)
    with h5py.File(source / "a.h5", "w") as file:
        dataset = file.create_dataset("g/x", values.shape, dtype, fillvalue=7, **options)
        dataset[:18] = values[:18]  # The rest is never written.
        expected = dataset[()]
    with open_files(source) as files, open_container(files, "a.h5") as h5:
        for start, stop in [(0, 30), (3, 4), (4, 20), (20, 30), (6, 6), (2, 9)]:
            (block,) = h5.read("g/x", start, stop)
            same(block, expected[start:stop])


def test_a_damaged_hdf5_chunk_is_an_error(source):
    with h5py.File(source / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=pictures(4, size=64), compression="gzip")
        chunk = dataset.id.get_chunk_info(0)
    content = bytearray((source / "a.h5").read_bytes())
    content[chunk.byte_offset + chunk.size - 1] ^= 1  # in the checksum
    (source / "a.h5").write_bytes(content)
    with pytest.raises(SourceError, match="damaged"):
        read(source / "a.h5", "x")


def test_hdf5_text_and_scalars(source):
    with h5py.File(source / "a.h5", "w") as file:
        file["said"] = ["pick", "déposer le cube"]
        file["fixed"] = np.array([b"ab", b"c"])
        file["prompt"], file["mass"] = "stack", 0.85
    same(read(source / "a.h5", "said", 0, 1), np.array(["pick"], "U15"))
    same(read(source / "a.h5", "fixed"), np.array(["ab", "c"]))
    with open_files(source) as files, open_container(files, "a.h5") as h5:
        assert [next(h5.read(key)).item() for key in ("prompt", "mass")] == ["stack", 0.85]


def test_hdf5_links_inside_the_source_are_followed(source):
    with h5py.File(source / "b.h5", "w") as file:
        file["x"] = np.arange(3)
    with h5py.File(source / "a.h5", "w") as file:
        file["far"] = h5py.ExternalLink("b.h5", "/x")
        file["g/near"] = h5py.SoftLink("/far")
        file["g/up"] = file["g"]
        file["g/dangling"] = h5py.SoftLink("/nothing")
    with open_files(source) as files, open_container(files, "a.h5") as h5:
        assert list(h5.headers()) == ["far", "g/near"]
    same(read(source / "a.h5", "g/near"), np.arange(3))


@pytest.mark.parametrize("way", ["relative", "absolute", "soft", "external", "virtual"])
def test_hdf5_reads_nothing_outside_the_source(source, way):
    outside = source.parent / "outside.h5"
    with h5py.File(outside, "w") as file:
        file["x"] = np.arange(4, dtype="u1")
    with h5py.File(source / "a.h5", "w") as file:
        if way == "external":
            file.create_dataset("x", (4,), "u1", external=[(str(outside), 0, 4)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((4,), "u1")
            layout[:] = h5py.VirtualSource(str(outside), "x", (4,))
            file.create_virtual_dataset("x", layout)
        elif way == "soft":
            file["door"] = h5py.ExternalLink("../outside.h5", "/")
            file["x"] = h5py.SoftLink("/door/x")
        else:
            name = "../outside.h5" if way == "relative" else str(outside)
            file["x"] = h5py.ExternalLink(name, "/x")
    with pytest.raises(SourceError, match=r"not a file inside the source|in other files"):
        read(source / "a.h5", "x")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_an_unclosed_hdf5_file_says_so(source, libver):
    with h5py.File(source.parent / "live.h5", "w", libver=libver) as file:
        file["traj_0/actions"] = np.ones((500, 8))
        shutil.copy(source.parent / "live.h5", source / "a.h5")
    with pytest.raises(SourceError, match=r"a\.h5.*(without closing|never closed)"):
        read(source / "a.h5", "traj_0/actions")


def test_a_cut_off_hdf5_file_says_so(source):
    with h5py.File(source / "a.h5", "w") as file:
        file["x"] = np.ones(5000)
    (source / "a.h5").write_bytes((source / "a.h5").read_bytes()[:9000])
    with pytest.raises(SourceError, match="cut off"):
        read(source / "a.h5", "x")


def test_parquet_ranges_in_any_order(source):
    values = np.random.default_rng(0).normal(size=(100, 2, 3)).astype(np.float32)
    frames = pictures(100, size=8)
    columns = {
        "matrix": pa.array(values.tolist(), pa.list_(pa.list_(pa.float32(), 3))),
        "done": values[:, 0, 0] > 0,
        "said": ["a" * (row // 10) for row in range(100)],
        "image": [{"bytes": encode_image(frame), "path": None} for frame in frames],
    }
    write_table(source / "a.parquet", pa.table(columns), row_group_size=13)
    expected = columns | {"matrix": values, "said": np.array(columns["said"]), "image": frames}
    with open_files(source) as files, open_container(files, "a.parquet") as table:
        for start, stop in [(0, 5), (5, 30), (90, 100), (13, 26), (12, 12), (60, 61), (0, 100)]:
            for key, whole in expected.items():
                same(np.concatenate(list(table.read(key, start, stop))), whole[start:stop])


@pytest.mark.parametrize("late", [[1], None, [1, None]])
def test_parquet_never_pads_or_retypes(source, late):
    write_table(source / "a.parquet", pa.table({"x": [[1, 2]] * 40 + [late]}))
    with pytest.raises(SourceError, match="empty values, or lists of different lengths"):
        read(source / "a.parquet", "x")
