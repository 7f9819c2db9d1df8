"""Benchmark sections that measure prediction quality."""
