"""Any dataset that lists its clips in JSONL, JSON, CSV or Parquet files."""

from cliplake.catalog.files import Files
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.records import Records, read_records


def detect(files: Files) -> Recipe | None:
    return None


def records(files: Files, recipe: Recipe) -> Records:
    return read_records(files, recipe.clips.files, records=recipe.clips.records)
