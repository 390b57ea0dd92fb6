import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from cliplake.errors import SourceError
from tests.catalog.sources.arrays.reading import assert_same, read, read_all

RANDOM = np.random.default_rng(0)


def png_bytes(pixels, colour_type, size=None):
    """A 16-bit PNG, written from the specification."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBB3x", *(size or pixels.shape[1::-1]), 16, colour_type)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def write_frames(folder, names):
    for value, name in enumerate(names):
        Image.fromarray(np.full((4, 6, 3), value, np.uint8)).save(folder / name)
    return folder


@pytest.mark.parametrize(("colour_type", "channels"), [(0, ()), (2, (3,)), (4, (2,)), (6, (4,))])
def test_sixteen_bit_png_keeps_both_bytes(tmp_path, colour_type, channels):
    pixels = RANDOM.integers(0, 2**16, (5, 7, *channels), np.uint16)
    (tmp_path / "x.png").write_bytes(png_bytes(pixels, colour_type))
    assert_same(read_all(tmp_path, "x.png")[""], pixels)


@pytest.mark.parametrize("colours", [2, 4, 200])
def test_palette_png_gives_ids(tmp_path, colours):
    ids = RANDOM.integers(0, colours, (5, 7), np.uint8)
    image = Image.fromarray(ids)
    image.putpalette(RANDOM.bytes(3 * colours))
    image.save(tmp_path / "x.png")
    assert_same(read_all(tmp_path, "x.png")[""], ids)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("<f4", (5, 7)), (">f4", (5, 7, 1)), ("<u2", (5, 7, 3)), ("<f8", (2, 5, 7))],
)
def test_tiff_keeps_its_values(tmp_path, dtype, shape):
    pixels = (RANDOM.random(shape) * 60_000).astype(dtype)
    tifffile.imwrite(tmp_path / "x.tiff", pixels)
    assert_same(read_all(tmp_path, "x.tiff")[""], pixels.astype(dtype.replace(">", "<")))


def test_other_images_equal_pillow(tmp_path):
    pixels = RANDOM.integers(0, 255, (9, 8, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.JPG")
    Image.fromarray(pixels).save(tmp_path / "really a png.jpg", "PNG")
    Image.fromarray(pixels[..., 0] > 99).save(tmp_path / "mask.png")
    with Image.open(tmp_path / "x.JPG") as image:
        assert_same(read_all(tmp_path, "x.JPG")[""], np.asarray(image))
    assert_same(read_all(tmp_path, "really a png.jpg")[""], pixels)
    assert_same(read_all(tmp_path, "mask.png")[""], pixels[..., 0] > 99)


def test_real_kubric_images_equal_pillow(shared_data):
    for name in ("helloworld.png", "helloworld_segmentation.png"):
        with Image.open(shared_data / "real/kubric-png" / name) as image:
            assert_same(read_all(shared_data / "real/kubric-png", name)[""], np.asarray(image))


@pytest.mark.parametrize("name", ["cam1_{n}.png", "{n:05d}.png", "{n}_t{t}.png"])
def test_a_sequence_is_in_natural_order(tmp_path, name):
    write_frames(tmp_path, [name.format(n=n, t=n * 33) for n in range(1, 13)])
    (tmp_path / "._0.png").write_bytes(b"fork")
    assert read_all(tmp_path, "*.png")[""][:, 0, 0, 0].tolist() == list(range(12))
    assert read(tmp_path, "*.png", "", 9, 11)[:, 0, 0, 0].tolist() == [9, 10]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["cam1_0.png", "cam1_1.png", "cam1_3.png"], "gap.*cam1_3.png follows cam1_1.png"),
        (["0.png", "10.png", "15.png", "20.png"], "gap.*10.png follows 0.png"),
        (["1_1305031102.png", "2_1305031103.png", "4_1305031107.png"], "gap"),
        (["1.png", "01.png", "2.png"], "gap"),
        (["1.png", "01.png"], "gap"),
        (["rgb_0.png", "depth_0.png"], "not of one sequence"),
        ([], "no such file"),
    ],
)
def test_a_broken_sequence_is_an_error(tmp_path, names, cause):
    with pytest.raises(SourceError, match=cause):
        read(write_frames(tmp_path, names), "*.png")


@pytest.mark.parametrize(
    "stems",
    [
        ["00000", "00005", "00010"],
        ["1305031102.175304", "1305031102.2", "1305031103.05"],
        ["cam0_1403636579763555584", "cam0_1403636579813555456", "cam0_1403636579913555456"],
    ],
)
def test_frames_may_be_numbered_in_even_steps_or_by_their_times(tmp_path, stems):
    write_frames(tmp_path, [f"{stem}.png" for stem in stems])
    assert read(tmp_path, "*.png")[:, 0, 0, 0].tolist() == [0, 1, 2]


def test_plain_numbers_are_a_sequence_among_others(tmp_path):
    write_frames(tmp_path, ["8.png", "9.png", "9 copy.png", "depth_8.png", "depth_9.png"])
    assert read(tmp_path, "*.png")[:, 0, 0, 0].tolist() == [0, 1]
    assert read(tmp_path, "depth_*.png")[:, 0, 0, 0].tolist() == [3, 4]


def test_a_bad_frame_is_named(tmp_path):
    write_frames(tmp_path, ["0.png", "1.png"])
    whole = (tmp_path / "1.png").read_bytes()
    Image.new("RGB", (6, 1)).save(tmp_path / "1.png")
    with pytest.raises(SourceError, match=r"1\.png: uint8 \(1, 6, 3\), but 0\.png is"):
        read(tmp_path, "*.png")
    (tmp_path / "1.png").write_bytes(whole[:-20])
    with pytest.raises(SourceError, match=r"1\.png: .*cut off"):
        read(tmp_path, "*.png")
