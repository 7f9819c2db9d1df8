"""Metrics, calibration, baselines, gates, comparison and drift."""
