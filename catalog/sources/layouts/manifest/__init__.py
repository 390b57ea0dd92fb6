"""Any dataset that lists its clips in JSONL, JSON, CSV or Parquet files.

`detection` drafts the recipe: `listings` and `survey` find the tables, `index` and `paths` the
files that their `fields` name, and the other modules each draft the part that they are named for.
`reading` and `repeats` then yield the records.
"""

from cliplake.catalog.sources.layouts.manifest.detection import detect
from cliplake.catalog.sources.layouts.manifest.reading import records

__all__ = ["detect", "records"]
