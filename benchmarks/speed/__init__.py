"""Benchmark sections that measure time, throughput and memory."""
