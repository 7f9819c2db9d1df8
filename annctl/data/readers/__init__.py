"""Readers of files, databases, object storage and Python objects."""
