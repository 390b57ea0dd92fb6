"""Scoring stored forecasts against the truth, or against a bank of futures."""
