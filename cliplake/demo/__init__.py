"""Seeded, generated datasets, for trying cliplake with no download."""

from cliplake.demo.render import Render, render_clip
from cliplake.demo.toy import write_toy
from cliplake.demo.toy_metadata import write_toy_metadata

__all__ = ["Render", "render_clip", "write_toy", "write_toy_metadata"]
