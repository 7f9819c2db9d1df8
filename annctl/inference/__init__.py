"""Prediction with a trained run. Nothing here imports TensorFlow unless LiteRT cannot run it."""
