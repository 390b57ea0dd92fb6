"""Bringing data into a lake."""
