"""Reprs, contact sheets and the player."""
