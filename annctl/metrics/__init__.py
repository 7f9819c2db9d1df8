"""Weighted evaluation metrics and their registry."""
