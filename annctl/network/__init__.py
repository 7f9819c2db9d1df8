"""Keras models from a config."""
