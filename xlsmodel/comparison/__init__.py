"""Rank models, and test those that are nested."""
