"""Chunks that are damaged under a valid CRC give an error or values, and touch no other memory.

FUZZ_ROUNDS makes the run longer.
"""

import os
import random
from contextlib import suppress

import numpy as np
import pytest

from cliplake.errors import DamageError, IndexingError
from cliplake.storage.read import workspace
from cliplake.storage.read.salvage import unchecked_copy
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.write.encoding import Encoder
from tests.storage.arrays import CODECS, Written, assert_same, video

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "12"))
GUARD = 0xA5


def mutated(content, draw):
    """Mostly near the start, where formats keep their sizes and offsets."""
    damaged = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 8])):
        at = draw.randrange(min(len(damaged), draw.choice([32, 256, len(damaged)])))
        length = draw.choice([1, 2, 4, 8])
        kind = draw.choice(["flip", "extreme", "noise", "cut", "insert", "remove"])
        if kind == "flip":
            damaged[at] ^= 1 << draw.randrange(8)
        elif kind == "extreme":
            damaged[at : at + length] = draw.choice([b"\0", b"\xff", b"\x7f", b"\x80"]) * length
        elif kind == "noise":
            damaged[at : at + length] = draw.randbytes(length)
        elif kind == "cut":
            del damaged[at + 1 :]
        elif kind == "insert":
            damaged[at:at] = draw.randbytes(length)
        else:
            del damaged[at + 1 : at + 1 + length]
    return bytes(damaged)


@pytest.mark.parametrize("codec", CODECS, ids=str)
@pytest.mark.parametrize("row_shape", [(5, 3), (40, 30), (130, 131)], ids=str)
def test_any_bytes_under_a_valid_crc(tmp_path, monkeypatch, codec, row_shape):
    draw, encode, allocate = random.Random(0), Encoder.encode, workspace.Workspace._allocate
    clip, guards = video(0, (6, *row_shape), "f4"), []

    def guarded(self, size_bytes):
        memory = allocate(self, size_bytes + 8192)
        memory[:] = GUARD
        guards.extend([memory[:4096], memory[-4096:]])
        return memory[4096:-4096]

    def encode_badly(*arguments, **options):
        return [mutated(chunk, draw) for chunk in encode(*arguments, **options)]

    monkeypatch.setattr(workspace, "idle_workspaces", [])
    monkeypatch.setattr(workspace.Workspace, "_allocate", guarded)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for _ in range(ROUNDS):
        with monkeypatch.context() as patch:
            patch.setattr(Encoder, "encode", encode_badly)
            written = Written(tmp_path, [clip], (*codec, draw.choice([1, 3])))
        for start in range(len(clip)):
            rows = range(start, min(start + draw.randint(1, 3), len(clip)))
            lines = range(row_shape[0])[draw.choice([slice(None), slice(None), slice(1, 3)])]
            room = np.full((len(rows) + 2, len(lines), row_shape[1]), GUARD, "f4")
            with suppress(DamageError):
                written.read([0], rows, within=(lines,), out=room[None, 1:-1])
            assert (room[[0, -1]] == GUARD).all()
        written.shard().unlink()
    assert guards and all((guard == GUARD).all() for guard in guards)
    assert_same(Written(tmp_path, [clip], (*codec, 3)).clip(0), clip)


@pytest.mark.parametrize("codec", CODECS, ids=str)
def test_any_shard_can_be_salvaged(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    draw, clip = random.Random(0), video(0, (6, 40, 30), "f4")
    written = Written(tmp_path, [clip], (*codec, 2))
    [array], whole = written.arrays, written.shard().read_bytes()
    for number in range(ROUNDS):
        # The end has the index.
        damaged = mutated(whole[::-1], draw)[::-1] if number % 2 else whole[: array.index_start]
        written.shard().write_bytes(mutated(damaged, draw) if number % 3 else damaged)
        scratch = LocalStore(tmp_path / str(number))
        copy = unchecked_copy(written.store, array, scratch)
        if copy == array:
            assert scratch.read(array.shard_file) == whole
        with suppress(DamageError, IndexingError):
            written.clip(0, reader=ZarrReader(scratch, [copy]))
