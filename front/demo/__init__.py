"""Seeded, generated datasets, for trying cliplake with no download."""

from cliplake.demo.kubric import write_kubric
from cliplake.demo.pickcube import write_pickcube
from cliplake.demo.render import Render, render_clip
from cliplake.demo.toy import write_toy
from cliplake.demo.toy_metadata import write_toy_metadata
from cliplake.demo.toy_v0 import write_toy_v0
from cliplake.demo.worldsim import write_worldsim

__all__ = [
    "Render",
    "render_clip",
    "write_kubric",
    "write_pickcube",
    "write_toy",
    "write_toy_metadata",
    "write_toy_v0",
    "write_worldsim",
]
