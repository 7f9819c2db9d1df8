"""Synthetic and public datasets for the benchmarks."""
