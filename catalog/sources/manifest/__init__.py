"""Any dataset that lists its clips in JSONL, JSON, CSV or Parquet files.

`detection` runs the other modules in this order: `listings` and `survey` find the tables, `index`
and `paths` the files that their `fields` name, and `streams`, `roles`, `settings` and `banks`
each draft a part of the recipe.
"""

from cliplake.catalog.sources.manifest.detection import detect
from cliplake.catalog.sources.manifest.reading import records

__all__ = ["detect", "records"]
