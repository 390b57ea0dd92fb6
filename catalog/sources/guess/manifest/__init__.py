"""Drafting a recipe for a dataset that lists its clips in tables.

`detection` leads: `record_lists` and `survey` find the tables, `index` and `paths` the files that
their `fields` name, and the other modules each draft the part that they are named for.
"""
