"""Rows to sharded Zarr arrays."""
