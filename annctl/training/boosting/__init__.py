"""Gradient-boosted trees, which are blended with the network of a tabular model."""
