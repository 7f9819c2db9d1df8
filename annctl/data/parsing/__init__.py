"""Parsing of cells into numbers, dates and durations."""
