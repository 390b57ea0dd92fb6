"""The LZ4 library decodes whatever the edge matcher writes, and our decoder agrees with it."""

import mmap
import subprocess
import sys
from pathlib import Path

import lz4.block
import numba
import numpy as np
import pytest

from cliplake.demo import render_clip
from cliplake.storage.read.kernel.flat_lz4 import decode_flat
from cliplake.storage.write import flat_lz4 as edges

decode = numba.njit(lambda source, size, target, needed: decode_flat(source, size, target, needed))


def stored_size(block):
    block = np.ascontiguousarray(block).reshape(-1).view("u1")
    [stored] = edges.compress(block[None])
    # With no room to spare, the decoder enforces the format's rules for the end of a block.
    assert lz4.block.decompress(stored, uncompressed_size=len(block)) == block.tobytes()
    return len(stored)


def runs(random, size):
    """Runs of a few colours, with copied stretches and stray bytes, not ending on a whole pixel."""
    pixel, colours = random.choice([1, 2, 3, 4, 5, 6, 8, 12, 16, 20]), random.choice([1, 2, 5, 99])
    palette = random.integers(random.choice([2, 256]), size=(colours, pixel), dtype="u1")
    longest = random.choice([1, 4, 40, 3000, 70_000])
    lengths = random.integers(1, longest + 1, 2 * size // (pixel * longest) + 2)
    pixels = palette[random.integers(colours, size=len(lengths))].repeat(lengths, axis=0)
    block = np.resize(pixels, size)
    for _ in range(random.integers(4)):
        source, target = random.integers(size, size=2)
        length = random.integers(size - max(source, target) + 1)
        block[target : target + length] = block[source : source + length].copy()
    block[random.integers(size, size=random.choice([0, 3, 50]))] ^= 1
    return block


@pytest.mark.parametrize(("most_bytes", "count"), [(64, 3000), (3000, 1000), (300_000, 150)])
def test_any_block_decodes(most_bytes, count):
    random = np.random.default_rng(most_bytes)
    for _ in range(count):
        stored_size(runs(random, random.integers(1, most_bytes)))


@pytest.mark.parametrize(("most_bytes", "count"), [(600, 1000), (100_000, 100)])
def test_our_decoder_gives_any_start_of_any_block(most_bytes, count):
    random = np.random.default_rng(most_bytes)
    for _ in range(count):
        block = runs(random, random.integers(1, most_bytes))
        for stored in (*edges.compress(block[None]), lz4.block.compress(block, store_size=False)):
            source = np.frombuffer(stored, "u1")
            for needed in (len(block), int(random.integers(len(block))) + 1):
                out = np.full(needed + 300, 7, "u1")
                assert decode(source.ctypes.data, len(source), out.ctypes.data, needed) == needed
                assert np.array_equal(out[:needed], block[:needed]) and (out[needed:] == 7).all()


def test_blocks_compressed_together_borrow_nothing_from_each_other():
    random = np.random.default_rng(0)
    flat, noise = runs(random, 5000), random.integers(256, size=5000, dtype="u1")
    blocks = np.stack([flat, flat, noise, noise, np.roll(flat, 7)])
    together = edges.compress(blocks)
    assert together == [edges.compress(block[None])[0] for block in blocks]
    for stored, block in zip(together, blocks, strict=True):
        assert lz4.block.decompress(stored, uncompressed_size=len(block)) == block.tobytes()


@pytest.mark.parametrize("distance", [65_534, 65_535, 65_536, 65_537])
def test_a_match_is_taken_only_within_the_window(distance):
    noise = np.random.default_rng(0).integers(256, size=distance, dtype="u1")
    assert (stored_size(np.tile(noise, 2)) < 1.1 * distance) == (distance < 65_536)


@pytest.mark.parametrize("stream", ["rgb", "depth", "segmentation"])
def test_renders_are_about_as_small_as_by_lz4hc(stream):
    frames = getattr(render_clip(3, size=128, frames=6, look="flat", camera="moving"), stream)
    options = {"mode": "high_compression", "compression": 9, "store_size": False}
    expected = sum(len(lz4.block.compress(frame.tobytes(), **options)) for frame in frames)
    assert sum(map(stored_size, frames)) < 1.1 * expected


def test_nothing_beside_a_block_is_touched():
    """A block lies against a page that cannot be touched, on either side, damaged or not."""
    script = f"""
import ctypes, mmap, numpy as np
from cliplake.storage.write import flat_lz4 as edges
from tests.storage.test_flat_lz4 import decode, runs
page = {mmap.PAGESIZE}
memory = np.frombuffer(mmap.mmap(-1, 5 * page), "u1")
for guard in (0, 2 * page, 4 * page):
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0)
random, inside = np.random.default_rng(0), memory[page : 2 * page]
for size in [*range(1, 80)] * 50:
    pixel = random.choice([1, 3, 12, 16])
    inside[:] = np.resize(random.integers(256, size=pixel), page) ^ (random.random(page) < 0.03)
    edges.compress(inside[None, :size]), edges.compress(inside[None, -size:])
for _ in range(5000):
    block = runs(random, random.integers(1, 3000))
    stored = np.frombuffer(edges.compress(block[None])[0], "u1").copy()
    stored[random.integers(len(stored), size=random.integers(3))] = random.choice([0, 15, 240, 255])
    size = len(stored) - random.integers(min(len(stored), 3))
    source = random.choice([page, 2 * page - size])
    target = random.choice([3 * page, 4 * page - len(block)])
    memory[source : source + size] = stored[:size]
    decode(memory.ctypes.data + source, size, memory.ctypes.data + target, len(block))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
