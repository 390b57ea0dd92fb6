"""Stored arrays to batches of rows."""
