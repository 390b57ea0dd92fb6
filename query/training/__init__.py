"""Datasets, samplers and statistics."""
