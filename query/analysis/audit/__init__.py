"""Checks of an experiment: leaks, physics and cameras."""
