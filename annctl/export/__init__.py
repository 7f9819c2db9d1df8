"""Exports to SavedModel, LiteRT and ONNX, each with a parity check against the trained model."""
