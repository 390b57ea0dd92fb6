"""What a layout reads of a source, so that the rest can be reported."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import tomli_w


@dataclass(frozen=True)
class Usage:
    """It is found without reading every clip, as `inspect` must be quick."""

    paths: Iterable[str] = ()  # files, folders and glob patterns
    notes: Sequence[str] = ()  # on what it passes over inside files
    # Enough of the records for the streams' paths, which then need not be among `paths`.
    records: Callable[[], pa.Table] | None = None


def toml_lines(section: str, name: str, **keys: object) -> str:
    """What a user adds to the end of a recipe."""
    return tomli_w.dumps({section: {name: keys}}).strip()
