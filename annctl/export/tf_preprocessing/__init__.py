"""Preprocessing in TensorFlow operations, for the SavedModel."""
