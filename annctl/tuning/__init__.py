"""Hyperparameter search with Optuna, locally or on a Ray cluster."""
