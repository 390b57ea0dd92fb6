"""Storing users' own streams and columns."""
