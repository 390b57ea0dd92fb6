"""How long `inspect` takes on folders of 100,000 files, and on a manifest with long captions."""

import argparse
import io
import json
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import cliplake

FOLDERS = {
    "one NPZ an episode": ["train/ep{}.npz"],
    "parallel folders": ["videos/{}.npy", "actions/{}.npy", "annotation/{}.json", "metas/{}.txt"],
    "a folder an episode": ["ep{}/cam0.npy", "ep{}/cam1.npy", "ep{}/meta.json", "ep{}/latent.pt"],
}


def content(path: str) -> bytes:
    buffer, frames = io.BytesIO(), np.zeros((8, 16, 16, 3), np.uint8)
    if path.endswith(".npz"):
        np.savez(buffer, rgb=frames)
    elif path.endswith(".npy"):
        np.save(buffer, np.zeros((8, 2)) if "actions" in path else frames)
    else:
        return json.dumps({"mass": 1, "states": [[0.5, 1]] * 8}).encode()
    return buffer.getvalue()


def write_alike(folder: Path, pattern: str, numbers: Iterable[int]) -> None:
    """Hard links keep 100,000 files small. A file system allows only so many to one file."""
    for number in numbers:
        path = folder / pattern.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        if number % 10_000 == 0:
            (first := path).write_bytes(content(pattern))
        else:
            os.link(first, path)


def write_sources(root: Path, file_count: int) -> None:
    for name, patterns in FOLDERS.items():
        for pattern in patterns:
            write_alike(root / name, pattern, range(file_count // len(patterns)))
    for name, count, caption in (
        ("a manifest", file_count, "a ball"),
        ("200 captions of 20 kB", 200, "up/down " * 2500),
    ):
        write_alike(root / name, "clips/{}.npz", range(count))
        rows = ({"path": f"clips/{at}.npz", "caption": f"{at} {caption}"} for at in range(count))
        (root / name / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10,000 files a folder")
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch, "sources")
        if not root.exists():
            write_sources(root, 10_000 if options.quick else 100_000)
        for source in sorted(root.iterdir()):
            start = time.perf_counter()
            recipe = cliplake.inspect(source)
            print(
                f"{source.name:<24}{recipe.layout:<10}{time.perf_counter() - start:6.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
