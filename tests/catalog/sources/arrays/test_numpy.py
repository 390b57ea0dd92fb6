import io
import json
import pickle
import zipfile

import numpy as np
import pytest

from cliplake.catalog.sources.arrays import container, open_container
from cliplake.catalog.sources.files import open_archive, open_files
from cliplake.errors import SourceError
from tests.catalog.sources.arrays.reading import assert_same, joined, read, read_all
from tests.catalog.sources.files.builders import (
    LFS_POINTER,
    npy_bytes,
    npz_bytes,
    tar_bytes,
    write_tree,
)

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "rgb": RANDOM.integers(0, 255, (9, 200, 200, 3), np.uint8),
    "fortran": np.asfortranarray(RANDOM.random((9, 4, 5))),
    "tall fortran": np.asfortranarray(RANDOM.random((3000, 2, 3))),
    "obs/big endian": np.arange(18, dtype=">i4").reshape(9, 2),
    "text": np.array(["a", "é", "longer"] * 3),
    "dates": np.arange(9).astype("datetime64[ms]"),
    "flags": np.arange(9) % 2 == 0,
    "hollow": np.empty((9, 0), np.float16),
    "no rows": np.empty((0, 3)),
    "scalar": np.array(0.25, np.float32),
}


@pytest.mark.parametrize("save", [None, np.savez, np.savez_compressed])
@pytest.mark.parametrize("name", ARRAYS)
def test_whole_arrays_and_row_ranges_equal_numpy(tmp_path, monkeypatch, save, name):
    monkeypatch.setattr(container, "BLOCK_BYTES", 400)
    array = ARRAYS[name]
    path, key = ("x.npz", name) if save else ("x.npy", "")
    content = npz_bytes(save, **{name: array}) if save else npy_bytes(array)
    write_tree(tmp_path, {path: content, "x.tar": tar_bytes([(path, content)])})
    assert_same(read_all(tmp_path, path)[key], array)
    with open_files(tmp_path) as files, open_archive(files, "x.tar") as members:  # noqa: SIM117
        with open_container(members, path) as opened:
            for start, stop in [(2, 7), (None, 1), (8, None), (4, 4)] * (array.shape[:1] >= (9,)):
                blocks = list(opened.read(key, start, stop))
                assert_same(joined(blocks), array[start:stop])
                assert all(len(block) == 1 or block.nbytes <= 400 for block in blocks)


def test_real_files_equal_numpy(shared_data):
    folder = shared_data / "real"
    for path in open_files(folder).glob("*npz/**/*.npz"):
        with np.load(folder / path) as expected:
            found = read_all(folder, path)
            assert list(found) == expected.files
            for key, array in found.items():
                assert_same(array, expected[key])


def test_groups_and_mistakes(tmp_path):
    np.savez(tmp_path / "x.npz", **ARRAYS)
    with open_files(tmp_path) as files, open_container(files, "x.npz") as npz:
        assert list(npz.headers("obs")) == ["big endian"]
        with pytest.raises(SourceError, match="rows 5:10 are wanted, but it has 9"):
            next(npz.read("rgb", 5, 10))
        with pytest.raises(SourceError, match=r"no array 'depth' \(it has 'rgb'"):
            next(npz.read("depth"))


def test_rows_of_a_huge_file_are_read_alone(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10_000, 1000, 1000)}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(10**10 - 1, io.SEEK_CUR)
        file.write(b"\7")
    rows = read(tmp_path, "x.npy", "", 9998)
    assert (rows.shape, rows.sum(), rows[-1, -1, -1]) == ((2, 1000, 1000), 7, 7)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("rows", [(None, None), (0, 1)])
def test_a_flipped_bit_is_found_even_outside_the_wanted_rows(tmp_path, save, rows):
    content = bytearray(npz_bytes(save, rgb=ARRAYS["rgb"]))
    content[len(content) // 2] ^= 1
    with pytest.raises(SourceError, match=r"x\.npz.*CRC"):
        read(write_tree(tmp_path, {"x.npz": content}), "x.npz", "rgb", *rows)


def test_pickles_are_refused_by_name_and_never_loaded(tmp_path, monkeypatch):
    np.savez(tmp_path / "x.npz", rgb=ARRAYS["rgb"], info=np.array({"a": 1}))
    np.save(tmp_path / "x.npy", np.array([{}, []], object))
    (tmp_path / "x.pkl").write_bytes(pickle.dumps([1]))
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *args, **options: pytest.fail("unpickled"))
    assert_same(read(tmp_path, "x.npz", "rgb"), ARRAYS["rgb"])
    with pytest.raises(SourceError, match=r"x\.npz, array 'info': a pickled"):
        read_all(tmp_path, "x.npz")
    for path in ("x.npy", "x.pkl"):
        with pytest.raises(SourceError, match=f"{path}: a pickle"):
            read(tmp_path, path)


@pytest.mark.parametrize("path", ["x.npy", "x.npz", "x.json", "x.png", "x.zarr.zip", "x.h5"])
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (LFS_POINTER, "git lfs pull")], ids=["empty", "lfs"]
)
def test_a_file_that_is_not_the_data_says_what_it_is(tmp_path, path, content, cause):
    with pytest.raises(SourceError, match=f"{path}: .*{cause}"):
        read_all(write_tree(tmp_path, {path: content}), path)


def test_cut_off_and_unknown_files(tmp_path):
    rgb = ARRAYS["rgb"]
    cut = {"x.npy": npy_bytes(rgb)[:-1], "x.npz": npz_bytes(rgb=rgb)[:-30]}
    write_tree(tmp_path, {**cut, "x.bag": b"?", "frames/0.png": b""})
    causes = {"x.bag": "not a known kind", "frames": "a folder", "y.npz": "no such file"}
    for path, cause in (dict.fromkeys(cut, "cut off") | causes).items():
        with pytest.raises(SourceError, match=f"{path}: .*{cause}"):
            read_all(tmp_path, path)


def test_an_error_of_the_caller_is_not_blamed_on_the_file(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    with pytest.raises(ZeroDivisionError), open_container(open_files(tmp_path), "x.npy") as npy:
        _ = [1 // int(block[0]) for block in npy.read("")]


def test_members_that_are_not_arrays_are_passed_over(tmp_path):
    np.savez(tmp_path / "x.npz", a=np.arange(3))
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.writestr("README.txt", "text")
        archive.writestr("__MACOSX/._a.npy", "fork")
    assert list(read_all(tmp_path, "x.npz")) == ["a"]


DOCUMENT = {
    "prompt": "lift it",
    "camera": {"K": [[1, 0.5], [0, 1]], "seed": 2**64 - 1},
    "states": [
        {"cube": [1.5, 2, 3], "held": False, "sometimes": 1, "boxes": [1]},
        {"cube": [4, 5, float("inf")], "held": True, "boxes": [1, 2]},
    ],
    "masked": [1, None],
    "left out": {"null": [None], "mixed": [1, "1"], "flag": [1, True], "big": [2**53 + 1, 0.5]},
}
DOCUMENT_ARRAYS = {
    "prompt": np.array("lift it"),
    "camera/K": np.array([[1, 0.5], [0, 1]]),
    "camera/seed": np.array(2**64 - 1, np.uint64),
    "states/cube": np.array([[1.5, 2, 3], [4, 5, np.inf]]),
    "states/held": np.array([False, True]),
    "masked": np.array([1, np.nan]),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_shows_what_is_rectangular_and_exact(tmp_path, encoding):
    found = read_all(
        write_tree(tmp_path, {"x.json": json.dumps(DOCUMENT).encode(encoding)}), "x.json"
    )
    assert list(found) == list(DOCUMENT_ARRAYS)
    for key, array in DOCUMENT_ARRAYS.items():
        assert_same(found[key], array)


@pytest.mark.parametrize("wrap", [str, str.encode, lambda text: [text]])
def test_json_inside_npz_shows_beside_its_text(tmp_path, wrap):
    text = np.array(wrap(json.dumps(DOCUMENT)))
    np.savez(tmp_path / "x.npz", meta=text, note="[draft] not JSON")
    found = read_all(tmp_path, "x.npz")
    assert list(found) == ["meta", "note", *(f"meta/{key}" for key in DOCUMENT_ARRAYS)]
    assert_same(found["meta"], text)
    assert_same(read(tmp_path, "x.npz", "meta/states/cube", 1), DOCUMENT_ARRAYS["states/cube"][1:])
