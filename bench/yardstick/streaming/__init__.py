"""Measurements of rows that arrive a few at a time."""
