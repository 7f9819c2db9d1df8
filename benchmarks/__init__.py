"""Benchmarks of annctl against baselines. The results are in docs/performance.md."""
