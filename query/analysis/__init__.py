"""Matched sets, coverage and scores."""
