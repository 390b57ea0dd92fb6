"""NPZ, JSON and TAR bytes that are the same on every run."""

import io
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

_encoder = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())


def npz_bytes(**arrays: ArrayLike) -> bytes:
    """As `np.savez_compressed`, at a level that is several times quicker."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, array)
    return buffer.getvalue()


def json_bytes(value: object) -> bytes:
    return _encoder.encode(value)


def jsonl_bytes(rows: Iterable[object]) -> bytes:
    return _encoder.encode_lines(rows)


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def tar_bytes(members: Iterable[tuple[str, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()
