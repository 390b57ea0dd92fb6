"""Compressed video and JPEG frames: their packets, the index of those, and their reader."""
