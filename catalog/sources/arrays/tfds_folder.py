"""What the two JSON files of a TFDS folder say: its shards, and the features of every record."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from cliplake.catalog.sources.files import Files, limits
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.records import read_json
from cliplake.errors import SourceError

INFO, FEATURES = "dataset_info.json", "features.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_REMEDY = "restore the file that TFDS wrote"

Sizes = tuple[int | None, ...]  # None: it differs from record to record


class _Split(msgspec.Struct, rename="camel"):
    name: str
    shard_lengths: list[Annotated[int, msgspec.Meta(ge=0)]]
    filepath_template: str = ""


class Info(msgspec.Struct, rename="camel"):
    name: str
    splits: list[_Split]
    file_format: str = "tfrecord"


class Shard(NamedTuple):
    path: str
    split: str
    position: int  # in its split
    record_count: int


@dataclass(frozen=True)
class Feature:
    """One array of each record. It is a tensor, inside none or more nested sequences."""

    encoding: Literal["none", "bytes", "zlib", "text", "image", "unknown"]
    dtype: str = ""
    shape: Sizes = ()
    lengths: Sizes = ()  # of the sequences, outermost first
    optional: bool = False
    is_label: bool = False

    @property
    def is_readable(self) -> bool:
        return self.encoding != "unknown" and len(self.lengths) <= 2

    @property
    def is_ragged(self) -> bool:
        """Whether the rows of one record's array may differ in size."""
        if self.encoding in ("bytes", "zlib") and self.lengths and None in self.shape:
            return True
        return None in self.lengths[1:]


def read_info(files: Files, folder: str) -> Info:
    path = join(folder, INFO)
    try:
        info = msgspec.convert(read_json(files, path), Info, strict=False)
    except msgspec.ValidationError as error:
        raise SourceError(f"{files.describe(path)}: {error}; {_REMEDY}") from error
    if info.file_format != "tfrecord":
        raise SourceError(
            f"{files.describe(path)}: its shards are {info.file_format} files, which are not read; "
            "`tfds convert_format --out_file_format=tfrecord` makes TFRecord files of them"
        )
    count = sum(sum(split.shard_lengths) for split in info.splits)
    limits.check_limit(files.describe(path), "records", count, limits.MAX_ROWS, _REMEDY)
    return info


def shards(info: Info, folder: str) -> Iterator[Shard]:
    for split in info.splits:
        total = f"{len(split.shard_lengths):05}"
        for position, record_count in enumerate(split.shard_lengths):
            number = f"{position:0{len(total)}}"
            name = split.filepath_template or _DEFAULT_TEMPLATE
            for slot, value in {
                "{DATASET}": info.name,
                "{SPLIT}": split.name,
                "{FILEFORMAT}": info.file_format,
                "{SHARD_X_OF_Y}": f"{number}-of-{total}",
                "{SHARD_INDEX}": number,
                "{NUM_SHARDS}": total,
            }.items():
                name = name.replace(slot, value)
            yield Shard(join(folder, name), split.name, position, record_count)


def read_features(files: Files, folder: str) -> dict[str, Feature]:
    """By the key that a record has for each, such as `steps/observation/image`."""
    path = join(folder, FEATURES)
    document = read_json(files, path)
    try:
        return dict(sorted(_flattened("", document, ()), key=lambda pair: pair[0]))
    except (KeyError, TypeError, ValueError, AttributeError, msgspec.DecodeError) as error:
        raise SourceError(
            f"{files.describe(path)}: not TFDS's description of features ({error!r}); {_REMEDY}"
        ) from error


def _flattened(key: str, node: Any, lengths: Sizes) -> Iterator[tuple[str, Feature]]:
    kind, content = _unwrapped(node)
    if kind == "FeaturesDict":
        is_plain = "type" in node and "proto_cls" not in node
        for name, child in (content if is_plain else content.get("features", {})).items():
            yield from _flattened(join(key, name), child, lengths)
    elif kind in ("Sequence", "Dataset"):
        yield from _flattened(key, content["feature"], (*lengths, _size(content.get("length"))))
    else:
        feature = _leaf(kind, content)
        yield key, replace(feature, lengths=(*lengths, *feature.lengths))


def _unwrapped(node: Any) -> tuple[str, Any]:
    """A feature's class and settings. TFDS has written these in several ways over the years."""
    if "type" in node:
        name, content = node["type"], node["content"]
    else:
        name = node["pythonClassName"]
        content = next((value for value in node.values() if isinstance(value, dict)), {})
        if "jsonFeature" in node:
            content = content["json"]
    if isinstance(content, str):
        content = msgspec.json.decode(content)
    return name.rpartition(".")[2], content


def _leaf(kind: str, content: Any) -> Feature:
    shape = content.get("shape", ())
    shape = tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))
    dtype = content.get("dtype", "uint8")
    if kind == "Text" or dtype in ("string", "str", "object"):
        return Feature("text", shape=shape, optional=bool(content.get("optional")))
    if kind in ("Image", "LabeledImage"):
        return Feature("image", dtype, shape)
    if kind == "Video":
        return Feature("image", dtype, shape[1:], shape[:1])
    if kind == "ClassLabel":
        return Feature("none", "int64", is_label=True)
    if kind == "BBoxFeature":
        return Feature("none", "float32", (4,))
    encoding: Any = content.get("encoding") or "none"
    is_tensor = kind in ("Tensor", "Scalar", "Audio") and not content.get("lazyDecode")
    if is_tensor and str(encoding) in ("none", "bytes", "zlib") and dtype in np.sctypeDict:
        return Feature(encoding, dtype, shape, optional=bool(content.get("optional")))
    return Feature("unknown")


def _size(value: Any) -> int | None:
    return None if value is None or int(value) < 0 else int(value)
