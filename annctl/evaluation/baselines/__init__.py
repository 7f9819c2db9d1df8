"""Baseline models, trained on the model's split in a worker process."""
