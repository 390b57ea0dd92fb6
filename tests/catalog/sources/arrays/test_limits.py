import io
import json
import random
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import limits, open_archive, open_files
from cliplake.errors import CliplakeError
from tests.catalog.sources.arrays.reading import read_all
from tests.catalog.sources.arrays.test_images import png_bytes
from tests.catalog.sources.files.builders import npy_bytes, npz_bytes, tar_bytes, write_tree

ROUNDS = 150
UNDER_A_MEMORY_CAP = """
import resource, sys
import psutil, zarr, tifffile
from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_archive, open_files
from cliplake.errors import SourceError

# Libraries reserve memory for each core as they load.
cap = 2**30 + getattr(psutil.Process().memory_info(), "data", 0)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for path in sys.argv[2:]:
    try:
        with open_container(open_files(sys.argv[1]), path) as container:
            [next(container.read(key)) for key in container.headers()]
    except SourceError as error:
        print(error)
"""


def npy_header(shape):
    buffer = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


def npz_claiming(member, size_bytes=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", member)
        archive.filelist[0].file_size = size_bytes or len(member)
    return buffer.getvalue()


def zarray(shape, chunks):
    plain = {"zarr_format": 2, "dtype": "|u1", "order": "C", "fill_value": 0}
    layout = {"shape": shape, "chunks": chunks, "compressor": None, "filters": None}
    return json.dumps(plain | layout).encode()


def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    cases = {
        "huge.npy": (npy_header((10**6, 10**6)), "header claims 1,000,000,000,000 bytes"),
        "hollow.npy": (npy_header((2**40, 0)), "rows: "),
        "header.npy": (b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1), "header bytes: "),
        "huge.npz": (npz_claiming(npy_header((10**6, 10**6))), "header claims"),
        "agreed.npz": (npz_claiming(npy_header((2, 2**29)), 2**31), "claimed bytes: "),
        "deep.json": (b"[" * 10**6, "nested past"),
        "deeper than allowed.json": (b'{"a":' * 65 + b"1" + b"}" * 65, "nested past"),
        "deep.npz": (npz_bytes(meta="[" * 10**5), "nested past"),
        "long.json": (b"[" + b"[]," * (limits.MAX_JSON_BYTES // 3) + b"[]]", "bytes of JSON: "),
        "padded.json": (json.dumps(["x" * 10**5] + [""] * 10**5).encode(), "padded text: "),
        "huge.png": (png_bytes(np.zeros((1, 1, 3)), 2, (10**5, 10**5)), "image bytes: "),
        "array.zarr/.zarray": (zarray([2**30, 2**20], [1, 9]), "array bytes: "),
        "row.zarr/.zarray": (zarray([1, 2**31], [1, 9]), "bytes in one row: "),
        "chunk.zarr/.zarray": (zarray([9, 9], [2**20, 2**20]), "chunk bytes: "),
        "crumbs.zarr/.zarray": (zarray([9, 2**24], [1, 1]), "chunks in one row: "),
    }
    write_tree(tmp_path, {path: content for path, (content, _) in cases.items()})
    paths = [path.removesuffix("/.zarray") for path in cases]
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, tmp_path, *paths]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, path, (_, cause) in zip(lines, paths, cases.values(), strict=True):
        assert path in line
        assert cause in line


def test_json_at_the_depth_limit_reads(tmp_path):
    write_tree(tmp_path, {"x.json": b'{"a":' * 64 + b"1" + b"}" * 64})
    assert read_all(tmp_path, "x.json") == {"/".join("a" * 64): 1}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    pixels = np.random.default_rng(0).integers(0, 255, (4, 5, 3), np.uint8)
    text = json.dumps({"a": [{"b": [1, 2.5], "c": "x"}] * 2})
    Image.fromarray(pixels).save(folder / "x.png")
    Image.fromarray(pixels).save(folder / "x.jpg")
    tifffile.imwrite(folder / "x.tiff", pixels)
    zarr.create_array(folder / "z", data=pixels, chunks=(2, 5, 3))
    with zipfile.ZipFile(folder / "x.zarr.zip", "w") as archive:  # the same bytes on every run
        for path in sorted(path for path in (folder / "z").rglob("*") if path.is_file()):
            member = zipfile.ZipInfo(path.relative_to(folder / "z").as_posix())
            archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    npz = npz_bytes(rgb=pixels, meta=text)
    return {path.name: path.read_bytes() for path in folder.glob("x.*")} | {
        "x.npy": npy_bytes(np.asfortranarray(pixels)),
        "x.npz": npz,
        "stored.npz": npz_bytes(np.savez, rgb=pixels, meta=text),
        "x.json": text.encode(),
        "deep.png": png_bytes(pixels, 2),
        "x.tar": tar_bytes([("é.npz", npz)])[:3072],
        "x.tgz": tar_bytes([("é.npz", npz)], "w:gz"),
    }


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        patch = rng.choice([rng.randbytes(1), b"\xff" * 4, b"\0" * 4, b"9", b"-", b""])
        content[at : at + rng.choice([len(patch)] * 4 + [0, len(content)])] = patch
    return content


def values_of(files, path):
    if path.endswith((".tar", ".tgz")):
        with open_archive(files, path) as members:
            return [values_of(members, name) for name in members.names()]
    with open_container(files, path) as container:
        return [b"".join(b.tobytes() for b in container.read(key)) for key in container.headers()]


@pytest.mark.filterwarnings("ignore")  # as for users, a library's warning is not an error here
@pytest.mark.parametrize(
    "path",
    "x.npy x.npz stored.npz x.json x.png deep.png x.jpg x.tiff x.zarr.zip x.tar x.tgz".split(),  # noqa: SIM905
)
def test_damage_gives_only_cliplake_errors(tmp_path, samples, path):
    rng = random.Random(path)
    original = values_of(open_files(write_tree(tmp_path, {path: samples[path]})), path)
    refused = 0
    for _ in range(ROUNDS):
        with open_files(write_tree(tmp_path, {path: mutated(samples[path], rng)})) as files:
            try:
                values = values_of(files, path)
            except CliplakeError:
                refused += 1
            else:
                has_checksums = path.endswith((".npz", ".png", ".zip", ".tar", ".tgz"))
                assert values == original or not has_checksums
    assert refused > ROUNDS // 5
