"""Formats that cliplake does not read, by the names of their files."""

import re
from collections.abc import Iterable

from cliplake.catalog.sources.arrays import PICKLES

_EXPORT = "export each episode as NPZ or MP4, or record it with cliplake.writer"
_SAVE = "save the arrays as NPZ"
_FORMATS = {
    r"(^|/)meta_data/episode_data_index\.safetensors$|(^|/)meta_data/info\.json$": (
        "LeRobot v1",
        "convert it to v2 or v3 with LeRobot's own script",
    ),
    r"\.mcap$": ("MCAP", _EXPORT),
    r"\.bag(\.active)?$": ("a ROS bag", _EXPORT),
    r"\.db3(\.zstd)?$": ("a ROS 2 bag", _EXPORT),
    r"\.lance(/|$)": ("Lance", _EXPORT),
    r"\.rrd$": ("a Rerun recording", _EXPORT),
    r"\.(vrs|svo2?)$": ("a camera maker's recording (VRS or SVO)", _EXPORT),
    r"\.array_record": ("ArrayRecord", _EXPORT),
    r"\.tfrecords?(-\d+-of-\d+)?$": ("TFRecord outside a TFDS folder", _EXPORT),
    r"\.(mds|beton|mdb|lmdb)$": ("a data loader's own store (MDS, FFCV or LMDB)", _EXPORT),
    r"\.(arrow|feather)$": ("Arrow", _SAVE),
    r"\.safetensors$": ("safetensors", _SAVE),
    r"\.(nc|nc4)$": ("NetCDF", _SAVE),
    r"\.mat$": ("MATLAB", _SAVE),
    r"\.(exr|flo|pfm|webp|bmp|gif)$": ("a kind of image other than PNG, JPEG and TIFF", _SAVE),
    r"\.(wav|mp3|flac)$": ("sound", _SAVE),
    r"\.(ya?ml|toml|xml)$": ("YAML, TOML or XML", "save its values as JSON"),
    r"\.xlsx?$": ("a workbook", "save it as CSV"),
}
_PATTERNS = {re.compile(pattern): named for pattern, named in _FORMATS.items()}


def why_unread(path: str) -> str | None:
    name = path.lower()
    if name.endswith(PICKLES):
        return f"pickles are never loaded, because they could run code, so {_SAVE}"
    found = (named for pattern, named in _PATTERNS.items() if pattern.search(name))
    return next(
        (f"this is {one}, which cliplake does not read; {remedy}" for one, remedy in found), None
    )


def main_unread(names: Iterable[str]) -> str | None:
    """The file that best tells the format of a source that no layout reads."""
    by_suffix = {(".lance/" in name, name.rpartition(".")[2]): name for name in names}
    for pattern in _PATTERNS:
        if found := next(
            (name for name in by_suffix.values() if pattern.search(name.lower())), None
        ):
            return found
    return None


def lerobot_v1_mark(names: Iterable[str]) -> str | None:
    """Its videos would pass for a bare folder, and its actions be lost."""
    pattern = next(iter(_PATTERNS))
    return next((name for name in names if "meta_data/" in name and pattern.search(name)), None)
